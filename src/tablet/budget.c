/*
 * budget.c
 *	  Bounds the time and memory that pruning by key adds to a statement's planning.
 *
 * A short condition can stand for thousands of keys, and a statement can refer to
 * a table any number of times.  So all its derivations draw on one budget.  The
 * unit is the handling of one short value, which takes a few microseconds, and a
 * kilobyte or two if it stays in the plan.  To run out costs pruning, never a row.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "lib/ilist.h"
#include "nodes/nodeFuncs.h"
#include "tablet/budget.h"
#include "utils/memutils.h"

/*
 * The budget of a statement.  It is enough for eight lists of 4,096 keys, or for a
 * hundred keys in each of 400 tables with tablets.
 */
#define STATEMENT_UNITS 65536

/*
 * Each derivation has this many besides, so that a few keys are picked however
 * much the rest of the statement has spent.  It costs less than to plan the scans
 * of the tablets that it saves.
 */
#define OWN_UNITS 64

/* A value costs one more unit for each UNIT_BYTES of its datums and expression nodes. */
#define UNIT_BYTES 256
#define NODE_BYTES 64

/* Lives as long as the planner's state for its statement. */
typedef struct Account
{
	dlist_node link;
	MemoryContextCallback closer;
	PlannerGlobal *statement;
	int64 units;
} Account;

/* The latest first.  There can be several, since planning may run a function that plans. */
static dlist_head accounts = DLIST_STATIC_INIT(accounts);

static void
close_account(void *account)
{
	dlist_delete(&((Account *) account)->link);
}

static Account *
find_or_open_account(PlannerGlobal *statement)
{
	dlist_iter iter;

	dlist_foreach(iter, &accounts)
	{
		Account *account = dlist_container(Account, link, iter.cur);

		if (account->statement == statement)
			return account;
	}

	MemoryContext context = GetMemoryChunkContext(statement);
	Account *account = MemoryContextAlloc(context, sizeof(Account));

	*account = (Account){.closer = {.func = close_account, .arg = account},
						 .statement = statement,
						 .units = STATEMENT_UNITS};
	MemoryContextRegisterResetCallback(context, &account->closer);
	dlist_push_head(&accounts, &account->link);
	return account;
}

/* Returns the budget for one derivation: OWN_UNITS, and what is left of its statement's. */
Budget
budget_open(PlannerInfo *root)
{
	return (Budget){OWN_UNITS, &find_or_open_account(root->glob)->units};
}

/*
 * Spends units from the derivation's own budget first.  Returns false, and spends
 * none, if too few are left.
 */
bool
budget_spend(Budget *budget, int64 units)
{
	int64 from_own = Min(units, budget->own);

	if (units - from_own > *budget->shared)
		return false;
	budget->own -= from_own;
	*budget->shared -= units - from_own;
	return true;
}

static bool
count_bytes(Node *node, void *arg)
{
	int64 *bytes = arg;

	if (node == NULL)
		return false;

	*bytes += NODE_BYTES;
	if (IsA(node, Const) && ((Const *) node)->constlen == -1 && !((Const *) node)->constisnull)
		*bytes += (int64) toast_raw_datum_size(((Const *) node)->constvalue);
	return expression_tree_walker(node, count_bytes, arg);
}

/* The units that it takes to hash or copy an expression once. */
int64
budget_cost_of(Node *value)
{
	int64 bytes = 0;

	count_bytes(value, &bytes);
	return 1 + bytes / UNIT_BYTES;
}
