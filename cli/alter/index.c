/*
 * index.c
 *	  An index of a table with tablets, in words that every server takes.
 *
 * PostgreSQL cannot index a partitioned table CONCURRENTLY.  But a plain CREATE
 * INDEX adopts the matching indexes that the partitions have already.  So we
 * build those first, concurrently and one at a time, and leave it nothing to do
 * under its lock.  The tablets' catalogs show how far that has come.
 *
 * A node's index is known by its definition.  Its name may differ: the coordinator's
 * may have been renamed, or be taken on the node.
 */
#include "postgres_fe.h"

#include "alter/index.h"
#include "shared/comparable.h"
#include "shared/definition.h"
#include "shared/report.h"

/* Returns NULL if the relation is not an index. */
Table *
index_find_table(Db *db, const char *oid)
{
	char *table =
		db_value(db, "SELECT indrelid::regclass FROM pg_index WHERE indexrelid = $1", PARAMS(oid));

	return table != NULL ? table_find(db, table) : NULL;
}

/* The table's index that has this name, or else the one that is not among "others", or NULL. */
static TableIndex *
read_index(Db *db, const Table *table, const char *name, const char *others)
{
	db_use_portable_formats(db);

	PGresult *found = db_rows(
		db,
		"WITH indexes AS (SELECT oid, relname, indisunique, reltablespace,"
		"        " INDEX_METHOD_AND_COLUMNS " AS columns, " COMPARABLE_INDEX " AS signature,"
		"        " INDEX_EQUALITY_SCHEMAS " AS schemas,"
		"        coalesce(' WHERE ' || pg_get_expr(indpred, indrelid), '') AS predicate"
		"    FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = $1) "
		"SELECT quote_ident(relname) AS name, indisunique, columns, signature, schemas,"
		"    concat(left(columns, length(columns) - length(predicate)),"
		"        (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace"
		"         WHERE oid = reltablespace), predicate) AS local_columns,"
		"    ARRAY(SELECT quote_ident(relname) FROM indexes"
		"        WHERE signature = i.signature AND oid <> i.oid) AS twins "
		"FROM indexes i WHERE CASE WHEN $2 <> ''"
		"    THEN relname = (SELECT n[cardinality(n)]::name FROM parse_ident(nullif($2, '')) n)"
		"    ELSE oid <> ALL ($3::oid[]) END",
		PARAMS(table->oid, name != NULL ? name : "", others));
	TableIndex *index = NULL;

	if (PQntuples(found) > 0)
	{
		index = pg_malloc(sizeof(TableIndex));
		*index = (TableIndex){
			.name = cell_text(found, 0, "name"),
			.columns = cell_text(found, 0, "columns"),
			.local_columns = cell_text(found, 0, "local_columns"),
			.signature = cell_text(found, 0, "signature"),
			.twins = cell_text(found, 0, "twins"),
			.schemas = cell_text(found, 0, "schemas"),
			.is_unique = cell_is_true(found, 0, "indisunique"),
		};
	}
	PQclear(found);
	return index;
}

/*
 * The index that a change creates or drops.  A new one is made for a moment on
 * the parent alone, so that the coordinator checks it, names it and spells it out.
 */
TableIndex *
index_describe(Db *db, const Change *change, const Table *table)
{
	char *others = db_value(db, "SELECT ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = $1)",
							PARAMS(table->oid));

	db_do(db, "SAVEPOINT furrow_index");
	if (change->kind == CREATE_INDEX)
		PQclear(db_users_rows(db, change->sql_for_parent, NULL));

	TableIndex *index = read_index(
		db, table, change->kind == CREATE_INDEX ? change->index : change->relation, others);

	db_do(db, "ROLLBACK TO furrow_index");
	if (index == NULL)
		fail(EXIT_REFUSED, "the name %s belongs to something other than an index of %s",
			 change->kind == CREATE_INDEX ? change->index : change->relation, table->name);
	return index;
}

/* For a node's parent.  With an empty name, the node chooses one. */
char *
index_statement(const TableIndex *index, const char *name, const Table *table)
{
	return psprintf("CREATE INDEX %s ON %s %s", name, table->name, index->columns);
}

/* The index of a node's parent that stands for the coordinator's, or NULL. */
static char *
find_counterpart(Db *db, const TableIndex *index, const Table *table, bool by_name_too)
{
	db_use_portable_formats(db);
	return db_value(
		db,
		"SELECT indexrelid::regclass FROM pg_index JOIN pg_class ON oid = indexrelid,"
		"    LATERAL (SELECT quote_ident(relname) = $2, indisvalid AND " COMPARABLE_INDEX " = $3"
		"        AND quote_ident(relname) <> ALL ($4)) tests (has_name, is_alike) "
		"WHERE indrelid = $1::regclass AND NOT indisunique AND (is_alike OR has_name AND $5) "
		"ORDER BY is_alike DESC, has_name DESC LIMIT 1",
		PARAMS(table->name, index->name, index->signature, index->twins,
			   by_name_too ? "true" : "false"));
}

/* Starts to give a node the index, unless it has it. */
void
index_start_on_node(Db *db, const TableIndex *index, const Table *table)
{
	if (find_counterpart(db, index, table, false) != NULL)
		return;

	bool is_free = table_comment(db, psprintf("%s.%s", table->schema, index->name)) == NULL;

	db_send_seeing(db, index->schemas, index_statement(index, is_free ? index->name : "", table));
}

/* Release 0.1.0 has given a node's tablets their indexes, and its parent none. */
void
index_drop_on_node(Db *db, const TableIndex *index, const Table *table)
{
	char *counterpart = find_counterpart(db, index, table, true);

	if (counterpart != NULL)
		db_do(db, "DROP INDEX %s", counterpart);
	else
		db_do_each(
			db,
			db_rows(db,
					"SELECT DISTINCT ON (indrelid) format('DROP INDEX %s', indexrelid::regclass) "
					"FROM pg_inherits JOIN pg_index ON indrelid = inhrelid"
					"    JOIN pg_class ON oid = indexrelid "
					"WHERE inhparent = $1::regclass AND NOT (relispartition OR indisunique"
					"    OR indisexclusion) AND " COMPARABLE_INDEX " = $2",
					PARAMS(table->name, index->signature)));
}

/* CONCURRENTLY cannot run in a transaction. */
static void
execute_alone(const Node *node, const char *sql)
{
	Db *db = db_take(node);
	PGresult *result = PQexecParams(db->conn, sql, 0, NULL, NULL, NULL, NULL, 0);

	if (PQresultStatus(result) != PGRES_COMMAND_OK)
		db_fail(db, result);
	PQclear(result);
	db_release(db);
}

static const char *
name_on_its_server(const Tablet *tablet)
{
	return tablet->server != NULL ? tablet->remote_name : tablet->name;
}

/* A tablet's indexes like this one that are not part of another index, the valid ones first. */
static PGresult *
list_candidates(const TableIndex *index, const Tablet *tablet)
{
	Db *db = db_open(tablet->node, READ_ONLY);

	db_use_portable_formats(db);

	PGresult *found = db_rows(
		db,
		"SELECT indexrelid::regclass AS name, indisvalid, relispartition "
		"FROM pg_index JOIN pg_class ON oid = indexrelid "
		"WHERE indrelid = $1::regclass AND indisunique = $2 AND " COMPARABLE_INDEX " = $3"
		"    AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype <> 'f')"
		"    AND NOT EXISTS (SELECT FROM pg_inherits JOIN pg_class ON oid = inhparent"
		"        WHERE inhrelid = indexrelid AND quote_ident(relname) <> $4) "
		"ORDER BY indisvalid DESC",
		PARAMS(name_on_its_server(tablet), index->is_unique ? "true" : "false", index->signature,
			   index->name));

	db_commit(db);
	return found;
}

static void
drop_part(const Tablet *tablet, const char *name)
{
	execute_alone(tablet->node, psprintf("DROP INDEX CONCURRENTLY IF EXISTS %s", name));
}

/*
 * Refuses a concurrent build that would read the definition with another "=".  It runs in no
 * transaction, so SET LOCAL cannot help it, and behind a pooler SET would reach other clients.
 */
void
index_check_equalities(const TableIndex *index, const Node *node)
{
	Db *db = db_open(node, READ_ONLY);

	if (db_has_row(db, "SELECT WHERE $1 ~ '\\m(NULLIF|DISTINCT FROM|CASE)\\M'",
				   PARAMS(index->columns)) &&
		!db_session_sees(db, index->schemas))
		fail(EXIT_REFUSED,
			 "the index needs an operator \"=\" that is not on the search_path of %s" HINT
			 "Add %s to it there with ALTER ROLE or ALTER DATABASE, or leave out CONCURRENTLY.",
			 node->label, pnstrdup(index->schemas, strlen(index->schemas) - 1));
	db_commit(db);
}

/* Gives a tablet its part of the index, unless it has it, without blocking its writers. */
void
index_build_on_tablet(const TableIndex *index, const Tablet *tablet)
{
	PGresult *found = list_candidates(index, tablet);
	bool is_built = PQntuples(found) > 0 && cell_is_true(found, 0, "indisvalid");

	/* An interrupted build leaves an index that is not valid. */
	for (int i = 0; i < PQntuples(found); i++)
	{
		if (!cell_is_true(found, i, "indisvalid"))
			drop_part(tablet, cell_text(found, i, "name"));
	}
	PQclear(found);
	if (is_built)
		return;

	execute_alone(tablet->node,
				  psprintf("CREATE %sINDEX CONCURRENTLY ON %s %s",
						   index->is_unique ? "UNIQUE " : "", name_on_its_server(tablet),
						   tablet->server != NULL ? index->columns : index->local_columns));
	say("indexed %s", tablet->name);
}

/*
 * Takes back what index_build_on_tablet() has done.  A valid part may be a twin's, and
 * then stays.
 */
void
index_drop_from_tablet(const TableIndex *index, const Tablet *tablet)
{
	PGresult *found = list_candidates(index, tablet);
	bool has_twins = strcmp(index->twins, "{}") != 0;

	for (int i = 0; i < PQntuples(found); i++)
	{
		if (cell_is_true(found, i, "relispartition") ||
			(has_twins && cell_is_true(found, i, "indisvalid")))
			continue;
		drop_part(tablet, cell_text(found, i, "name"));
		say("dropped index %s of %s", cell_text(found, i, "name"), tablet->name);
	}
	PQclear(found);
}
