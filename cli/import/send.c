/*
 * send.c
 *	  Sends one file through COPY FROM STDIN.
 *
 * An error that a row may have caused is returned, so that the caller can look for
 * the row.  Any other is left to db_fail().
 */
#include "postgres_fe.h"

#include "import/input.h"
#include "import/send.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* The options of COPY that read the folder's files, with their parentheses. */
char *
send_options(Db *db)
{
	/* JSON has no raw control characters, so each line becomes one value, as it is. */
	if (manifest.format == FORMAT_JSONL)
		return pg_strdup("(FORMAT csv, DELIMITER E'\\x01', QUOTE E'\\x02', ENCODING 'UTF8')");
	if (manifest.format == FORMAT_BINARY)
		return pg_strdup("(FORMAT binary)");

	/* With --columns, the header has the names of a query's columns and not the table's. */
	bool can_match = PQserverVersion(db->conn) >= 150000 && options.columns == NULL;

	return psprintf("(FORMAT %s, ENCODING '%s'%s)", manifest.format_name, manifest.encoding,
					!manifest.has_header ? ""
					: can_match			 ? ", HEADER match"
										 : ", HEADER");
}

static PGresult *
checked(Db *db, PGresult *result)
{
	/*
	 * Bad data, a violated constraint, a value beyond a limit, and an error that a trigger
	 * raised.
	 */
	static const char *const classes[] = {"22", "23", "54", "P0"};
	const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	if (PQresultStatus(result) == PGRES_COMMAND_OK || PQresultStatus(result) == PGRES_TUPLES_OK)
		return result;
	for (size_t i = 0; state != NULL && i < lengthof(classes); i++)
	{
		if (strncmp(state, classes[i], 2) == 0)
			return result;
	}
	db_fail(db, result);
}

/* Runs a statement that writes rows, on the user's search_path, which triggers rely on. */
PGresult *
send_statement(Db *db, const char *sql)
{
	PQclear(db_users_rows(db, "SELECT", NULL));
	return checked(db, PQexecParams(db->conn, sql, 0, NULL, NULL, NULL, NULL, 0));
}

/* An editor may add a byte order mark.  In a file that is as we wrote it, that would be data. */
static size_t
length_of_mark(const Part *part, const char *data, size_t length)
{
	size_t mark = strlen(BYTE_ORDER_MARK);
	bool is_utf8_text = manifest.format != FORMAT_BINARY && strcmp(manifest.encoding, "UTF8") == 0;

	return part->is_edited && is_utf8_text && length >= mark &&
				   memcmp(data, BYTE_ORDER_MARK, mark) == 0
			   ? mark
			   : 0;
}

/* Returns the result of the COPY. */
PGresult *
send_file(Db *db, const char *copy, const Part *part)
{
	PQclear(db_users_rows(db, copy, NULL));

	Input *input = input_open(part, manifest.compression, NULL);
	const char *data;
	size_t length;
	bool is_sent = true;

	for (bool is_first = true; is_sent && (length = input_read(input, &data)) > 0; is_first = false)
	{
		size_t skipped = is_first ? length_of_mark(part, data, length) : 0;

		is_sent = PQputCopyData(db->conn, data + skipped, (int) (length - skipped)) == 1;
	}
	input_close(input);
	if (!is_sent || PQputCopyEnd(db->conn, NULL) != 1)
		db_fail(db, NULL);

	PGresult *result = checked(db, PQgetResult(db->conn));

	(void) db_finish(db);
	return result;
}
