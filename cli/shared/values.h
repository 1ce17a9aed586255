/*
 * values.h
 *	  Arrays for a query's parameters, and the cells of its result.
 */
#ifndef FURROW_CLI_VALUES_H
#define FURROW_CLI_VALUES_H

#include "lib/stringinfo.h"
#include "libpq-fe.h"

extern void db_array_add(StringInfo array, const char *element);
extern char *db_array_finish(StringInfo array);
extern char *cell_text(const PGresult *result, int row, const char *column);
extern int64 cell_number(const PGresult *result, int row, const char *column);
extern bool cell_is_true(const PGresult *result, int row, const char *column);
extern bool cell_equals(const PGresult *result, int row, const char *column, const char *text);

#endif /* FURROW_CLI_VALUES_H */
