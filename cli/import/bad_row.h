/*
 * bad_row.h
 *	  Reports the file and the line of a row that the server has rejected.
 */
#ifndef FURROW_CLI_BAD_ROW_H
#define FURROW_CLI_BAD_ROW_H

#include "import/batch.h"

extern void bad_row_fail_in_copy(const Load *load, const char *relation, const PGresult *error);
extern _Noreturn void bad_row_fail_in_file(const Load *load, const PGresult *error);
extern _Noreturn void bad_row_search(Db *db, const Batch *batch, const PGresult *error);

#endif /* FURROW_CLI_BAD_ROW_H */
