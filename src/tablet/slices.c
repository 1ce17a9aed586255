/*
 * slices.c
 *	  Which hash partitions a query's conditions on the hash code can touch.
 *
 * PostgreSQL prunes hash partitions by "key = value" and nothing else.  But each
 * of ours is a range of hash codes, and "hash_code(key) < bound" can hold in it
 * only if it holds for the range's first code.  With constant bounds, we work
 * that out for each tablet here.
 *
 * Other bounds are known only to the executor, whose pruning we must speak to in
 * its own terms.  So we find a sample key for each tablet, and give it
 *
 *	  key = CASE WHEN first code of tablet 1 < bound THEN sample 1 END OR ...
 *
 * An arm picks its tablet, or with a null picks none.  That is no condition on
 * rows, and must be shown to nothing but the pruning code.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "hash/partition.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "partitioning/partbounds.h"
#include "tablet/slices.h"
#include "tablet/tablet.h"
#include "utils/lsyscache.h"

/* This many comparisons with a constant take about as long as one unit of the budget. */
#define COMPARISONS_PER_UNIT 256

/* What a condition says about the hash code: a comparison, or an AND or OR of such tests. */
typedef struct CodeTest
{
	List *parts; /* NIL for a comparison */
	bool is_or;

	/* "code OP bound", where the operator is not "=". */
	StrategyNumber strategy;
	Node *bound;

	int64 cost;		  /* of all its bounds, in the budget's units */
	bool is_constant; /* all its bounds are */
} CodeTest;

static CodeTest *test_of_conditions(Pruner *pruner, List *conditions, bool is_or);

static Var *
key_of(const RelOptInfo *rel)
{
	return linitial_node(Var, rel->partexprs[0]);
}

/* Is each partition of this table, which is partitioned by one column or expression, a tablet? */
bool
slices_can_prune(RelOptInfo *rel)
{
	PartitionScheme scheme = rel->part_scheme;

	/* The greatest modulus is a multiple of all others. */
	return scheme->strategy == PARTITION_STRATEGY_HASH && rel->nparts > 0 &&
		   hash_partition_is_range(rel->boundinfo->nindexes) &&
		   IsA(linitial(rel->partexprs[0]), Var) &&
		   hash_partition_follows_code(&scheme->partsupfunc[0], scheme->partcollation[0],
									   key_of(rel)->vartype, key_of(rel)->varcollid);
}

static bool
is_code_of_key(const Pruner *pruner, Node *operand)
{
	FuncExpr *call = (FuncExpr *) operand;

	return IsA(call, FuncExpr) && list_length(call->args) == 1 &&
		   equal(linitial(call->args), key_of(pruner->parent)) &&
		   hash_is_code_function(call->funcid);
}

/*
 * Returns the AND or OR of some tests.  Here and below, NULL is the test that every
 * code passes.
 */
static CodeTest *
combine(List *parts, bool is_or)
{
	if (list_length(parts) <= 1)
		return parts != NIL ? linitial(parts) : NULL;

	CodeTest *test = palloc(sizeof(CodeTest));
	ListCell *cell;

	*test = (CodeTest){.parts = parts, .is_or = is_or, .is_constant = true};
	foreach(cell, parts)
	{
		test->cost += ((CodeTest *) lfirst(cell))->cost;
		test->is_constant &= ((CodeTest *) lfirst(cell))->is_constant;
	}
	return test;
}

static CodeTest *
comparison(StrategyNumber strategy, Node *bound)
{
	CodeTest *test = palloc(sizeof(CodeTest));

	*test = (CodeTest){.strategy = strategy,
					   .bound = bound,
					   .cost = budget_cost_of(bound),
					   .is_constant = IsA(bound, Const)};
	return test;
}

/* Returns the test for "code OP bound", or NULL if we cannot prune by that operator or bound. */
static CodeTest *
test_of_operator(const Pruner *pruner, Oid opno, Node *bound)
{
	StrategyNumber strategy = get_op_opfamily_strategy(opno, INTEGER_BTREE_FAM_OID);

	if (strategy == InvalidStrategy || !derive_is_known_before_scan(pruner, bound))
		return NULL;
	if (strategy != BTEqualStrategyNumber)
		return comparison(strategy, bound);
	return combine(list_make2(comparison(BTLessEqualStrategyNumber, bound),
							  comparison(BTGreaterEqualStrategyNumber, bound)),
				   false);
}

static CodeTest *
test_of_list(Pruner *pruner, ScalarArrayOpExpr *in)
{
	List *elements = derive_array_elements(pruner, lsecond(in->args));
	List *parts = NIL;
	ListCell *cell;

	foreach(cell, elements)
	{
		CodeTest *part = test_of_operator(pruner, in->opno, lfirst(cell));

		if (part == NULL)
			return NULL;
		parts = lappend(parts, part);
	}
	return combine(parts, true);
}

static CodeTest *
test_of_condition(Pruner *pruner, Node *condition)
{
	if (is_andclause(condition) || is_orclause(condition))
		return test_of_conditions(pruner, ((BoolExpr *) condition)->args, is_orclause(condition));

	if (IsA(condition, ScalarArrayOpExpr))
	{
		ScalarArrayOpExpr *in = (ScalarArrayOpExpr *) condition;

		if (in->useOr && is_code_of_key(pruner, linitial(in->args)))
			return test_of_list(pruner, in);
	}
	else if (is_opclause(condition) && list_length(((OpExpr *) condition)->args) == 2)
	{
		OpExpr *op = (OpExpr *) condition;

		if (is_code_of_key(pruner, linitial(op->args)))
			return test_of_operator(pruner, op->opno, lsecond(op->args));
		if (is_code_of_key(pruner, lsecond(op->args)))
			return test_of_operator(pruner, get_commutator(op->opno), linitial(op->args));
	}
	return NULL;
}

static CodeTest *
test_of_conditions(Pruner *pruner, List *conditions, bool is_or)
{
	List *parts = NIL;
	ListCell *cell;

	check_stack_depth();
	foreach(cell, conditions)
	{
		CodeTest *part = test_of_condition(pruner, lfirst(cell));

		if (part != NULL)
			parts = lappend(parts, part);
		else if (is_or)
			return NULL;
	}
	return combine(parts, is_or);
}

/* Returns the end of a range that passes a comparison if any of its codes does. */
static int
best_code(const CodeTest *test, TabletRange range)
{
	return test->strategy <= BTLessEqualStrategyNumber ? range.start : range.end - 1;
}

static bool
passes_constant(int code, StrategyNumber strategy, const Const *constant)
{
	Datum datum = constant->constvalue;

	if (constant->constisnull)
		return false;

	int64 bound = constant->constlen == sizeof(int64)	? DatumGetInt64(datum)
				  : constant->constlen == sizeof(int32) ? DatumGetInt32(datum)
														: DatumGetInt16(datum);

	if (code == bound)
		return strategy == BTLessEqualStrategyNumber || strategy == BTGreaterEqualStrategyNumber;
	return (code < bound) == (strategy <= BTLessEqualStrategyNumber);
}

/* Can a code in the range pass, as far as the constants tell? */
static bool
may_pass(const CodeTest *test, TabletRange range)
{
	ListCell *cell;

	if (test->parts == NIL)
		return !test->is_constant ||
			   passes_constant(best_code(test, range), test->strategy, (Const *) test->bound);

	check_stack_depth();
	foreach(cell, test->parts)
	{
		if (may_pass(lfirst(cell), range) == test->is_or)
			return test->is_or;
	}
	return !test->is_or;
}

/* Like may_pass(), but returns an expression that the executor evaluates. */
static Expr *
may_pass_expr(const CodeTest *test, TabletRange range)
{
	List *args = NIL;
	ListCell *cell;

	check_stack_depth();
	foreach(cell, test->parts)
		args = lappend(args, may_pass_expr(lfirst(cell), range));
	if (args != NIL)
		return makeBoolExpr(test->is_or ? OR_EXPR : AND_EXPR, args, -1);

	Oid opno = get_opfamily_member(INTEGER_BTREE_FAM_OID, INT4OID,
								   getBaseType(exprType(test->bound)), (int16) test->strategy);
	Const *code = makeConst(INT4OID, -1, InvalidOid, sizeof(int32),
							Int32GetDatum(best_code(test, range)), false, true);
	Expr *compared = make_opclause(opno, BOOLOID, false, (Expr *) code, (Expr *) test->bound,
								   InvalidOid, InvalidOid);

	set_opfuncid((OpExpr *) compared);
	return compared;
}

/* Each partition's range, in the planner's numbering of them. */
static TabletRange *
partition_ranges(const RelOptInfo *parent)
{
	PartitionBoundInfo bounds = parent->boundinfo;
	TabletRange *ranges = palloc(parent->nparts * sizeof(TabletRange));

	Assert(bounds->ndatums == parent->nparts);
	for (int i = 0; i < bounds->ndatums; i++)
	{
		int modulus = DatumGetInt32(bounds->datums[i][0]);
		int remainder = DatumGetInt32(bounds->datums[i][1]);
		int start = hash_partition_start(remainder, modulus);

		ranges[bounds->indexes[remainder]] = (TabletRange){start, start + HASH_CODES / modulus};
	}
	return ranges;
}

/*
 * Returns those of the parent's live partitions that the constant bounds in
 * "conditions" allow.
 */
Bitmapset *
slices_needed_partitions(Pruner *pruner, List *conditions)
{
	RelOptInfo *parent = pruner->parent;
	CodeTest *test = test_of_conditions(pruner, conditions, false);

	if (test == NULL ||
		!budget_spend(&pruner->budget, test->cost * parent->nparts / COMPARISONS_PER_UNIT))
		return parent->live_parts;

	TabletRange *ranges = partition_ranges(parent);
	Bitmapset *needed = NULL;

	for (int i = -1; (i = bms_next_member(parent->live_parts, i)) >= 0;)
	{
		if (may_pass(test, ranges[i]))
			needed = bms_add_member(needed, i);
	}
	return needed;
}

/* "key = CASE WHEN wanted THEN sample END". */
static Expr *
key_equals_sample(const RelOptInfo *parent, Expr *wanted, Datum sample)
{
	PartitionScheme scheme = parent->part_scheme;
	Oid type = scheme->partopcintype[0];
	Oid collation = scheme->partcollation[0];
	CaseWhen *when = makeNode(CaseWhen);
	CaseExpr *value = makeNode(CaseExpr);

	when->expr = wanted;
	when->result = (Expr *) makeConst(type, -1, collation, scheme->parttyplen[0], sample, false,
									  scheme->parttypbyval[0]);
	when->location = -1;
	value->casetype = type;
	value->casecollid = collation;
	value->args = list_make1(when);
	value->defresult = (Expr *) makeNullConst(type, -1, collation);
	value->location = -1;

	Oid equality = get_opfamily_member(scheme->partopfamily[0], type, type, HTEqualStrategyNumber);

	return make_opclause(equality, BOOLOID, false, (Expr *) key_of(parent), (Expr *) value,
						 InvalidOid, collation);
}

/*
 * Returns an array with a key that belongs to each live partition.  Returns NULL if
 * none is soon found for some partition, as with a type that has fewer values than
 * the table has tablets.
 */
static Datum *
sample_keys(const RelOptInfo *parent)
{
	/* Each try has a chance of at least 1 in nindexes, so this fails once in e^20 tablets. */
	int tries = 20 * parent->boundinfo->nindexes;
	KeyEncoder encoder = hash_encoder(key_of(parent)->vartype, key_of(parent)->varcollid);
	Datum *samples = palloc0(parent->nparts * sizeof(Datum));
	Bitmapset *missing = bms_copy(parent->live_parts);

	for (int number = 0; number < tries && !bms_is_empty(missing); number++)
	{
		int code;
		Datum key = hash_partition_sample(encoder.encoding, number, &code);
		int remainder = hash_partition_remainder(code, parent->boundinfo->nindexes);
		int partition = parent->boundinfo->indexes[remainder];

		CHECK_FOR_INTERRUPTS();
		if (partition >= 0 && bms_is_member(partition, missing))
		{
			samples[partition] = key;
			missing = bms_del_member(missing, partition);
		}
	}
	return bms_is_empty(missing) ? samples : NULL;
}

/*
 * The condition on the key by which the executor picks the tablets that
 * "conditions" leave, or NULL.  It shares nodes with them.  This leaks, so the
 * caller should supply a short-lived memory context.
 */
Expr *
slices_key_condition(Pruner *pruner, List *conditions)
{
	RelOptInfo *parent = pruner->parent;
	CodeTest *test = test_of_conditions(pruner, conditions, false);
	int64 tablets = bms_num_members(parent->live_parts);

	/* Constants have done their work at plan time. */
	if (test == NULL || test->is_constant || tablets <= 1)
		return NULL;

	/* A tablet that is itself partitioned would take the samples for the keys that are wanted. */
	if (pruner->copies > 1 || !budget_spend(&pruner->budget, (test->cost + 1) * tablets +
																 parent->boundinfo->nindexes / 8))
		return NULL;

	TabletRange *ranges = partition_ranges(parent);
	Datum *samples = sample_keys(parent);
	List *arms = NIL;

	if (samples == NULL)
		return NULL;
	for (int i = -1; (i = bms_next_member(parent->live_parts, i)) >= 0;)
		arms = lappend(arms, key_equals_sample(parent, may_pass_expr(test, ranges[i]), samples[i]));
	return make_orclause(arms);
}
