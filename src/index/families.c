/*
 * families.c
 *	  Describes a furrow index to the planner in a B-tree's terms.
 *
 * Much of what the planner knows it knows only of B-tree operator families.  It
 * proves a join unique by finding the index's family among the join clause's, and
 * it turns a boolean column, "inet << cidr" or a LIKE prefix into conditions only
 * for certain families.  So we give each column, in the planner's description of
 * the index, the B-tree family that has the same order.  The description has no
 * "sortopfamily", so the planner still expects no order of a scan.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_am.h"
#include "index/index.h"
#include "index/planner.h"
#include "index/zones.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

/*
 * Returns a B-tree operator family that has the same "<" and "=" for this type as a
 * furrow family, or the furrow family itself if there is none.
 */
static Oid
btree_family_like(Oid family, Oid type)
{
	Oid less = get_opfamily_member(family, type, type, BTLessStrategyNumber);
	Oid equal = get_opfamily_member(family, type, type, BTEqualStrategyNumber);
	ListCell *cell;

	foreach(cell, get_mergejoin_opfamilies(equal))
	{
		if (get_op_opfamily_strategy(less, lfirst_oid(cell)) == BTLessStrategyNumber)
			return lfirst_oid(cell);
	}
	return family;
}

/*
 * Does the index back an exclusion constraint with "=" on every column?  That makes
 * its key unique, and is the only way to do so before PostgreSQL 18.
 */
static bool
excludes_equal_keys(Relation index)
{
	Oid *operators;
	Oid *functions;
	uint16 *strategies;

	if (!index->rd_index->indisexclusion)
		return false;
	RelationGetExclusionInfo(index, &operators, &functions, &strategies);
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		if (strategies[i] != BTEqualStrategyNumber)
			return false;
	}
	return true;
}

/* Does the index have a key column of type timestamp or date? */
static bool
has_local_time_column(const IndexOptInfo *index)
{
	for (int i = 0; i < index->nkeycolumns; i++)
	{
		if (zones_converts(index->opcintype[i], TIMESTAMPTZOID))
			return true;
	}
	return false;
}

/* Does the expression compare a timestamp or a date with a timestamptz anywhere? */
static bool
compares_across_zones(Node *node, void *context)
{
	if (node != NULL && IsA(node, OpExpr) && list_length(((OpExpr *) node)->args) == 2)
	{
		Oid left = exprType(linitial(((OpExpr *) node)->args));
		Oid right = exprType(lsecond(((OpExpr *) node)->args));

		if (zones_converts(left, right) || zones_converts(right, left))
			return true;
	}
	return expression_tree_walker(node, compares_across_zones, context);
}

static bool
compares_rows(Node *node, void *context)
{
	return node != NULL &&
		   (IsA(node, RowCompareExpr) || expression_tree_walker(node, compares_rows, context));
}

/* Changes the IndexOptInfo of a furrow index, as the table in README.md shows. */
static void
describe_index(PlannerInfo *root, IndexOptInfo *index, Relation relation)
{
	Node *conditions = (Node *) root->parse->jointree;
	bool all_like_btree = true;

	for (int i = 0; i < index->nkeycolumns; i++)
	{
		index->opfamily[i] = btree_family_like(relation->rd_opfamily[i], index->opcintype[i]);
		all_like_btree &= index->opfamily[i] != relation->rd_opfamily[i];
	}

	/* Two different local times can both equal one timestamptz. */
	index->unique |= excludes_equal_keys(relation);
	if (index->unique && has_local_time_column(index) && compares_across_zones(conditions, NULL))
		index->unique = false;

	/*
	 * The planner matches a row comparison only to a B-tree, so we pose as one, and
	 * clauses.c rewrites what it finds.  To estimate a range, the planner would also read
	 * a B-tree's first or last entry.  It does not do so for a hypothetical index.
	 */
	if (planner_is_furrow(index) && index->nkeycolumns > index_hash_columns(relation) &&
		all_like_btree && compares_rows(conditions, NULL))
	{
		index->relam = BTREE_AM_OID;
		index->hypothetical = true;
	}
}

/*
 * Cheap test of whether an index is worth opening.  A partitioned index has no cost
 * estimator to recognize it by, so any with a method that is not built in passes.
 * The planner uses those to prove uniqueness.
 */
static bool
may_be_furrow(const IndexOptInfo *index)
{
	return planner_is_furrow(index) ||
		   (index->amcostestimate == NULL && index->relam >= FirstNormalObjectId);
}

/*
 * Adjusts the descriptions of a table's furrow indexes, and takes away those of
 * the ones that must be rebuilt, so that queries do without them.
 */
void
planner_describe_indexes(PlannerInfo *root, RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, rel->indexlist)
	{
		IndexOptInfo *index = lfirst_node(IndexOptInfo, cell);

		if (!may_be_furrow(index))
			continue;

		Relation relation = index_open(index->indexoid, NoLock);

		if (planner_is_furrow(index) && !index_is_usable(relation))
			rel->indexlist = foreach_delete_current(rel->indexlist, cell);
		else if (index_is_furrow(relation))
			describe_index(root, index, relation);
		index_close(relation, NoLock);
	}
}
