/*
 * values.c
 *	  Arrays for a query's parameters, and the cells of its result.
 */
#include "postgres_fe.h"

#include "shared/values.h"

/* Adds to the text of an array, for a parameter.  "array" starts out empty. */
void
db_array_add(StringInfo array, const char *element)
{
	appendStringInfoString(array, array->len == 0 ? "{\"" : ",\"");
	for (; *element != '\0'; element++)
	{
		if (*element == '"' || *element == '\\')
			appendStringInfoChar(array, '\\');
		appendStringInfoChar(array, *element);
	}
	appendStringInfoChar(array, '"');
}

char *
db_array_finish(StringInfo array)
{
	appendStringInfoString(array, array->len == 0 ? "{}" : "}");
	return array->data;
}

/* A copy, or NULL for a null. */
char *
cell_text(const PGresult *result, int row, const char *column)
{
	int number = PQfnumber(result, column);

	Assert(number >= 0);
	return PQgetisnull(result, row, number) ? NULL : pg_strdup(PQgetvalue(result, row, number));
}

/* A null counts as 0. */
int64
cell_number(const PGresult *result, int row, const char *column)
{
	return strtoll(PQgetvalue(result, row, PQfnumber(result, column)), NULL, 10);
}

bool
cell_is_true(const PGresult *result, int row, const char *column)
{
	return PQgetvalue(result, row, PQfnumber(result, column))[0] == 't';
}

/* A null counts as empty. */
bool
cell_equals(const PGresult *result, int row, const char *column, const char *text)
{
	return strcmp(PQgetvalue(result, row, PQfnumber(result, column)), text) == 0;
}
