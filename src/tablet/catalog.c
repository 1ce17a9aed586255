/*
 * catalog.c
 *	  Finds a table's tablets, and their ranges of hash codes.
 *
 * Nothing marks a tablet: it is any partition whose bound stands for a range of
 * hash codes, under a key that key.c recognizes.  So pg_dump, ATTACH and DROP
 * need no help.
 *
 * All of this reads the present catalog, whatever the transaction's snapshot,
 * as the planner does.  A list from an older snapshot would name a tablet that
 * has since been split, and leave out the two that now hold its rows.
 */
#include "postgres.h"

#include "access/relation.h"
#include "common/result.h"
#include "foreign/fdwapi.h"
#include "funcapi.h"
#include "hash/partition.h"
#include "partitioning/partdesc.h"
#include "tablet/tablet.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

PG_FUNCTION_INFO_V1(furrow_tablets_of);

/*
 * Reads a pg_node_tree column through the syscache.  Returns NULL if it is null or
 * the row is gone.
 */
Node *
tablet_catalog_node(int cache, Oid key, AttrNumber column)
{
	HeapTuple tuple = SearchSysCache1(cache, ObjectIdGetDatum(key));

	if (!HeapTupleIsValid(tuple))
		return NULL;

	bool isnull;
	Datum stored = SysCacheGetAttr(cache, tuple, column, &isnull);
	Node *node = isnull ? NULL : stringToNode(TextDatumGetCString(stored));

	ReleaseSysCache(tuple);
	return node;
}

/* Converts a range partition's bound to a hash code, from 0 to HASH_CODES. */
static int
bound_code(List *datums)
{
	PartitionRangeDatum *bound = linitial_node(PartitionRangeDatum, datums);

	if (bound->kind != PARTITION_RANGE_DATUM_VALUE)
		return bound->kind == PARTITION_RANGE_DATUM_MINVALUE ? 0 : HASH_CODES;

	int code = DatumGetInt32(castNode(Const, bound->value)->constvalue);

	return Max(0, Min(code, HASH_CODES));
}

/*
 * Sets *range to the hash codes of a partition, whose parent must have tablets.
 * Returns false if its rows are not those of one range: for the default partition, or
 * a modulus such as 6.
 */
bool
tablet_range(Oid partition, TabletRange *range)
{
	PartitionBoundSpec *bound =
		(PartitionBoundSpec *) tablet_catalog_node(RELOID, partition, Anum_pg_class_relpartbound);

	if (bound == NULL || bound->is_default)
		return false;
	if (bound->strategy == PARTITION_STRATEGY_RANGE)
	{
		*range = (TabletRange){bound_code(bound->lowerdatums), bound_code(bound->upperdatums)};
		return true;
	}
	if (!hash_partition_is_range(bound->modulus))
		return false;
	range->start = hash_partition_start(bound->remainder, bound->modulus);
	range->end = range->start + HASH_CODES / bound->modulus;
	return true;
}

/*
 * furrow.tablets_of(): each tablet of a table, with its range and its foreign server.
 * Returns no rows if the table has no tablets, or if the user may not list them.
 */
Datum
furrow_tablets_of(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Oid parent_id = PG_GETARG_OID(0);

	InitMaterializedSRF(fcinfo, 0);
	if (!tablet_has_plain_key(parent_id) || !tablet_may_list(parent_id))
		return (Datum) 0;

	Relation parent = try_relation_open(parent_id, AccessShareLock);

	if (parent == NULL)
		return (Datum) 0;

	/* The directory keeps the descriptor alive across the lookups below. */
	PartitionDirectory directory = CreatePartitionDirectory(CurrentMemoryContext, true);
	PartitionDesc partitions = PartitionDirectoryLookup(directory, parent);

	for (int i = 0; i < partitions->nparts; i++)
	{
		Oid tablet = partitions->oids[i];
		bool is_local = get_rel_relkind(tablet) != RELKIND_FOREIGN_TABLE;
		TabletRange range;

		if (!tablet_range(tablet, &range))
			continue;

		Datum values[] = {
			ObjectIdGetDatum(tablet), Int32GetDatum(range.start), Int32GetDatum(range.end),
			ObjectIdGetDatum(is_local ? InvalidOid : GetForeignServerIdByRelId(tablet))};
		bool nulls[] = {false, false, false, is_local};

		result_add_row(result, values, nulls, lengthof(values));
	}
	DestroyPartitionDirectory(directory);
	relation_close(parent, AccessShareLock);
	return (Datum) 0;
}
