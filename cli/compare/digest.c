/*
 * digest.c
 *	  The queries that hash a table's rows.
 *
 * Each value is hashed to 64 bits with a seed that belongs to its column, and a
 * null stands for a further number of that column's.  So values that swap columns,
 * or a null that becomes an empty string, give other hashes.  A row's hash is the
 * XOR of these, hashed once more.  Without that last step, values that swap rows
 * would cancel in a sum.  A slice's rows are counted and their hashes added, not
 * XORed, so that duplicates do not cancel either.
 *
 * A slice is chosen by the hash of the key, never by its order, so collations play
 * no part.  The seeds are new in each run, and a collision does not repeat.  The
 * hashes are PostgreSQL's own, which hash partitioning keeps the same in every
 * version.  They are not cryptographic.
 *
 * Most types are hashed as text, because their own hash functions lose something:
 * those of bigint and timestamp fold the value to 32 bits first, and that of
 * numeric ignores the sign.  To hash all of a bigint, we pass it as the seed.
 */
#include "postgres_fe.h"

#include <time.h>
#include <unistd.h>

#include "common/pg_prng.h"
#include "compare/digest.h"
#include "lib/stringinfo.h"

/* Expressions on the table "t".  They are the same for both sides. */
static char *key_hash; /* not negative */
static char *row_hash;

static char *
text_of(const Column *column)
{
	if (column->kind == VALUE_OTHER)
		return psprintf("(CASE WHEN num_nulls(t.%s) = 0 THEN concat(t.%s) END)", column->name,
						column->name);
	return psprintf("t.%s::text", column->name);
}

/*
 * jsonb prints an object's keys by their length in bytes, which depends on the
 * encoding.  This lists the path and value of every node, in an order that does not.
 */
static char *
nodes_of_jsonb(const Column *column)
{
	return psprintf(
		"(WITH RECURSIVE node (path, value) AS (SELECT ''::text, t.%s::jsonb"
		"    UNION ALL SELECT path || '/' || step, child FROM node, LATERAL ("
		"        SELECT to_json(k)::text, v FROM jsonb_each("
		"            CASE jsonb_typeof(value) WHEN 'object' THEN value END) o (k, v)"
		"        UNION ALL SELECT n::text, v FROM jsonb_array_elements("
		"            CASE jsonb_typeof(value) WHEN 'array' THEN value END) WITH ORDINALITY a (v, n)"
		"    ) below (step, child)) "
		"SELECT string_agg(path || '=' || CASE jsonb_typeof(value) WHEN 'object' THEN '{}'"
		"    WHEN 'array' THEN '[]' ELSE value::text END, ',' ORDER BY convert_to(path, 'UTF8')) "
		"FROM node)",
		column->name);
}

static char *
random_bigint(pg_prng_state *random)
{
	return psprintf("'" INT64_FORMAT "'::int8", (int64) pg_prng_uint64(random));
}

/*
 * Before PostgreSQL 18, SQL can reach the hash function of bytea only through an
 * array.  There a null hashes to a constant, and otherwise to null.
 */
static char *
hash_of(const Column *column, bool as_utf8, const char *seed)
{
	if (column->kind == VALUE_INTEGER)
		return psprintf("hashint4extended(0, t.%s::int8 # %s)", column->name, seed);
	if (column->kind == VALUE_UUID)
		return psprintf("uuid_hash_extended(t.%s, %s)", column->name, seed);
	if (column->kind == VALUE_BYTEA)
		return psprintf("hash_array_extended(ARRAY[t.%s::bytea], %s)", column->name, seed);
	if (as_utf8)
		return psprintf("hash_array_extended(ARRAY[convert_to(%s, 'UTF8')], %s)",
						column->kind == VALUE_JSONB ? nodes_of_jsonb(column) : text_of(column),
						seed);
	return psprintf("hashtextextended(%s COLLATE \"C\", %s)", text_of(column), seed);
}

/* Chooses this run's hash functions.  Call it before the others. */
void
digest_start(const Comparison *comparison)
{
	pg_prng_state random;
	StringInfoData values;

	pg_prng_seed(&random, (uint64) time(NULL) << 32 | (uint32) getpid());
	initStringInfo(&values);
	for (int i = 0; i < comparison->ncolumns; i++)
	{
		char *hash =
			hash_of(&comparison->columns[i], comparison->encodings_differ, random_bigint(&random));

		appendStringInfo(&values, "%scoalesce(%s, %s)", i > 0 ? " # " : "", hash,
						 random_bigint(&random));
		if (i == comparison->nkeys - 1)
			key_hash = psprintf("((%s) & " INT64_FORMAT ")", values.data, PG_INT64_MAX);
	}
	row_hash = psprintf("hashint4extended(1, %s)", values.data);
	free(values.data);
}

static bool
is_everything(const Selection *selection)
{
	return selection->count == selection->modulus;
}

static void
append_source(StringInfo sql, const Side *side, const Selection *within)
{
	appendStringInfo(sql, " FROM %s t", side->table->name);
	if (is_everything(within))
		return;
	appendStringInfo(sql, " WHERE %s %% " INT64_FORMAT " = ANY ('{", key_hash, within->modulus);
	for (int i = 0; i < within->count; i++)
		appendStringInfo(sql, "%s" INT64_FORMAT, i > 0 ? "," : "", within->slices[i]);
	appendStringInfoString(sql, "}'::int8[])");
}

/*
 * A query for the slice, rows and sum of each slice by "modulus" that has rows in
 * the selection, in the order of the slices.
 *
 * The planner expects an expression on a unique key to give a group for every row,
 * and would have one process sort and sum them all.  Of a union's column it expects
 * few groups, so with an empty second arm each parallel worker sums its own rows.
 */
char *
digest_sums_query(const Side *side, const Selection *within, int64 modulus)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(
		&sql,
		"SELECT slice, count(*) AS rows, sum(hash) AS sum FROM (SELECT %s %% " INT64_FORMAT ", %s",
		key_hash, modulus, row_hash);
	append_source(&sql, side, within);
	appendStringInfoString(&sql,
						   " UNION ALL SELECT 0::int8, 0::int8 WHERE false) hashed (slice, hash)"
						   " GROUP BY 1 ORDER BY 1");
	return sql.data;
}

/*
 * A query for the selected rows: the key's columns, the key's hash and the row's
 * hash.  They come in the order of key_compare().
 */
char *
digest_rows_query(const Comparison *comparison, const Side *side, const Selection *within)
{
	bool is_utf8 = strcmp(side->encoding, "UTF8") == 0;
	StringInfoData sql;
	StringInfoData order;

	initStringInfo(&sql);
	initStringInfo(&order);
	appendStringInfoString(&sql, "SELECT ");
	for (int i = 0; i < comparison->nkeys; i++)
	{
		const Column *column = &comparison->columns[i];
		char *text = text_of(column);

		if (column->kind == VALUE_INTEGER)
			appendStringInfo(&sql, "t.%s::int8, ", column->name);
		else
			appendStringInfo(&sql, "%s COLLATE \"C\", ", text);

		appendStringInfoString(&order, i > 0 ? ", " : "");
		if (column->kind == VALUE_INTEGER || is_utf8)
			appendStringInfo(&order, "%d", i + 1);
		else
			appendStringInfo(&order, "convert_to(%s, 'UTF8')", text);
		free(text);
	}
	appendStringInfo(&sql, "%s, %s", key_hash, row_hash);
	append_source(&sql, side, within);
	appendStringInfo(&sql, " ORDER BY %s", order.data);
	free(order.data);
	return sql.data;
}
