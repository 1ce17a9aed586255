/*
 * slices.c
 *	  Conditions on hash_code() as index conditions.
 *
 * The planner matches a condition only to an index column.  So we show it a
 * second description of the index, whose first column is the expression
 * hash_code(hashed columns), with B-tree's integer operators.  It then finds
 * restrictions, join conditions and OR branches by itself.
 *
 * The executor looks a condition's operator up in the real first column's
 * family.  Each path therefore has those operators replaced by furrow.#<, #<=,
 * #=, #>= and #>, which are in every furrow family and mean what the originals
 * mean.  The left operand stays the user's call, so rechecks are exact.
 */
#include "postgres.h"

#include "access/genam.h"
#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "index/index.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/restrictinfo.h"
#include "parser/parse_coerce.h"
#include "index/planner.h"
#include "index/slices.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/selfuncs.h"

/*
 * The selectivity that we assume for a slice with two bounds, of which one is not
 * known at plan time.  A slice is usually one of many, so this is far below that of a
 * single inequality.
 */
#define UNKNOWN_SLICE (1.0 / 64)

typedef struct CodeSearch
{
	List *columns; /* an index's hashed ones */
	List *codes;   /* the distinct calls of hash_code() on them */
} CodeSearch;

static bool
is_code_call(Node *node)
{
	return node != NULL && IsA(node, FuncExpr) && ((FuncExpr *) node)->funcresulttype == INT4OID &&
		   hash_is_code_function(((FuncExpr *) node)->funcid);
}

/* Does a call take as many arguments as the index hashes, of their types and collations? */
static bool
fits_hashed_columns(const CodeSearch *search, const FuncExpr *call)
{
	ListCell *argument;
	ListCell *column;

	if (list_length(call->args) != list_length(search->columns))
		return false;
	forboth(argument, call->args, column, search->columns)
	{
		if (exprType(lfirst(argument)) != exprType(lfirst(column)) ||
			exprCollation(lfirst(argument)) != exprCollation(lfirst(column)))
			return false;
	}
	return true;
}

/*
 * If "node" is a call of hash_code() whose arguments have the hashed columns' types,
 * adds the same call on those columns to search->codes.  A query can have any number
 * of calls for each of its tablets, so we allocate nothing for one that we have
 * already.
 */
static void
consider_call(CodeSearch *search, Node *node)
{
	ListCell *cell;

	if (!IsA(node, FuncExpr) || !fits_hashed_columns(search, (FuncExpr *) node))
		return;

	FuncExpr code = *(FuncExpr *) node;

	code.args = search->columns;
	foreach(cell, search->codes)
	{
		if (equal(lfirst(cell), &code))
			return;
	}
	if (is_code_call(node))
		search->codes = lappend(search->codes, copyObjectImpl(&code));
}

/* Tree walker that does consider_call() for every node of some RestrictInfos. */
static bool
search_clauses(Node *node, void *search)
{
	if (node == NULL)
		return false;
	if (IsA(node, RestrictInfo))
	{
		CHECK_FOR_INTERRUPTS();
		return search_clauses((Node *) ((RestrictInfo *) node)->clause, search);
	}
	consider_call(search, node);
	return expression_tree_walker(node, search_clauses, search);
}

/*
 * Does consider_call() for the table's members of all equivalence classes.  Before
 * PostgreSQL 18 a class lists a member for every partition, and from 18 just the
 * parent's.
 */
static void
search_classes(CodeSearch *search, PlannerInfo *root, RelOptInfo *rel)
{
	ListCell *class;
	ListCell *cell;

	foreach(class, root->eq_classes)
	{
		CHECK_FOR_INTERRUPTS();
		foreach(cell, lfirst_node(EquivalenceClass, class)->ec_members)
		{
			EquivalenceMember *member = lfirst_node(EquivalenceMember, cell);

			if (bms_overlap(member->em_relids, rel->relids) ||
				bms_overlap(member->em_relids, rel->top_parent_relids))
				consider_call(search, (Node *) member->em_expr);
		}
	}
}

/*
 * Returns the calls of hash_code() on the index's hashed columns that the query might
 * filter, join or order by: one for each variant of the function that it uses, such
 * as yb_hash_code().  Returns NIL if there is none, or if they would not give the
 * codes that the index is ordered by.
 */
List *
slices_find_codes(PlannerInfo *root, IndexOptInfo *index, Relation relation)
{
	CodeSearch search = {0};
	ListCell *cell;

	for (int i = 0; i < index_hash_columns(relation); i++)
		search.columns =
			lappend(search.columns, list_nth_node(TargetEntry, index->indextlist, i)->expr);

	search_clauses((Node *) index->rel->baserestrictinfo, &search);
	search_clauses((Node *) index->rel->joininfo, &search);
	search_classes(&search, root, index->rel);

	/* Without a call on these types, they may be ones that hash_encoder() refuses. */
	if (search.codes == NIL)
		return NIL;

	foreach(cell, search.columns)
	{
		KeyEncoder encoder = hash_encoder(exprType(lfirst(cell)), exprCollation(lfirst(cell)));

		if (!hash_encoders_agree(&encoder, index_encoder(relation, foreach_current_index(cell))))
			return NIL;
	}
	return search.codes;
}

/*
 * Takes "code OP bound" with one of B-tree's integer operators, and returns the same
 * condition with the slice operator of "family".  Returns NULL if the family has
 * none.
 */
static Expr *
with_slice_operator(OpExpr *original, Oid family)
{
	int strategy = get_op_opfamily_strategy(original->opno, INTEGER_BTREE_FAM_OID);
	Node *bound = lsecond(original->args);
	Oid type = getBaseType(exprType(bound)) == INT8OID ? INT8OID : INT4OID;
	Oid operator=
		get_opfamily_member(family, INTERNALOID, type, (int16) (SLICE_STRATEGIES + strategy));

	/* A user's own family need not have them. */
	if (!OidIsValid(operator))
		return NULL;

	bound = coerce_to_target_type(NULL, bound, exprType(bound), type, -1, COERCION_IMPLICIT,
								  COERCE_IMPLICIT_CAST, -1);

	OpExpr *condition = (OpExpr *) make_opclause(operator, BOOLOID, false, linitial(original->args),
												 (Expr *) bound, InvalidOid, InvalidOid);

	set_opfuncid(condition);
	return (Expr *) condition;
}

/*
 * Returns a copy of a clause on the hash code, with a slice operator.  Returns NULL
 * if it has to stay a filter, as an IN list of codes does.
 */
static IndexClause *
convert_clause(PlannerInfo *root, const IndexClause *original, Oid family)
{
	Expr *condition = linitial_node(RestrictInfo, original->indexquals)->clause;

	if (list_length(original->indexquals) != 1 || !IsA(condition, OpExpr))
		return NULL;

	/* A path that is costed again has been through here. */
	if (op_in_opfamily(((OpExpr *) condition)->opno, INTEGER_BTREE_FAM_OID))
		condition = with_slice_operator((OpExpr *) condition, family);
	if (condition == NULL)
		return NULL;

	IndexClause *converted = makeNode(IndexClause);

	*converted = *original;
	converted->indexquals = list_make1(make_simple_restrictinfo(root, condition));
	return converted;
}

/*
 * The cost estimator of the description that slices_make_index() makes.  It first
 * converts the path's conditions on the hash code.  This is the only call that we get
 * for every path as it is made, including those inside bitmap trees.
 */
static void
convert_and_estimate(PlannerInfo *root, IndexPath *path, double loop_count, Cost *startup_cost,
					 Cost *total_cost, Selectivity *selectivity, double *correlation, double *pages)
{
	Relation index = index_open(path->indexinfo->indexoid, NoLock);
	Oid family = index->rd_opfamily[0];
	List *clauses = NIL;
	ListCell *cell;

	index_close(index, NoLock);

	/* Each arm of an OR gets a path of its own. */
	CHECK_FOR_INTERRUPTS();

	foreach(cell, path->indexclauses)
	{
		IndexClause *clause = lfirst_node(IndexClause, cell);

		if (clause->indexcol == 0)
			clause = convert_clause(root, clause, family);
		if (clause != NULL)
			clauses = lappend(clauses, clause);
	}
	path->indexclauses = clauses;
	planner_estimate_cost(root, path, loop_count, startup_cost, total_cost, selectivity,
						  correlation, pages);
}

static void *
copy_array(const void *array, Size size, Size extra)
{
	return memcpy(palloc(size + extra), array, size);
}

/* Returns a copy of the index's description, with the expression "code" as its first column. */
IndexOptInfo *
slices_make_index(IndexOptInfo *index, Expr *code)
{
	IndexOptInfo *shown = palloc(sizeof(IndexOptInfo));
	int count = index->ncolumns;

	*shown = *index;

	shown->opfamily = copy_array(index->opfamily, sizeof(Oid) * index->nkeycolumns, 0);
	shown->opfamily[0] = INTEGER_BTREE_FAM_OID;
	shown->opcintype = copy_array(index->opcintype, sizeof(Oid) * index->nkeycolumns, 0);
	shown->opcintype[0] = INT4OID;
	shown->indexcollations =
		copy_array(index->indexcollations, sizeof(Oid) * index->nkeycolumns, 0);
	shown->indexcollations[0] = InvalidOid;
	shown->indexprs = lcons(code, list_copy_tail(index->indexprs, index->indexkeys[0] == 0));

	/* The real first column goes on the end, where it still counts for an index-only scan. */
	shown->ncolumns++;
	shown->indexkeys = copy_array(index->indexkeys, sizeof(int) * count, sizeof(int));
	shown->indexkeys[count] = index->indexkeys[0];
	shown->indexkeys[0] = 0;
	shown->canreturn = copy_array(index->canreturn, sizeof(bool) * count, sizeof(bool));
	shown->canreturn[count] = index->canreturn[0];

	shown->unique = false;
	shown->amcostestimate = convert_and_estimate;
	return shown;
}

/* The share of all codes that pass "code OP bound", or -1 if the bound is not known. */
static double
share_of_codes(PlannerInfo *root, int strategy, Node *bound)
{
	if (strategy == BTEqualStrategyNumber)
		return 1.0 / HASH_CODES;

	bound = estimate_expression_value(root, bound);
	if (!IsA(bound, Const) || ((Const *) bound)->constisnull)
		return -1;

	Datum value = ((Const *) bound)->constvalue;
	bool counts_bound =
		strategy == BTLessEqualStrategyNumber || strategy == BTGreaterStrategyNumber;

	if (!hash_convert(getBaseType(exprType(bound)), INT8OID, &value))
		return -1;

	double below = ((double) DatumGetInt64(value) + counts_bound) / HASH_CODES;

	CLAMP_PROBABILITY(below);
	return strategy < BTEqualStrategyNumber ? below : 1 - below;
}

/*
 * Returns the fraction of all hash codes that pass a path's converted conditions on
 * the code.  "family" can be any furrow family that has their operators.
 */
Selectivity
slices_selectivity(PlannerInfo *root, List *conditions, Oid family)
{
	double from_below = 1;
	double from_above = 1;
	ListCell *cell;

	foreach(cell, conditions)
	{
		OpExpr *condition = castNode(OpExpr, lfirst_node(RestrictInfo, cell)->clause);
		int strategy = get_op_opfamily_strategy(condition->opno, family) - SLICE_STRATEGIES;
		double *side = strategy < BTEqualStrategyNumber ? &from_above : &from_below;
		double share = share_of_codes(root, strategy, lsecond(condition->args));

		if (strategy == BTEqualStrategyNumber)
			return share;
		*side = Min(*side, share);
	}

	if (from_below < 0 || from_above < 0)
		return from_below < 1 && from_above < 1 ? UNKNOWN_SLICE : DEFAULT_INEQ_SEL;
	return Max(from_below + from_above - 1, 1.0 / HASH_CODES);
}

/*
 * Sets the selectivity of each of the table's restrictions on a hash code, and
 * corrects the row counts of the table and of its paths.  Codes are spread evenly,
 * which the planner cannot know.
 */
void
slices_estimate_rows(PlannerInfo *root, RelOptInfo *rel)
{
	bool changed = false;
	ListCell *cell;

	foreach(cell, rel->baserestrictinfo)
	{
		RestrictInfo *restriction = lfirst_node(RestrictInfo, cell);
		OpExpr *condition = (OpExpr *) restriction->clause;

		if (!IsA(condition, OpExpr) || list_length(condition->args) != 2)
			continue;

		bool on_left = is_code_call(linitial(condition->args));

		if (!on_left && !is_code_call(lsecond(condition->args)))
			continue;

		int strategy = get_op_opfamily_strategy(condition->opno, INTEGER_BTREE_FAM_OID);

		if (strategy == 0)
			continue;

		double share = on_left ? share_of_codes(root, strategy, lsecond(condition->args))
							   : share_of_codes(root, BTMaxStrategyNumber + 1 - strategy,
												linitial(condition->args));

		if (share >= 0 && restriction->norm_selec <= 1)
		{
			restriction->norm_selec = share;
			changed = true;
		}
	}
	if (!changed)
		return;

	double before = rel->rows;

	rel->rows = clamp_row_est(
		rel->tuples * clauselist_selectivity(root, rel->baserestrictinfo, 0, JOIN_INNER, NULL));
	foreach(cell, list_concat_copy(rel->pathlist, rel->partial_pathlist))
	{
		Path *path = lfirst(cell);

		if (path->param_info == NULL)
			path->rows = clamp_row_est(path->rows * rel->rows / before);
	}
}
