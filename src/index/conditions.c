/*
 * conditions.c
 *	  Where a scan's keys can match, and whether an entry does.
 *
 * The hashes and the bounds only have to be wide enough, since every key on a
 * column is also applied to every entry.  So whatever cannot narrow them, such as
 * "<" on a hashed column, still gets the right answer.
 */
#include "postgres.h"

#include "index/conditions.h"
#include "utils/memutils.h"

/*
 * Works out from a scan's keys which hashes and bounds it has to read, and sets
 * c->satisfiable.  The keys must stay in place until the next call.
 */
void
conditions_prepare(Conditions *c, const IndexState *state, IndexScanDesc scan)
{
	c->satisfiable = keys_prepare(&c->keys, state, scan->keyData, scan->numberOfKeys) &&
					 hashes_prepare(&c->hashes, &c->keys) && bounds_prepare(&c->bounds, &c->keys);
	if (!c->satisfiable)
		return;

	position_at_hash(&c->start, c->hashes.first, TIE_BEFORE);
	position_at_hash(&c->stop, c->hashes.last, TIE_AFTER);
	if (c->bounds.ncolumns > 0)
	{
		seek_first(&c->bounds, &c->start, 0, true);
		seek_first(&c->bounds, &c->stop, 0, false);
	}
}

void
conditions_end(Conditions *c)
{
	if (c->keys.context != NULL)
		MemoryContextDelete(c->keys.context);
	if (c->bounds.columns != NULL)
		pfree(c->bounds.columns);
}

/*
 * Moves the position of an entry or a pivot to the nearest place, in the given
 * direction, at which an entry could match.  The position may still point into that
 * tuple afterwards.  Returns false if nothing further can match.  README.md has
 * examples.
 */
bool
conditions_seek(const Conditions *c, Position *position, bool forward)
{
	bool wanted = hashes_contain(&c->hashes, position->hash);

	/* A pivot without a key comes before all the entries with its hash. */
	bool has_key = position->tie == TIE_BY_TID;

	if (wanted && has_key && seek_within_hash(&c->bounds, position, forward))
		return true;
	if (!(wanted && !has_key && forward) && !hashes_next(&c->hashes, &position->hash, forward))
		return false;
	seek_first(&c->bounds, position, 0, forward);
	return true;
}

static bool
rows_admit(const Conditions *c, IndexTuple entry)
{
	Position position;

	position_at(c->keys.state, &position, 0, entry);
	return seek_rows_admit(&c->bounds, &position);
}

/*
 * Does an entry satisfy the scan's keys?  The caller must have checked that its hash
 * is among those to read.  If a key is on a column that the entry lacks, it counts as
 * satisfied, and *recheck is set.
 */
bool
conditions_match(const Conditions *c, IndexTuple entry, bool *recheck)
{
	const Keys *keys = &c->keys;
	TupleDesc desc = RelationGetDescr(keys->state->index);

	for (ScanKey key = keys->all; key < keys->all + keys->count; key++)
	{
		if (!key_tests_value(key))
			continue;
		if (key->sk_attno <= keys->state->nhashed && !entry_has_key(entry))
		{
			*recheck = true;
			continue;
		}

		bool isnull;
		Datum value = index_getattr(entry, key->sk_attno, desc, &isnull);

		if (!keys_accept(keys, key, value, isnull))
			return false;
	}
	return c->bounds.nrows == 0 || rows_admit(c, entry);
}

/*
 * Applies the keys to all the index's columns of a row, after conditions_match() has
 * asked for a recheck.
 */
bool
conditions_match_row(const Conditions *c, const Datum *values, const bool *isnull)
{
	const Keys *keys = &c->keys;

	for (ScanKey key = keys->all; key < keys->all + keys->count; key++)
	{
		if (key_tests_value(key) &&
			!keys_accept(keys, key, values[key->sk_attno - 1], isnull[key->sk_attno - 1]))
			return false;
	}
	return true;
}
