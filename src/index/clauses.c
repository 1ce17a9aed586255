/*
 * clauses.c
 *	  Turns the conditions that the planner has matched into ones that a scan takes.
 *
 * The executor passes a row comparison only to an ordered index.  So
 *
 *		(at, id) > ($1, $2)		becomes		at >= $1 AND at #> ROW($1, $2)
 *
 * where furrow.#> is in every furrow family and merely carries the values to the
 * scan.  The comparison itself stays a filter.  Before ALTER EXTENSION UPDATE, and
 * in a user's own family, there is no such operator, and only "at >= $1" narrows.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/compat.h"
#include "index/index.h"
#include "index/planner.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

static RestrictInfo *
make_condition(PlannerInfo *root, Oid opno, Expr *column, Expr *value, Oid collation)
{
	OpExpr *condition = (OpExpr *) make_opclause(opno, BOOLOID, false, copyObjectImpl(column),
												 copyObjectImpl(value), InvalidOid, collation);

	set_opfuncid(condition);
	return make_simple_restrictinfo(root, (Expr *) condition);
}

/* How many of a row comparison's first members are on consecutive columns of the index. */
static int
count_consecutive(const IndexClause *clause, const RowCompareExpr *comparison, Relation index)
{
	int count = 0;

	while (count < list_length(clause->indexcols) &&
		   list_nth_int(clause->indexcols, count) == clause->indexcol + count &&
		   op_in_opfamily(list_nth_oid(comparison->opnos, count),
						  index->rd_opfamily[clause->indexcol + count]))
		count++;
	return count;
}

static Expr *
make_row(List *members)
{
	RowExpr *row = makeNode(RowExpr);

	row->args = members;
	row->row_typeid = RECORDOID;
	row->row_format = COERCE_EXPLICIT_CALL;
	row->location = -1;
	for (int i = 1; i <= list_length(members); i++)
		row->colnames = lappend(row->colnames, makeString(psprintf("f%d", i)));
	return (Expr *) row;
}

/*
 * Returns the index conditions that a row comparison implies, as shown at the top of
 * this file, or NIL if our family lacks its first operator.  The index's columns must
 * be on its left.
 */
static List *
expand_row_comparison(PlannerInfo *root, const IndexClause *clause, RowCompareExpr *comparison,
					  Relation index)
{
	Oid family = index->rd_opfamily[clause->indexcol];
	int count = count_consecutive(clause, comparison, index);
	int strategy;
	Oid left;
	Oid right;

	if (count == 0)
		return NIL;
	get_op_opfamily_properties(linitial_oid(comparison->opnos), family, false, &strategy, &left,
							   &right);

	/* Where members are left out, a row can pass though it ties on the others. */
	int or_equal =
		strategy < BTEqualStrategyNumber ? BTLessEqualStrategyNumber : BTGreaterEqualStrategyNumber;
	int of_row = count == list_length(comparison->opnos) ? strategy : or_equal;
	Oid on_first = get_opfamily_member(family, left, right, (int16) or_equal);
	Oid on_row =
		get_opfamily_member(family, INTERNALOID, RECORDOID, (int16) (ROW_STRATEGIES + of_row));
	Expr *column = linitial(comparison->largs);

	if (!OidIsValid(on_first))
		return NIL;

	List *conditions =
		list_make1(make_condition(root, on_first, column, linitial(comparison->rargs),
								  linitial_oid(comparison->inputcollids)));

	if (count == 1 || !OidIsValid(on_row))
		return conditions;

	Expr *row = make_row(list_truncate(list_copy(comparison->rargs), count));

	return lappend(conditions, make_condition(root, on_row, column, row, InvalidOid));
}

/*
 * Are all the clause's operators in our own family?  The planner has matched them to
 * the B-tree family that families.c showed it, which may have more.
 */
static bool
family_has_operators(const IndexClause *clause, Oid family)
{
	ListCell *cell;

	foreach(cell, clause->indexquals)
	{
		Oid opno = planner_operator_of(lfirst_node(RestrictInfo, cell)->clause);

		if (OidIsValid(opno) && !op_in_opfamily(opno, family))
			return false;
	}
	return true;
}

/*
 * Returns a clause in the form that a scan takes, or NULL if it has to stay a filter.
 * The argument is not modified, since other paths share it.
 */
static IndexClause *
convert_clause(PlannerInfo *root, IndexClause *clause, Relation index)
{
	Expr *condition = linitial_node(RestrictInfo, clause->indexquals)->clause;

	if (!IsA(condition, RowCompareExpr))
		return family_has_operators(clause, index->rd_opfamily[clause->indexcol]) ? clause : NULL;

	IndexClause *converted = makeNode(IndexClause);

	*converted = *clause;
	converted->indexquals =
		expand_row_comparison(root, clause, (RowCompareExpr *) condition, index);
	converted->indexcols = NIL;
	converted->lossy = true;
	return converted->indexquals != NIL ? converted : NULL;
}

/*
 * If a restriction is "column = ANY (array)" or the like on an index column other
 * than the first, and the planner could use it as an index condition, returns that
 * column's number.  Otherwise returns 0.
 */
static int
column_of_list(PlannerInfo *root, IndexOptInfo *info, RestrictInfo *restriction)
{
	ScalarArrayOpExpr *list = (ScalarArrayOpExpr *) restriction->clause;

	if (!IsA(list, ScalarArrayOpExpr) || !list->useOr || restriction->pseudoconstant ||
		!restriction_is_securely_promotable(restriction, info->rel))
		return 0;
	for (int i = 1; i < info->nkeycolumns; i++)
	{
		Oid collation = info->indexcollations[i];

		if (match_index_to_operand(linitial(list->args), i, info) &&
			(!OidIsValid(collation) || collation == list->inputcollid) &&
			bms_is_empty(pull_varnos(root, lsecond(list->args))) &&
			!contain_volatile_functions(lsecond(list->args)))
			return i;
	}
	return 0;
}

/*
 * Returns "clauses" plus any array conditions on later columns that the planner has
 * left out.
 *
 * Before PostgreSQL 17 such a condition spoils a B-tree's order, so the planner also
 * makes each path without it, and keeps that one unless the other is clearly cheaper.
 * For us it is never better, and can lack a hashed column.
 */
static List *
restore_lists(PlannerInfo *root, IndexOptInfo *info, List *clauses)
{
	ListCell *cell;

	foreach(cell, info->indrestrictinfo)
	{
		RestrictInfo *restriction = lfirst_node(RestrictInfo, cell);
		int column = column_of_list(root, info, restriction);

		if (column == 0 || is_redundant_with_indexclauses(restriction, clauses))
			continue;

		IndexClause *clause = makeNode(IndexClause);

		clause->rinfo = restriction;
		clause->indexquals = list_make1(restriction);
		clause->indexcol = (AttrNumber) column;
		clauses = lappend(list_copy(clauses), clause);
	}
	return clauses;
}

/*
 * Returns a path's IndexClauses in the form that a scan takes, without those that
 * have to stay filters.  It is safe to call this on a path that has been converted
 * before.
 */
List *
planner_convert_clauses(PlannerInfo *root, const IndexPath *path, Relation index)
{
	List *clauses = path->indexclauses;
	List *converted = NIL;
	ListCell *cell;

	if (!HAVE_BTREE_ORDERED_ARRAYS)
		clauses = restore_lists(root, path->indexinfo, clauses);
	foreach(cell, clauses)
	{
		IndexClause *clause = convert_clause(root, lfirst_node(IndexClause, cell), index);

		if (clause != NULL)
			converted = lappend(converted, clause);
	}
	return converted;
}
