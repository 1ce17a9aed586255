/*
 * fetch.c
 *	  The reads that one member makes for its convoy.
 *
 * To the governor (see readahead/governor.c) a whole convoy is one reader of
 * the device, since its members take turns to extend one run of requests.  Its
 * reads in flight are those that its first member has not reached yet.
 */
#include "postgres.h"

#include "common/clock.h"
#include "common/stats.h"
#include "convoy/fetch.h"

StaticAssertDecl(STEP_BLOCKS == BLOCKS_PER_READ, "a step must use up one read");

/*
 * A member begins with one read at a time for this many steps.  Those show the
 * governor the device's unloaded latency, by which it judges all later reads.
 */
#define SINGLE_READ_STEPS 16

/* Sets up a member's reading ahead, in the current memory context. */
void
fetch_begin(Fetcher *fetcher, Relation table, Window window)
{
	Assert(fetcher->readahead == NULL);
	*fetcher = (Fetcher){.table = table, .readahead = readahead_begin()};
	readahead_use_ring(fetcher->readahead, window.size);
	fetcher->share = readahead_group_share(fetcher->readahead, table);
}

/*
 * Waits for the member's reads in flight and frees its reader.  Safe during abort, and
 * if fetch_begin() was never called.
 */
void
fetch_end(Fetcher *fetcher)
{
	if (fetcher->readahead != NULL)
		readahead_end(fetcher->readahead);
	*fetcher = (Fetcher){0};
}

/*
 * Returns how many reads the convoy may have in flight.  The governor counts
 * its readers afresh in each period, and the members tell each other the last
 * period in which one of them was counted, so that it counts only one.
 */
int
fetch_renew_share(Fetcher *fetcher, Report *self, const Outlook *outlook)
{
	self->counted_in = Max(self->counted_in, outlook->counted_in);
	governor_update_group_share(fetcher->share, &self->counted_in);
	if (fetcher->renewals == SINGLE_READ_STEPS)
		return fetcher->share->reads;
	fetcher->renewals++;
	return 1;
}

/*
 * Requests "count" blocks that begin "offset" ahead of the scan, wrapping round
 * as the scan will and stopping at its end.  Returns how many of them come from
 * the device.
 */
int
fetch_blocks(Fetcher *fetcher, const Report *self, int offset, int count)
{
	int read = 0;

	for (int64 end = Min((int64) offset + count, self->remaining); offset < end; offset += count)
	{
		BlockNumber first = ((int64) self->position + offset) % self->nblocks;

		count = (int) Min(end - offset, self->nblocks - first);
		read += readahead_range(fetcher->readahead, fetcher->table, first, count);
	}
	stats_add(STATS_CONVOY_BLOCKS_READ, read);
	return read;
}

/*
 * Like fetch_blocks(), for the blocks that follow the convoy's earlier requests.
 * Its first member is "front" blocks ahead of this one.  The last of the reads
 * is timed, unless an earlier one still is.
 */
int
fetch_extend(Fetcher *fetcher, const Report *self, int front, int offset, int count)
{
	int last_count = (count - 1) % BLOCKS_PER_READ + 1;
	int last_offset = offset + count - last_count;

	Assert(count > 0 && offset > front);

	int64 start_ns = clock_ns();
	int read = fetch_blocks(fetcher, self, offset, count - last_count);
	int last_read = fetch_blocks(fetcher, self, last_offset, last_count);

	/* A read that was cached, or started by somebody else, says nothing of the device. */
	if (fetcher->timed_start_ns == 0 && last_read >= BLOCKS_PER_READ / 2)
	{
		fetcher->timed_position = (int64) self->remaining - (offset + count - last_read);
		fetcher->timed_start_ns = start_ns;
		fetcher->timed_in_flight = Max((offset + count - front) / BLOCKS_PER_READ - 1, 1);
	}
	return read + last_read;
}

/*
 * The scan has had the blocks up to "position" since "at_ns".  "waited" says
 * that it was waiting for the device until then.  If the timed read is among
 * those blocks, this gives its latency to the governor.
 */
void
fetch_reached(Fetcher *fetcher, int64 position, int64 at_ns, bool waited)
{
	if (fetcher->timed_start_ns == 0 || position > fetcher->timed_position)
		return;

	/* A parallel worker may have skipped the read, and waited for a later one. */
	ReadSample sample = {
		.latency_ns = Max(at_ns - fetcher->timed_start_ns, 1),
		.in_flight = fetcher->timed_in_flight,
		.large = true,
		.waited = waited && fetcher->timed_position - position < STEP_BLOCKS,
	};

	governor_report(fetcher->share->device, &sample);
	fetcher->timed_start_ns = 0;
}
