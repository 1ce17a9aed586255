/*
 * bad_row.c
 *	  Reports the file and the line of a row that the server has rejected.
 *
 * COPY names the line itself.  An INSERT does not, and nor does a foreign key,
 * which is checked after the last row.  Then we send the rows again, in a
 * transaction that never commits.  A foreign key's row is known by its key, and any
 * other is found by inserting half of the suspects at a time.
 */
#include "postgres_fe.h"

#include "import/bad_row.h"
#include "import/input.h"
#include "import/stage.h"
#include "shared/report.h"

#define FOREIGN_KEY_VIOLATION "23503"

/* "line" is 0 if it is not known. */
static _Noreturn void
report(const Load *load, bool has_others, int64 line, const PGresult *error)
{
	const char *message = PQresultErrorMessage(error);

	fail(
		EXIT_SERVER,
		"could not load \"%s\"%s into %s: %.*s" HINT
		"No row of %s. Mend the table or the file, and run the same command to go on. An edited file needs --no-verify.",
		load->part->path,
		line > 0	 ? psprintf(", %s " INT64_FORMAT ",",
							manifest.format == FORMAT_BINARY ? "row" : "line", line)
		: has_others ? " and the files that go with it"
					 : "",
		load->target->table->name, (int) strlen(message) - 1, message,
		load->filter != NULL ? "the file is loaded on that server" : "the file is loaded");
}

/* Fails if the error's context has the line at which COPY was reading into this relation. */
void
bad_row_fail_in_copy(const Load *load, const char *relation, const PGresult *error)
{
	const char *context = PQresultErrorField(error, PG_DIAG_CONTEXT);
	char *start = psprintf("COPY %s, ", relation);
	const char *found = context != NULL ? strstr(context, start) : NULL;

	/* The word before the number is in the server's language. */
	if (found != NULL && (found = strpbrk(found + strlen(start), "0123456789\n")) != NULL &&
		*found != '\n')
		report(load, false, strtoll(found, NULL, 10), error);
	free(start);
}

/* For an error that concerns no one row, such as a bad signature of a binary file. */
void
bad_row_fail_in_file(const Load *load, const PGresult *error)
{
	report(load, false, 0, error);
}

/* The line on which a row ends, as COPY counts.  Only CSV has line breaks within rows. */
static int64
line_of_row(const Part *part, int64 row)
{
	if (manifest.format != FORMAT_CSV)
		return row;

	Input *input = input_open(part, manifest.compression, NULL);
	int64 ends_to_pass = row + manifest.has_header;
	int64 line = 0;
	bool is_quoted = false;
	const char *data;
	size_t length;

	while (ends_to_pass > 0 && (length = input_read(input, &data)) > 0)
	{
		for (size_t i = 0; i < length && ends_to_pass > 0; i++)
		{
			is_quoted ^= data[i] == '"';
			line += data[i] == '\n';
			ends_to_pass -= data[i] == '\n' && !is_quoted;
		}
	}
	input_close(input);
	return line + ends_to_pass;
}

static const char *
field_of(const PGresult *error, int field)
{
	const char *value = PQresultErrorField(error, field);

	return value != NULL ? value : "";
}

/* The columns of the violated foreign key, or NULL unless it is the table's or a partition's. */
static char *
columns_of_key(Db *db, const Table *table, const PGresult *error)
{
	return db_value(
		db,
		"SELECT string_agg(quote_ident(attname), ', ' ORDER BY n) "
		"FROM pg_constraint, unnest(conkey) WITH ORDINALITY k (number, n), pg_attribute "
		"WHERE conrelid = to_regclass(format('%I.%I', $2::text, $3::text)) AND conname = $4"
		"    AND attrelid = conrelid AND attnum = number"
		"    AND $1::oid IN (SELECT conrelid UNION SELECT relid FROM pg_partition_ancestors(conrelid))",
		PARAMS(table->oid, field_of(error, PG_DIAG_SCHEMA_NAME),
			   field_of(error, PG_DIAG_TABLE_NAME), field_of(error, PG_DIAG_CONSTRAINT_NAME)));
}

/* The number of the first row with the key that the error shows, as in "(a, b)=(1, 2)", or 0. */
static int64
find_row_by_key(Db *db, const Stage *stage, const PGresult *error)
{
	for (int i = 0; i < stage->batch->count; i++)
	{
		char *columns = columns_of_key(db, stage->batch->loads[i].target->table, error);
		char *ignored;

		if (columns == NULL)
			continue;

		/* It fails if the files lack one of the columns. */
		PGresult *found = db_users_try(
			db,
			psprintf("SELECT pg_catalog.min(" STAGE_NUMBER ") FROM %s WHERE pg_catalog.strpos(%s, "
					 "pg_catalog.concat(')=(', pg_catalog.concat_ws(', ', %s), ')'))" OURS(">") "0",
					 stage_rows_of(stage, i),
					 db_literal(db, field_of(error, PG_DIAG_MESSAGE_DETAIL)), columns),
			&ignored);

		return found != NULL ? cell_number(found, 0, "min") : 0;
	}
	return 0;
}

/* Inserts a range of rows, and returns true if that meets the error.  Rows that pass are kept. */
static bool
meets_error(Db *db, const Stage *stage, int64 after, int64 last, const PGresult *error)
{
	PQclear(db_users_rows(db, "SAVEPOINT furrow_search", NULL));

	PGresult *result = stage_insert(db, stage, after, last);
	bool has_failed = PQresultStatus(result) != PGRES_COMMAND_OK;
	bool is_met = has_failed && strcmp(field_of(error, PG_DIAG_MESSAGE_PRIMARY),
									   field_of(result, PG_DIAG_MESSAGE_PRIMARY)) == 0;

	PQclear(result);
	if (has_failed)
		PQclear(db_users_rows(db, "ROLLBACK TO furrow_search", NULL));
	PQclear(db_users_rows(db, "RELEASE furrow_search", NULL));
	return is_met;
}

/* Returns the number of the row that causes the error, or 0 if no single one does. */
static int64
find_row(Db *db, const Stage *stage, const PGresult *error)
{
	if (strcmp(field_of(error, PG_DIAG_SQLSTATE), FOREIGN_KEY_VIOLATION) == 0)
		return find_row_by_key(db, stage, error);

	int64 after = 0;
	int64 last = stage->ends[stage->nfilled - 1];

	while (last - after > 1)
	{
		int64 middle = after + (last - after) / 2;

		if (meets_error(db, stage, after, middle, error))
			last = middle;
		else
			after = middle;
	}
	return meets_error(db, stage, after, last, error) ? last : 0;
}

/*
 * Looks for the row that has caused this error, and fails.  "db" must be in a new
 * transaction that is set up for loading.
 */
void
bad_row_search(Db *db, const Batch *batch, const PGresult *error)
{
	Stage stage;
	bool may_stage =
		!batch->loads[0].target->has_rules &&
		db_has_row(db, "SELECT WHERE has_database_privilege(current_database(), 'TEMP')", NULL);
	int64 row =
		may_stage && stage_fill(db, &stage, batch) == NULL ? find_row(db, &stage, error) : 0;
	int i = 0;

	if (row == 0)
		report(&batch->loads[0], batch->count > 1, 0, error);
	while (row > stage.ends[i])
		i++;
	report(&batch->loads[i], false,
		   line_of_row(batch->loads[i].part, row - (i > 0 ? stage.ends[i - 1] : 0)), error);
}
