/*
 * table.c
 *	  A table, its tablets, and the nodes that hold them.
 */
#include "postgres_fe.h"

#include "lib/stringinfo.h"
#include "shared/options.h"
#include "shared/report.h"
#include "shared/table.h"

/* Takes a name as the user would write it in SQL. */
Table *
table_find(Db *db, const char *name)
{
	PGresult *oid =
		db_users_rows(db, "SELECT pg_catalog.to_regclass($1)::pg_catalog.oid", PARAMS(name));
	PGresult *found =
		db_rows(db,
				"SELECT oid, format('%s.%I', relnamespace::regnamespace, relname) AS name,"
				"    quote_ident(relname) AS bare_name, relnamespace::regnamespace AS schema,"
				"    relowner::regrole AS owner, row_security_active(oid) AS has_row_security,"
				"    relkind = 'p' AS is_partitioned "
				"FROM pg_class "
				"WHERE oid = nullif($1, '')::oid AND relkind IN ('r', 'p', 'm', 'v', 'f')",
				PARAMS(PQgetvalue(oid, 0, 0)));

	if (PQntuples(found) == 0)
		fail(EXIT_REFUSED,
			 "table %s does not exist" HINT
			 "A name with capitals needs double quotes, as in --table '\"Jobs\"'.",
			 name);

	Table *table = pg_malloc(sizeof(Table));

	*table = (Table){
		.oid = cell_text(found, 0, "oid"),
		.name = cell_text(found, 0, "name"),
		.bare_name = cell_text(found, 0, "bare_name"),
		.schema = cell_text(found, 0, "schema"),
		.owner = cell_text(found, 0, "owner"),
		.has_row_security = cell_is_true(found, 0, "has_row_security"),
		.is_partitioned = cell_is_true(found, 0, "is_partitioned"),
	};
	PQclear(found);
	PQclear(oid);
	return table;
}

/* Returns NULL unless it is a server of postgres_fdw. */
Node *
table_node_of_server(Db *db, const char *server)
{
	Node *node = node_find(server);

	if (node != NULL || !db_has_row(db,
									"SELECT FROM pg_foreign_server s"
									"    JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw"
									"    JOIN pg_proc p ON p.oid = w.fdwhandler "
									"WHERE s.srvname = $1 AND p.proname = 'postgres_fdw_handler'",
									PARAMS(server)))
		return node;

	/* The view hides a mapping's options from those who may not know them. */
	PGresult *settings =
		db_rows(db,
				"SELECT o.* FROM pg_foreign_server s, pg_options_to_table(s.srvoptions || ("
				"    SELECT umoptions FROM pg_user_mappings"
				"    WHERE srvid = s.oid AND (usename = current_user OR umuser = 0)"
				"    ORDER BY umuser DESC LIMIT 1)) o "
				"WHERE s.srvname = $1",
				PARAMS(server));

	node = node_of_server(server, settings);
	PQclear(settings);
	return node;
}

/* pg_class is avoided where the snapshot may be older than a tablet. */
static PGresult *
list_our_tablets(Db *db, Table *table)
{
	table->code =
		db_value(db,
				 "SELECT coalesce(pg_get_expr(partexprs, partrelid),"
				 "    (SELECT format('furrow.hash_code(%I)', attname) FROM pg_attribute"
				 "     WHERE attrelid = partrelid AND attnum = partattrs[0])) "
				 "FROM pg_partitioned_table "
				 "WHERE partrelid = $1 AND EXISTS (SELECT FROM furrow.tablets_of(partrelid))",
				 PARAMS(table->oid));
	return db_rows(
		db,
		"SELECT tablet AS name, start_hash_code, end_hash_code, leader, size, server,"
		"    has_table_privilege(tablet, 'SELECT') AND NOT row_security_active(tablet)"
		"        AND has_schema_privilege((parse_ident(tablet::text))[1], 'USAGE') AS is_readable,"
		"    (SELECT format('%I.%I',"
		"        coalesce(min(option_value) FILTER (WHERE option_name = 'schema_name'),"
		"            (parse_ident(tablet::text))[1]),"
		"        coalesce(min(option_value) FILTER (WHERE option_name = 'table_name'),"
		"            (parse_ident(tablet::text))[2]))"
		"     FROM pg_foreign_table, pg_options_to_table(ftoptions) WHERE ftrelid = tablet"
		"     HAVING server IS NOT NULL AND NOT EXISTS (SELECT FROM pg_attribute"
		"        WHERE attrelid = tablet AND attfdwoptions IS NOT NULL)) AS remote_name "
		"FROM furrow.tablets WHERE parent = $1::oid ORDER BY start_hash_code",
		PARAMS(table->oid));
}

/* The hashed columns are the first few of the primary key. */
static char *
yugabyte_code(Db *db, const Table *table)
{
	if (!db_has_row(db,
					"SELECT WHERE to_regprocedure($1 || '.yb_table_properties(oid)') IS NOT NULL",
					PARAMS(cluster.yb_schema)))
		return NULL;
	return db_value(
		db,
		psprintf(
			"SELECT $2 || '.yb_hash_code(' || string_agg(quote_ident(attname), ', ' ORDER BY n)"
			"    || ')' "
			"FROM pg_index, unnest(indkey) WITH ORDINALITY k (number, n), pg_attribute "
			"WHERE indrelid = $1::oid AND indisprimary AND attrelid = indrelid AND attnum = number"
			"    AND n <= (SELECT num_hash_key_columns FROM %s.yb_table_properties($1::oid))",
			cluster.yb_schema),
		PARAMS(table->oid, cluster.yb_schema));
}

/*
 * The view covers all databases, and older releases have none, or no state
 * column, or the wrong OID where two schemas have a table of one name.
 */
static PGresult *
list_yugabyte_tablets(Db *db, Table *table)
{
	char *view = psprintf("%s.yb_tablet_metadata", cluster.yb_schema);

	table->code = yugabyte_code(db, table);
	if (!db_has_row(db, "SELECT WHERE to_regclass($1) IS NOT NULL", PARAMS(view)))
		return NULL;
	return db_rows(
		db,
		psprintf("WITH named AS (SELECT * FROM %s m"
				 "    WHERE db_name = current_database() AND start_hash_code IS NOT NULL"
				 "        AND relname = (SELECT relname FROM pg_class WHERE oid = $1::oid)"
				 "        AND coalesce(to_jsonb(m) ->> 'tablet_state', 'RUNNING') = 'RUNNING') "
				 "SELECT tablet_id AS name, start_hash_code, end_hash_code, leader,"
				 "    NULL AS size, NULL AS server, false AS is_readable, NULL AS remote_name "
				 "FROM named "
				 "WHERE oid = $1::oid OR NOT EXISTS (SELECT FROM named WHERE oid = $1::oid) "
				 "ORDER BY start_hash_code",
				 view),
		PARAMS(table->oid));
}

static Node *
leader_of(Db *db, const Tablet *tablet)
{
	if (cluster.is_yugabyte && tablet->leader != NULL && !options.no_direct)
		return node_of_leader(tablet->leader);
	if (tablet->server == NULL)
		return &coordinator;
	return tablet->remote_name != NULL ? table_node_of_server(db, tablet->server) : NULL;
}

/* The list stays true for as long as the caller has a lock on the table. */
void
table_load_tablets(Db *db, Table *table)
{
	PGresult *rows = cluster.is_yugabyte	 ? list_yugabyte_tablets(db, table)
					 : cluster.has_extension ? list_our_tablets(db, table)
											 : NULL;
	int covered = 0;

	table->ntablets = PQntuples(rows);
	table->tablets = pg_malloc(sizeof(Tablet) * table->ntablets);
	table->is_placed = false;
	for (int i = 0; i < table->ntablets; i++)
	{
		Tablet *tablet = &table->tablets[i];

		*tablet = (Tablet){
			.name = cell_text(rows, i, "name"),
			.start = (int) cell_number(rows, i, "start_hash_code"),
			.end = (int) cell_number(rows, i, "end_hash_code"),
			.leader = cell_text(rows, i, "leader"),
			.size = cell_number(rows, i, "size"),
			.is_readable = cell_is_true(rows, i, "is_readable"),
			.server = cell_text(rows, i, "server"),
			.remote_name = cell_text(rows, i, "remote_name"),
		};
		tablet->node = leader_of(db, tablet);
		table->is_placed |= tablet->server != NULL;
		covered = tablet->start == covered ? tablet->end : -1;
	}
	table->covers_all_codes = covered == HASH_CODES;
	PQclear(rows);
}

void
table_require_tablets(const Table *table)
{
	if (table->ntablets > 0)
		return;
	if (!cluster.has_extension && !cluster.is_yugabyte)
		fail(EXIT_REFUSED, "this database does not have the extension pg_furrow" HINT
						   "Run CREATE EXTENSION pg_furrow.");
	fail(EXIT_REFUSED, "table %s has no tablets%s", table->name,
		 cluster.is_yugabyte ? ""
							 : ", or you have no privilege on it" HINT
							   "See furrow.create_tablets().");
}

/* The named columns, or else all that COPY would load, quoted and with commas between. */
char *
table_column_list(Db *db, const Table *table, char **names)
{
	const char *is_generated = PQserverVersion(db->conn) >= 120000 ? "attgenerated <> ''" : "false";
	PGresult *columns = db_rows(
		db,
		psprintf("SELECT attname, quote_ident(attname), %s AS is_generated FROM pg_attribute "
				 "WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
				 is_generated),
		PARAMS(table->oid));
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; names == NULL && i < PQntuples(columns); i++)
	{
		if (!cell_is_true(columns, i, "is_generated"))
			appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "", PQgetvalue(columns, i, 1));
	}
	for (; names != NULL && *names != NULL; names++)
	{
		int i = 0;

		while (i < PQntuples(columns) && strcmp(PQgetvalue(columns, i, 0), *names) != 0)
			i++;
		if (i == PQntuples(columns))
			fail(EXIT_REFUSED,
				 "table %s has no column \"%s\"" HINT "A name with capitals needs double quotes.",
				 table->name, *names);
		appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "", PQgetvalue(columns, i, 1));
	}
	PQclear(columns);
	return list.data;
}

/* Returns a relation's comment: empty if it has none, and NULL if there is no such relation. */
char *
table_comment(Db *db, const char *relation)
{
	return db_value(db,
					"SELECT coalesce(obj_description(r, 'pg_class'), '') FROM to_regclass($1) r "
					"WHERE r IS NOT NULL",
					PARAMS(relation));
}
