/*
 * fetch.h
 *	  The reads that one member makes for its convoy.
 */
#ifndef FURROW_CONVOY_FETCH_H
#define FURROW_CONVOY_FETCH_H

#include "convoy/pace.h"
#include "readahead/governor.h"
#include "readahead/readahead.h"

/* Positions are counted in blocks still to be scanned, as Report.remaining is. */
typedef struct Fetcher
{
	Relation table;
	Readahead *readahead; /* NULL until fetch_begin() */
	DeviceShare *share;	  /* belongs to "readahead" */
	int renewals;		  /* of the share, counted up to SINGLE_READ_STEPS */

	/* One read at a time is timed for the governor. */
	int64 timed_position; /* of its first block */
	int64 timed_start_ns; /* 0 if no read is being timed */
	int timed_in_flight;  /* the convoy's reads when it started, itself included */
} Fetcher;

extern void fetch_begin(Fetcher *fetcher, Relation table, Window window);
extern void fetch_end(Fetcher *fetcher);
extern int fetch_renew_share(Fetcher *fetcher, Report *self, const Outlook *outlook);
extern int fetch_blocks(Fetcher *fetcher, const Report *self, int offset, int count);
extern int fetch_extend(Fetcher *fetcher, const Report *self, int front, int offset, int count);
extern void fetch_reached(Fetcher *fetcher, int64 position, int64 at_ns, bool waited);

#endif /* FURROW_CONVOY_FETCH_H */
