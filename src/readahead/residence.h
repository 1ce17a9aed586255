/*
 * residence.h
 *	  Looks a block up in the buffer pool, without pinning or counting it.
 */
#ifndef FURROW_READAHEAD_RESIDENCE_H
#define FURROW_READAHEAD_RESIDENCE_H

#include "storage/block.h"
#include "utils/relcache.h"

typedef enum Residence
{
	BLOCK_ABSENT,
	BLOCK_ARRIVING, /* it has a buffer, whose read is under way or has failed */
	BLOCK_PRESENT
} Residence;

extern Residence residence_of(Relation rel, BlockNumber block);
extern int residence_usage(Relation rel, BlockNumber block);
extern bool residence_was_pinned(Relation rel, BlockNumber block, int usage_before);

#endif /* FURROW_READAHEAD_RESIDENCE_H */
