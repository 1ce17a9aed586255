/*
 * foreign_keys.h
 *	  Names the blocks that a foreign key's trigger will read for one row.
 */
#ifndef FURROW_PREFETCH_FOREIGN_KEYS_H
#define FURROW_PREFETCH_FOREIGN_KEYS_H

#include "prefetch/writes/writes.h"

/* One end of a foreign key.  The child is the referencing table, the parent the referenced. */
typedef struct KeyEnd
{
	Oid table;
	AttrNumber columns[INDEX_MAX_KEYS];
} KeyEnd;

typedef struct ForeignKey
{
	Oid constraint;
	int ncolumns;
	KeyEnd child;
	KeyEnd parent;
} ForeignKey;

/* What a trigger does. */
typedef enum KeyTask
{
	TASK_NONE,			  /* it is not a foreign key's */
	TASK_FIND_PARENT,	  /* for a new child */
	TASK_FIND_HEIR,		  /* NO ACTION: another parent with the key, or else any child */
	TASK_FIND_CHILDREN,	  /* RESTRICT */
	TASK_DELETE_CHILDREN, /* ON DELETE CASCADE */
	TASK_UPDATE_CHILDREN  /* ON UPDATE CASCADE, SET NULL and SET DEFAULT */
} KeyTask;

extern KeyTask key_task_of(Oid trigger_function);
extern const ForeignKey *foreign_key_find(Oid constraint);
extern void foresee_key_task(WriteForecast *forecast, const ForeignKey *key, KeyTask task,
							 PartialRow *row);
extern void foresee_parents(WriteForecast *forecast, PartialRow *row);

/* The end of the key whose table has the row for which the trigger fires. */
static inline const KeyEnd *
key_near_end(const ForeignKey *key, KeyTask task)
{
	return task == TASK_FIND_PARENT ? &key->child : &key->parent;
}

/* The end of the key whose table the trigger searches. */
static inline const KeyEnd *
key_far_end(const ForeignKey *key, KeyTask task)
{
	return task == TASK_FIND_PARENT ? &key->parent : &key->child;
}

#endif /* FURROW_PREFETCH_FOREIGN_KEYS_H */
