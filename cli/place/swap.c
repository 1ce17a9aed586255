/*
 * swap.c
 *	  Replaces a tablet by its copy, on the coordinator.
 */
#include "postgres_fe.h"

#include "place/checks.h"
#include "place/swap.h"

/*
 * The table, for locks_take(), and perhaps its neighbors: the other tables through which
 * a transaction can have taken a snapshot on the tablet's new node.
 */
char *
swap_relations_to_lock(Db *db, const NewTablet *new, bool with_neighbors)
{
	bool comes_home = new->node == &coordinator;

	return db_value(
		db,
		"SELECT $1::oid || ARRAY(SELECT DISTINCT coalesce(pg_partition_root(ftrelid)::oid, ftrelid)"
		"    FROM pg_foreign_table JOIN pg_foreign_server s ON s.oid = ftserver WHERE srvname = $2)"
		"    || array_remove(ARRAY[to_regclass(nullif($3, ''))::oid], NULL)",
		PARAMS(new->table->oid, with_neighbors && !comes_home ? new->node->server : "",
			   comes_home ? new->name : ""));
}

static void
create_foreign_table(Db *db, const NewTablet *new, const char *bounds)
{
	db_do(db, "CREATE FOREIGN TABLE %s PARTITION OF %s %s SERVER %s OPTIONS (%s)",
		  new->tablet->name, new->table->name, bounds, db_identifier(db, new->node->server),
		  db_value(
			  db,
			  "SELECT format('schema_name %L, table_name %L', r[1], r[2]) FROM parse_ident($1) r",
			  PARAMS(new->name)));
}

static void
attach_local_table(Db *db, const NewTablet *new, const char *bounds)
{
	const char *name = new->tablet->name;

	db_do(db, "ALTER TABLE %s RENAME TO %s", new->name,
		  db_value(db, "SELECT quote_ident((parse_ident($1))[2])", PARAMS(name)));
	db_do(db, "ALTER TABLE %s ATTACH PARTITION %s %s; ALTER TABLE %s DROP CONSTRAINT " BOUND_CHECK,
		  new->table->name, name, bounds, name);
}

/* The old tablet makes way under another name, until its grants have been copied. */
void
swap_tablet(Db *db, const NewTablet *new)
{
	bool comes_home = new->node == &coordinator;
	const char *name = new->tablet->name;
	char *bounds = new_tablet_bounds(db, new->tablet);
	char *comment = table_comment(db, name);
	char *old = db_value(db, "SELECT format('%I.furrow_old_%s', (parse_ident($1))[1], $2::text)",
						 PARAMS(name, new->token));

	db_do(db, "ALTER TABLE %s DETACH PARTITION %s; ALTER TABLE %s RENAME TO furrow_old_%s",
		  new->table->name, name, name, new->token);
	(comes_home ? attach_local_table : create_foreign_table)(db, new, bounds);
	db_do(db, "COMMENT ON %sTABLE %s IS %s", comes_home ? "" : "FOREIGN ", name,
		  db_literal(db, comment));
	db_do_each(db, db_rows(db, "SELECT furrow.tablet_grants($1, $2)", PARAMS(old, name)));
	db_do(db, "DROP %sTABLE %s", new->tablet->server != NULL ? "FOREIGN " : "", old);
}
