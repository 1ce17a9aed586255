/*
 * btree_keys.c
 *	  The conditions of a running B-tree scan, in a form that a scout can apply.
 *
 * We start from the keys that nbtree has preprocessed, so redundant ones are
 * gone, strategies are in index order and arrays are sorted.  Their values are
 * borrowed, and last until the scan is rescanned.  Unlike nbtree we keep no
 * current array element: each question is answered from an entry alone.
 *
 * "Before" and "after" are in the scan's direction throughout.
 */
#include "postgres.h"

#include "common/compat.h"
#include "prefetch/index/btree_keys.h"
#include "utils/lsyscache.h"

typedef enum ConditionKind
{
	COND_EQUAL, /* to one of the values */
	COND_START, /* values before this one fail */
	COND_STOP,	/* values after this one fail */
	COND_NULL,
	COND_NOT_NULL
} ConditionKind;

typedef struct Condition
{
	ConditionKind kind;
	AttrNumber column;
	bool strict;		 /* the bound itself fails too */
	const Datum *values; /* in index order */
	int nvalues;
	int hint;	 /* the first value after the last entry's */
	Datum value; /* what "values" points at, unless it is an array */
	Oid type;
	Oid collation;
	FmgrInfo order;
	ScanKey row; /* a row comparison's members; the rest describes only the first */
} Condition;

struct BtreeKeys
{
	Relation index;
	int sign;	 /* 1 forward, -1 backward */
	int guiding; /* leading columns by which the scan ends or skips */
	int nconditions;
	Condition conditions[FLEXIBLE_ARRAY_MEMBER];
};

/* Where a value stands in relation to those that a condition admits. */
typedef enum Side
{
	SIDE_INSIDE,
	SIDE_BEFORE,
	SIDE_AFTER
} Side;

static Condition *
add_condition(BtreeKeys *keys, ScanKey key)
{
	Relation index = keys->index;
	Condition *cond = &keys->conditions[keys->nconditions++];

	cond->column = key->sk_attno;
	if (key->sk_flags & SK_ISNULL)
	{
		cond->kind = (key->sk_flags & SK_SEARCHNULL) ? COND_NULL : COND_NOT_NULL;
		return cond;
	}

	if (key->sk_flags & SK_ROW_HEADER)
		key = cond->row = (ScanKey) DatumGetPointer(key->sk_argument);
	else
		cond->strict =
			key->sk_strategy == BTLessStrategyNumber || key->sk_strategy == BTGreaterStrategyNumber;

	if (key->sk_strategy == BTEqualStrategyNumber)
		cond->kind = COND_EQUAL;
	else if ((key->sk_strategy > BTEqualStrategyNumber) == (keys->sign > 0))
		cond->kind = COND_START;
	else
		cond->kind = COND_STOP;

	Oid column_type = index->rd_opcintype[cond->column - 1];

	cond->value = key->sk_argument;
	cond->values = &cond->value;
	cond->nvalues = 1;
	cond->collation = key->sk_collation;
	cond->type = OidIsValid(key->sk_subtype) ? key->sk_subtype : column_type;

	Oid order = cond->type == column_type
					? index_getprocid(index, cond->column, BTORDER_PROC)
					: get_opfamily_proc(index->rd_opfamily[cond->column - 1], column_type,
										cond->type, BTORDER_PROC);

	/* An incomplete family still serves as a filter.  We then admit too much. */
	if (OidIsValid(order))
		fmgr_info(order, &cond->order);
	else
		*cond = (Condition){.kind = COND_NOT_NULL, .column = cond->column};
	return cond;
}

static const BTArrayKeyInfo *
find_array(BTScanOpaque so, int key_number)
{
	for (int i = 0; i < so->numArrayKeys; i++)
	{
		if (so->arrayKeys[i].scan_key == key_number)
			return &so->arrayKeys[i];
	}
	return NULL;
}

/*
 * Copies the scan's conditions into the current memory context.  The scan
 * must have returned an entry since it was last rescanned.
 */
BtreeKeys *
btree_keys_load(IndexScanDesc scan, ScanDirection direction)
{
	BTScanOpaque so = scan->opaque;
	int nkeys;
	ScanKey scan_keys = compat_btree_keys(scan, &nkeys);
	BtreeKeys *keys = palloc0(offsetof(BtreeKeys, conditions) + sizeof(Condition) * 2 * nkeys);
	int equal_columns = 0;

	keys->index = scan->indexRelation;
	keys->sign = ScanDirectionIsBackward(direction) ? -1 : 1;

	/* A skip array counts as an equality, which is its purpose. */
	for (int i = 0; i < nkeys; i++)
	{
		if (scan_keys[i].sk_strategy == BTEqualStrategyNumber &&
			scan_keys[i].sk_attno == equal_columns + 1)
			equal_columns++;
	}
	keys->guiding = Min(equal_columns + 1, IndexRelationGetNumberOfKeyAttributes(keys->index));

	/*
	 * If the scan's passes do not add up to index order, we follow the one
	 * that it is on, whose elements are in the keys.
	 */
	bool whole_arrays =
		HAVE_BTREE_ORDERED_ARRAYS || so->numArrayKeys == 0 ||
		scan_keys[so->arrayKeys[so->numArrayKeys - 1].scan_key].sk_attno <= equal_columns;

	for (int i = 0; i < nkeys; i++)
	{
		const BTArrayKeyInfo *array = whole_arrays ? find_array(so, i) : NULL;
		ScanKey bounds[2];
		bool has_null;

		if (array != NULL && compat_btree_skip_array(array, bounds, &has_null))
		{
			if (!has_null && bounds[0] == NULL && bounds[1] == NULL)
				keys->conditions[keys->nconditions++] =
					(Condition){.kind = COND_NOT_NULL, .column = scan_keys[i].sk_attno};
			for (int b = 0; b < 2; b++)
			{
				if (bounds[b] != NULL)
					add_condition(keys, bounds[b]);
			}
			continue;
		}

		Condition *cond = add_condition(keys, &scan_keys[i]);

		if (array != NULL)
		{
			cond->values = array->elem_values;
			cond->nvalues = array->num_elems;
		}
	}
	return keys;
}

/* A condition's values, counted in the scan's direction. */
static inline Datum
nth_value(const BtreeKeys *keys, const Condition *cond, int n)
{
	return cond->values[keys->sign > 0 ? n : cond->nvalues - 1 - n];
}

/* Negative if an entry's value comes before a condition's, positive if after. */
static inline int
compare(const BtreeKeys *keys, const Condition *cond, Datum entry_value, Datum value)
{
	int32 result = DatumGetInt32(FunctionCall2Coll(unconstify(FmgrInfo *, &cond->order),
												   cond->collation, entry_value, value));
	bool descending = keys->index->rd_indoption[cond->column - 1] & INDOPTION_DESC;

	if (descending != (keys->sign < 0))
		INVERT_COMPARE_RESULT(result);
	return result;
}

/*
 * Places an entry's value.  For an equality, "next" receives the number of the
 * first value after the entry's, which is "nvalues" if there is none.
 */
static Side
locate(const BtreeKeys *keys, const Condition *cond, IndexTuple entry, int *next)
{
	bool isnull;
	Datum value = index_getattr(entry, cond->column, RelationGetDescr(keys->index), &isnull);

	*next = 0;
	if (isnull || cond->kind == COND_NULL)
	{
		bool nulls_first = keys->index->rd_indoption[cond->column - 1] & INDOPTION_NULLS_FIRST;
		bool nulls_come_before = nulls_first == (keys->sign > 0);

		if (isnull && cond->kind == COND_NULL)
			return SIDE_INSIDE;
		return isnull == nulls_come_before ? SIDE_BEFORE : SIDE_AFTER;
	}
	if (cond->kind == COND_NOT_NULL)
		return SIDE_INSIDE;

	if (cond->kind != COND_EQUAL)
	{
		int result = compare(keys, cond, value, cond->value);

		if (cond->kind == COND_START)
			return result < 0 || (result == 0 && cond->strict) ? SIDE_BEFORE : SIDE_INSIDE;
		return result > 0 || (result == 0 && cond->strict) ? SIDE_AFTER : SIDE_INSIDE;
	}

	/* Neighbouring entries mostly fall between the same two values, so those are tried first. */
	Side side = SIDE_BEFORE;

	for (int high = cond->nvalues, tries = 0; *next < high && side != SIDE_INSIDE; tries++)
	{
		int middle = cond->hint - tries;

		if (tries > 1 || middle < *next || middle >= high)
			middle = *next + (high - *next) / 2;

		int result = compare(keys, cond, value, nth_value(keys, cond, middle));

		if (result < 0)
			high = middle;
		else
			*next = middle + 1;
		if (result == 0)
			side = SIDE_INSIDE;
	}
	unconstify(Condition *, cond)->hint = *next;
	return side == SIDE_BEFORE && *next == cond->nvalues ? SIDE_AFTER : side;
}

/* A row comparison is decided by the first member that differs, or else by the last. */
static bool
row_matches(const BtreeKeys *keys, ScanKey member, IndexTuple entry)
{
	for (;; member++)
	{
		bool isnull;
		Datum value =
			index_getattr(entry, member->sk_attno, RelationGetDescr(keys->index), &isnull);

		if (isnull || (member->sk_flags & SK_ISNULL))
			return false;

		int32 result = DatumGetInt32(
			FunctionCall2Coll(&member->sk_func, member->sk_collation, value, member->sk_argument));
		bool wants_less = member->sk_strategy < BTEqualStrategyNumber;

		if (result != 0)
			return ((result < 0) != ((member->sk_flags & SK_BT_DESC) != 0)) == wants_less;
		if (member->sk_flags & SK_ROW_END)
			return member->sk_strategy == BTLessEqualStrategyNumber ||
				   member->sk_strategy == BTGreaterEqualStrategyNumber;
	}
}

bool
btree_keys_match(const BtreeKeys *keys, IndexTuple entry)
{
	for (int i = 0; i < keys->nconditions; i++)
	{
		const Condition *cond = &keys->conditions[i];
		int next;

		if (cond->row != NULL ? !row_matches(keys, cond->row, entry)
							  : locate(keys, cond, entry, &next) != SIDE_INSIDE)
			return false;
	}
	return true;
}

/* The condition that says where a column's admitted values begin, if any does. */
static const Condition *
opening_condition(const BtreeKeys *keys, AttrNumber column)
{
	const Condition *found = NULL;

	for (int i = 0; i < keys->nconditions; i++)
	{
		const Condition *cond = &keys->conditions[i];

		if (cond->column != column)
			continue;
		if (cond->kind == COND_EQUAL || cond->kind == COND_NULL)
			return cond;
		if (cond->kind == COND_START)
			found = cond;
	}
	return found;
}

/*
 * Makes a key to descend by.  It has the edge's values in its first "shared"
 * columns.  If "cond" is given, the next column has that condition's value
 * number "n", and those after it have their first admitted values; if not, the
 * key leads past all entries with the shared values.
 */
static BTScanInsert
make_target(const BtreeKeys *keys, IndexTuple edge, int shared, const Condition *cond, int n)
{
	BTScanInsert target = _bt_mkscankey(keys->index, edge);
	bool past = true;

	target->keysz = shared;
	target->scantid = NULL;
	for (; cond != NULL; n = 0)
	{
		ScanKey key = &target->scankeys[target->keysz++];

		if (cond->kind == COND_NULL)
			key->sk_flags |= SK_ISNULL;
		else
		{
			key->sk_flags &= ~SK_ISNULL;
			key->sk_func = cond->order;
			key->sk_subtype = cond->type;
			key->sk_argument = nth_value(keys, cond, n);
		}
		past = cond->strict;
		cond = past || target->keysz == keys->guiding
				   ? NULL
				   : opening_condition(keys, (AttrNumber) (target->keysz + 1));
	}

	/* This asks for the right-hand end of the entries that equal the key. */
	target->nextkey = past == (keys->sign > 0);
	return target;
}

/* Nothing more matches among entries that equal the edge in columns 1 to "column". */
static BtreeRoute
route_past(const BtreeKeys *keys, IndexTuple edge, AttrNumber column, BTScanInsert *target)
{
	for (; column > 0; column--)
	{
		const Condition *cond = opening_condition(keys, column);
		int next;

		if (cond == NULL || cond->kind == COND_START)
		{
			*target = make_target(keys, edge, column, NULL, 0);
			return ROUTE_DESCEND;
		}
		locate(keys, cond, edge, &next);
		if (next < cond->nvalues)
		{
			*target = make_target(keys, edge, column - 1, cond, next);
			return ROUTE_DESCEND;
		}
	}
	return ROUTE_END;
}

/*
 * Decides where to go from a leaf.  "edge" is its high key going forward, or
 * its first entry going backward; all that the scan has yet to see is at or
 * after it.  A target points into the edge.
 */
BtreeRoute
btree_keys_route(const BtreeKeys *keys, IndexTuple edge, BTScanInsert *target)
{
	/* A high key lacks the columns that were not needed to separate two leaves. */
	int ncolumns = Min(keys->guiding, (int) BTreeTupleGetNAtts(edge, keys->index));

	for (int i = 0; i < keys->nconditions && keys->conditions[i].column <= ncolumns; i++)
	{
		const Condition *cond = &keys->conditions[i];
		AttrNumber previous = (AttrNumber) (cond->column - 1);
		int next;
		Side side = locate(keys, cond, edge, &next);

		if (side == SIDE_AFTER)
			return route_past(keys, edge, previous, target);
		if (side == SIDE_BEFORE)
		{
			/* The others fail only for a null, and have no value to aim at. */
			if (cond->kind == COND_STOP || cond->kind == COND_NOT_NULL)
				*target = make_target(keys, edge, cond->column, NULL, 0);
			else
				*target = make_target(keys, edge, previous, cond, next);
			return ROUTE_DESCEND;
		}
	}
	return ROUTE_SIBLING;
}
