/*
 * key_changes.c
 *	  Statements that would put rows into slices that are still to come.
 *
 * One statement never sees its own writes, but a later slice sees an earlier one's.
 * So a row whose key changes can be done twice, and so can the copy of a row.
 */
#include "postgres_fe.h"

#include "run/key_changes.h"
#include "shared/report.h"

/* Is one of the two a partition of the other, or does it inherit from it, or are they the same? */
static bool
shares_rows(Db *db, const char *relation, const Table *table)
{
	return db_has_row(
		db,
		"WITH RECURSIVE family (root, id) AS ("
		"    SELECT id, id FROM unnest(ARRAY[$1::regclass::oid, $2::oid]) id"
		"    UNION SELECT root, inhrelid FROM family JOIN pg_inherits ON inhparent = id) "
		"SELECT FROM family WHERE (root, id) IN (($1::regclass, $2), ($2, $1::regclass))",
		PARAMS(relation, table->oid));
}

/*
 * The key's columns, and those that they are generated from.  Before PostgreSQL 15
 * the dependency is the generated column's own, and since then its expression's.
 */
static PGresult *
list_inputs(Db *db, const SliceKey *key)
{
	StringInfoData names;

	initStringInfo(&names);
	for (int i = 0; i < key->ncolumns; i++)
		db_array_add(&names, key->columns[i].name);
	return db_rows(db,
				   "SELECT quote_ident(a.attname) FROM pg_attribute k, pg_attribute a "
				   "WHERE k.attrelid = $1 AND a.attrelid = $1 AND quote_ident(k.attname) = ANY ($2)"
				   "    AND (a.attnum = k.attnum OR k.attgenerated <> '' AND EXISTS ("
				   "        SELECT FROM pg_depend, pg_attrdef d"
				   "        WHERE (adrelid, adnum) = ($1, k.attnum)"
				   "            AND (refclassid, refobjid, refobjsubid)"
				   "                = ('pg_class'::regclass, $1, a.attnum)"
				   "            AND (classid, objid, objsubid)"
				   "                IN ((d.tableoid, d.oid, 0), (refclassid, $1, k.attnum))))",
				   PARAMS(key->table->oid, db_array_finish(&names)));
}

static void
refuse_assignments(Db *db, const Statement *statement, const SliceKey *key)
{
	PGresult *inputs = list_inputs(db, key);

	for (int i = 0; i < PQntuples(inputs); i++)
	{
		if (statement_assigns(statement, PQgetvalue(inputs, i, 0)))
			fail(EXIT_REFUSED,
				 "the statement sets column %s, so a row could move to a slice that is still to "
				 "come" HINT "Slice by an --index that does not depend on this column.",
				 PQgetvalue(inputs, i, 0));
	}
	PQclear(inputs);
}

/*
 * Refuses a statement that changes the key, and warns of one that adds rows to the
 * sliced table, which is right if its own conditions pass over the new rows.
 */
void
key_changes_check(Db *db, const Statement *statement, const Plan *plan, const SliceKey *key)
{
	bool writes = false;
	bool adds_rows = false;

	for (int i = 0; i < PQntuples(plan); i++)
	{
		if (cell_is_true(plan, i, "writes") &&
			shares_rows(db, cell_text(plan, i, "relation"), key->table))
		{
			writes = true;
			adds_rows |= cell_is_true(plan, i, "adds_rows");
		}
	}
	if (writes)
		refuse_assignments(db, statement, key);

	/* The plan does not tell whether a MERGE inserts. */
	if (adds_rows && statement_has_word(statement, "insert"))
		warn("the statement inserts into %s, and later slices can meet the new rows" HINT
			 "Unless its conditions leave those out, they are done too.",
			 key->table->name);
}
