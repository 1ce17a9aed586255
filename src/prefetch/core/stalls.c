/*
 * stalls.c
 *	  Tells reads that waited for the device from those that did not.
 */
#include "postgres.h"

#include <sys/resource.h>

#include "prefetch/core/policy.h"
#include "prefetch/core/stalls.h"

/*
 * Did something that took "ns" wait for a device?  A read can also be slow
 * because the process lost the processor or took a page fault, but then it has
 * neither slept nor read.  "sleeps" keeps the process's count of both between calls.
 */
bool
stall_was_real(int64 ns, int64 *sleeps)
{
	int64 before = *sleeps;
	struct rusage usage;

	if (ns < MIN_STALL_NS)
		return false;
	if (getrusage(RUSAGE_SELF, &usage) != 0)
		return true;

	/* A virtual device can answer while the request is being made, so that nobody sleeps. */
	*sleeps = usage.ru_nvcsw + usage.ru_inblock;
	return *sleeps != before;
}
