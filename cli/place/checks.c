/*
 * checks.c
 *	  Gives a tablet's copy the CHECK constraints that it needs.
 *
 * ATTACH PARTITION insists that each constraint of the parent is printed the same for
 * the partition.  One that is made from that printed text need not be: the parser
 * rewrites IN on a varchar, and BETWEEN inside an AND.  So the copy takes the parent's
 * constraints with LIKE, on its own server, and only the rest travel as text.
 */
#include "postgres_fe.h"

#include "place/checks.h"
#include "shared/definition.h"

#define TRIAL_CHECK "furrow_trial"

/*
 * LIKE makes a NOT VALID constraint a valid one, which old rows may violate.  This
 * drops those from the empty copy, if checks_add_missing() can repeat them exactly.
 */
void
checks_put_off_unvalidated(Db *db, const char *parent, const char *copy)
{
	PGresult *checks = db_rows(
		db,
		"SELECT quote_ident(conname) AS name, pg_get_constraintdef(oid) AS definition "
		"FROM pg_constraint WHERE conrelid = $1::regclass AND contype = 'c' AND NOT convalidated",
		PARAMS(parent));

	for (int i = 0; i < PQntuples(checks); i++)
	{
		char *definition = cell_text(checks, i, "definition");

		db_do_seeing(
			db, definition_equality_schemas(db, parent),
			psprintf("ALTER TABLE %s ADD CONSTRAINT " TRIAL_CHECK " %s", copy, definition));
		if (db_has_row(db,
					   "SELECT FROM pg_constraint WHERE conrelid = $1::regclass"
					   "    AND conname = '" TRIAL_CHECK "' AND pg_get_constraintdef(oid) = $2",
					   PARAMS(copy, definition)))
			db_do(db, "ALTER TABLE %s DROP CONSTRAINT %s", copy, cell_text(checks, i, "name"));
		db_do(db, "ALTER TABLE %s DROP CONSTRAINT " TRIAL_CHECK, copy);
	}
	PQclear(checks);
}

/* Gives a table those CHECK constraints of a model whose names it does not have. */
void
checks_add_missing(Db *from, const char *model, Db *to, const char *table)
{
	char *present = db_value(
		to, "SELECT ARRAY(SELECT conname FROM pg_constraint WHERE conrelid = $1::regclass)",
		PARAMS(table));

	db_do_each_seeing(
		to, definition_equality_schemas(from, model),
		db_rows(from,
				"SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', $2::text, conname,"
				"    pg_get_constraintdef(oid)) FROM pg_constraint "
				"WHERE conrelid = $1::regclass AND contype = 'c' AND conname <> ALL ($3)"
				"    AND conname NOT IN ('" RANGE_CHECK "', '" BOUND_CHECK "')",
				PARAMS(model, table, present)));
}
