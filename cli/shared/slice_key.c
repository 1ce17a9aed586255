/*
 * slice_key.c
 *	  The unique key whose ranges are a table's slices, and the condition for one range.
 *
 * Keys are ordered by the operators and collations of their index, with every
 * column ascending.  No column may be null, so each row is in exactly one range.
 *
 * A range of several columns is not written as a row comparison.  The planner
 * estimates one by its first column alone, so each slice of a tenant with most
 * of the rows would get a sequential scan.  It also takes one operator name for
 * all columns.  Instead, the range from (1, 70) to (4, 20) becomes
 *
 *		a = 1 AND b >= 70  OR  a > 1 AND a < 4  OR  a = 4 AND b < 20
 *
 * and each of these terms is one stretch of the index, whichever of its columns
 * descend.
 */
#include "postgres_fe.h"

#include "shared/options.h"
#include "shared/report.h"
#include "shared/slice_key.h"

/* Returns the OID of the named index, or of the primary key, or NULL if there is no primary key. */
static char *
find_index(Db *db, const Table *table, const char *index)
{
	char **names = index != NULL ? split_names(index, "--index") : NULL;

	if (names != NULL && names[1] != NULL)
		fail(EXIT_REFUSED, "--index takes the name of one index");

	PGresult *found =
		db_rows(db,
				"SELECT indexrelid AS oid, indexrelid::regclass AS name, CASE"
				"    WHEN NOT indisunique THEN 'is not unique'"
				"    WHEN NOT indisvalid THEN 'is not valid'"
				"    WHEN amname <> 'btree' THEN 'is not a B-tree'"
				"    WHEN indpred IS NOT NULL THEN 'is partial'"
				"    WHEN indexprs IS NOT NULL THEN 'has an expression' END AS flaw "
				"FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam "
				"WHERE indrelid = $1 AND CASE WHEN $2 = '' THEN indisprimary"
				"    ELSE $2 IN (relname, relnamespace::regnamespace || '.' || relname) END",
				PARAMS(table->oid, names != NULL ? names[0] : ""));

	if (PQntuples(found) == 0 && index != NULL)
		fail(EXIT_REFUSED, "table %s has no index %s", table->name, index);
	if (PQntuples(found) > 0 && !cell_equals(found, 0, "flaw", ""))
		fail(EXIT_REFUSED, "cannot slice by index %s, because it %s" HINT "Choose another --index.",
			 cell_text(found, 0, "name"), cell_text(found, 0, "flaw"));

	char *oid = PQntuples(found) > 0 ? cell_text(found, 0, "oid") : NULL;

	PQclear(found);
	return oid;
}

/*
 * A table that inherits may lack its parent's NOT NULL, and since PostgreSQL 18 a
 * column can have one that is NOT VALID.  The text of a value of type money is the
 * only one that no setting makes portable.
 */
static const char *const columns_of_index =
	"WITH RECURSIVE family (relid) AS (SELECT indrelid FROM pg_index WHERE indexrelid = $1"
	"    UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = relid) "
	"SELECT quote_ident(a.attname) AS name, base.oid <> a.atttypid AS is_domain,"
	"    format('%s.%I', base.typnamespace::regnamespace, base.typname) AS type,"
	"    (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation"
	"     WHERE oid = indcollation[n] AND (collname <> 'default' OR oid <> a.attcollation))"
	"        AS collate,"
	"    operators[1] AS less, operators[3] AS equal, operators[4] AS at_least,"
	"    operators[5] AS greater,"
	"    CASE WHEN base.oid IN ('money'::regtype, 'money[]'::regtype)"
	"        THEN ' in ' || current_setting('lc_monetary') END AS locale,"
	"    (SELECT min(relid)::regclass FROM family JOIN pg_attribute f ON f.attrelid = relid"
	"     WHERE f.attname = a.attname AND (NOT f.attnotnull OR EXISTS (SELECT FROM pg_constraint"
	"        WHERE conrelid = relid AND contype = 'n' AND conkey[1] = f.attnum"
	"            AND NOT convalidated))) AS nullable_in "
	"FROM pg_index, generate_series(0, indnkeyatts - 1) n, pg_attribute a,"
	"    LATERAL (WITH RECURSIVE chain AS ("
	"        SELECT oid, typname, typnamespace, typbasetype FROM pg_type WHERE oid = a.atttypid"
	"        UNION ALL SELECT t.oid, t.typname, t.typnamespace, t.typbasetype"
	"        FROM pg_type t JOIN chain ON t.oid = chain.typbasetype)"
	"        SELECT * FROM chain WHERE typbasetype = 0) base,"
	"    LATERAL (SELECT array_agg(format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)"
	"            ORDER BY amopstrategy) AS operators"
	"        FROM pg_opclass c JOIN pg_amop ON amopfamily = opcfamily"
	"            AND amoplefttype = opcintype AND amoprighttype = opcintype"
	"            JOIN pg_operator o ON o.oid = amopopr"
	"        WHERE c.oid = indclass[n]) class "
	"WHERE indexrelid = $1 AND a.attrelid = indrelid AND a.attnum = indkey[n] ORDER BY n";

static SliceColumn
read_column(const PGresult *columns, int i)
{
	char *collate = cell_text(columns, i, "collate");
	SliceColumn column = {
		.name = cell_text(columns, i, "name"),
		.type = cell_text(columns, i, "type"),
		.collate = collate != NULL ? collate : "",
		.less = cell_text(columns, i, "less"),
		.equal = cell_text(columns, i, "equal"),
		.at_least = cell_text(columns, i, "at_least"),
		.greater = cell_text(columns, i, "greater"),
	};

	if (!cell_equals(columns, i, "nullable_in", ""))
		fail(EXIT_REFUSED,
			 "column %s of %s may be null, and such a row would be in no slice" HINT
			 "Make the column NOT NULL, or choose another --index.",
			 column.name, cell_text(columns, i, "nullable_in"));
	if (column.greater == NULL)
		fail(EXIT_REFUSED, "the operator class of column %s lacks a comparison", column.name);

	/* The operators of enums take no domain. */
	column.cast = cell_is_true(columns, i, "is_domain") ? psprintf("::%s", column.type) : "";
	return column;
}

/*
 * Describes the index that the user has named, or the primary key if "index" is
 * NULL.  Returns NULL if there is no primary key, and refuses a key that won't do.
 */
SliceKey *
slice_key_find(Db *db, const Table *table, const char *index)
{
	char *oid = find_index(db, table, index);

	if (oid == NULL)
		return NULL;

	PGresult *columns = db_rows(db, columns_of_index, PARAMS(oid));
	SliceKey *key = pg_malloc(sizeof(SliceKey));
	StringInfoData names;
	StringInfoData definition;

	*key = (SliceKey){.table = table, .ncolumns = PQntuples(columns)};
	key->columns = pg_malloc(sizeof(SliceColumn) * key->ncolumns);
	initStringInfo(&names);
	initStringInfo(&definition);
	for (int i = 0; i < key->ncolumns; i++)
	{
		SliceColumn column = key->columns[i] = read_column(columns, i);
		const char *comma = i > 0 ? ", " : "";

		appendStringInfo(&names, "%s%s", comma, column.name);
		appendStringInfo(&definition, "%s%s %s%s%s USING %s", comma, column.name, column.type,
						 PQgetvalue(columns, i, PQfnumber(columns, "locale")), column.collate,
						 column.less);
	}
	key->names = names.data;
	key->definition = psprintf("%s (%s)", table->name, definition.data);
	free(definition.data);
	free(oid);
	PQclear(columns);
	return key;
}

/* The literal reads the same whatever standard_conforming_strings is. */
static void
append_literal(StringInfo sql, const char *text)
{
	appendStringInfoString(sql, strchr(text, '\\') != NULL ? "E'" : "'");
	for (; *text != '\0'; text++)
	{
		if (*text == '\'' || *text == '\\')
			appendStringInfoChar(sql, *text);
		appendStringInfoChar(sql, *text);
	}
	appendStringInfoChar(sql, '\'');
}

/* A condition that is being written, as an OR of terms that are each an AND of comparisons. */
typedef struct Condition
{
	StringInfo sql;
	const SliceColumn *columns;
	const char *qualifier;
	const char *joint; /* goes before the next comparison */
} Condition;

static void
add_comparison(Condition *condition, int i, const char *operator, const char * value)
{
	const SliceColumn *column = &condition->columns[i];

	appendStringInfo(condition->sql, "%s%s%s%s %s ", condition->joint, condition->qualifier,
					 column->name, column->cast, operator);
	if (value != NULL)
		append_literal(condition->sql, value);
	else
		appendStringInfoString(condition->sql, "NULL");
	appendStringInfo(condition->sql, "::%s%s", column->type, column->collate);
	condition->joint = " AND ";
}

/* Begins a term for the keys that agree with the bound in their first "count" columns. */
static void
begin_term(Condition *condition, char *const *bound, int count)
{
	if (condition->joint[0] != '\0')
		condition->joint = " OR ";
	for (int i = 0; i < count; i++)
		add_comparison(condition, i, condition->columns[i].equal, bound[i]);
}

/*
 * Appends the condition for the keys that are at least "from" and less than "to".
 * Either may be NULL, for an open end.  "qualifier" precedes each column.
 */
void
slice_key_append_range(StringInfo sql, const SliceKey *key, const char *qualifier,
					   char *const *from, char *const *to)
{
	Condition condition = {sql, key->columns, qualifier, ""};
	const SliceColumn *columns = key->columns;
	int last = key->ncolumns - 1;
	int common = 0;

	if (from == NULL && to == NULL)
	{
		appendStringInfoString(sql, "true");
		return;
	}
	while (from != NULL && to != NULL && common < last && strcmp(from[common], to[common]) == 0)
		common++;

	for (int i = last; from != NULL && i >= common; i--)
	{
		begin_term(&condition, from, i);
		add_comparison(&condition, i, i == last ? columns[i].at_least : columns[i].greater,
					   from[i]);
	}

	/* The first column in which the bounds differ has both its limits in one term. */
	for (int i = common; to != NULL && i <= last; i++)
	{
		if (i > common)
			begin_term(&condition, to, i);
		add_comparison(&condition, i, columns[i].less, to[i]);
	}
}
