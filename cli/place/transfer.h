/*
 * transfer.h
 *	  The steps of one attempt to move a tablet.  move.c has their order.
 */
#ifndef FURROW_CLI_TRANSFER_H
#define FURROW_CLI_TRANSFER_H

#include "place/new_tablet.h"
#include "shared/locks.h"

typedef struct Move
{
	Table *table;
	NewTablet new;
	const Node *old_node;
	const char *source; /* the name of the rows' table there */
	int64 rows;

	/* For one attempt. */
	char *key; /* of the tablets */
	char *declaration;
	char *prefix;		/* on the old server */
	char *local_prefix; /* on the coordinator */
	Capture capture;
	char *source_fingerprint;
	char *table_fingerprint;
	bool was_written; /* since the copy was made */

	/* While the table is locked.  "from" is "db" for a local tablet. */
	Db *db;
	Db *from;
} Move;

extern void transfer_refuse_obstacles(Db *db, const Tablet *tablet, const char *relation);
extern bool transfer_make_copy(Move *move);
extern void transfer_lock(Move *move, bool with_neighbors, LockOut whom);
extern bool transfer_catch_up_and_lock(Move *move, LockOut whom);
extern bool transfer_apply_rest(Move *move);
extern void transfer_unlock(Move *move, void (*end)(Db *));
extern void transfer_swap(Move *move);

#endif /* FURROW_CLI_TRANSFER_H */
