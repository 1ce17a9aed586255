/*
 * brief_locks.h
 *	  Opens relations that the consumer may have no lock on, for one step.
 */
#ifndef FURROW_PREFETCH_BRIEF_LOCKS_H
#define FURROW_PREFETCH_BRIEF_LOCKS_H

#include "utils/rel.h"

typedef struct BriefLocks
{
	MemoryContext context; /* for the list */
	List *relations;
} BriefLocks;

extern Relation brief_open(BriefLocks *locks, Oid relid);
extern void brief_close_all(BriefLocks *locks);

#endif /* FURROW_PREFETCH_BRIEF_LOCKS_H */
