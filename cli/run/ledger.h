/*
 * ledger.h
 *	  Which slices of a named run are done.
 */
#ifndef FURROW_CLI_LEDGER_H
#define FURROW_CLI_LEDGER_H

#include "shared/crew.h"
#include "shared/options.h"
#include "shared/table.h"

typedef struct Ledger
{
	/* From the caller. */
	const char *schema;	   /* quoted */
	const char *statement; /* in canonical form */
	const Table *table;	   /* that it changes, or NULL */

	/* From ledger_read(). */
	int slices;		 /* 0 for a run that has not begun */
	char *first_xid; /* the transaction that began it or last added a server, or NULL */
	bool is_done[HASH_CODES];
} Ledger;

extern void ledger_read(Ledger *ledger, Db *db);
extern void ledger_open(const Ledger *ledger, const Pieces *pieces, int slices);
extern bool ledger_claim(const Ledger *ledger, Db *db, const Piece *piece);
extern void ledger_forget(const Ledger *ledger);

#endif /* FURROW_CLI_LEDGER_H */
