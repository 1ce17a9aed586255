/*
 * checks.c
 *	  Gives a half of a tablet exactly the tablet's CHECK constraints.
 *
 * ATTACH PARTITION insists that each constraint of the parent is printed the same for
 * the partition.  One that is made from that printed text need not be: the parser
 * rewrites IN on a varchar, and BETWEEN inside an AND.  It can even mean something
 * else, since IS DISTINCT FROM is printed without its operator.  LIKE copies the
 * expression itself, but cannot keep a constraint NOT VALID.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/partition.h"
#include "common/compat.h"
#include "tablet/tablet.h"
#include "utils/builtins.h"
#include "utils/rel.h"

static Constraint *
constraint_for_half(const ConstrCheck *check, Relation tablet, Relation half)
{
	Constraint *constraint = makeNode(Constraint);
	List *expression = list_make1(stringToNode(check->ccbin));

	constraint->contype = CONSTR_CHECK;
	constraint->conname = check->ccname;
	constraint->cooked_expr =
		nodeToString(linitial(map_partition_varattnos(expression, 1, half, tablet)));
	constraint->is_no_inherit = check->ccnoinherit;
	constraint->initially_valid = check->ccvalid;
	constraint->skip_validation = true;
	constraint->location = -1;
	compat_copy_enforcement(constraint, check);
	return constraint;
}

/*
 * Replaces the constraints that furrow.tablet_properties() has made from text.  The
 * caller has both tables locked, and will give the half only rows of the tablet.
 */
void
tablet_copy_checks(Relation tablet, Oid half_id)
{
	/* The DDL may rebuild the tablet's own descriptor. */
	const TupleConstr *all = CreateTupleDescCopyConstr(RelationGetDescr(tablet))->constr;

	for (int i = 0; all != NULL && i < all->num_check; i++)
	{
		tablet_execute(psprintf("ALTER TABLE %s DROP CONSTRAINT %s", tablet_sql_name(half_id),
								quote_identifier(all->check[i].ccname)));

		Relation half = table_open(half_id, NoLock);

		AddRelationNewConstraints(half, NIL,
								  list_make1(constraint_for_half(&all->check[i], tablet, half)),
								  false, true, true, NULL);
		table_close(half, NoLock);
		CommandCounterIncrement();
	}
}
