/*
 * routing.c
 *	  Finds the partition that a coming row belongs to.
 *
 * ExecFindPartition() would lock the partition, open its indexes and raise an
 * error for a row that has none.  This only searches the bounds.
 */
#include "postgres.h"

#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "prefetch/writes/tables.h"
#include "utils/partcache.h"

/* The result lasts as long as the table is open. */
PartitionDesc
partitions_of(const WriteTable *table)
{
	return RelationGetPartitionDesc(table->rel, false);
}

/* The partition's number, or -1 if the row is left to the default partition. */
static int
search_bounds(PartitionKey key, PartitionBoundInfo bounds, Datum *values, bool *nulls)
{
	bool equal;

	if (key->strategy == PARTITION_STRATEGY_HASH)
		return bounds->indexes[compute_partition_hash_value(key->partnatts, key->partsupfunc,
															key->partcollation, values, nulls) %
							   bounds->nindexes];

	for (int i = 0; i < key->partnatts; i++)
	{
		if (nulls[i])
			return key->strategy == PARTITION_STRATEGY_LIST ? bounds->null_index : -1;
	}
	if (key->strategy == PARTITION_STRATEGY_RANGE)
		return bounds
			->indexes[partition_range_datum_bsearch(key->partsupfunc, key->partcollation, bounds,
													key->partnatts, values, &equal) +
					  1];

	int bound =
		partition_list_bsearch(key->partsupfunc, key->partcollation, bounds, values[0], &equal);

	return bound >= 0 && equal ? bounds->indexes[bound] : -1;
}

/*
 * Takes a row of a partitioned table.  Returns false if its key cannot be had early.
 * Otherwise "partition" is the table one level down, or InvalidOid if there is none.
 */
bool
route_once(PartialRow *row, Oid *partition)
{
	if (row->table->partition_keys == NULL)
		return false;

	PartitionKey key = RelationGetPartitionKey(row->table->rel);
	Datum values[PARTITION_MAX_KEYS] = {0};
	bool nulls[PARTITION_MAX_KEYS] = {0};

	for (int i = 0; i < key->partnatts; i++)
	{
		NullableDatum value;

		if (!row_compute(row, row->table->partition_keys[i], &value))
			return false;
		values[i] = value.value;
		nulls[i] = value.isnull;
	}

	PartitionDesc partitions = partitions_of(row->table);

	*partition = InvalidOid;
	if (partitions->nparts == 0)
		return true;

	int number = search_bounds(key, partitions->boundinfo, values, nulls);

	if (number < 0)
		number = partitions->boundinfo->default_index;
	if (number >= 0)
		*partition = partitions->oids[number];
	return true;
}

/* Returns the row as one of the heap that it goes into, or NULL if that cannot be told. */
PartialRow *
route_to_leaf(WriteForecast *forecast, PartialRow *row)
{
	while (write_table_is_partitioned(row->table))
	{
		Oid relid;
		WriteTable *partition = route_once(row, &relid) ? write_table_open(forecast, relid) : NULL;

		if (partition == NULL)
			return NULL;
		row = row_convert(row, partition);
	}
	return row;
}
