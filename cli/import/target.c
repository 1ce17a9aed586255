/*
 * target.c
 *	  Finds the table that an export is loaded into, and refuses one that does not match.
 */
#include "postgres_fe.h"

#include "import/target.h"
#include "lib/stringinfo.h"
#include "shared/report.h"

/* The name of the table that the export goes to, as in SQL. */
static const char *
name_of_table(Db *db, const Export *export)
{
	if (options.table != NULL && manifest.nexports > 1)
		fail(EXIT_REFUSED,
			 "--table needs a folder of one table, and this has %d" HINT
			 "--schema loads them all into another schema.",
			 manifest.nexports);
	if (options.table != NULL)
		return options.table;
	if (export->table == NULL)
		fail(EXIT_REFUSED,
			 "the folder has the rows of a query" HINT "Name the --table to load them into.");

	char *error;
	PGresult *bare = db_users_try(
		db,
		psprintf("SELECT pg_catalog.quote_ident((pg_catalog.parse_ident(%s))[2]) AS name",
				 db_literal(db, export->table)),
		&error);
	char *name = bare != NULL ? cell_text(bare, 0, "name") : NULL;

	if (name == NULL)
		fail(EXIT_REFUSED, "the manifest's table %s is not of the form schema.table",
			 export->table);
	PQclear(bare);
	if (options.schema != NULL)
		name =
			psprintf("%s.%s", db_identifier(db, split_names(options.schema, "--schema")[0]), name);
	else
		name = export->table;
	if (!db_has_row(db, "SELECT WHERE to_regclass($1) IS NOT NULL", PARAMS(name)))
		fail(
			EXIT_REFUSED,
			"table %s does not exist" HINT
			"Create it first, as pg_dump --schema-only would, or choose another with --table or --schema.",
			name);
	return name;
}

/* Returns a target for each of the manifest's exports, with just its table filled in. */
Target *
target_find_all(Db *db)
{
	Target *targets = pg_malloc0(sizeof(Target) * manifest.nexports);

	for (int i = 0; i < manifest.nexports; i++)
	{
		targets[i].export = &manifest.exports[i];
		targets[i].table = table_find(db, name_of_table(db, targets[i].export));
		for (int j = 0; j < i; j++)
		{
			if (strcmp(targets[i].table->oid, targets[j].table->oid) == 0)
				fail(EXIT_REFUSED, "two of the folder's tables would be loaded into %s",
					 targets[i].table->name);
		}
	}
	return targets;
}

static _Noreturn void
refuse(const Target *target, const char *reason)
{
	fail(EXIT_REFUSED, "cannot load table %s: %s", target->table->name, reason);
}

static void
inspect_table(Db *db, Target *target)
{
	PGresult *found = db_rows(
		db,
		"SELECT relkind IN ('r', 'p', 'f') AND oid >= 16384 AS is_users_table,"
		"    EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '3') AS has_rules,"
		"    EXISTS (SELECT FROM pg_trigger WHERE tgtype & 7 = 7 AND tgrelid IN ("
		"        SELECT c.oid UNION SELECT relid FROM pg_partition_tree(c.oid))) AS has_before_row_insert "
		"FROM pg_class c WHERE oid = $1",
		PARAMS(target->table->oid));

	if (!cell_is_true(found, 0, "is_users_table"))
		refuse(target, "it is a view or a system catalog");
	if (target->table->has_row_security)
		refuse(target, "COPY does not work under row security" HINT
					   "Load it as its owner, or as a role with BYPASSRLS.");
	target->has_rules = cell_is_true(found, 0, "has_rules");
	target->may_drop_rows = cell_is_true(found, 0, "has_before_row_insert");
	PQclear(found);
}

/* "base_type" looks through domains, as the manifest does, and "bare_type" has no modifier. */
static PGresult *
list_columns(Db *db, const Table *table)
{
	return db_rows(
		db,
		"WITH RECURSIVE types (attnum, id, modifier) AS ("
		"    SELECT attnum, atttypid, atttypmod FROM pg_attribute WHERE attrelid = $1"
		"    UNION ALL SELECT attnum, typbasetype, typtypmod FROM types JOIN pg_type ON oid = id"
		"        WHERE typtype = 'd') "
		"SELECT attname, quote_ident(attname) AS quoted, format_type(atttypid, atttypmod) AS type,"
		"    format_type(id, modifier) AS base_type, format_type(id, -1) AS bare_type,"
		"    attgenerated <> '' AS is_generated, attnotnull OR own.typnotnull AS is_required,"
		"    atthasdef OR attidentity <> '' OR own.typdefaultbin IS NOT NULL AS has_default,"
		"    has_column_privilege(attrelid, attnum, 'INSERT') AS may_insert "
		"FROM pg_attribute JOIN types USING (attnum) JOIN pg_type base ON base.oid = id"
		"    JOIN pg_type own ON own.oid = atttypid "
		"WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND base.typtype <> 'd'",
		PARAMS(table->oid));
}

/* Cuts the modifier out of a type's name, as (3) out of timestamp(3) with time zone. */
static char *
without_modifier(const char *type)
{
	const char *open = strrchr(type, '(');
	const char *close = open != NULL ? strchr(open, ')') : NULL;

	return close == NULL ? pg_strdup(type)
						 : psprintf("%.*s%s", (int) (open - type), type, close + 1);
}

/* Skips the schema in a type's name.  Returns NULL for a built-in type, which has none. */
static const char *
after_schema(const char *type)
{
	bool is_quoted = false;

	for (; *type != '\0' && (is_quoted || *type != '('); type++)
	{
		is_quoted ^= *type == '"';
		if (*type == '.' && !is_quoted)
			return type + 1;
	}
	return NULL;
}

/* An enum moves with its tables under --schema, and each database has its place for extensions. */
static bool
is_same_type(const char *a, const char *b)
{
	if (after_schema(a) != NULL && after_schema(b) != NULL)
		return strcmp(after_schema(a), after_schema(b)) == 0;
	return strcmp(a, b) == 0;
}

/* Does every value of the file's type keep its meaning in the column, or else get an error? */
static bool
type_fits(const char *type, const PGresult *columns, int column)
{
	static const char *const widenings[][2] = {
		{"smallint", "integer"},	   {"smallint", "bigint"},		  {"smallint", "numeric"},
		{"integer", "bigint"},		   {"integer", "numeric"},		  {"bigint", "numeric"},
		{"character varying", "text"}, {"text", "character varying"},
	};

	if (is_same_type(type, cell_text(columns, column, "base_type")))
		return true;

	/* A modifier may round a value, but a limit on a string's length rejects it. */
	char *from = without_modifier(type);
	char *to = cell_text(columns, column, "bare_type");

	if (!cell_equals(columns, column, "base_type", to) && strcmp(to, "character varying") != 0)
		return false;
	for (size_t i = 0; i < lengthof(widenings) && manifest.format != FORMAT_BINARY; i++)
	{
		if (strcmp(from, widenings[i][0]) == 0 && strcmp(to, widenings[i][1]) == 0)
			return true;
	}
	return is_same_type(from, to);
}

static char **
names_in_files(const Export *export)
{
	if (export->columns != NULL && options.columns != NULL)
		fail(EXIT_REFUSED, "--columns is for a manifest that names no columns, and this one does");
	if (export->columns == NULL && options.columns == NULL)
		fail(EXIT_REFUSED,
			 "the manifest does not name the files' columns" HINT
			 "List them with --columns, in the order of the query that was exported.");
	return export->columns != NULL ? export->columns : split_names(options.columns, "--columns");
}

/* A line of JSON does not say where a column's own JSON begins. */
static void
warn_of_json_column(const Target *target, const char *name, const char *type)
{
	if (strcmp(type, "json") == 0 || strcmp(type, "jsonb") == 0)
		warn("in column \"%s\" of %s, jsonl turns a JSON null into SQL's", name,
			 target->table->name);
	else if (strcmp(type, "json[]") == 0 || strcmp(type, "jsonb[]") == 0)
		warn("in column \"%s\" of %s, jsonl turns a JSON array into a further dimension", name,
			 target->table->name);
}

/* Returns the row of "columns" that takes the files' column of this number. */
static int
match_column(Target *target, const PGresult *columns, const char *name, int number)
{
	const char *type = target->export->types != NULL ? target->export->types[number] : NULL;
	int column = 0;

	while (column < PQntuples(columns) && !cell_equals(columns, column, "attname", name))
		column++;
	if (column == PQntuples(columns))
		refuse(target, psprintf("it has no column \"%s\"", name));
	if (type != NULL && !type_fits(type, columns, column))
		refuse(target, psprintf("its column \"%s\" is of type %s, but the files have %s", name,
								cell_text(columns, column, "base_type"), type));
	if (!cell_is_true(columns, column, "may_insert") &&
		!cell_is_true(columns, column, "is_generated"))
		refuse(target, psprintf("you may not INSERT into its column \"%s\"", name));
	if (manifest.format == FORMAT_JSONL)
		warn_of_json_column(target, name, cell_text(columns, column, "bare_type"));
	target->has_same_types &= type != NULL && cell_equals(columns, column, "base_type", type);
	return column;
}

static void
check_absent_column(Target *target, const PGresult *columns, int column)
{
	if (cell_is_true(columns, column, "is_generated"))
		return;
	if (cell_is_true(columns, column, "has_default"))
		target->needs_defaults = true;
	else if (cell_is_true(columns, column, "is_required") && !target->may_drop_rows)
		refuse(target,
			   psprintf("its column \"%s\" is NOT NULL and has no default, but the files lack it",
						cell_text(columns, column, "attname")));
	else if (!target->may_drop_rows)
		warn("the files lack column %s of %s, so it will be null",
			 cell_text(columns, column, "quoted"), target->table->name);
}

static void
append_item(char **list, const char *item)
{
	char *longer = *list == NULL ? pg_strdup(item) : psprintf("%s, %s", *list, item);

	free(*list);
	*list = longer;
}

static void
match_columns(Db *db, Target *target)
{
	char **names = names_in_files(target->export);
	PGresult *columns = list_columns(db, target->table);
	bool *is_in_files = pg_malloc0(PQntuples(columns));

	target->has_same_types = true;
	for (int i = 0; names[i] != NULL; i++)
	{
		int column = match_column(target, columns, names[i], i);
		char *quoted = cell_text(columns, column, "quoted");

		if (is_in_files[column])
			refuse(target, psprintf("the files have two columns named \"%s\"", names[i]));
		is_in_files[column] = true;
		append_item(&target->columns, quoted);
		append_item(&target->definitions,
					psprintf("%s %s", quoted, cell_text(columns, column, "type")));
		append_item(&target->names, db_literal(db, names[i]));
		if (!cell_is_true(columns, column, "is_generated"))
			append_item(&target->written, quoted);
	}
	if (target->written == NULL)
		refuse(target, "the files have no column that can be written");
	target->names = psprintf("ARRAY[%s]::pg_catalog.text[]", target->names);
	for (int column = 0; column < PQntuples(columns); column++)
	{
		if (!is_in_files[column])
			check_absent_column(target, columns, column);
	}
	free(is_in_files);
	PQclear(columns);
}

/* Like target_find_all(), but also compares each table with its files. */
Target *
target_match_all(Db *db)
{
	Target *targets = target_find_all(db);

	for (int i = 0; i < manifest.nexports; i++)
	{
		inspect_table(db, &targets[i]);
		match_columns(db, &targets[i]);
	}
	return targets;
}

/* COPY cannot read JSON, skip a generated column, or take several files in one statement. */
bool
target_needs_stage(const Target *target)
{
	return manifest.format == FORMAT_JSONL || target->cycle != NULL ||
		   strcmp(target->columns, target->written) != 0;
}
