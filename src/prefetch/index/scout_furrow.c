/*
 * scout_furrow.c
 *	  A scout for the furrow index, which does the work itself.
 */
#include "postgres.h"

#include "index/index.h"
#include "prefetch/index/scout.h"

typedef struct FurrowScout
{
	Scout base;
	IndexScanDesc scan;
	IndexForecast *forecast;
} FurrowScout;

static int64
furrow_seek_distance(Scout *scout, const ScanPlace *place)
{
	return 0;
}

static void
furrow_seek(Scout *base, const ScanPlace *place)
{
	FurrowScout *scout = (FurrowScout *) base;

	index_forecast_follow(scout->forecast, scout->scan, ScanDirectionIsForward(place->direction));
	base->found = index_forecast_rows(scout->forecast, &base->nfound);
	base->done = false;
}

static void
furrow_step(Scout *base, int max_pages)
{
	FurrowScout *scout = (FurrowScout *) base;

	base->leaf = index_forecast_step(scout->forecast);
	base->found = index_forecast_rows(scout->forecast, &base->nfound);
	base->done = base->leaf == InvalidBlockNumber;
}

static BlockNumber
furrow_foresee_leaf(Scout *base, bool afresh)
{
	return base->done ? InvalidBlockNumber
					  : index_forecast_leaf(((FurrowScout *) base)->forecast, afresh);
}

/*
 * Stops the scout.  It has nothing to release, but must not go on, because its forecast
 * points into the scan's conditions.
 */
static void
furrow_stop(Scout *base)
{
	base->done = true;
}

Scout *
scout_furrow_begin(IndexScanDesc scan)
{
	static const ScoutMethods methods = {
		.seek_distance = furrow_seek_distance,
		.seek = furrow_seek,
		.settle = furrow_seek,
		.step = furrow_step,
		.foresee_leaf = furrow_foresee_leaf,
		.forget_keys = furrow_stop,
		.end = furrow_stop,
	};
	FurrowScout *scout = palloc(sizeof(FurrowScout));

	scout->base = (Scout){.methods = &methods, .done = true};
	scout->scan = scan;
	scout->forecast = index_forecast_begin(scan);
	return &scout->base;
}
