/*
 * hierarchy.c
 *	  Finds out whether partitions or inheriting tables have changed under an export.
 *
 * The planner expands a table into the children that it has now, whatever the
 * snapshot.  ATTACH PARTITION and INHERIT do not conflict with a reader's locks,
 * so the later pieces of an export can see a child that the earlier ones did not.
 * A lock that kept them out would need the right to write, is not to be had on a
 * standby, and would stop autovacuum.  Instead we compare pg_inherits at the start
 * and at the end, and fail if a difference can have reached the output.
 *
 * A reader's locks tell which tables it has read, also through views, policies
 * and functions.  They also keep a child that it has read from leaving again
 * before we look.
 *
 * A child that has come is harmless if no reader has read it, or if it has no
 * rows in the reader's snapshot, like a new partition for next month.
 *
 * A child that has gone is harmless if the keeper has planned a scan of its
 * parent.  The keeper has locked every child that the export needs, so this one
 * was pruned.  DETACH CONCURRENTLY gets no further than marking the child, and
 * that mark does obey the snapshot.
 *
 * With --snapshot, the start is the moment of that snapshot, when we held no locks.
 */
#include "postgres_fe.h"

#include "export/hierarchy.h"
#include "shared/options.h"
#include "shared/report.h"

#define LOCKED_RELATIONS                                                                           \
	"SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'"
#define LINK_COLUMNS "(child oid, parent oid, version text, is_detaching bool)"

/* Every link from a table to its parent.  xmin tells a link from one that was made again. */
char *
hierarchy_read(Db *db)
{
	return db_value(
		db,
		psprintf("SELECT coalesce(json_agg(link ORDER BY child, parent), '[]') FROM ("
				 "    SELECT inhrelid AS child, inhparent AS parent, i.xmin::text AS version,"
				 "        %s AS is_detaching"
				 "    FROM pg_inherits i JOIN pg_class c ON c.oid = inhrelid"
				 "    WHERE relkind IN ('r', 'p', 'f')) link",
				 PQserverVersion(db->conn) >= 140000 ? "inhdetachpending" : "false"),
		NULL);
}

char *
hierarchy_locked_relations(Db *db)
{
	return db_value(db, "SELECT ARRAY(" LOCKED_RELATIONS ")", NULL);
}

/* The links that have come or gone, and that the rules above do not excuse by themselves. */
static PGresult *
list_changes(Db *reader, const HierarchyHistory *history)
{
	return db_rows(
		reader,
		"WITH before AS (SELECT * FROM json_to_recordset($1) AS link " LINK_COLUMNS "),"
		"    after AS (SELECT * FROM json_to_recordset($2) AS link " LINK_COLUMNS "),"
		"    locked AS (" LOCKED_RELATIONS ") "
		"SELECT child::regclass, parent::regclass, after.version IS NULL AS has_gone,"
		"    child = ANY ($3::oid[]) AS keeper_has_child "
		"FROM before FULL JOIN after USING (child, parent) "
		"WHERE before.version IS DISTINCT FROM after.version AND parent IN (TABLE locked)"
		"    AND CASE WHEN after.version IS NULL"
		"        THEN NOT before.is_detaching AND ($4::bool OR parent <> ALL ($3::oid[]))"
		"    WHEN before.version IS NOT NULL AND after.is_detaching"
		"        THEN $5::bool AND child IN (TABLE locked)"
		"    ELSE child IN (TABLE locked) END",
		PARAMS(history->before, history->after, history->keepers_locks,
			   options.snapshot != NULL ? "true" : "false",
			   options.no_snapshot ? "true" : "false"));
}

/* furrow.split_tablet() keeps each row's visibility, so an older snapshot sees the same rows. */
static bool
has_every_tablet(Db *reader, const char *parent)
{
	return cluster.has_extension &&
		   db_has_row(reader,
					  "SELECT FROM furrow.tablets_of($1::regclass) "
					  "HAVING sum(end_hash_code - start_hash_code) = " CppAsString2(HASH_CODES),
					  PARAMS(parent));
}

/*
 * Looks for a row of the child or of its own children.  Without the privilege to
 * read the child, we look through its parent, where a partition's constraint lets
 * the planner prune the rest.  Returns false if we may do neither.
 */
static bool
is_empty_in_snapshot(Db *reader, const char *child, const char *parent, const char *links)
{
	char *query = db_value(
		reader,
		"WITH RECURSIVE tree (id) AS (SELECT $1::regclass::oid UNION SELECT child"
		"    FROM json_to_recordset($3) AS link " LINK_COLUMNS " JOIN tree ON parent = id) "
		"SELECT format('SELECT FROM %s WHERE %s LIMIT 1', relation, condition) "
		"FROM (VALUES (1, $1::regclass, 'true'),"
		"    (2, $2::regclass, coalesce(pg_get_partition_constraintdef($1::regclass),"
		"        format('tableoid = ANY (%L)', ARRAY(TABLE tree))))"
		"    ) way (preference, relation, condition) "
		"WHERE has_table_privilege(relation, 'SELECT')"
		"    AND has_schema_privilege((parse_ident(relation::text))[1], 'USAGE')"
		"    AND (preference = 2 OR NOT row_security_active(relation)) "
		"ORDER BY preference",
		PARAMS(child, parent, links));

	return query != NULL && !db_has_row(reader, query, NULL);
}

/*
 * Fails if the rows that this reader has sent may not be those of one hierarchy.
 * It must still be in the transaction in which it read them.
 */
void
hierarchy_check(Db *reader, const HierarchyHistory *history)
{
	Assert(PQtransactionStatus(reader->conn) == PQTRANS_INTRANS);
	if (strcmp(history->before, history->after) == 0)
		return;

	PGresult *changes = list_changes(reader, history);

	/* A new child's own children may be locked by someone who in turn waits for us. */
	db_limit_lock_waits(reader, options.lock_timeout);
	for (int i = 0; i < PQntuples(changes); i++)
	{
		char *child = cell_text(changes, i, "child");
		char *parent = cell_text(changes, i, "parent");
		bool has_gone = cell_is_true(changes, i, "has_gone");

		if (options.snapshot != NULL &&
			(has_gone || cell_is_true(changes, i, "keeper_has_child")) &&
			has_every_tablet(reader, parent))
			continue;
		if (has_gone || !is_empty_in_snapshot(reader, child, parent, history->after))
			fail(EXIT_SERVER,
				 "the partitions or inheriting tables of %s have changed since the export's "
				 "snapshot, so its rows may be incomplete" HINT "%s",
				 parent,
				 options.snapshot != NULL ? "Export again, under a newer --snapshot."
										  : "Run the same command again.");
	}
	PQclear(changes);
}
