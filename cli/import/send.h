/*
 * send.h
 *	  Sends one file through COPY FROM STDIN.
 */
#ifndef FURROW_CLI_SEND_H
#define FURROW_CLI_SEND_H

#include "import/manifest.h"

extern char *send_options(Db *db);
extern PGresult *send_file(Db *db, const char *copy, const Part *part);
extern PGresult *send_statement(Db *db, const char *sql);

#endif /* FURROW_CLI_SEND_H */
