/*
 * tablet_keys.c
 *	  Finds the tablets of a placed table that lack a unique key of the others.
 *
 * The parent of a placed table can have no unique index, so the tablets are the only
 * model for each other.  Every one needs the most common primary key, and each key
 * that "place" has handed down from the parent, as the index's comment says.  Any
 * other unique index may be a tablet's own, and counts only if half of them have it.
 */
#include "postgres_fe.h"

#include "check/tablet_keys.h"
#include "shared/comparable.h"

/* Adds a tablet's keys to an array that starts out empty.  "db" is for the server that holds it. */
void
tablet_keys_collect(Db *db, const Tablet *tablet, StringInfo keys)
{
	db_array_add(
		keys,
		db_value(
			db,
			"SELECT json_build_object('tablet', $1::text, 'server', nullif($2, ''), 'keys', json_agg(k)) "
			"FROM (SELECT " COMPARABLE_INDEX " AS definition, indisprimary AS is_primary,"
			"        starts_with(obj_description(indexrelid, 'pg_class'), 'pg_furrow key,') AS is_handed_down"
			"    FROM pg_index WHERE indrelid = to_regclass($1) AND indisunique AND indisvalid) k",
			PARAMS(tablet->server != NULL ? tablet->remote_name : tablet->name,
				   tablet->server != NULL ? tablet->server : "")));
}

/* Returns the tablet, server, definition, is_primary and is_required of each missing key. */
PGresult *
tablet_keys_missing(Db *db, StringInfo keys)
{
	return db_rows(
		db,
		"WITH tablets AS (SELECT n, tablet, server, keys FROM unnest($1::json[]) WITH ORDINALITY u (j, n),"
		"    json_to_record(j) AS t (tablet text, server text, keys json)),"
		"present AS (SELECT n, k.* FROM tablets, json_to_recordset(keys)"
		"    AS k (definition text, is_primary bool, is_handed_down bool)),"
		"counted AS (SELECT definition, is_primary, count(DISTINCT n) AS holders,"
		"        is_primary OR bool_or(is_handed_down) IS TRUE AS is_required,"
		"        row_number() OVER (PARTITION BY is_primary ORDER BY count(*) DESC, min(n)) AS rank"
		"    FROM present GROUP BY definition, is_primary) "
		"SELECT tablet, server, definition, is_primary, is_required FROM tablets t, counted c "
		"WHERE CASE WHEN is_primary THEN rank = 1"
		"        ELSE is_required OR holders * 2 >= cardinality($1::json[]) END"
		"    AND NOT EXISTS (SELECT FROM present p"
		"        WHERE (p.n, p.definition) = (t.n, c.definition) AND p.is_primary >= c.is_primary) "
		"ORDER BY n, definition",
		PARAMS(db_array_finish(keys)));
}
