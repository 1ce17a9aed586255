/*
 * fuse.c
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
#include "prefetch/fuse.h"
#include "prefetch/stalls.h"
#include "utils/rel.h"

/* A scout calls nothing that could run another, so one fuse serves all. */
static IndexScanDesc armed_scan;
static int64 blow_at;
static bool blown;

static void
check_fuse(pairingheap *queue)
{
	if (pages_touched() > blow_at)
	{
		pairingheap_reset(queue);
		blown = true;
	}
}

static Datum
fused_gist_consistent(PG_FUNCTION_ARGS)
{
	GISTScanOpaque so = armed_scan->opaque;
	ScanKey key = (ScanKey) ((char *) fcinfo->flinfo - offsetof(ScanKeyData, sk_func));

	check_fuse(so->queue);
	return so->giststate->consistentFn[key->sk_attno - 1].fn_addr(fcinfo);
}

static Datum
fused_spgist_consistent(PG_FUNCTION_ARGS)
{
	SpGistScanOpaque so = armed_scan->opaque;
	uint16 number = fcinfo->flinfo == &so->innerConsistentFn ? SPGIST_INNER_CONSISTENT_PROC
															 : SPGIST_LEAF_CONSISTENT_PROC;

	check_fuse(so->scanQueue);
	return index_getprocinfo(armed_scan->indexRelation, 1, number)->fn_addr(fcinfo);
}

/* GiST tests for nulls without the operator class, and may go through the whole index for one. */
bool
fuse_is_bypassed(IndexScanDesc scan)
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

/* Call this after each rescan.  The scan may then be advanced only while armed. */
void
fuse_fit(IndexScanDesc scan)
{
	if (scan->indexRelation->rd_rel->relam == GIST_AM_OID)
	{
		for (int i = 0; i < scan->numberOfKeys; i++)
			scan->keyData[i].sk_func.fn_addr = fused_gist_consistent;
	}
	else if (scan->indexRelation->rd_rel->relam == SPGIST_AM_OID)
	{
		SpGistScanOpaque so = scan->opaque;

		so->innerConsistentFn.fn_addr = fused_spgist_consistent;
		so->leafConsistentFn.fn_addr = fused_spgist_consistent;
	}
}

void
fuse_arm(IndexScanDesc scan, int64 max_pages)
{
	armed_scan = scan;
	blow_at = pages_touched() + max_pages;
	blown = false;
}

/* Returns true if the fuse blew. */
bool
fuse_disarm(void)
{
	armed_scan = NULL;
	return blown;
}
