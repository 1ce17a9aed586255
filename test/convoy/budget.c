/*
 * budget.c
 *	  A scan that always has someone to wait for, on a simulated clock.
 *
 * The arguments are furrow.convoy_wait_fraction, and three times in ns: the
 * scan's work on a block, the device's time for a block, and by how much every
 * sleep overruns.  It prints how long the scan takes, and how long it would
 * take alone.  The calls follow member_step() and wait_for_followers().
 */
#include "postgres.h"

#include "convoy/pace.h"

/* This program does not link the server's own. */
#undef printf

#define BLOCKS 64000

/* From here on, others read the blocks for the scan, which is when it has time to spare. */
#define FIRST_SHARED_BLOCK 1024

int
main(int argc, char **argv)
{
	double fraction = strtod(argv[1], NULL);
	int64 work_ns = strtoll(argv[2], NULL, 10);
	int64 device_ns = strtoll(argv[3], NULL, 10);
	int64 overrun_ns = strtoll(argv[4], NULL, 10);
	Budget budget = {0};
	Report self = {0};
	int64 now_ns = 0;

	for (int block = 0; block < BLOCKS; block += STEP_BLOCKS)
	{
		int64 stalled_ns = block < FIRST_SHARED_BLOCK ? STEP_BLOCKS * device_ns : 0;
		int64 busy_ns = STEP_BLOCKS * work_ns + stalled_ns;

		pace_account(&budget, &self, STEP_BLOCKS, busy_ns, stalled_ns, fraction);
		now_ns += busy_ns;

		for (int ms; (ms = pace_affordable_ms(&budget, 1000 * NS_PER_MS)) > 0;)
		{
			int64 slept_ns = ms * NS_PER_MS + overrun_ns;

			pace_spend(&budget, slept_ns, fraction);
			now_ns += slept_ns;
		}
	}
	printf("%lld %lld\n", (long long) now_ns, (long long) (BLOCKS * (work_ns + device_ns)));
	return 0;
}
