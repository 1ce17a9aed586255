/*
 * target.h
 *	  The table that an export is loaded into.
 */
#ifndef FURROW_CLI_TARGET_H
#define FURROW_CLI_TARGET_H

#include "import/manifest.h"
#include "shared/table.h"

/* Lists are SQL, with commas between their items. */
typedef struct Target
{
	const Export *export;
	Table *table;

	/* From target_match_all(). */
	char *columns;	   /* all that the files have */
	char *definitions; /* the same, with their types */
	char *names;	   /* the same, as an array of text */
	char *written;	   /* those that are not generated */
	bool has_same_types;
	bool needs_defaults; /* for columns that the files lack */
	bool may_drop_rows;	 /* a BEFORE trigger sees them */
	bool has_rules;

	/* From route_choose(). */
	char *layout;	/* where its tablets are, or NULL if it has none */
	bool is_direct; /* it is placed, and loaded on its leaders */

	/* From order_targets(). */
	int level;			  /* it refers only to tables of lower levels, and to those of its cycle */
	struct Target *cycle; /* the first of the tables that it refers to in a circle, or NULL */

	/* From ledger_read() and ledger_open(). */
	const char *ledger_schema;
	char *ledger_id;
} Target;

extern Target *target_match_all(Db *db);
extern Target *target_find_all(Db *db);
extern bool target_needs_stage(const Target *target);

#endif /* FURROW_CLI_TARGET_H */
