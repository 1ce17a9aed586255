/*
 * sides.c
 *	  The two tables, and how their columns match.
 */
#include "postgres_fe.h"

#include "compare/sides.h"
#include "shared/options.h"
#include "shared/report.h"

/* The first version that looks a value up in a long list by hashing. */
#define OLDEST_SERVER 14

/* What the catalogs say of one side. */
typedef struct Catalog
{
	Side *side;
	const char *name;  /* of the table, as it is to be looked up */
	PGresult *server;  /* one row */
	PGresult *columns; /* in the table's order */
	PGresult *key;	   /* the columns of the best unique index, if there is one */
} Catalog;

static const char *
label_of(const Side *side)
{
	return side->node == &coordinator ? "the first server" : side->node->label;
}

static Table *
find_table(Db *db, const Catalog *catalog)
{
	if (db->node != &coordinator)
	{
		PGresult *found =
			db_users_rows(db, "SELECT pg_catalog.to_regclass($1)", PARAMS(catalog->name));

		if (PQgetisnull(found, 0, 0))
			fail(EXIT_REFUSED,
				 "table %s does not exist on %s" HINT "--with-table gives its name there.",
				 catalog->name, db->node->label);
		PQclear(found);
	}

	Table *table = table_find(db, catalog->name);

	if (table->has_row_security)
		fail(EXIT_REFUSED,
			 "row-level security could hide rows of %s on %s" HINT
			 "Connect as a role that it does not apply to, such as one with BYPASSRLS.",
			 table->name, label_of(catalog->side));
	return table;
}

static void
read_catalog(void *argument)
{
	Catalog *catalog = argument;
	Side *side = catalog->side;
	Db *db = db_open(side->node, READ_ONLY);

	if (PQserverVersion(db->conn) < OLDEST_SERVER * 10000)
		fail(EXIT_REFUSED, "compare needs PostgreSQL %d or later on %s", OLDEST_SERVER,
			 label_of(side));
	db_do(db, "SET LOCAL jit = off; SET LOCAL quote_all_identifiers = off");
	side->table = find_table(db, catalog);

	catalog->server = db_rows(
		db,
		"WITH RECURSIVE tree (id) AS (SELECT $1::oid"
		"    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id) "
		"SELECT getdatabaseencoding() AS encoding, hashtextextended('byte order', 1) AS sample,"
		"    concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()),"
		"        current_setting('port'), current_database(), $1) AS identity,"
		"    (SELECT sum(greatest(reltuples, 0))::int8 FROM tree JOIN pg_class ON oid = id"
		"     WHERE relkind <> 'p') AS rows",
		PARAMS(side->table->oid));
	catalog->columns = db_rows(
		db,
		"WITH RECURSIVE typed (attnum, attname, type) AS ("
		"    SELECT attnum, attname, atttypid FROM pg_attribute"
		"    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped"
		"    UNION ALL SELECT attnum, attname, typbasetype FROM typed JOIN pg_type ON oid = type"
		"    WHERE typtype = 'd') "
		"SELECT attname AS name, quote_ident(attname) AS quoted, format_type(type, NULL) AS type,"
		"    typnamespace = 'pg_catalog'::regnamespace AS is_built_in "
		"FROM typed JOIN pg_type ON oid = type WHERE typtype <> 'd' ORDER BY attnum",
		PARAMS(side->table->oid));
	catalog->key = db_rows(
		db,
		"SELECT attname AS name FROM (SELECT * FROM pg_index"
		"        WHERE indrelid = $1 AND indisunique AND indexprs IS NULL AND indpred IS NULL"
		"        ORDER BY indisprimary DESC, indisreplident DESC, indnkeyatts, indexrelid LIMIT 1) i,"
		"    unnest(indkey) WITH ORDINALITY k (number, n), pg_attribute "
		"WHERE attrelid = indrelid AND attnum = number AND n <= indnkeyatts ORDER BY n",
		PARAMS(side->table->oid));
	side->encoding = cell_text(catalog->server, 0, "encoding");
	side->expected_rows = cell_number(catalog->server, 0, "rows");
	db_commit(db);
}

static bool
servers_agree_on(const Catalog *catalogs, const char *fact)
{
	return cell_equals(catalogs[0].server, 0, fact, cell_text(catalogs[1].server, 0, fact));
}

/* The column's row in catalog->columns. */
static int
find_column(const Catalog *catalog, const char *name)
{
	for (int i = 0; i < PQntuples(catalog->columns); i++)
	{
		if (cell_equals(catalog->columns, i, "name", name))
			return i;
	}
	fail(EXIT_REFUSED,
		 "table %s has no column \"%s\" on %s" HINT
		 "--key and --columns choose the columns. A name with capitals needs double quotes.",
		 catalog->side->table->name, name, label_of(catalog->side));
}

static ValueKind
kind_of(const char *type, bool is_built_in)
{
	static const struct
	{
		const char *type;
		ValueKind kind;
	} kinds[] = {{"smallint", VALUE_INTEGER}, {"integer", VALUE_INTEGER}, {"bigint", VALUE_INTEGER},
				 {"uuid", VALUE_UUID},		  {"bytea", VALUE_BYTEA},	  {"jsonb", VALUE_JSONB}};

	for (size_t i = 0; i < lengthof(kinds); i++)
	{
		if (strcmp(type, kinds[i].type) == 0)
			return kinds[i].kind;
	}

	/* The cast of xml keeps a declaration that its output, and so every copy, leaves out. */
	return is_built_in && strcmp(type, "xml") != 0 ? VALUE_BUILT_IN : VALUE_OTHER;
}

static bool
is_string(const char *type)
{
	return strcmp(type, "text") == 0 || strcmp(type, "character varying") == 0;
}

/* Adds a column to those that are compared, unless it is among them. */
static void
add_column(Comparison *comparison, const Catalog *catalogs, const char *name)
{
	char *quoted = cell_text(catalogs[0].columns, find_column(&catalogs[0], name), "quoted");
	char *types[SIDES];
	ValueKind kinds[SIDES];

	for (int i = 0; i < comparison->ncolumns; i++)
	{
		if (strcmp(comparison->columns[i].name, quoted) == 0)
			return;
	}
	for (int side = 0; side < SIDES; side++)
	{
		const PGresult *columns = catalogs[side].columns;
		int row = find_column(&catalogs[side], name);

		types[side] = cell_text(columns, row, "type");
		kinds[side] = kind_of(types[side], cell_is_true(columns, row, "is_built_in"));
	}

	ValueKind kind = kinds[0] == kinds[1] ? kinds[0] : VALUE_OTHER;

	if (strcmp(types[0], types[1]) != 0 && kind != VALUE_INTEGER &&
		!(is_string(types[0]) && is_string(types[1])))
		warn("column %s is %s on the first server and %s on the other, and is compared as text",
			 quoted, types[0], types[1]);
	comparison->columns[comparison->ncolumns++] = (Column){quoted, kind};
}

static void
add_named(Comparison *comparison, const Catalog *catalogs, const char *list, const char *option)
{
	for (char **name = split_names(list, option); *name != NULL; name++)
		add_column(comparison, catalogs, *name);
}

static void
add_listed(Comparison *comparison, const Catalog *catalogs, const PGresult *names)
{
	for (int i = 0; i < PQntuples(names); i++)
		add_column(comparison, catalogs, cell_text(names, i, "name"));
}

static void
match_columns(Comparison *comparison, const Catalog *catalogs)
{
	comparison->columns = pg_malloc(sizeof(Column) * PQntuples(catalogs[0].columns));
	if (options.key != NULL)
		add_named(comparison, catalogs, options.key, "--key");
	for (int side = 0; side < SIDES && comparison->ncolumns == 0; side++)
		add_listed(comparison, catalogs, catalogs[side].key);
	comparison->nkeys = comparison->ncolumns;

	if (options.columns != NULL)
		add_named(comparison, catalogs, options.columns, "--columns");
	for (int side = 0; side < SIDES && options.columns == NULL; side++)
		add_listed(comparison, catalogs, catalogs[side].columns);

	if (comparison->ncolumns == 0)
		fail(EXIT_REFUSED, "table %s has no columns", catalogs[0].side->table->name);
	if (comparison->nkeys == 0)
	{
		say("neither table has a unique key, so the whole row is the key; --key names another");
		comparison->nkeys = comparison->ncolumns;
	}
}

/* Fills in the comparison, or refuses tables that cannot be compared. */
void
sides_describe(Comparison *comparison, const Node *other)
{
	Side *sides = comparison->sides;
	Catalog catalogs[SIDES] = {{.side = &sides[0], .name = options.table}, {.side = &sides[1]}};

	sides[0].node = &coordinator;
	sides[1].node = other;
	sides[1].number = 1;
	db_retry("the start", RETRY_AT_START, read_catalog, &catalogs[0]);
	catalogs[1].name = options.with_table != NULL ? options.with_table : sides[0].table->name;
	db_retry("the start", RETRY_AT_START, read_catalog, &catalogs[1]);

	if (servers_agree_on(catalogs, "identity"))
		fail(EXIT_REFUSED,
			 "both sides are the same table, %s" HINT
			 "Name another server or database in --with, or another table in --with-table.",
			 sides[0].table->name);
	if (!servers_agree_on(catalogs, "sample"))
		fail(EXIT_REFUSED, "the servers hash text differently, as those of opposite byte order do");
	comparison->encodings_differ = !servers_agree_on(catalogs, "encoding");
	match_columns(comparison, catalogs);

	for (int side = 0; side < SIDES; side++)
	{
		PQclear(catalogs[side].server);
		PQclear(catalogs[side].columns);
		PQclear(catalogs[side].key);
	}
}

/*
 * Opens a transaction in which a value prints the same on every server.
 *
 * With row_security off, a policy that would hide rows raises an error instead,
 * also under a view.  Index scans are off so that the answer is the table's even
 * if an index is damaged.
 */
Db *
sides_begin_reading(const Comparison *comparison, const Side *share)
{
	Db *db = db_open(share->node, READ_ONLY);

	db_use_portable_formats(db);
	db_do(db,
		  "SET LOCAL TimeZone = 'UTC'; SET LOCAL lc_monetary = 'C';"
		  "SET LOCAL quote_all_identifiers = off; SET LOCAL row_security = off;"
		  "SET LOCAL enable_indexscan = off; SET LOCAL enable_indexonlyscan = off;"
		  "SET LOCAL enable_bitmapscan = off; SET LOCAL enable_seqscan = on;"
		  "SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = %d;"
		  "SELECT set_config('client_connection_check_interval', '1s', true) "
		  "WHERE version() ~ 'linux'",
		  comparison->processes - 1);
	return db;
}

/* Starts a query whose rows come one at a time, from sides_next_row(). */
void
sides_send_query(Db *db, const char *query)
{
	if (!PQsendQueryParams(db->conn, query, 0, NULL, NULL, NULL, NULL, 0) ||
		!PQsetSingleRowMode(db->conn))
		db_fail(db, NULL);
}

/* Waits for the next row, which the caller frees.  Returns NULL after the last. */
PGresult *
sides_next_row(Db *db)
{
	PGresult *row;

	while ((row = PQgetResult(db->conn)) != NULL && PQresultStatus(row) != PGRES_SINGLE_TUPLE)
	{
		if (PQresultStatus(row) != PGRES_TUPLES_OK)
			db_fail(db, row);
		PQclear(row);
	}
	return row;
}
