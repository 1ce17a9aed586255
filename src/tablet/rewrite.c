/*
 * rewrite.c
 *	  Deals a tablet's row versions out to two new tables.
 *
 * Inserted rows would carry our transaction's ID, and an older snapshot would
 * find the new tables empty.  So this goes through the module that CLUSTER
 * uses, which keeps each version's xmin and xmax.  It fires no trigger and
 * shows logical decoding nothing.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/multixact.h"
#include "access/rewriteheap.h"
#include "access/tupconvert.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "common/compat.h"
#include "hash/hash.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "tablet/tablet.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

typedef struct Half
{
	Relation table;
	TupleConversionMap *map; /* NULL if the columns lie as in the tablet */
	RewriteState rewrite;
} Half;

typedef struct Dealer
{
	Relation tablet;
	int nkeys;
	AttrNumber keys[FUNC_MAX_ARGS];
	KeyEncoder encoders[FUNC_MAX_ARGS];
	int middle;
	TransactionId oldest_xmin; /* what was deleted before this, nobody can see */
	TransactionId freeze_xid;  /* no older XID is left in the halves */
	MultiXactId freeze_multi;  /* nor any older multixact */
	Half halves[2];
} Dealer;

static void
find_keys(Dealer *dealer, List *names)
{
	ListCell *cell;

	foreach(cell, names)
	{
		AttrNumber number = get_attnum(RelationGetRelid(dealer->tablet), lfirst(cell));
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(dealer->tablet), number - 1);

		dealer->keys[dealer->nkeys] = number;
		dealer->encoders[dealer->nkeys++] = hash_encoder(column->atttypid, column->attcollation);
	}
}

/* Chooses the limits for removing and freezing row versions, and locks the TOAST table. */
static void
choose_cutoffs(Dealer *dealer)
{
	Form_pg_class form = dealer->tablet->rd_rel;

	/* Else a vacuum with a later cutoff could remove values that we are about to copy. */
	if (OidIsValid(form->reltoastrelid))
		LockRelationOid(form->reltoastrelid, AccessExclusiveLock);

	dealer->oldest_xmin = GetOldestNonRemovableTransactionId(dealer->tablet);
	dealer->freeze_xid = dealer->oldest_xmin;
	dealer->freeze_multi = GetOldestMultiXactId();
	if (TransactionIdPrecedes(dealer->freeze_xid, form->relfrozenxid))
		dealer->freeze_xid = form->relfrozenxid;
	if (MultiXactIdPrecedes(dealer->freeze_multi, form->relminmxid))
		dealer->freeze_multi = form->relminmxid;
}

/*
 * Opens one of the new tables, which must be empty and of this transaction, and
 * starts its rewrite.
 */
static Half
open_half(const Dealer *dealer, Oid table_id)
{
	Relation table = table_open(table_id, AccessExclusiveLock);

	/* We write its pages ourselves, from the first, and an event trigger has had its chance. */
	if (table->rd_createSubid == InvalidSubTransactionId ||
		table->rd_tableam != GetHeapamTableAmRoutine() || RelationGetNumberOfBlocks(table) != 0)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("new tablet \"%s\" was changed before it could be filled",
							   RelationGetRelationName(table))));

	/*
	 * The server takes it that no other snapshot matters to a table that this
	 * transaction created.  It would leave deleted versions out of the indexes,
	 * and a second split would drop them.  So make the table look as it would
	 * after CLUSTER: an old one with a new file.
	 */
	compat_assume_new_file(table);
	table->rd_createSubid = InvalidSubTransactionId;

	return (Half){
		table,
		convert_tuples_by_name(RelationGetDescr(dealer->tablet), RelationGetDescr(table)),
		begin_heap_rewrite(dealer->tablet, table, dealer->oldest_xmin, dealer->freeze_xid,
						   dealer->freeze_multi),
	};
}

/*
 * Finishes a half's rewrite, and sets its relfrozenxid and relminmxid.  Those of a
 * new table would be too recent for the XIDs that we have copied into it.
 */
static void
close_half(const Dealer *dealer, Half *half)
{
	Oid table_id = RelationGetRelid(half->table);

	end_heap_rewrite(half->rewrite);
	table_close(half->table, NoLock);

	Relation classes = table_open(RelationRelationId, RowExclusiveLock);
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(table_id));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", table_id);
	((Form_pg_class) GETSTRUCT(tuple))->relfrozenxid = dealer->freeze_xid;
	((Form_pg_class) GETSTRUCT(tuple))->relminmxid = dealer->freeze_multi;
	CatalogTupleUpdate(classes, &tuple->t_self, tuple);
	table_close(classes, RowExclusiveLock);
}

static int
code_of_row(const Dealer *dealer, HeapTuple row)
{
	Hasher hasher;

	hasher_start(&hasher);
	for (int i = 0; i < dealer->nkeys; i++)
	{
		bool isnull;
		Datum value = heap_getattr(row, dealer->keys[i], RelationGetDescr(dealer->tablet), &isnull);

		if (!isnull)
			hash_value(&hasher, &dealer->encoders[i], value);
	}
	return hash_code_of(hasher_finish(&hasher));
}

/*
 * Returns a copy of a row in a half's layout, with every column stored.  The half
 * lacks the tablet's "missing" values, which stand for columns that were added after
 * a row was written.
 */
static HeapTuple
form_for_half(const Dealer *dealer, const Half *half, HeapTuple row)
{
	if (half->map != NULL)
		return execute_attr_map_tuple(row, half->map);

	TupleDesc columns = RelationGetDescr(dealer->tablet);
	Datum *values = palloc(sizeof(Datum) * columns->natts);
	bool *nulls = palloc(sizeof(bool) * columns->natts);

	heap_deform_tuple(row, columns, values, nulls);
	return heap_form_tuple(RelationGetDescr(half->table), values, nulls);
}

/* Copies one row version into the half that its hash code belongs to, unless it is dead. */
static void
deal_version(Dealer *dealer, HeapTuple row, Buffer buffer)
{
	/* rewrite_heap_tuple() goes by the hint bits that this test sets. */
	LockBuffer(buffer, COMPAT_LOCK_FOR_HINTS);

	bool is_dead = HeapTupleSatisfiesVacuum(row, dealer->oldest_xmin, buffer) == HEAPTUPLE_DEAD;

	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);

	/* Its key may be gone from the TOAST table, and either half may hold its predecessor. */
	if (is_dead)
	{
		for (int i = 0; i < 2; i++)
			rewrite_heap_dead_tuple(dealer->halves[i].rewrite, row);
		return;
	}

	Half *half = &dealer->halves[code_of_row(dealer, row) >= dealer->middle];

	rewrite_heap_tuple(half->rewrite, row, form_for_half(dealer, half, row));
}

/*
 * Copies a tablet's row versions into two new, empty tables: those with hash codes
 * below "middle" into the first, and the rest into the second.  The caller must hold
 * AccessExclusiveLock on the tablet, and rebuild the halves' indexes afterwards.
 */
void
tablet_deal_rows(Relation tablet, List *key_columns, int middle, const Oid halves[2])
{
	Dealer dealer = {.tablet = tablet, .middle = middle};

	find_keys(&dealer, key_columns);
	choose_cutoffs(&dealer);
	for (int i = 0; i < 2; i++)
		dealer.halves[i] = open_half(&dealer, halves[i]);

	MemoryContext per_row =
		AllocSetContextCreate(CurrentMemoryContext, "tablet row", ALLOCSET_DEFAULT_SIZES);
	TableScanDesc scan = table_beginscan_strat(tablet, SnapshotAny, 0, NULL, true, false);
	HeapTuple row;

	while ((row = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(per_row);

		CHECK_FOR_INTERRUPTS();
		deal_version(&dealer, row, ((HeapScanDesc) scan)->rs_cbuf);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_row);
	}
	table_endscan(scan);
	MemoryContextDelete(per_row);

	for (int i = 0; i < 2; i++)
		close_half(&dealer, &dealer.halves[i]);
	CommandCounterIncrement();
}
