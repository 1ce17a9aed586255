/*
 * manifest.c
 *	  The text of a folder's manifest.
 *
 * It leaves out the user's SQL and how we connected, either of which could hold
 * a secret.  A new member needs no new version, since readers ignore it.
 */
#include "postgres_fe.h"

#include "export/manifest.h"
#include "shared/json.h"
#include "shared/options.h"

/* Running the query, even under LIMIT 0, would make postgres_fdw connect to every node. */
static PGresult *
describe(Db *db, const char *query)
{
	/* This puts the user's search_path in place. */
	PQclear(db_users_rows(db, "SELECT", NULL));

	PGresult *result =
		PQprepare(db->conn, "", psprintf("SELECT * FROM (\n%s\n) exported", query), 0, NULL);

	if (PQresultStatus(result) == PGRES_COMMAND_OK)
	{
		PQclear(result);
		result = PQdescribePrepared(db->conn, "");
	}
	if (PQresultStatus(result) != PGRES_COMMAND_OK)
		db_fail(db, result);
	return result;
}

/* The names and types of a query's columns, as JSON.  The server gives a domain's base type. */
char *
manifest_column_types(Db *db, const char *query)
{
	PGresult *columns = describe(db, query);
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoChar(&text, '{');
	for (int i = 0; i < PQnfields(columns); i++)
		appendStringInfo(&text, "%s{%u,%d}", i > 0 ? "," : "", PQftype(columns, i),
						 PQfmod(columns, i));
	appendStringInfoChar(&text, '}');

	PGresult *types =
		db_rows(db,
				"SELECT format_type(t[i][1]::oid, t[i][2]::int) "
				"FROM (SELECT $1::int8[]) given (t), generate_subscripts(t, 1) i ORDER BY i",
				PARAMS(text.data));

	resetStringInfo(&text);
	appendStringInfoChar(&text, '[');
	for (int i = 0; i < PQnfields(columns); i++)
	{
		json_append_member(&text, i > 0 ? ", {" : "{", "name", PQfname(columns, i));
		json_append_member(&text, ", ", "type", PQgetvalue(types, i, 0));
		appendStringInfoChar(&text, '}');
	}
	appendStringInfoChar(&text, ']');
	PQclear(types);
	PQclear(columns);
	return text.data;
}

/*
 * Appends the members of one table that follow its name, and returns its number
 * of rows.  "pieces" and "parts" begin at the table's first.
 */
static int64
append_contents(StringInfo json, const char *indent, const Split *table, const Piece *pieces,
				File **parts)
{
	char *next = psprintf(",\n%s", indent);
	int64 rows = 0;

	json_append_member(json, next, "columns", table->columns);
	appendStringInfo(json, "%s\"column_types\": %s", next, table->column_types);
	json_append_member(json, next, "split", table->method);
	json_append_member(json, next, "hash_key", table->hash_key);
	appendStringInfo(json, "%s\"files\": [", next);
	for (int i = 0; i < table->pieces.count; i++)
	{
		const Piece *piece = &pieces[i];

		appendStringInfo(json, "%s\n%s  ", i > 0 ? "," : "", indent);
		json_append_member(json, "{", "name", strrchr(parts[i]->path, '/') + 1);
		json_append_member(json, ", ", "server", piece->node->server);
		if (piece->end > 0)
			appendStringInfo(json, ", \"start_hash_code\": %d, \"end_hash_code\": %d", piece->start,
							 piece->end);
		appendStringInfo(json, ", \"rows\": " INT64_FORMAT ", \"bytes\": " INT64_FORMAT,
						 piece->rows, parts[i]->size);
		json_append_member(json, ", ", "sha256", parts[i]->sha256);
		appendStringInfoChar(json, '}');
		rows += piece->rows;
	}
	appendStringInfo(json, "\n%s]%s\"rows\": " INT64_FORMAT, indent, next, rows);
	free(next);
	return rows;
}

static void
append_tables(StringInfo json, const Split *split, File **parts)
{
	int first = 0;
	int64 rows = 0;

	appendStringInfoString(json, ",\n  \"tables\": [");
	for (int i = 0; i < split->ntables; i++)
	{
		const Split *table = split->tables[i];

		json_append_member(json, i > 0 ? ",\n    {\n      " : "\n    {\n      ", "table",
						   table->table);
		rows += append_contents(json, "      ", table, split->pieces.items + first, parts + first);
		appendStringInfoString(json, "\n    }");
		first += table->pieces.count;
	}
	appendStringInfo(json, "\n  ],\n  \"rows\": " INT64_FORMAT, rows);
}

/* "parts" has the closed file of each piece. */
char *
manifest_compose(const Split *split, const char *consistency, File **parts)
{
	const char *members[][2] = {
		{"format", options.format_name},
		{"compression", options.compress_name},
		{"encoding", options.encoding},
		{"consistency", consistency},
	};
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfo(&json, MANIFEST_START,
					 split->tables != NULL ? MANIFEST_OF_SEVERAL : MANIFEST_OF_ONE);
	for (size_t i = 0; i < lengthof(members); i++)
		json_append_member(&json, ",\n  ", members[i][0], members[i][1]);
	appendStringInfo(&json, ",\n  \"header\": %s",
					 options.format == FORMAT_CSV && !options.no_header ? "true" : "false");
	if (split->tables != NULL)
		append_tables(&json, split, parts);
	else
	{
		json_append_member(&json, ",\n  ", "table", split->table);
		(void) append_contents(&json, "  ", split, split->pieces.items, parts);
	}
	appendStringInfoString(&json, "\n}\n");
	return json.data;
}
