/*
 * change_reader.h
 *	  Reads ahead for a numbered series of row changes that are known before they are made.
 */
#ifndef FURROW_PREFETCH_CHANGE_READER_H
#define FURROW_PREFETCH_CHANGE_READER_H

#include "prefetch/core/prefetcher.h"
#include "prefetch/writes/writes.h"

/* How many changes we may be ahead.  A power of two. */
#define MAX_CHANGES_AHEAD 1024

typedef struct ChangeReader ChangeReader;

typedef enum PassResult
{
	PASS_MADE,
	PASS_NO_CHANGE, /* the number belongs to something else, which is not a step */
	PASS_NOT_YET	/* the series does not go that far, for now or for good */
} PassResult;

/* Makes a pass for a change.  It may be called again for the same one, until that is made. */
typedef PassResult (*ChangePass)(ChangeReader *reader, WriteForecast *forecast, uint32 number);

typedef enum StepKind
{
	STEP_IS_CHANGE,	  /* a step lasts while the change is made */
	STEP_READS_BLOCKS /* change_reader_enter() reads them all into the pool, for a change to come */
} StepKind;

struct ChangeReader
{
	Prefetcher prefetcher;
	ChangePass pass;
	uint32 present; /* the number of the last step */
	struct ChangeAhead
		*ahead; /* private to change_reader.c; NULL unless the prefetcher has a queue */
};

extern void change_reader_init(ChangeReader *reader, ChangePass pass, StepKind steps,
							   WorkKind kind);
extern void change_reader_enter(ChangeReader *reader, uint32 number, MemoryContext context);
extern void change_reader_abandon(ChangeReader *reader);

#endif /* FURROW_PREFETCH_CHANGE_READER_H */
