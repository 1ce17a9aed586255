/*
 * prefetch.h
 *	  Reads the blocks that a statement is going to wait for.  See README.md.
 */
#ifndef FURROW_PREFETCH_H
#define FURROW_PREFETCH_H

#include "executor/execdesc.h"
#include "utils/rel.h"

/* 1 MB: enough single reads to fill a cloud volume, and eight of the largest. */
#define PREFETCH_DEFAULT_DEPTH 128
#define PREFETCH_MAX_DEPTH 1024

struct CopyFromStateData;
struct ExplainState;
struct HeapScanDescData;

extern bool prefetch_enabled;
extern int prefetch_depth;
extern bool prefetch_forced;

/* attach.c */
extern void prefetch_attach(PlanState *node, PlanState *root);
extern void prefetch_attach_filter(PlanState *node, PlanState *root);
extern void prefetch_attach_copy(struct HeapScanDescData *scan);

/* sources/apply.c */
extern void prefetch_init_apply(void);

/* sources/copy_from.c */
extern bool prefetch_copy_row(struct CopyFromStateData *copy, ExprContext *context, void **state);

/* sources/key_checks.c */
extern void prefetch_key_query(QueryDesc *query);

/* sources/modify_table.c */
extern void prefetch_attach_write(ModifyTableState *node, const QueryDesc *query);

/* rows/early_draws.c */
extern bool prefetch_seed_is_set;

extern void prefetch_init_seed(void);

/* report/counts.c */
extern void prefetch_shmem_request(void);
extern void prefetch_shmem_startup(void);
extern void prefetch_count_query(QueryDesc *desc);

/* report/explain.c */
extern void prefetch_explain(PlanState *node, struct ExplainState *es);

/* report/explain_output.c */
extern DestReceiver *prefetch_explain_begin(const ExplainStmt *statement, DestReceiver *client);
extern void prefetch_explain_query_start(const QueryDesc *query);
extern void prefetch_explain_query_end(const QueryDesc *query);
extern void prefetch_explain_end(DestReceiver *receiver);

/* report/workers.c */
#define PREFETCH_MAILBOX_SETTING "furrow.explain_segment"

extern int prefetch_mailbox_handle;

/* Is there anything for prefetch_attach() to do for a node?  This is asked for every node. */
static inline bool
prefetch_may_help(const PlanState *node)
{
	switch (nodeTag(node))
	{
		case T_IndexScanState:
		case T_IndexOnlyScanState:
		case T_BitmapHeapScanState:
			return true;
		case T_SeqScanState:
			return OidIsValid(((ScanState *) node)->ss_currentRelation->rd_rel->reltoastrelid);
		default:
			return false;
	}
}

#endif /* FURROW_PREFETCH_H */
