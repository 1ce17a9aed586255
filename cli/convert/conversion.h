/*
 * conversion.h
 *	  A conversion, and the record of how far it has come.
 */
#ifndef FURROW_CLI_CONVERSION_H
#define FURROW_CLI_CONVERSION_H

#include "convert/layout.h"

/* Each is reached by the commit of one transaction.  The numbers are stored. */
typedef enum Phase
{
	PHASE_NONE = 0,		 /* there is no conversion */
	PHASE_CREATED = 1,	 /* the copy is there, and empty */
	PHASE_LOGGING = 2,	 /* the trigger logs, while the copy is filled and indexed */
	PHASE_MIRRORING = 3, /* the trigger writes to the copy */
	PHASE_SWAPPED = 4	 /* the copy is the table, and foreign keys are not yet validated */
} Phase;

typedef struct Conversion
{
	Table *table;
	Layout layout;
	Phase phase;

	/* The qualified names of our tables, which all begin with the prefix. */
	char *prefix;
	char *state;
	char *copy;
	char *slices;		/* those that are still to be copied */
	char *foreign_keys; /* those that are still to be validated */

	char *bare_prefix;
} Conversion;

extern Conversion *conversion_find(Db *db);
extern void conversion_create(Db *db, Conversion *conversion);
extern void conversion_take_over(Db *db, const Conversion *conversion);
extern void conversion_check_runner(Db *db, const Conversion *conversion);
extern bool conversion_is_current(Db *db, const Conversion *conversion);
extern Db *conversion_open_to_read(const Conversion *conversion, const char *mode);
extern void conversion_advance(Db *db, Conversion *conversion, Phase phase);
extern void conversion_remove(Conversion *conversion);

#endif /* FURROW_CLI_CONVERSION_H */
