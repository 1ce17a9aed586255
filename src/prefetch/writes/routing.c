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

/* Returns a partitioned table's PartitionDesc, which is valid while the table is open. */
PartitionDesc
partitions_of(const WriteTable *table)
{
	return RelationGetPartitionDesc(table->rel, false);
}

/*
 * Returns the index of the partition whose bounds take these key values, or -1 if
 * none does, which leaves the row to the default partition.
 */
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
 * Routes a row of a partitioned table one level down.  Returns false if its partition
 * key cannot be computed early.  Otherwise sets *partition, to InvalidOid if no
 * partition takes the row.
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

/*
 * Returns "row" as a row of the leaf partition that it belongs in, or unchanged if
 * its table is not partitioned.  Returns NULL if the partition cannot be determined
 * or opened now.
 */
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
