/*
 * indexes.c
 *	  The furrow indexes that must be rebuilt, or may have to be.
 *
 * The catalogs show which definitions cannot be right, and which indexes have a
 * composite type that could have changed under them.  That needs no library, so
 * it works before an upgrade from 0.1.0.  Whether such a type has changed, only
 * the index's metapage can tell.  src/index/usable.c is the authority on both.
 */
#include "postgres_fe.h"

#include "check/indexes.h"
#include "lib/stringinfo.h"

/*
 * "part" has every type inside every key column.  The manual gives the same query
 * under "Indexes to rebuild", and a test holds the two together.
 */
static const char *const suspects_query =
	"WITH RECURSIVE part (index, is_unique, hashed, class, type, outermost) AS ("
	"    SELECT i.indexrelid, i.indisunique,"
	"        a.attnum <= coalesce((SELECT option_value::int FROM pg_options_to_table(c.reloptions)"
	"                              WHERE option_name = 'hash_columns'), 1),"
	"        i.indclass[a.attnum - 1], a.atttypid, true"
	"    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam"
	"        JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum <= i.indnkeyatts"
	"    WHERE am.amname = 'furrow' AND c.relpersistence <> 't'"
	"  UNION"
	"    SELECT index, is_unique, hashed, class, inside.type, outermost AND t.typtype = 'd'"
	"    FROM part JOIN pg_type t ON t.oid = part.type, LATERAL ("
	"        VALUES (t.typbasetype), (t.typelem)"
	"        UNION SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid"
	"        UNION SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid"
	"        UNION SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0"
	"    ) inside (type)),"
	"equality AS ("
	"    SELECT c.oid AS class, opcintype AS type, amopopr,"
	"        opcdefault AND amname <> 'furrow' AS own"
	"    FROM pg_opclass c JOIN pg_am am ON am.oid = opcmethod JOIN pg_amop"
	"        ON (amopfamily, amoplefttype, amoprighttype) = (opcfamily, opcintype, opcintype)"
	"    WHERE (amname, amopstrategy) IN (('btree', 3), ('furrow', 3), ('hash', 1))),"
	"found AS ("
	"    SELECT index,"
	"        bool_or(is_unique AND outermost AND t.typnamespace <> 'pg_catalog'::regnamespace"
	"            AND EXISTS (SELECT FROM equality e, equality used"
	"                WHERE e.own AND e.type = t.oid AND used.class = part.class"
	"                    AND used.type <> t.oid AND used.amopopr <> e.amopopr)) AS wrong_unique,"
	"        bool_or(hashed AND EXISTS ("
	"            SELECT FROM pg_range JOIN equality used ON used.class = rngsubopc"
	"            WHERE rngtypid = t.oid AND used.amopopr IS DISTINCT FROM ("
	"                SELECT e.amopopr FROM equality e"
	"                WHERE e.own AND e.type IN (rngsubtype, used.type)"
	"                ORDER BY e.type <> rngsubtype LIMIT 1))) AS wrong_range,"
	"        bool_or(t.typtype = 'c' AND (hashed OR EXISTS ("
	"            SELECT FROM pg_attribute WHERE attrelid = t.typrelid AND attisdropped)))"
	"            AS composite"
	"    FROM part JOIN pg_type t ON t.oid = part.type GROUP BY index) "
	"SELECT index, index::regclass::text AS name, indrelid, wrong_unique, wrong_range,"
	"    (has_table_privilege(indrelid, 'SELECT') OR pg_has_role('pg_read_all_stats', 'USAGE'))"
	"        AND (relpersistence = 'p' OR NOT pg_is_in_recovery())"
	"        AND index NOT IN " LOCKED_RELATIONS " AS can_open "
	"FROM found JOIN pg_index ON indexrelid = index JOIN pg_class c ON c.oid = index "
	"WHERE wrong_unique OR wrong_range OR (composite AND relkind = 'i' AND indisvalid) "
	"ORDER BY name";

/* Says what to do about one row of that query.  The action is NULL if the index is sound. */
static SuspectIndex
judge(Db *db, const PGresult *suspects, int row, bool can_ask)
{
	const char *name = cell_text(suspects, row, "name");

	if (cell_is_true(suspects, row, "wrong_unique"))
		return (SuspectIndex){name, "replace",
							  "it is unique by another type's equality. Remove any duplicates, "
							  "and replace it with a B-tree.",
							  true};
	if (cell_is_true(suspects, row, "wrong_range"))
		return (SuspectIndex){
			name, "replace",
			"it hashes a range that has an equality of its own. Replace it with a B-tree.", true};

	const char *fits = NULL;

	if (can_ask && cell_is_true(suspects, row, "can_open"))
		fits = db_value(db, "SELECT furrow.index_fits_types($1::oid)",
						PARAMS(cell_text(suspects, row, "index")));
	if (fits == NULL)
		return (SuspectIndex){name, "check",
							  "a composite type in its key may have changed. Run "
							  "furrow.check_index on it, under release 0.2.0 or later.",
							  false};
	if (fits[0] == 'f')
		return (SuspectIndex){name, "reindex",
							  "a composite type in its key has changed. REINDEX it.", true};
	return (SuspectIndex){0};
}

SuspectIndexes
indexes_examine(Db *db, const Library *library)
{
	bool can_ask = library_has_function(db, "index_fits_types") && library_is_whole(library);
	PGresult *suspects = db_rows(db, suspects_query, NULL);
	SuspectIndexes indexes = {.items = pg_malloc(sizeof(SuspectIndex) * PQntuples(suspects))};
	StringInfoData tables;

	initStringInfo(&tables);
	for (int i = 0; i < PQntuples(suspects); i++)
	{
		SuspectIndex index = judge(db, suspects, i, can_ask);

		if (index.action == NULL)
			continue;
		appendStringInfo(&tables, "%s%s", indexes.count > 0 ? "," : "",
						 cell_text(suspects, i, "indrelid"));
		indexes.items[indexes.count++] = index;
	}
	indexes.tables = psprintf("{%s}", tables.data);
	PQclear(suspects);
	return indexes;
}
