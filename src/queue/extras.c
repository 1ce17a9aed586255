/*
 * extras.c
 *	  The columns and triggers that an owner has added to a queue's table.
 *
 * The writer goes round the executor, so this does what a ModifyTable node would
 * do for them: it computes defaults and generated columns, and fires triggers.
 * Foreign keys and deferrable constraints are triggers too.  A queue that is as
 * create_queue() made it never comes here.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "common/compat.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "nodes/makefuncs.h"
#include "parser/parse_coerce.h"
#include "queue/extras.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"

struct Extras
{
	EState *estate;
	ResultRelInfo *result;
	CmdType operation;
	bool in_trigger;
	ExprState **defaults; /* for an insert: by column, and NULL where there is none */
	TransitionCaptureState *transition;
};

static bool
fires_in_this_session(const Trigger *trigger)
{
	bool is_replica = SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA;

	return trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
		   trigger->tgenabled == (is_replica ? TRIGGER_FIRES_ON_REPLICA : TRIGGER_FIRES_ON_ORIGIN);
}

/*
 * Switches the queue's own triggers off, in the result relation's private copy,
 * since the writer does their work.  Refuses a BEFORE ROW trigger, which could
 * drop a job that send() reports as sent, or change a lease that claim() returns.
 */
static void
choose_triggers(const Queue *queue, TriggerDesc *triggers, CmdType operation)
{
	int event = operation == CMD_INSERT	  ? TRIGGER_TYPE_INSERT
				: operation == CMD_UPDATE ? TRIGGER_TYPE_UPDATE
										  : TRIGGER_TYPE_DELETE;

	for (int i = 0; i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];

		if (trigger->tgfoid == queue->trigger_function)
			trigger->tgenabled = TRIGGER_DISABLED;
		else if (TRIGGER_TYPE_MATCHES(trigger->tgtype, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE,
									  event) &&
				 fires_in_this_session(trigger))
			ereport(ERROR,
					(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					 errmsg("queue \"%s\" cannot be used", RelationGetRelationName(queue->table)),
					 errdetail("The queue's functions cannot fire the BEFORE ROW trigger \"%s\".",
							   trigger->tgname),
					 errhint("Make it an AFTER trigger, or disable it.")));
	}
}

/* What an INSERT that leaves the added columns out would give them. */
static ExprState **
prepare_defaults(const Queue *queue, EState *estate)
{
	Relation table = queue->table;
	int ncolumns = RelationGetNumberOfAttributes(table);
	ExprState **defaults = palloc0(ncolumns * sizeof(ExprState *));

	for (int i = JOB_NFIXED; i < ncolumns; i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), i);
		Oid type = column->atttypid;

		if (column->attisdropped || column->attgenerated || queue_owns_column(queue, i))
			continue;

		Node *value = build_column_default(table, i + 1);

		/* The column's type may be a domain that forbids nulls. */
		if (value == NULL)
		{
			int32 typmod = -1;
			Oid base = getBaseTypeAndTypmod(type, &typmod);

			value =
				coerce_to_domain((Node *) makeNullConst(base, typmod, get_typcollation(base)), base,
								 typmod, type, COERCION_IMPLICIT, COERCE_IMPLICIT_CAST, -1, false);
		}
		defaults[i] = ExecPrepareExpr((Expr *) value, estate);
	}
	return defaults;
}

/*
 * Starts a statement, and fires its BEFORE STATEMENT triggers.  "result" must be
 * for range table index 1 of "estate", whose range table this makes.
 *
 * With "in_trigger", the AFTER triggers join those of the statement that is
 * firing its own, as they do for a foreign key's cascade.  A trigger that logs
 * changes, such as pg_repack's, then sees a row's insertion before its update.
 */
Extras *
extras_begin(const Queue *queue, EState *estate, ResultRelInfo *result, CmdType operation,
			 Bitmapset *updated_columns, bool in_trigger)
{
	Assert(result->ri_RangeTableIndex == 1 && result->ri_TrigDesc != NULL);
	choose_triggers(queue, result->ri_TrigDesc, operation);

	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	Extras *extras = palloc(sizeof(Extras));
	RangeTblEntry *entry = makeNode(RangeTblEntry);

	*extras = (Extras){
		.estate = estate, .result = result, .operation = operation, .in_trigger = in_trigger};
	entry->rtekind = RTE_RELATION;
	entry->relid = RelationGetRelid(queue->table);
	entry->relkind = RELKIND_RELATION;
	entry->rellockmode = RowExclusiveLock;
	compat_init_range_table(estate, entry, updated_columns);
	if (operation == CMD_INSERT)
		extras->defaults = prepare_defaults(queue, estate);

	if (!in_trigger)
		AfterTriggerBeginQuery();
	extras->transition = MakeTransitionCaptureState(result->ri_TrigDesc, entry->relid, operation);

	if (operation == CMD_INSERT)
		ExecBSInsertTriggers(estate, result);
	else if (operation == CMD_UPDATE)
		ExecBSUpdateTriggers(estate, result);
	else
		ExecBSDeleteTriggers(estate, result);
	MemoryContextSwitchTo(caller);
	return extras;
}

/* Computes the added columns of a row whose other columns are final. */
void
extras_fill_columns(Extras *extras, TupleTableSlot *row)
{
	TupleDesc desc = row->tts_tupleDescriptor;
	ExprContext *context = GetPerTupleExprContext(extras->estate);

	for (int i = JOB_NFIXED; i < desc->natts; i++)
	{
		if (extras->defaults != NULL && extras->defaults[i] != NULL)
			row->tts_values[i] =
				ExecEvalExprSwitchContext(extras->defaults[i], context, &row->tts_isnull[i]);
	}

	/* A constraint or a generated column may refer to tableoid. */
	row->tts_tableOid = RelationGetRelid(extras->result->ri_RelationDesc);
	if (desc->constr != NULL && desc->constr->has_generated_stored)
		ExecComputeStoredGenerated(extras->result, extras->estate, row, extras->operation);
}

/*
 * Queues the AFTER ROW triggers of a row that has been written.  "recheck" lists
 * the indexes of the deferrable constraints that it may violate, and is freed.
 */
void
extras_after_row(Extras *extras, ItemPointer old, TupleTableSlot *row, List *recheck)
{
	if (extras->operation == CMD_INSERT)
		ExecARInsertTriggers(extras->estate, extras->result, row, recheck, extras->transition);
	else if (extras->operation == CMD_UPDATE)
		ExecARUpdateTriggers(extras->estate, extras->result, NULL, NULL, old, NULL, row, recheck,
							 extras->transition, false);
	else
		ExecARDeleteTriggers(extras->estate, extras->result, old, NULL, extras->transition, false);
	list_free(recheck);
}

/* Fires the AFTER triggers that are not deferred.  The caller then frees the executor state. */
void
extras_end(Extras *extras)
{
	EState *estate = extras->estate;

	if (extras->operation == CMD_INSERT)
		ExecASInsertTriggers(estate, extras->result, extras->transition);
	else if (extras->operation == CMD_UPDATE)
		ExecASUpdateTriggers(estate, extras->result, extras->transition);
	else
		ExecASDeleteTriggers(estate, extras->result, extras->transition);

	if (!extras->in_trigger)
		AfterTriggerEndQuery(estate);

	/* Firing opens the tables of its events, and makes slots for their rows. */
	ExecResetTupleTable(estate->es_tupleTable, false);
	ExecCloseResultRelations(estate);
}
