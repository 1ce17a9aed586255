/*
 * index.c
 *	  An index of a table with tablets, in words that every server takes.
 *
 * PostgreSQL cannot index a partitioned table CONCURRENTLY.  But a plain CREATE
 * INDEX adopts the matching indexes that the partitions have already.  So we
 * build those first, concurrently and one at a time, and leave it nothing to do
 * under its lock.  The tablets' catalogs show how far that has come.
 */
#include "postgres_fe.h"

#include "alter/index.h"
#include "shared/report.h"

/* Takes the name of an index as the user would write it in SQL. */
Table *
index_find_table(Db *db, const char *name)
{
	PGresult *oid =
		db_users_rows(db, "SELECT pg_catalog.to_regclass($1)::pg_catalog.oid", PARAMS(name));
	char *table = db_value(
		db, "SELECT indrelid::regclass FROM pg_index WHERE indexrelid = nullif($1, '')::oid",
		PARAMS(PQgetvalue(oid, 0, 0)));

	PQclear(oid);
	return table != NULL ? table_find(db, table) : NULL;
}

/* The table's index that has this name, or else the one that is not among "others".  May be NULL.
 */
static IndexDefinition *
read_index(Db *db, const Table *table, const char *name, const char *others)
{
	db_use_portable_formats(db);

	PGresult *found = db_rows(
		db,
		"SELECT quote_ident(relname) AS name, indisunique, " INDEX_METHOD_AND_COLUMNS " AS columns "
		"FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = $1 AND CASE WHEN $2 <> ''"
		"    THEN relname = (SELECT n[cardinality(n)]::name FROM parse_ident(nullif($2, '')) n)"
		"    ELSE oid <> ALL ($3::oid[]) END",
		PARAMS(table->oid, name != NULL ? name : "", others));
	IndexDefinition *index = NULL;

	if (PQntuples(found) > 0)
	{
		index = pg_malloc(sizeof(IndexDefinition));
		*index = (IndexDefinition){.name = cell_text(found, 0, "name"),
								   .columns = cell_text(found, 0, "columns"),
								   .is_unique = cell_is_true(found, 0, "indisunique")};
	}
	PQclear(found);
	return index;
}

/*
 * The index that a change creates or drops.  A new one is made for a moment on
 * the parent alone, so that the coordinator checks it, names it and spells it out.
 */
IndexDefinition *
index_describe(Db *db, const Change *change, const Table *table)
{
	char *others = db_value(db, "SELECT ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = $1)",
							PARAMS(table->oid));

	db_do(db, "SAVEPOINT furrow_index");
	if (change->kind == CREATE_INDEX)
		PQclear(db_users_rows(db, change->sql_for_parent, NULL));

	IndexDefinition *index = read_index(
		db, table, change->kind == CREATE_INDEX ? change->index : change->relation, others);

	db_do(db, "ROLLBACK TO furrow_index");
	if (index == NULL)
		fail(EXIT_REFUSED, "the name %s belongs to something other than an index of %s",
			 change->kind == CREATE_INDEX ? change->index : change->relation, table->name);
	return index;
}

/* For a node's parent. */
char *
index_statement(const IndexDefinition *index, const Table *table)
{
	return psprintf("CREATE %sINDEX IF NOT EXISTS %s ON %s %s", index->is_unique ? "UNIQUE " : "",
					index->name, table->name, index->columns);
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

/* A tablet's indexes like this one that are not part of another index, the valid ones first. */
static PGresult *
list_candidates(const IndexDefinition *index, const Node *node, const char *tablet)
{
	Db *db = db_open(node, READ_ONLY);

	db_use_portable_formats(db);

	PGresult *found = db_rows(
		db,
		"SELECT indexrelid::regclass AS name, indisvalid FROM pg_index "
		"WHERE indrelid = $1::regclass AND indisunique = $2 AND " INDEX_METHOD_AND_COLUMNS " = $3"
		"    AND NOT EXISTS (SELECT FROM pg_inherits JOIN pg_class ON oid = inhparent"
		"        WHERE inhrelid = indexrelid AND quote_ident(relname) <> $4) "
		"ORDER BY indisvalid DESC",
		PARAMS(tablet, index->is_unique ? "true" : "false", index->columns, index->name));

	db_commit(db);
	return found;
}

/* Gives a tablet its part of the index, unless it has it, without blocking its writers. */
void
index_build_on_tablet(const IndexDefinition *index, const Tablet *tablet)
{
	const char *name = tablet->server != NULL ? tablet->remote_name : tablet->name;
	PGresult *found = list_candidates(index, tablet->node, name);
	bool is_built = PQntuples(found) > 0 && cell_is_true(found, 0, "indisvalid");

	/* An interrupted build leaves an index that is not valid. */
	for (int i = 0; i < PQntuples(found); i++)
	{
		if (!cell_is_true(found, i, "indisvalid"))
			execute_alone(tablet->node, psprintf("DROP INDEX CONCURRENTLY IF EXISTS %s",
												 cell_text(found, i, "name")));
	}
	PQclear(found);
	if (is_built)
		return;

	execute_alone(tablet->node, psprintf("CREATE %sINDEX CONCURRENTLY ON %s %s",
										 index->is_unique ? "UNIQUE " : "", name, index->columns));
	say("indexed %s", tablet->name);
}
