/*
 * probe_reader.h
 *	  Between probes.c, which follows a driver, and probe_reader.c, which reads ahead for its rows.
 */
#ifndef FURROW_PREFETCH_PROBE_READER_H
#define FURROW_PREFETCH_PROBE_READER_H

#include "prefetch/core/prefetcher.h"
#include "prefetch/probes/forecast.h"
#include "prefetch/rows/early_rows.h"

typedef struct ProbeReader
{
	Prefetcher prefetcher;
	const Pipeline *pipeline;
	EarlyRows rows;

	/* Private to probe_reader.c */
	Forecast *forecast;	  /* NULL while the prefetcher has no queue */
	bool hears_end;		  /* of the query */
	uint32 next_row;	  /* the number of the first row held that has had no pass yet */
	double reads_per_row; /* of those that probe; a moving average */
	double reads_owed;	  /* the fraction that no row has been given yet */
	int ascending;		  /* passes in a row whose blocks followed on from the last */

	int64 deadline_ns; /* for taking rows in this step; 0 until it takes one */
	bool paused;	   /* one has passed since we last held no rows */

	/* Under a LIMIT, we learn how many rows that probe it takes for each of its own. */
	int64 first_position;
	int64 rows_probed;
	int64 rows_to_probe;
} ProbeReader;

extern void probe_reader_init(ProbeReader *reader, const Pipeline *pipeline);
extern RawRow probe_reader_next(ProbeReader *reader);
extern void probe_reader_end(ProbeReader *reader);

#endif /* FURROW_PREFETCH_PROBE_READER_H */
