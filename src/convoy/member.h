/*
 * member.h
 *	  One scan's part in a convoy.
 */
#ifndef FURROW_CONVOY_MEMBER_H
#define FURROW_CONVOY_MEMBER_H

#include "common/clock.h"
#include "convoy/fetch.h"
#include "convoy/roster.h"

typedef struct Member
{
	Relation table;
	MemoryContext context;
	bool may_wait;
	bool may_read_ahead;

	RosterEntry *entry; /* NULL unless it is taking part */
	Report report;
	Window window;
	Outlook outlook;
	Budget budget;
	Fetcher fetcher;

	/* Since the last step.  Page turns are timed only while outlook.cold. */
	int64 stalled_ns;	  /* in all page turns */
	int64 stall_ended_ns; /* when the longest of them ended */
	int64 longest_stall_ns;
	int64 misses; /* of the buffer pool; the caller counts them */
	int64 stepped_at_ns;

	/* Counted in blocks still to be scanned, as report.remaining is. */
	int64 cold_until;
	int64 next_look;
	int64 next_cache_test;
	int cache_test_interval;
} Member;

extern BlockNumber member_choose_start(Member *member, BlockNumber nblocks);
extern void member_join(Member *member, BlockNumber position, BlockNumber remaining,
						BlockNumber nblocks);
extern void member_page_turned(Member *member, int64 start_ns);
extern void member_step(Member *member, BlockNumber position, BlockNumber remaining);
extern void member_leave(Member *member);

#endif /* FURROW_CONVOY_MEMBER_H */
