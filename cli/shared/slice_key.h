/*
 * slice_key.h
 *	  The unique key whose ranges are a table's slices, and the condition for one range.
 */
#ifndef FURROW_CLI_SLICE_KEY_H
#define FURROW_CLI_SLICE_KEY_H

#include "lib/stringinfo.h"
#include "shared/table.h"

/* All of this is SQL, which means the same under any search_path. */
typedef struct SliceColumn
{
	char *name;
	char *type;	   /* the base type, for a domain */
	char *cast;	   /* follows the name: to the base type, or "" */
	char *collate; /* the index's COLLATE clause, or "" */
	char *less, *equal, *at_least, *greater;
} SliceColumn;

typedef struct SliceKey
{
	const Table *table;
	SliceColumn *columns;
	int ncolumns;
	char *names;	  /* of the columns, with commas between */
	char *definition; /* all that gives a bound its meaning.  It is stored, so its form is fixed. */
} SliceKey;

/*
 * Where each slice but the first begins, in ascending order.  A bound is a value
 * for each column, as text.  If the leading columns of two neighbours are equal,
 * so is their text.
 */
typedef struct SliceBounds
{
	char **values;
	int count; /* of bounds, which is one less than there are slices */
} SliceBounds;

extern SliceKey *slice_key_find(Db *db, const Table *table, const char *index);
extern void slice_key_append_range(StringInfo sql, const SliceKey *key, const char *qualifier,
								   char *const *from, char *const *to);

#endif /* FURROW_CLI_SLICE_KEY_H */
