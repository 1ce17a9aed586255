/*
 * page_limit.c
 *	  Cuts short a GiST or SP-GiST scout that passes too many pages in one call.
 *
 * amgettuple() returns when it has a match, which after the last one means
 * the end of the index.  A query that stops at a LIMIT must not pay for that.
 * Both methods keep the pages that they have yet to see in a queue, and call
 * the operator class on each.  So we stand between them and the operator
 * class, and empty the queue when the pages allowed are used up.  The scan is
 * then good only for a rescan.
 */
#include "postgres.h"

#include "access/gist_private.h"
#include "access/relscan.h"
#include "access/spgist_private.h"
#include "catalog/pg_am.h"
#include "prefetch/index/page_limit.h"
#include "prefetch/core/stalls.h"
#include "utils/rel.h"

/* A scout calls nothing that could run another, so one limit serves all. */
static IndexScanDesc limited_scan;
static int64 last_page;
static bool exceeded;

static void
check_limit(pairingheap *queue)
{
	if (pages_touched() > last_page)
	{
		pairingheap_reset(queue);
		exceeded = true;
	}
}

static Datum
limited_gist_consistent(PG_FUNCTION_ARGS)
{
	GISTScanOpaque so = limited_scan->opaque;
	ScanKey key = (ScanKey) ((char *) fcinfo->flinfo - offsetof(ScanKeyData, sk_func));

	check_limit(so->queue);
	return so->giststate->consistentFn[key->sk_attno - 1].fn_addr(fcinfo);
}

static Datum
limited_spgist_consistent(PG_FUNCTION_ARGS)
{
	SpGistScanOpaque so = limited_scan->opaque;
	uint16 number = fcinfo->flinfo == &so->innerConsistentFn ? SPGIST_INNER_CONSISTENT_PROC
															 : SPGIST_LEAF_CONSISTENT_PROC;

	check_limit(so->scanQueue);
	return index_getprocinfo(limited_scan->indexRelation, 1, number)->fn_addr(fcinfo);
}

/* GiST tests for nulls without the operator class, and may go through the whole index for one. */
bool
page_limit_is_bypassed(IndexScanDesc scan)
{
	bool only_null_tests = scan->indexRelation->rd_rel->relam == GIST_AM_OID;
	bool seeks_null = false;

	for (int i = 0; i < scan->numberOfKeys; i++)
	{
		only_null_tests &= (scan->keyData[i].sk_flags & SK_ISNULL) != 0;
		seeks_null |= (scan->keyData[i].sk_flags & SK_SEARCHNULL) != 0;
	}
	return only_null_tests && seeks_null;
}

/* Call this after each rescan.  The scan may then be advanced only while a limit is set. */
void
page_limit_install(IndexScanDesc scan)
{
	if (scan->indexRelation->rd_rel->relam == GIST_AM_OID)
	{
		for (int i = 0; i < scan->numberOfKeys; i++)
			scan->keyData[i].sk_func.fn_addr = limited_gist_consistent;
	}
	else if (scan->indexRelation->rd_rel->relam == SPGIST_AM_OID)
	{
		SpGistScanOpaque so = scan->opaque;

		so->innerConsistentFn.fn_addr = limited_spgist_consistent;
		so->leafConsistentFn.fn_addr = limited_spgist_consistent;
	}
}

void
page_limit_set(IndexScanDesc scan, int64 max_pages)
{
	limited_scan = scan;
	last_page = pages_touched() + max_pages;
	exceeded = false;
}

/* Returns true if the scan was cut short. */
bool
page_limit_clear(void)
{
	limited_scan = NULL;
	return exceeded;
}
