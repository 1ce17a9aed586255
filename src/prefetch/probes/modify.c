/*
 * modify.c
 *	  Forecasts what a ModifyTable does with a row, and the row that RETURNING sees.
 *
 * This works out which change will be made, and leaves its blocks to src/prefetch/writes.
 * A BEFORE trigger may yet alter the row, which only makes the forecast wrong.
 *
 * The plan has its column lists and actions once for each result relation.  We use
 * those of the first, and find the same columns in the others by name.
 */
#include "postgres.h"

#include "common/compat.h"
#include "executor/executor.h"
#include "prefetch/probes/stage.h"
#include "prefetch/writes/writes.h"

/* A plain statement has one of these, an upsert two, and MERGE one for each WHEN. */
typedef struct Action
{
	CmdType command;
	bool has_target;
	bool has_source;
	List *conditions; /* Values */
	Value **values;	  /* by column */
	Bitmapset *assigned;
} Action;

typedef struct Modify
{
	Stage stage;
	ScanNamer namer;
	WriteForecast writes;
	const ModifyTable *plan;
	Oid root;  /* the table that the statement names, which new rows are rows of */
	Oid first; /* the one whose columns all other expressions refer to */

	Value *ctid;
	Value *tableoid;  /* NULL if there is one result relation */
	List *has_source; /* MERGE's conditions, if it has actions for rows without one */
	List *actions;
	Loader *target; /* the row that is there, for the actions */
	Loader *result; /* the row for RETURNING */
} Modify;

/* The tables, as they have been opened for one pass. */
typedef struct Tables
{
	WriteTable *root;
	WriteTable *first;
} Tables;

static ColumnState
fetch_assigned(const PartialRow *row, AttrNumber column, NullableDatum *value)
{
	const Action *action = row->source;

	if (!bms_is_member(column, action->assigned))
		return action->command == CMD_UPDATE ? COLUMN_UNCHANGED : COLUMN_UNKNOWN;
	return value_get_copy(action->values[column - 1], value) == VALUE_KNOWN ? COLUMN_KNOWN
																			: COLUMN_UNKNOWN;
}

/* Loads a row's columns into the loader's registers.  If "row" is NULL, they are all unknown. */
static void
load_row(const Loader *loader, PartialRow *row, const Tables *tables)
{
	ListCell *cell;

	if (row == NULL || loader->wanted == NIL)
	{
		loader_blank(loader, VALUE_UNKNOWN);
		return;
	}
	row = row_convert(row, tables->first);
	foreach(cell, loader->wanted)
	{
		const LoadedColumn *column = lfirst(cell);
		NullableDatum value;

		/*
		 * On 18, RETURNING may have been planned for a first partition that has since been
		 * pruned.
		 */
		bool known =
			row_get(row, column->column, &value) == COLUMN_KNOWN &&
			TupleDescAttr(row_desc(row), column->column - 1)->atttypid == column->like->vartype;

		loader_set(column, known ? VALUE_KNOWN : VALUE_UNKNOWN, value);
	}
}

/*
 * Can all the conditions be true?  As in a filter, an unknown one is taken to be true,
 * unless the statement hides rows from its user.
 */
static bool
may_hold(const List *conditions, Forecast *forecast)
{
	ListCell *cell;

	foreach(cell, conditions)
	{
		NullableDatum result;

		if (value_get(lfirst(cell), &result) == VALUE_KNOWN
				? result.isnull || !DatumGetBool(result.value)
				: forecast->hides_rows)
			return false;
	}
	return true;
}

/* "old" is the row that is there, or NULL if there is none or it is not needed. */
static void
take_action(Modify *modify, Forecast *forecast, const Tables *tables, Action *action,
			PartialRow *old)
{
	PartialRow *row = old;

	switch (action->command)
	{
		case CMD_INSERT:
			row = row_begin(tables->root, fetch_assigned, action, true);
			foresee_insert(&modify->writes, row);
			break;
		case CMD_UPDATE:
			row = foresee_update(&modify->writes, tables->root, old,
								 row_begin(tables->first, fetch_assigned, action, false));
			break;
		case CMD_DELETE:
			foresee_delete(&modify->writes, old);
			break;
		default:
			return;
	}
	if (modify->stage.next != NULL)
	{
		load_row(modify->result, row, tables);
		stage_run(modify->stage.next, forecast);
	}
}

/* Takes the first action that applies. */
static void
choose_action(Modify *modify, Forecast *forecast, const Tables *tables, PartialRow *old)
{
	ListCell *cell;

	load_row(modify->target, old, tables);

	bool has_source = old == NULL || may_hold(modify->has_source, forecast);

	foreach(cell, modify->actions)
	{
		Action *action = lfirst(cell);

		if (action->has_target == (old != NULL) && action->has_source == has_source &&
			may_hold(action->conditions, forecast))
		{
			take_action(modify, forecast, tables, action, old);
			return;
		}
	}
}

/* Finds the row that ON CONFLICT will, if any.  Returns false if we cannot go on. */
static bool
find_conflicting_row(Modify *modify, Forecast *forecast, const Tables *tables, FoundRows *found)
{
	if (modify->plan->onConflictAction == ONCONFLICT_NONE)
		return true;
	found->fetch = true;
	find_conflict(&modify->writes,
				  row_begin(tables->root, fetch_assigned, linitial(modify->actions), true),
				  modify->plan->arbiterIndexes, found);

	/* The user may not be allowed to see that row. */
	return found->rows != NIL ? !forecast->hides_rows : !found->pending;
}

/* Finds the row that the input names, if any.  Returns false if we cannot go on. */
static bool
find_named_row(Modify *modify, const Tables *tables, FoundRows *found)
{
	NullableDatum ctid;
	NullableDatum relid = {ObjectIdGetDatum(modify->first), false};

	if (value_get(modify->ctid, &ctid) != VALUE_KNOWN)
		return false;
	if (ctid.isnull)
		return modify->plan->operation == CMD_MERGE;
	if (modify->tableoid != NULL && value_get(modify->tableoid, &relid) != VALUE_KNOWN)
		return false;

	WriteTable *table = write_table_open(&modify->writes, DatumGetObjectId(relid.value));

	if (table == NULL)
		return false;
	found->fetch = modify->plan->operation != CMD_DELETE || modify->stage.next != NULL ||
				   delete_needs_row(table);
	find_by_tid(&modify->writes, table, (ItemPointer) DatumGetPointer(ctid.value), found);
	return found->rows != NIL;
}

static void
run_modify(Stage *stage, Forecast *forecast)
{
	Modify *modify = (Modify *) stage;
	FoundRows found = {0};

	if (!forecast_wants_more(forecast, NULL) || !forecast_may_search(forecast, modify->namer.scan))
		return;

	/* Another ModifyTable may come before this one, and still be using the tables. */
	if (forecast->writes_running++ == 0)
		write_pass_begin(&modify->writes);

	Tables tables = {write_table_open(&modify->writes, modify->root),
					 write_table_open(&modify->writes, modify->first)};

	if (tables.root != NULL && tables.first != NULL &&
		(modify->plan->operation == CMD_INSERT
			 ? find_conflicting_row(modify, forecast, &tables, &found)
			 : find_named_row(modify, &tables, &found)))
		choose_action(modify, forecast, &tables, found.rows != NIL ? linitial(found.rows) : NULL);
	forecast->writes_running--;

	/* This makes the row a step, even if it has searched nothing. */
	forecast->pass.searches += Max(modify->writes.searches, 1);
	modify->writes.searches = 0;
}

static List *
compile_conjuncts(List *conditions, Scope *scope)
{
	List *values = NIL;
	ListCell *cell;

	foreach(cell, conditions)
		values = lappend(values, value_compile(lfirst(cell), scope));
	return values;
}

/*
 * The entries of "targets" are for the columns in "columns", or if that is NIL for all.
 * With "from_input", they are the input's own results.
 */
static Action *
add_action(Modify *modify, CmdType command, List *targets, const List *columns, bool from_input,
		   Scope *scope)
{
	Action *action = palloc0(sizeof(Action));
	int count = columns != NIL ? list_length(columns) : ExecCleanTargetListLength(targets);
	int ncolumns = count;
	ListCell *cell;

	foreach(cell, columns)
		ncolumns = Max(ncolumns, lfirst_int(cell));
	action->command = command;
	action->has_target = command != CMD_INSERT;
	action->has_source = true;
	action->values = palloc0(sizeof(Value *) * ncolumns);
	Assert(count <= list_length(targets));
	for (int i = 0; i < count; i++)
	{
		const TargetEntry *target = list_nth(targets, i);
		int column = columns != NIL ? list_nth_int(columns, i) : i + 1;

		action->assigned = bms_add_member(action->assigned, column);
		action->values[column - 1] = value_compile(
			from_input ? (Expr *) outer_column(target->resno, target->expr) : target->expr, scope);
	}
	modify->actions = lappend(modify->actions, action);
	return action;
}

static void
add_merge_actions(Modify *modify, ModifyTableState *node, Scope *scope)
{
	ListCell *cell;

	modify->has_source = compile_conjuncts(compat_merge_condition(node), scope);
	foreach(cell, compat_merge_actions(node))
	{
		const MergeAction *when = lfirst(cell);
		Action *action = add_action(modify, when->commandType, when->targetList, when->updateColnos,
									false, scope);

		action->has_target = compat_action_has_target(when);
		action->has_source = compat_action_has_source(when);
		action->conditions = compile_conjuncts((List *) when->qual, scope);
	}
}

static Value *
compile_junk(List *input, const char *name, Scope *scope)
{
	AttrNumber column = ExecFindJunkAttributeInTlist(input, name);

	if (column == InvalidAttrNumber)
		return NULL;
	return value_compile(
		(Expr *) outer_column(column, list_nth_node(TargetEntry, input, column - 1)->expr), scope);
}

/* "scope" is the node's, and has its input's for "outer". */
void
compile_modify(Builder *builder, ModifyTableState *node, Scope *scope)
{
	const ModifyTable *plan = (ModifyTable *) node->ps.plan;
	List *input = outerPlan(plan)->targetlist;
	Modify *modify = palloc0(sizeof(Modify));
	Scope *actions = builder_scope(builder, &node->ps);

	modify->namer = (ScanNamer){builder->forecast, builder_add_record(builder)};
	modify->writes = (WriteForecast){.name = forecast_name_brief_block,
									 .arg = &modify->namer,
									 .locks = &builder->forecast->locks};
	modify->plan = plan;
	modify->root = RelationGetRelid(node->rootResultRelInfo->ri_RelationDesc);
	modify->first = RelationGetRelid(node->resultRelInfo->ri_RelationDesc);
	modify->result = scope->row = loader_begin(scope->registers);
	modify->target = actions->row = loader_begin(scope->registers);

	/* To an action's expressions, the input's row is the inner tuple. */
	actions->outer = actions->inner = scope->outer;
	modify->ctid = compile_junk(input, "ctid", actions);
	if (node->mt_resultOidAttno != InvalidAttrNumber)
	{
		modify->tableoid = compile_junk(input, "tableoid", actions);
		if (modify->tableoid == NULL)
			modify->ctid = NULL;
	}

	if (plan->operation == CMD_MERGE)
		add_merge_actions(modify, node, actions);
	else if (plan->operation == CMD_DELETE)
		add_action(modify, CMD_DELETE, NIL, NIL, true, actions);
	else
		add_action(modify, plan->operation, input,
				   plan->operation == CMD_UPDATE ? compat_update_columns(node) : NIL, true,
				   actions);
	if (plan->onConflictAction == ONCONFLICT_UPDATE)
		add_action(modify, CMD_UPDATE, plan->onConflictSet, plan->onConflictCols, false, actions)
			->conditions = compile_conjuncts((List *) plan->onConflictWhere, actions);

	builder->forecast->nsearches++;
	builder_add(builder, &modify->stage, run_modify);
}
