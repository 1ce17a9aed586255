/*
 * paths.c
 *	  Adds the paths that the planner does not find by itself: by slice, in the
 *	  order of the hash code, and in the order of the sorted columns.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "common/compat.h"
#include "index/index.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/prep.h"
#include "index/planner.h"
#include "index/slices.h"
#include "index/zones.h"
#include "utils/lsyscache.h"

/* One column of an order: an expression, and its "<" operator. */
typedef struct OrderColumn
{
	Expr *expr;
	Oid less;
} OrderColumn;

static void
create_paths_with(PlannerInfo *root, RelOptInfo *rel, List *indexes)
{
	List *all = rel->indexlist;

	rel->indexlist = indexes;
	create_index_paths(root, rel);
	rel->indexlist = all;
}

/* The plain scan of one index with all the restrictions that it can use.  May be NULL. */
static IndexPath *
plain_path(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index)
{
	List *paths = rel->pathlist;
	List *partial_paths = rel->partial_pathlist;
	IndexPath *found = NULL;
	ListCell *cell;

	/* With nothing to compete against, it is not discarded. */
	rel->pathlist = rel->partial_pathlist = NIL;
	index->amhasgetbitmap = false;
	create_paths_with(root, rel, list_make1(index));
	index->amhasgetbitmap = true;

	foreach(cell, rel->pathlist)
	{
		Path *path = lfirst(cell);

		if (IsA(path, IndexPath) && bms_equal(PATH_REQ_OUTER(path), rel->lateral_relids))
			found = (IndexPath *) path;
	}
	rel->pathlist = paths;
	rel->partial_pathlist = partial_paths;
	return found;
}

/*
 * Does the query equate a local time with a timestamptz?  The planner takes them
 * to be in one order, and a constant to leave one value.  zones.c says why not.
 */
static bool
mixes_zones(Expr *column, const EquivalenceClass *class)
{
	ListCell *cell;

	foreach(cell, class->ec_members)
	{
		if (zones_converts(exprType((Node *) column),
						   lfirst_node(EquivalenceMember, cell)->em_datatype))
			return true;
	}
	return false;
}

/* As much of an order as the query has a use for. */
static List *
useful_pathkeys(PlannerInfo *root, RelOptInfo *rel, const OrderColumn *columns, int ncolumns,
				bool backward)
{
	List *pathkeys = NIL;

	for (int i = 0; i < ncolumns; i++)
	{
		Oid operator= backward ? get_commutator(columns[i].less) : columns[i].less;
		List *found = compat_expression_pathkey(root, columns[i].expr, operator, rel->relids);

		if (found == NIL || mixes_zones(columns[i].expr, linitial_node(PathKey, found)->pk_eclass))
			break;
		if (!EC_MUST_BE_REDUNDANT(linitial_node(PathKey, found)->pk_eclass))
			pathkeys = list_append_unique_ptr(pathkeys, linitial(found));
	}
	return truncate_useless_pathkeys(root, rel, pathkeys);
}

/* Does the path look up a single hash, so that the sorted columns decide the order? */
static bool
reads_one_hash(const IndexPath *path, int nhashed)
{
	for (int column = 0; column < nhashed; column++)
	{
		bool pinned = false;
		ListCell *cell;

		foreach(cell, path->indexclauses)
		{
			IndexClause *clause = lfirst_node(IndexClause, cell);
			Expr *condition = linitial_node(RestrictInfo, clause->indexquals)->clause;

			if (clause->indexcol != column)
				continue;
			if (IsA(condition, NullTest))
				pinned |= ((NullTest *) condition)->nulltesttype == IS_NULL;
			else if (IsA(condition, OpExpr))
				pinned |= planner_is_lookup(((OpExpr *) condition)->opno,
											path->indexinfo->opfamily[column]);
		}
		if (!pinned)
			return false;
	}
	return true;
}

/* With "nhashed" above 0, the order holds only if that many columns are pinned. */
static void
add_ordered_paths(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index,
				  const OrderColumn *columns, int ncolumns, int nhashed)
{
	for (int backward = 0; backward <= 1; backward++)
	{
		List *pathkeys = useful_pathkeys(root, rel, columns, ncolumns, backward);

		if (pathkeys == NIL)
			continue;

		IndexPath *plain = plain_path(root, rel, index);

		if (nhashed > 0 && (plain == NULL || !reads_one_hash(plain, nhashed)))
			return;
		add_path(rel, (Path *) create_index_path(
						  root, index, plain != NULL ? plain->indexclauses : NIL, NIL, NIL,
						  pathkeys, backward ? BackwardScanDirection : ForwardScanDirection,
						  plain != NULL && plain->path.pathtype == T_IndexOnlyScan,
						  rel->lateral_relids, 1, false));
	}
}

static void
add_sorted_column_paths(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index, int nhashed)
{
	OrderColumn columns[INDEX_MAX_KEYS];
	int ncolumns = 0;

	for (int i = nhashed; i < index->nkeycolumns; i++)
	{
		Oid type = index->opcintype[i];
		Oid less = get_opfamily_member(index->opfamily[i], type, type, BTLessStrategyNumber);

		/* The planner knows only the orders of B-tree families, which a user's need not have. */
		if (!OidIsValid(get_equality_op_for_ordering_op(less, NULL)))
			break;
		columns[ncolumns++] = (OrderColumn){
			canonicalize_ec_expression(list_nth_node(TargetEntry, index->indextlist, i)->expr, type,
									   index->indexcollations[i]),
			less,
		};
	}
	add_ordered_paths(root, rel, index, columns, ncolumns, nhashed);
}

static void
add_slice_paths(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index, Relation relation,
				List *calls)
{
	List *codes = NIL;
	ListCell *cell;

	foreach(cell, calls)
	{
		Expr *code = slices_code_of_index(index, relation, lfirst_node(FuncExpr, cell));

		if (code != NULL)
			codes = list_append_unique(codes, code);
	}

	foreach(cell, codes)
	{
		IndexOptInfo *sliced = slices_make_index(index, lfirst(cell));

		/* Beside the others, so that it can be part of a bitmap with them. */
		create_paths_with(root, rel, lappend(list_copy(rel->indexlist), sliced));
		if (has_useful_pathkeys(root, rel))
			add_ordered_paths(root, rel, sliced, &(OrderColumn){lfirst(cell), Int4LessOperator}, 1,
							  0);
	}
}

/*
 * Under a LIMIT, the planner expects a sequential scan to meet matching rows at
 * once.  But SKIP LOCKED over a partial index's rows is a job queue, whose claims
 * use up the front of the table: on average the first match is half way through.
 */
static void
reconsider_claim(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index)
{
	PlanRowMark *mark = get_plan_rowmark(root->rowMarks, rel->relid);
	ListCell *cell;

	if (index->indpred == NIL || mark == NULL || mark->waitPolicy != LockWaitSkip ||
		root->parse->limitCount == NULL)
		return;

	foreach(cell, rel->pathlist)
	{
		Path *path = lfirst(cell);

		if (path->pathtype == T_SeqScan)
			path->startup_cost = Max(path->startup_cost, path->total_cost / 2);
	}

	/* A bitmap reads the whole slice, and never marks its dead entries. */
	index->amhasgetbitmap = false;

	/* The index's plain path may have lost to that scan already. */
	create_paths_with(root, rel, list_make1(index));
}

void
planner_add_paths(PlannerInfo *root, RelOptInfo *rel)
{
	List *calls = NIL;
	bool first = true;
	ListCell *cell;

	foreach(cell, rel->indexlist)
	{
		IndexOptInfo *index = lfirst_node(IndexOptInfo, cell);

		if ((void *) index->amcostestimate != (void *) planner_estimate_cost ||
			(index->indpred != NIL && !index->predOK))
			continue;

		if (first)
		{
			first = false;
			calls = slices_find_calls(root, rel);
			if (calls != NIL)
				slices_estimate_rows(root, rel);
		}

		Relation relation = index_open(index->indexoid, NoLock);
		int nhashed = index_hash_columns(relation);

		reconsider_claim(root, rel, index);
		add_slice_paths(root, rel, index, relation, calls);
		if (nhashed < index->nkeycolumns && has_useful_pathkeys(root, rel))
			add_sorted_column_paths(root, rel, index, nhashed);
		index_close(relation, NoLock);
	}
}
