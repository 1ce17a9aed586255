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
	bool is_fixed; /* it has one value in the scan, so the query need not be ordered by it */
} OrderColumn;

/*
 * A decoy index, through which we notice that another extension is remaking a table's
 * paths.
 *
 * An extension that enforces hints throws the paths away, changes the enable_
 * settings and the list of indexes, and calls create_index_paths() again.  No hook of
 * ours runs while those settings hold.  So we leave in the list a copy of the index's
 * description, for which that function makes one path and keeps none.  When it asks
 * what that path costs, we add ours again.  A hint that removes the index goes by its
 * name or columns, and so removes the copy too.
 */
typedef struct Tripwire
{
	IndexOptInfo shown;
	IndexOptInfo *index;
	int nhashed;
	List *codes;
} Tripwire;

static void tripwire_estimate(PlannerInfo *root, IndexPath *path, double loop_count,
							  Cost *startup_cost, Cost *total_cost, Selectivity *selectivity,
							  double *correlation, double *pages);

/* Calls create_index_paths() as if the table had just these indexes. */
static void
create_paths_with(PlannerInfo *root, RelOptInfo *rel, List *indexes)
{
	List *all = rel->indexlist;

	rel->indexlist = indexes;
	create_index_paths(root, rel);
	rel->indexlist = all;
}

/*
 * Returns the path that the planner would make for a plain scan of one index, with
 * all the restrictions that it can use, or NULL if it makes none.  The path is not
 * added to "rel".
 */
static IndexPath *
plain_path(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index)
{
	List *paths = rel->pathlist;
	List *partial_paths = rel->partial_pathlist;
	bool has_bitmap = index->amhasgetbitmap;
	IndexPath *found = NULL;
	ListCell *cell;

	/* With nothing to compete against, it is not discarded. */
	rel->pathlist = rel->partial_pathlist = NIL;
	index->amhasgetbitmap = false;
	create_paths_with(root, rel, list_make1(index));
	index->amhasgetbitmap = has_bitmap;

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
 * Does the equivalence class equate this timestamp or date column with a timestamptz?
 * The planner would take the two to be in one order, and a constant to allow only one
 * value.  Neither is true where clocks go forward; see zones.c.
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

/* Returns the pathkeys for as many leading columns of an order as the query has a use for. */
static List *
useful_pathkeys(PlannerInfo *root, RelOptInfo *rel, const OrderColumn *columns, int ncolumns,
				bool backward)
{
	List *pathkeys = NIL;

	for (int i = 0; i < ncolumns; i++)
	{
		Oid operator= backward ? get_commutator(columns[i].less) : columns[i].less;
		List *found = compat_expression_pathkey(root, columns[i].expr, operator, rel->relids);

		if (found == NIL && columns[i].is_fixed)
			continue;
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
				pinned |= planner_finds_one_hash(((OpExpr *) condition)->opno,
												 path->indexinfo->opfamily[column]);
		}
		if (!pinned)
			return false;
	}
	return true;
}

/*
 * Adds a forward and a backward path in the order of "columns", if the query has a
 * use for them.  If "nhashed" is above 0, the order holds only within one hash, so
 * the paths are added only if that many leading columns each have a single value.
 */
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

/*
 * Returns a copy of a partial index's description that includes the restrictions on
 * its hashed columns that its predicate implies, or the index itself if there are
 * none.  The planner drops those as redundant, but a scan needs them to know that it
 * reads one hash.
 */
static IndexOptInfo *
with_implied_keys(IndexOptInfo *index, int nhashed)
{
	RelOptInfo *rel = index->rel;
	IndexOptInfo *shown = index;
	Bitmapset *hashed = NULL;
	ListCell *cell;

	if (index->indpred == NIL)
		return index;
	pull_varattnos((Node *) list_truncate(list_copy(index->indextlist), nhashed), rel->relid,
				   &hashed);

	foreach(cell, list_difference_ptr(rel->baserestrictinfo, index->indrestrictinfo))
	{
		Bitmapset *used = NULL;

		pull_varattnos((Node *) lfirst_node(RestrictInfo, cell)->clause, rel->relid, &used);
		if (!bms_is_subset(used, hashed))
			continue;
		if (shown == index)
			shown = memcpy(palloc(sizeof(IndexOptInfo)), index, sizeof(IndexOptInfo));
		shown->indrestrictinfo = lappend(list_copy(shown->indrestrictinfo), lfirst(cell));
	}
	return shown;
}

/* Adds the paths that return one key's rows in the order of the sorted columns. */
static void
add_sorted_column_paths(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index, int nhashed)
{
	OrderColumn columns[INDEX_MAX_KEYS];
	int ncolumns = 0;

	for (int i = 0; i < index->nkeycolumns; i++)
	{
		Oid type = index->opcintype[i];
		Oid less = get_opfamily_member(index->opfamily[i], type, type, BTLessStrategyNumber);

		/* The planner knows only the orders of B-tree families, which a user's need not have. */
		if (!OidIsValid(get_equality_op_for_ordering_op(less, NULL)))
		{
			if (i < nhashed)
				continue;
			break;
		}
		columns[ncolumns++] = (OrderColumn){
			canonicalize_ec_expression(list_nth_node(TargetEntry, index->indextlist, i)->expr, type,
									   index->indexcollations[i]),
			less,
			i < nhashed || indexcol_is_bool_constant_for_query(root, index, i),
		};
	}
	add_ordered_paths(root, rel, with_implied_keys(index, nhashed), columns, ncolumns, nhashed);
}

static List *
without_tripwires(List *indexes)
{
	List *real = NIL;
	ListCell *cell;

	foreach(cell, indexes)
	{
		if ((void *) lfirst_node(IndexOptInfo, cell)->amcostestimate != (void *) tripwire_estimate)
			real = lappend(real, lfirst(cell));
	}
	return real;
}

/* Adds the paths that use conditions on each of "codes", or return rows in its order. */
static void
add_slice_paths(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index, List *codes)
{
	ListCell *cell;

	foreach(cell, codes)
	{
		IndexOptInfo *sliced = slices_make_index(index, lfirst(cell));

		/* Beside the others, so that it can be part of a bitmap with them. */
		create_paths_with(root, rel, lappend(without_tripwires(rel->indexlist), sliced));
		if (has_useful_pathkeys(root, rel))
			add_ordered_paths(root, rel, sliced,
							  &(OrderColumn){lfirst(cell), Int4LessOperator, false}, 1, 0);
	}
}

/*
 * Corrects the costs for a query that claims jobs from a queue table, and returns
 * whether this is one: it has SKIP LOCKED and a LIMIT, and can use this partial
 * index.
 *
 * Under a LIMIT, the planner expects a sequential scan to meet matching rows at once.
 * But claims use up the front of the table, so on average the first match is half way
 * through.
 */
static bool
reconsider_claim(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index)
{
	PlanRowMark *mark = get_plan_rowmark(root->rowMarks, rel->relid);
	ListCell *cell;

	if (index->indpred == NIL || mark == NULL || mark->waitPolicy != LockWaitSkip ||
		root->parse->limitCount == NULL)
		return false;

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
	return true;
}

/* Adds our paths for one index.  Returns false if the query has no use for any of them. */
static bool
add_index_paths(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index, int nhashed, List *codes)
{
	bool is_claim = reconsider_claim(root, rel, index);
	bool wants_order = nhashed < index->nkeycolumns && has_useful_pathkeys(root, rel);

	add_slice_paths(root, rel, index, codes);
	if (wants_order)
		add_sorted_column_paths(root, rel, index, nhashed);
	return is_claim || wants_order || codes != NIL;
}

/* The cost estimator of a Tripwire, which adds the real index's paths again. */
static void
tripwire_estimate(PlannerInfo *root, IndexPath *path, double loop_count, Cost *startup_cost,
				  Cost *total_cost, Selectivity *selectivity, double *correlation, double *pages)
{
	Tripwire *tripwire = (Tripwire *) path->indexinfo;
	RelOptInfo *rel = tripwire->shown.rel;

	/* It gets paths for joins too, but just one with the restrictions alone. */
	if (bms_equal(PATH_REQ_OUTER(&path->path), rel->lateral_relids) &&
		list_member_ptr(rel->indexlist, tripwire->index))
		add_index_paths(root, rel, tripwire->index, tripwire->nhashed, tripwire->codes);

	planner_estimate_cost(root, path, loop_count, startup_cost, total_cost, selectivity,
						  correlation, pages);
}

static Tripwire *
make_tripwire(IndexOptInfo *index, int nhashed, List *codes)
{
	Tripwire *tripwire = palloc(sizeof(Tripwire));

	*tripwire = (Tripwire){*index, index, nhashed, codes};

	/* An index whose predicate holds gets a path even if no condition matches it. */
	tripwire->shown.predOK = true;
	tripwire->shown.amhasgettuple = tripwire->shown.amhasgetbitmap = false;
	tripwire->shown.amcostestimate = tripwire_estimate;
	return tripwire;
}

/*
 * Called from set_rel_pathlist_hook.  Adds our paths for each furrow index of the
 * table, and a Tripwire to rel->indexlist for each index that has any.
 */
void
planner_add_paths(PlannerInfo *root, RelOptInfo *rel)
{
	List *tripwires = NIL;
	bool first = true;
	ListCell *cell;

	foreach(cell, rel->indexlist)
	{
		IndexOptInfo *index = lfirst_node(IndexOptInfo, cell);

		if (!planner_is_furrow(index) || (index->indpred != NIL && !index->predOK))
			continue;

		if (first)
			slices_estimate_rows(root, rel);
		first = false;

		Relation relation = index_open(index->indexoid, NoLock);
		int nhashed = index_hash_columns(relation);
		List *codes = slices_find_codes(root, index, relation);

		index_close(relation, NoLock);
		if (add_index_paths(root, rel, index, nhashed, codes))
			tripwires = lappend(tripwires, make_tripwire(index, nhashed, codes));
	}
	rel->indexlist = list_concat(rel->indexlist, tripwires);
}
