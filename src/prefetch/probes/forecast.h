/*
 * forecast.h
 *	  Tells which blocks the nodes above a driver will read for one of its rows.  See README.md.
 */
#ifndef FURROW_PREFETCH_FORECAST_H
#define FURROW_PREFETCH_FORECAST_H

#include "prefetch/core/brief_locks.h"
#include "prefetch/probes/pipelines.h"

/* The most blocks that one pass names. */
#define FORECAST_MAX_BLOCKS 256

typedef struct Forecast Forecast;

/* How the blocks named for one scan have turned out. */
typedef struct ScanRecord
{
	int net_waste;	  /* blocks wasted lately, less those used */
	int rest;		  /* searches that are still to be left out */
	int next_rest;	  /* how many the next time */
	BlockNumber last; /* the last table block, and then the last index page, that was named */
	BlockNumber last_page;
} ScanRecord;

/* A block that is not in the pool. */
typedef struct NamedBlock
{
	Relation rel; /* NULL if it is open only under a brief lock */
	Oid relid;
	BlockNumber block;
	bool awaited;	 /* with it in the pool, another pass would name more */
	uint32 distance; /* upward, from the last that was named for its scan */
	int scan;		 /* for forecast_count_outcome() */
} NamedBlock;

typedef struct ForecastPass
{
	int searches;
	int rows; /* that the stages have yielded */
	int nblocks;
	NamedBlock blocks[FORECAST_MAX_BLOCKS];
} ForecastPass;

/* compile.c */
extern Forecast *forecast_begin(const Pipeline *pipeline, const char **reason);

/* forecast.c */
extern const ForecastPass *forecast_row(Forecast *forecast, TupleTableSlot *row);
extern void forecast_count_outcome(Forecast *forecast, int scan, bool used);
extern BriefLocks *forecast_locks(Forecast *forecast);
extern List *forecast_relations(const Forecast *forecast);

#endif /* FURROW_PREFETCH_FORECAST_H */
