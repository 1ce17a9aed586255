/*
 * lookup_furrow.c
 *	  A lookup in a furrow index, which knows how to forecast its own scans.
 */
#include "postgres.h"

#include "index/index.h"
#include "prefetch/index/lookup.h"

typedef struct FurrowLookup
{
	IndexLookup base;
	IndexForecast *forecast;
} FurrowLookup;

static void
search_furrow(IndexLookup *base, LookupResult *result)
{
	IndexForecast *forecast = ((FurrowLookup *) base)->forecast;

	if (!index_forecast_aim(forecast, base->scan->keyData, base->scan->numberOfKeys))
		return;
	for (int leaves = 0; leaves < LOOKUP_MAX_LEAVES; leaves++)
	{
		if (!lookup_may_read(base, index_forecast_leaf(forecast, true), result) ||
			index_forecast_step(forecast) == InvalidBlockNumber)
			return;

		int count;
		ItemPointer rows = index_forecast_rows(forecast, &count);

		for (int i = 0; i < count; i++)
		{
			if (!lookup_add_row(result, &rows[i], NULL))
				return;
		}
	}
	result->cut_short = true;
}

IndexLookup *
lookup_begin_furrow(IndexScanDesc scan)
{
	for (int column = 0; column < index_hash_columns(scan->indexRelation); column++)
	{
		if (lookup_find_key(scan, column, BTEqualStrategyNumber) < 0)
			return NULL;
	}

	FurrowLookup *lookup = palloc(sizeof(FurrowLookup));

	lookup->base = (IndexLookup){search_furrow, scan, {.index = scan->indexRelation}};
	lookup->forecast = index_forecast_begin(scan);
	return &lookup->base;
}
