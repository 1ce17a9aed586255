/*
 * coverage.c
 *	  Refuses a statement whose slices would miss rows.
 *
 * The bounds run from 0 to 65536.  Whether that covers what a statement compares
 * them with cannot be told from its text: "k >= :lo" is right for a stored hash
 * code and wrong for most keys, and scaled bounds are right up to some size.  So
 * we ask the server for one row that the statement wants and that no slice takes.
 * Only such a row refuses a statement.
 */
#include "postgres_fe.h"

#include "shared/bounds.h"
#include "shared/coverage.h"
#include "shared/report.h"

#define MISSED_ROWS_HINT                                                                           \
	HINT "The bounds are hash codes, from 0 to 65536. Write furrow.hash_code(key) >= :lo AND "     \
		 "furrow.hash_code(key) < :hi, or add a condition that leaves those rows out."

/* A hash code is never null or out of range, so no scan is needed. */
static bool
is_hash_code_function(Db *db, const char *name)
{
	char *error;
	PGresult *function = db_users_try(
		db, psprintf("SELECT pg_catalog.to_regproc(%s)::pg_catalog.oid", db_literal(db, name)),
		&error);
	bool is_hash_code =
		function != NULL &&
		db_has_row(db,
				   "SELECT FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace "
				   "WHERE pg_proc.oid = nullif($1, '')::oid AND nspname IN ('furrow', 'pg_catalog')"
				   "    AND proname IN ('hash_code', 'yb_hash_code')",
				   PARAMS(PQgetvalue(function, 0, 0)));

	PQclear(function);
	return is_hash_code;
}

/* Is there a missed row that also meets the condition?  If the server cannot tell, sets *error. */
static bool
finds_missed_row(Db *db, const BoundedQuery *query, const char *condition, char **error)
{
	PGresult *found = db_users_try(
		db, psprintf("%s AND %s%s", query->query_start, condition, query->query_end), error);
	bool has_row = PQntuples(found) > 0;

	PQclear(found);
	return has_row;
}

/*
 * A run that has begun may itself have moved rows out of its bounds, and owes
 * nothing to rows that came later.  Only an older row shows that it was wrong.
 */
static bool
was_missed_from_the_start(Db *db, const BoundedQuery *query, const Resumption *resumption)
{
	char *error;

	return resumption->first_xid != NULL &&
		   finds_missed_row(
			   db, query,
			   psprintf("pg_catalog.age(%sxmin)" OURS(">") "pg_catalog.age(%s::pg_catalog.xid)",
						query->qualifier, db_literal(db, resumption->first_xid)),
			   &error);
}

/*
 * Takes a read-only transaction on the coordinator, and all the slices, done or
 * not.  "resumption" is NULL except for a run that has begun.
 */
void
coverage_check(Db *db, const Statement *statement, const Pieces *slices,
			   const Resumption *resumption)
{
	StringInfoData bounds;

	initStringInfo(&bounds);
	for (int i = 0; i < slices->count; i++)
		appendStringInfo(&bounds, "%s(%d, %d)", i > 0 ? ", " : "", slices->items[i].start,
						 slices->items[i].end);

	for (const BoundedQuery *query = bounds_find_queries(statement, bounds.data); query != NULL;
		 query = query->next)
	{
		char *error = NULL;

		if (query->function != NULL && is_hash_code_function(db, query->function))
			continue;
		if (!finds_missed_row(db, query, "true", &error))
		{
			if (error != NULL)
				warn("could not check that every row is in a slice of \"%s\": %s",
					 query->comparisons, error);
		}
		else if (query->is_decisive &&
				 (resumption == NULL || was_missed_from_the_start(db, query, resumption)))
			fail(EXIT_REFUSED,
				 "the statement would miss rows, which are in no slice of \"%s\"" MISSED_ROWS_HINT,
				 query->comparisons);
		else
			warn("some rows are in no slice of \"%s\"" MISSED_ROWS_HINT, query->comparisons);
	}
	free(bounds.data);
}
