/*
 * am.c
 *	  What the furrow access method can do, and its options.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "commands/progress.h"
#include "commands/vacuum.h"
#include "index/am.h"
#include "utils/lsyscache.h"

PG_FUNCTION_INFO_V1(furrow_handler);

static relopt_kind option_kind;
static amcostestimate_function cost_estimator;

/*
 * Registers the index options.  Call it once, when the library is loaded.  The cost
 * estimator is passed in because the planner's files depend on this one, and not the
 * other way round.
 */
void
index_am_init(amcostestimate_function estimate_cost)
{
	cost_estimator = estimate_cost;
	option_kind = add_reloption_kind();
	add_int_reloption(option_kind, "hash_columns", "How many leading columns are hashed", 1, 1,
					  INDEX_MAX_KEYS, AccessExclusiveLock);
	add_bool_reloption(option_kind, "store_keys", "Keeps the hashed columns' values in the index",
					   true, AccessExclusiveLock);
	add_int_reloption(option_kind, "fillfactor", "How full a build makes the leaves, in percent",
					  DEFAULT_FILLFACTOR, 10, 100, ShareUpdateExclusiveLock);
}

static bytea *
parse_options(Datum options, bool validate)
{
	static const relopt_parse_elt fields[] = {
		{.optname = "hash_columns",
		 .opttype = RELOPT_TYPE_INT,
		 .offset = offsetof(IndexOptions, hash_columns)},
		{.optname = "store_keys",
		 .opttype = RELOPT_TYPE_BOOL,
		 .offset = offsetof(IndexOptions, store_keys)},
		{.optname = "fillfactor",
		 .opttype = RELOPT_TYPE_INT,
		 .offset = offsetof(IndexOptions, fillfactor)},
	};

	return build_reloptions(options, validate, option_kind, sizeof(IndexOptions), fields,
							lengthof(fields));
}

/*
 * amcanreturn: can an index-only scan return this column?  A hashed column can if the
 * index stores keys.  A single key that was too long to store is then fetched from
 * the table.
 */
static bool
can_return(Relation index, int attno)
{
	/* A partitioned index has no metapage, and is never scanned. */
	if (!RELKIND_HAS_STORAGE(index->rd_rel->relkind))
		return false;

	IndexState *state = state_get(index);

	return attno > state->nhashed || state->store_keys;
}

static char *
build_phase_name(int64 phase)
{
	switch (phase)
	{
		case PROGRESS_CREATEIDX_SUBPHASE_INITIALIZE:
			return "initializing";
		case BUILD_PHASE_SCAN:
			return "scanning table";
		case BUILD_PHASE_LOAD:
			return "sorting and loading entries";
		default:
			return NULL;
	}
}

/* amvalidate: an operator class needs the five B-tree operators and a comparison function. */
static bool
validate_class(Oid opclass)
{
	Oid family = get_opclass_family(opclass);
	Oid type = get_opclass_input_type(opclass);
	bool complete = OidIsValid(get_opfamily_proc(family, type, type, COMPARE_PROC));

	for (int16 strategy = 1; strategy <= BTMaxStrategyNumber; strategy++)
		complete &= OidIsValid(get_opfamily_member(family, type, type, strategy));
	if (!complete)
		ereport(INFO, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
					   errmsg("furrow operator class %u needs operators 1 to 5 and function 1",
							  opclass)));
	return complete;
}

#if HAVE_OTHER_UNIQUE_METHODS
/* Our first five strategies have B-tree's numbers, which are also those of CompareType. */
static CompareType
translate_strategy(StrategyNumber strategy, Oid family)
{
	return strategy <= BTMaxStrategyNumber ? (CompareType) strategy : COMPARE_INVALID;
}

static StrategyNumber
translate_comparison(CompareType type, Oid family)
{
	return type <= COMPARE_GT ? (StrategyNumber) type : InvalidStrategy;
}
#endif

/* The access method's handler, which returns its IndexAmRoutine. */
Datum
furrow_handler(PG_FUNCTION_ARGS)
{
	IndexAmRoutine *am = compat_handler_methods();

	am->amstrategies = BTMaxStrategyNumber + ROW_STRATEGIES;
	am->amsupport = COMPARE_PROC;

	/*
	 * amcanorder would promise a B-tree's order.  paths.c adds paths for the orders that
	 * we have.
	 */
	am->amcanbackward = true;
	am->amcanunique = HAVE_OTHER_UNIQUE_METHODS;
	am->amcanmulticol = true;
	am->amoptionalkey = true;
	am->amsearcharray = true;
	am->amsearchnulls = true;
	am->ampredlocks = true;
	am->amcaninclude = true;
	am->amparallelvacuumoptions = VACUUM_OPTION_PARALLEL_BULKDEL;

	am->ambuild = build_index;
	am->ambuildempty = build_empty;
	am->aminsert = insert_row;
	am->ambulkdelete = vacuum_bulk_delete;
	am->amvacuumcleanup = vacuum_cleanup;
	am->amcanreturn = can_return;
	am->amcostestimate = cost_estimator;
	am->amoptions = parse_options;
	am->ambuildphasename = build_phase_name;
	am->amvalidate = validate_class;
	am->ambeginscan = scan_begin;
	am->amrescan = scan_rescan;
	am->amgettuple = scan_get_tuple;
	am->amgetbitmap = scan_get_bitmap;
	am->amendscan = scan_end;
#if HAVE_OTHER_UNIQUE_METHODS
	am->amconsistentequality = true;
	am->amconsistentordering = true;
	am->amtranslatestrategy = translate_strategy;
	am->amtranslatecmptype = translate_comparison;
#endif

	PG_RETURN_POINTER(am);
}

bool
index_is_furrow(Relation index)
{
	return index->rd_indam != NULL && index->rd_indam->ambuild == build_index;
}

/*
 * Before PostgreSQL 18, raises an error for CREATE UNIQUE INDEX ...  USING furrow.
 * The server would refuse it too, but without a hint.  Any other statement is left
 * alone.
 */
void
index_check_statement(Node *statement)
{
	if (HAVE_OTHER_UNIQUE_METHODS || !IsA(statement, IndexStmt))
		return;

	IndexStmt *create = (IndexStmt *) statement;

	if (create->unique && create->accessMethod != NULL &&
		strcmp(create->accessMethod, "furrow") == 0)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("a unique furrow index needs PostgreSQL 18"),
				 errdetail("On this server it would make every ON CONFLICT on the table fail."),
				 errhint("Use ALTER TABLE ... ADD EXCLUDE USING furrow (column WITH =).")));
}
