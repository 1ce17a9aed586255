/*
 * ledger.h
 *	  Which files have been loaded into a table.
 */
#ifndef FURROW_CLI_LEDGER_H
#define FURROW_CLI_LEDGER_H

#include "import/target.h"

/* Hash codes, up to but not including the end. */
typedef struct Range
{
	int start;
	int end;
} Range;

typedef struct Ranges
{
	Range *items;
	int count;
} Ranges;

extern void ranges_add(Ranges *ranges, Range range);

extern Ranges *ledger_read(Db *db, Target *target);
extern void ledger_open(Target *target);
extern bool ledger_claim(Db *db, const Target *target, const Part *part, Ranges ranges);
extern void ledger_count(Db *db, const Target *target, const Part *part, Ranges ranges, int64 rows);
extern void ledger_forget(Target *target);

#endif /* FURROW_CLI_LEDGER_H */
