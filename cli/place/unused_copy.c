/*
 * unused_copy.c
 *	  Tables on the nodes that are not, or no longer, tablets.
 *
 * A move cannot commit on two servers at once, so for a while a node holds a
 * copy that is not the tablet.  Each such copy is declared on the coordinator,
 * as a foreign table furrow_leftover_<token> beside the parent.  Recovery is to
 * drop whatever is declared.
 *
 * A node's table is dropped only if its comment has the same token.  So no
 * table of anyone else's is harmed, whatever its name.
 */
#include "postgres_fe.h"

#include "place/unused_copy.h"
#include "shared/capture.h"
#include "shared/options.h"
#include "shared/report.h"

#define DECLARATION_PREFIX "furrow_leftover_"
#define DECLARATION_COMMENT "pg_furrow leftover, format "

/*
 * Declares a table on a node to be an unused copy.  Returns the name of the
 * foreign table that stands for it, which has no columns.
 */
char *
unused_copy_declare(Db *db, const Table *table, const Node *node, const char *remote_name,
					const char *token)
{
	char *name = psprintf("%s.%s", table->schema,
						  db_identifier(db, psprintf(DECLARATION_PREFIX "%s", token)));

	db_do_each(
		db,
		db_rows(db,
				"SELECT unnest(ARRAY["
				"    format('CREATE FOREIGN TABLE %s () SERVER %I"
				"        OPTIONS (schema_name %L, table_name %L)', $1::text, $2::text, r[1], r[2]),"
				"    format('COMMENT ON FOREIGN TABLE %s IS %L', $1, $4::text),"
				"    format('ALTER FOREIGN TABLE %s OWNER TO %s', $1, $5::text)]) "
				"FROM parse_ident($3) r",
				PARAMS(name, node->server, remote_name,
					   psprintf(DECLARATION_COMMENT PLACEMENT_FORMAT ", of %s", table->name),
					   table->owner)));
	return name;
}

/* Waits for the transaction of a killed mover, which may be committing at this moment. */
void
unused_copy_lock_node(Db *db, const Table *table)
{
	db_limit_lock_waits(db, options.lock_timeout);
	PQclear(db_rows(db, "SELECT pg_advisory_xact_lock(hashtextextended('pg_furrow ' || $1, 0))",
					PARAMS(table->name)));
}

static bool
has_comment(Db *db, const char *relation, const char *expected)
{
	char *comment = table_comment(db, relation);

	return comment != NULL && strcmp(comment, expected) == 0;
}

/* A table that was a tablet may still have the capture of the move that retired it. */
static void
drop_table(Db *db, const char *name)
{
	PGresult *captured = capture_list(db, MOVE_PREFIX);

	db_do(db, "DROP TABLE %s", name);
	for (int i = 0; i < PQntuples(captured); i++)
	{
		if (cell_equals(captured, i, "relation", name))
			capture_drop(db, cell_text(captured, i, "prefix"));
	}
	PQclear(captured);
}

static void
drop_on_node(const Node *node, const Table *table, const char *remote_name, const char *token)
{
	Db *db = db_open(node, READ_WRITE);

	db_require_durable_commit(db);
	unused_copy_lock_node(db, table);
	if (has_comment(db, remote_name, psprintf(TABLET_COMMENT "%s", token)))
		drop_table(db, remote_name);
	if (has_comment(db, table->name, PARENT_COMMENT) &&
		!db_has_row(db, "SELECT FROM pg_inherits WHERE inhparent = $1::regclass",
					PARAMS(table->name)))
		db_do(db, "DROP TABLE %s", table->name);
	db_commit(db);
}

/* Only the parent's owner can declare its unused copies. */
static PGresult *
list_declarations(Db *db, const Table *table)
{
	return db_rows(db,
				   "SELECT c.oid::regclass AS name, srvname AS server, mark[1] = '" PLACEMENT_FORMAT
				   "' AS is_known_format,"
				   "    substring(relname FROM '^" DECLARATION_PREFIX "(.*)') AS token,"
				   "    (SELECT string_agg(quote_ident(option_value), '.' ORDER BY option_name)"
				   "     FROM pg_options_to_table(ftoptions)"
				   "     WHERE option_name IN ('schema_name', 'table_name')) AS remote_name "
				   "FROM pg_foreign_table JOIN pg_class c ON c.oid = ftrelid"
				   "    JOIN pg_foreign_server s ON s.oid = ftserver,"
				   "    regexp_match(obj_description(c.oid, 'pg_class'), '^" DECLARATION_COMMENT
				   "([0-9]+), of (.*)') mark "
				   "WHERE starts_with(relname, '" DECLARATION_PREFIX
				   "') AND mark[2] = $1 AND relowner = $2::regrole",
				   PARAMS(table->name, table->owner));
}

/* Drops the table's unused copies.  The lock waits for a swap under way, but stops no query. */
void
unused_copy_drop_all(const Table *table)
{
	Db *db = db_open(&coordinator, READ_WRITE);

	db_do(db, "LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE", table->name);

	PGresult *declarations = list_declarations(db, table);

	for (int i = 0; i < PQntuples(declarations); i++)
	{
		char *name = cell_text(declarations, i, "name");
		Node *node = table_node_of_server(db, cell_text(declarations, i, "server"));

		if (!cell_is_true(declarations, i, "is_known_format") || node == NULL)
			fail(EXIT_REFUSED,
				 "%s is not in format " PLACEMENT_FORMAT HINT
				 "Use the version of pg_furrow that began the move.",
				 name);
		drop_on_node(node, table, cell_text(declarations, i, "remote_name"),
					 cell_text(declarations, i, "token"));
		db_do(db, "DROP FOREIGN TABLE %s", name);
	}
	PQclear(declarations);
	db_commit(db);
}
