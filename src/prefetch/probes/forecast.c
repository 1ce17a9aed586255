/*
 * forecast.c
 *	  Makes one pass of a forecast for a row, and keeps each scan's record.
 */
#include "postgres.h"

#include "prefetch/probes/stage.h"
#include "utils/memutils.h"
#include "utils/rel.h"

/* A scan is left out once it has wasted this many more blocks than it used. */
#define SCAN_WASTE_LIMIT 8

/* It is tried again after this many searches, four times as many each time. */
#define MIN_REST 128
#define MAX_REST 32768

/*
 * Goes as far as the blocks in the pool allow.  The result lasts until the next
 * call, and the row until then must stay in its slot.
 */
const ForecastPass *
forecast_row(Forecast *forecast, TupleTableSlot *row)
{
	MemoryContextReset(forecast->scratch);

	MemoryContext caller = MemoryContextSwitchTo(forecast->scratch);

	forecast->pass.searches = forecast->pass.rows = forecast->pass.nblocks = 0;
	forecast->doubt = forecast->guesses = forecast->delays = 0;
	registers_load_params(forecast->registers);
	loader_load(forecast->driver, row);
	forecast->driver_row = row;
	stage_run(forecast->first, forecast);
	MemoryContextSwitchTo(caller);
	return &forecast->pass;
}

static void
name_block(Forecast *forecast, int scan, Relation rel, bool stays_open, BlockNumber block,
		   bool awaited)
{
	ScanRecord *record = list_nth(forecast->records, scan);
	BlockNumber *last = rel->rd_index != NULL ? &record->last_page : &record->last;
	ForecastPass *pass = &forecast->pass;
	NamedBlock *previous = pass->nblocks > 0 ? &pass->blocks[pass->nblocks - 1] : NULL;

	forecast->delays += awaited;
	if (previous != NULL && previous->relid == RelationGetRelid(rel) && previous->block == block)
		previous->awaited |= awaited;
	else if (pass->nblocks < FORECAST_MAX_BLOCKS)
		pass->blocks[pass->nblocks++] = (NamedBlock){
			stays_open ? rel : NULL, RelationGetRelid(rel), block, awaited, block - *last, scan};
	*last = block;
}

/* Notes a block that a scan will read.  "rel" must be one of forecast_relations(). */
void
forecast_name_block(Forecast *forecast, int scan, Relation rel, BlockNumber block, bool awaited)
{
	name_block(forecast, scan, rel, true, block, awaited);
}

/* A BlockNamer for the relations that are opened with forecast_locks(). */
void
forecast_name_brief_block(void *namer, Relation rel, BlockNumber block, bool awaited)
{
	name_block(((ScanNamer *) namer)->forecast, ((ScanNamer *) namer)->scan, rel, false, block,
			   awaited);
}

BriefLocks *
forecast_locks(Forecast *forecast)
{
	return &forecast->locks;
}

/* Is a scan's search worth making for the present row? */
bool
forecast_may_search(Forecast *forecast, int scan)
{
	ScanRecord *record = list_nth(forecast->records, scan);

	if (record->rest == 0)
		return true;
	record->rest--;
	return false;
}

/* The executor has read a block that was named for a scan, or has gone past without it. */
void
forecast_count_outcome(Forecast *forecast, int scan, bool used)
{
	ScanRecord *record = list_nth(forecast->records, scan);

	record->net_waste = Max(record->net_waste + (used ? -1 : 1), 0);
	if (record->net_waste < SCAN_WASTE_LIMIT)
		return;
	record->net_waste = 0;
	if (record->rest == 0)
	{
		record->rest = Max(record->next_rest, MIN_REST);
		record->next_rest = Min(4 * record->rest, MAX_REST);
	}
}

/* The tables and indexes whose blocks may be named. */
List *
forecast_relations(const Forecast *forecast)
{
	return forecast->relations;
}

/* Yields a row that the executor may not. */
void
stage_continue_in_doubt(Stage *stage, Forecast *forecast)
{
	forecast->guesses++;
	forecast->doubt++;
	stage_run(stage->next, forecast);
	forecast->doubt--;
}

/* Returns how well we know that the rows which have come to its end are the executor's. */
Knowledge
branch_run(Branch *branch, Forecast *forecast)
{
	int delays = forecast->delays;
	int guesses = forecast->guesses;

	branch->doubt = forecast->doubt;
	stage_run(branch->first, forecast);
	if (forecast->delays != delays)
		return VALUE_PENDING;
	return forecast->guesses == guesses && forecast_wants_more(forecast, NULL) ? VALUE_KNOWN
																			   : VALUE_UNKNOWN;
}
