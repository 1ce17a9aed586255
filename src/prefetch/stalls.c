/*
 * stalls.c
 *	  Tells reads that waited for the device from those that did not.
 */
#include "postgres.h"

#include <sys/resource.h>

#include "prefetch/stalls.h"
#include "readahead/readahead.h"

/*
 * Has this process slept or been to a device since this scan last asked?  If not, a
 * slow read was slow because it lost the processor or took a page fault.
 */
static bool
has_waited(Policy *policy)
{
	int64 before = policy->waits;
	struct rusage usage;

	if (getrusage(RUSAGE_SELF, &usage) != 0)
		return true;
	policy->waits = usage.ru_nvcsw + usage.ru_inblock;
	return policy->waits != before;
}

/* Something that began at "start_ns" has had to read, "blocks_on" blocks after the last read. */
void
stalls_judge(Policy *policy, int64 blocks_on, int64 start_ns)
{
	int64 ns = clock_ns() - start_ns;

	if (!readahead_kernel_caches() || (ns >= MIN_STALL_NS && has_waited(policy)))
		policy_stalled(policy, Max(ns, MIN_STALL_NS));
	else
		policy_quick_read(policy, blocks_on);
}
