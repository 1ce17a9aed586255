/*
 * member.h
 *	  One scan's part in a convoy.
 */
#ifndef FURROW_CONVOY_MEMBER_H
#define FURROW_CONVOY_MEMBER_H

#include "common/clock.h"
#include "convoy/roster.h"
#include "readahead/readahead.h"

typedef struct Member
{
	Relation table;
	MemoryContext context;
	bool may_wait;
	bool may_read_ahead;

	Place *place; /* NULL unless it is taking part */
	Report report;
	Window window;
	Outlook outlook;
	Budget budget;
	Readahead *readahead;

	/* Since the last step.  The caller adds to these. */
	int64 stalled_ns; /* needed only while outlook.cold */
	int64 misses;
	int64 stepped_at_ns;

	/* Counted in blocks still to be scanned, as report.remaining is. */
	int64 cold_until;
	int64 next_look;
	int64 next_probe;
	int probe_interval;
} Member;

extern BlockNumber member_choose_start(Member *member, BlockNumber nblocks);
extern void member_join(Member *member, BlockNumber position, BlockNumber remaining,
						BlockNumber nblocks);
extern void member_step(Member *member, BlockNumber position, BlockNumber remaining);
extern void member_leave(Member *member);

#endif /* FURROW_CONVOY_MEMBER_H */
