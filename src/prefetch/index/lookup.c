/*
 * lookup.c
 *	  What the lookups of all index methods share.
 */
#include "postgres.h"

#include "prefetch/index/lookup.h"
#include "prefetch/index/scout.h"
#include "readahead/residence.h"
#include "utils/rel.h"

IndexLookup *
lookup_begin(IndexScanDesc scan, ScanDirection direction)
{
	if (!index_method_is_known(scan->indexRelation) || !scout_can_trust(scan))
		return NULL;
	switch (scan->indexRelation->rd_rel->relam)
	{
		case BTREE_AM_OID:
			return lookup_begin_btree(scan, direction);
		case GIN_AM_OID:
			return lookup_begin_gin(scan);
		case GIST_AM_OID:
			return lookup_begin_gist(scan);
		case HASH_AM_OID:
			return lookup_begin_hash(scan);
		default:
			return index_is_furrow(scan->indexRelation) ? lookup_begin_furrow(scan) : NULL;
	}
}

/* The number of a key with this strategy on a column, or -1.  Columns count from 0. */
int
lookup_find_key(IndexScanDesc scan, int column, StrategyNumber strategy)
{
	for (int i = 0; i < scan->numberOfKeys; i++)
	{
		if (scan->keyData[i].sk_attno == column + 1 && scan->keyData[i].sk_strategy == strategy)
			return i;
	}
	return -1;
}

/* Is the page in the pool?  If not, it is noted as missing, unless the index has no such page. */
bool
lookup_may_read(IndexLookup *lookup, BlockNumber block, LookupResult *result)
{
	if (!index_file_has_block(&lookup->file, block))
		return false;
	if (residence_of(lookup->file.index, block) == BLOCK_PRESENT)
		return true;
	if (result->nmissing < (int) lengthof(result->missing))
		result->missing[result->nmissing++] = block;
	return false;
}

/* Returns false if there is no room for the row. */
bool
lookup_add_row(LookupResult *result, const ItemPointerData *tid, IndexTuple entry)
{
	if (result->nrows == LOOKUP_MAX_ROWS)
	{
		result->cut_short = true;
		return false;
	}
	if (index_tid_is_possible(tid))
		result->rows[result->nrows++] = (LookupRow){*tid, entry};
	return true;
}
