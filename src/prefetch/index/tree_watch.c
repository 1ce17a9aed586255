/*
 * tree_watch.c
 *	  Tells when a GiST or SP-GiST search has come to another page.
 *
 * One call of either method can pass any number of pages, and calls out only to
 * the operator class.  So we stand in front of the scan's own copies of its
 * functions.  To do that for every entry would slow a cached search down by
 * several percent, and each method has its way round that.
 *
 * GiST resets the scan's pageDataCxt at each page.  A callback on that context
 * puts our function in the place of one key's.  At the page's first entry, ours
 * puts the key's back and sets the callback again.  The callback does no more,
 * because it also runs when the scan's memory is freed after an error.
 *
 * SP-GiST calls one function for each inner tuple, which is seldom enough.  We
 * stand in front of the one for leaf tuples only until the prefetcher is dormant.
 */
#include "postgres.h"

#include "access/gist_private.h"
#include "access/spgist_private.h"
#include "catalog/pg_am.h"
#include "prefetch/index/tree_watch.h"
#include "utils/memutils.h"

static inline void
replace_function(TreeWatch *watch, FmgrInfo *function, PGFunction ours)
{
	Assert(watch->replaced == NULL);
	watch->replaced = function;
	watch->saved = *function;
	function->fn_addr = ours;
	function->fn_extra = watch;
}

static inline void
restore_function(TreeWatch *watch)
{
	*watch->replaced = watch->saved;
	watch->replaced = NULL;
}

static inline void
set_callback(TreeWatch *watch, MemoryContext context)
{
	Assert(!watch->callback_is_set);
	watch->callback_is_set = true;
	MemoryContextRegisterResetCallback(context, &watch->at_next_page);
}

static Datum
gist_first_entry(PG_FUNCTION_ARGS)
{
	TreeWatch *watch = fcinfo->flinfo->fn_extra;
	GISTScanOpaque search = watch->scan->opaque;

	/* Only an index-only scan has this context of its own accord. */
	if (search->pageDataCxt == NULL)
		search->pageDataCxt = AllocSetContextCreate(search->giststate->scanCxt,
													"pg_furrow GiST page", ALLOCSET_SMALL_SIZES);
	restore_function(watch);
	set_callback(watch, search->pageDataCxt);
	if (unlikely(!prefetcher_is_dormant(watch->prefetcher)))
		watch->report(watch->prefetcher);
	return fcinfo->flinfo->fn_addr(fcinfo);
}

/* GiST tests for nulls without the operator class.  Returns NULL if no key does more. */
static inline ScanKey
first_key_with_value(ScanKey keys, int nkeys)
{
	for (int i = 0; i < nkeys; i++)
	{
		if (!(keys[i].sk_flags & SK_ISNULL))
			return &keys[i];
	}
	return NULL;
}

static void
gist_next_page(void *arg)
{
	TreeWatch *watch = arg;
	IndexScanDesc scan = watch->scan;
	ScanKey key = first_key_with_value(scan->keyData, scan->numberOfKeys);

	watch->callback_is_set = false;
	if (key == NULL)
		key = first_key_with_value(scan->orderByData, scan->numberOfOrderBys);
	if (key != NULL)
		replace_function(watch, &key->sk_func, gist_first_entry);
}

static pg_noinline void
spgist_report(TreeWatch *watch)
{
	watch->head = ((SpGistScanOpaque) watch->scan->opaque)->scanQueue->ph_root;
	watch->report(watch->prefetcher);
}

/*
 * Stands in for SP-GiST's leaf consistent function.  Reports a step if the head of the
 * search's queue has changed, which shows that the search has taken another item from
 * it.
 */
static Datum
spgist_leaf_tuple(PG_FUNCTION_ARGS)
{
	TreeWatch *watch = fcinfo->flinfo->fn_extra;

	if (prefetcher_is_dormant(watch->prefetcher))
		restore_function(watch);
	else
	{
		if (((SpGistScanOpaque) watch->scan->opaque)->scanQueue->ph_root != watch->head)
			spgist_report(watch);
		fcinfo->flinfo = &watch->saved;
	}
	return fcinfo->flinfo->fn_addr(fcinfo);
}

static pg_noinline Datum
spgist_inner_tuple_as_step(TreeWatch *watch, FunctionCallInfo fcinfo)
{
	SpGistScanOpaque search = watch->scan->opaque;

	if (watch->replaced == NULL)
		replace_function(watch, &search->leafConsistentFn, spgist_leaf_tuple);
	spgist_report(watch);
	return watch->inner_consistent.fn_addr(fcinfo);
}

static Datum
spgist_inner_tuple(PG_FUNCTION_ARGS)
{
	TreeWatch *watch = fcinfo->flinfo->fn_extra;

	fcinfo->flinfo = &watch->inner_consistent;
	if (unlikely(!prefetcher_is_dormant(watch->prefetcher)))
		return spgist_inner_tuple_as_step(watch, fcinfo);
	return watch->inner_consistent.fn_addr(fcinfo);
}

/* "watch" must last as long as the scan's memory, even if the scan is never ended. */
void
tree_watch_begin(TreeWatch *watch, IndexScanDesc scan, Prefetcher *prefetcher,
				 TreeWatchReport report)
{
	*watch = (TreeWatch){.scan = scan, .prefetcher = prefetcher, .report = report};
	if (scan->indexRelation->rd_rel->relam == GIST_AM_OID)
	{
		watch->at_next_page = (MemoryContextCallback){.func = gist_next_page, .arg = watch};
		tree_watch_end_run(watch);
	}
	else
	{
		FmgrInfo *function = &((SpGistScanOpaque) scan->opaque)->innerConsistentFn;

		watch->inner_consistent = *function;
		function->fn_addr = spgist_inner_tuple;
		function->fn_extra = watch;
	}
}

/* Call this before each rescan, which in GiST would hand our fn_extra to the key's function. */
void
tree_watch_end_run(TreeWatch *watch)
{
	if (watch->replaced != NULL)
		restore_function(watch);

	/* There may be no pageDataCxt yet.  This one is reset after the next entry. */
	if (watch->at_next_page.func != NULL && !watch->callback_is_set)
		set_callback(watch, ((GISTScanOpaque) watch->scan->opaque)->giststate->tempCxt);
}
