/*
 * sort_by_merge.c
 *	  Sorts any number of entries with the server's external merge sort.
 *
 * What is sorted is a plain tuple of the hash, the sorted columns and the TID,
 * with the whole entry as its payload.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "common/compat.h"
#include "executor/tuptable.h"
#include "index/sort.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/tuplesort.h"

/* Flipping this makes signed order agree with unsigned. */
#define SIGN_BIT 0x80000000

struct MergeSort
{
	const IndexState *state;
	Tuplesortstate *tuples;
	TupleTableSlot *slot;
	int nkeys; /* the payload comes after these */
};

MergeSort *
merge_sort_begin(const IndexState *state, int memory_kb)
{
	MergeSort *sort = palloc(sizeof(MergeSort));
	Relation index = state->index;
	int nkeys = state->nsorted + 2;
	TupleDesc desc = CreateTemplateTupleDesc(nkeys + 1);
	AttrNumber columns[INDEX_MAX_KEYS + 2];
	Oid operators[INDEX_MAX_KEYS + 2];
	Oid collations[INDEX_MAX_KEYS + 2] = {0};
	bool nulls_first[INDEX_MAX_KEYS + 2] = {0};

	TupleDescInitEntry(desc, 1, NULL, INT4OID, -1, 0);
	operators[0] = Int4LessOperator;
	for (int i = 1; i <= state->nsorted; i++)
	{
		int column = state->nhashed + i - 1;
		Oid type = index->rd_opcintype[column];

		TupleDescCopyEntry(desc, i + 1, RelationGetDescr(index), column + 1);
		operators[i] =
			get_opfamily_member(index->rd_opfamily[column], type, type, BTLessStrategyNumber);
		collations[i] = index->rd_indcollation[column];
	}
	TupleDescInitEntry(desc, nkeys, NULL, TIDOID, -1, 0);
	operators[nkeys - 1] = TIDLessOperator;
	TupleDescInitEntry(desc, nkeys + 1, NULL, BYTEAOID, -1, 0);
	TupleDescFinalize(desc);

	for (int i = 0; i < nkeys; i++)
		columns[i] = i + 1;
	*sort = (MergeSort){
		.state = state,
		.tuples = tuplesort_begin_heap(desc, nkeys, columns, operators, collations, nulls_first,
									   memory_kb, NULL, TUPLESORT_NONE),
		.slot = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual),
		.nkeys = nkeys,
	};
	return sort;
}

void
merge_sort_add(MergeSort *sort, const SortEntry *entry)
{
	const IndexState *state = sort->state;
	TupleTableSlot *slot = ExecClearTuple(sort->slot);
	IndexTuple tuple = sort_entry_item(entry).tuple;
	PGAlignedBlock payload;

	SET_VARSIZE(payload.data, VARHDRSZ + sort_entry_size(entry));
	memcpy(VARDATA(payload.data), entry, sort_entry_size(entry));

	memset(slot->tts_isnull, false, sizeof(bool) * (sort->nkeys + 1));
	slot->tts_values[0] = Int32GetDatum((int32) (entry->hash ^ SIGN_BIT));
	for (int i = 1; i <= state->nsorted; i++)
		slot->tts_values[i] = index_getattr(tuple, state->nhashed + i,
											RelationGetDescr(state->index), &slot->tts_isnull[i]);
	slot->tts_values[sort->nkeys - 1] = PointerGetDatum(&tuple->t_tid);
	slot->tts_values[sort->nkeys] = PointerGetDatum(payload.data);
	tuplesort_puttupleslot(sort->tuples, ExecStoreVirtualTuple(slot));
}

void
merge_sort_finish(MergeSort *sort, SortOutput output, void *arg)
{
	TupleTableSlot *slot =
		MakeSingleTupleTableSlot(sort->slot->tts_tupleDescriptor, &TTSOpsMinimalTuple);
	PGAlignedBlock aligned;

	tuplesort_performsort(sort->tuples);
	while (tuplesort_gettupleslot(sort->tuples, true, false, slot, NULL))
	{
		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);

		bytea *payload = (bytea *) DatumGetPointer(slot->tts_values[sort->nkeys]);

		output(memcpy(aligned.data, VARDATA_ANY(payload), VARSIZE_ANY_EXHDR(payload)), arg);
	}
	ExecDropSingleTupleTableSlot(slot);
	ExecDropSingleTupleTableSlot(sort->slot);
	tuplesort_end(sort->tuples);
}
