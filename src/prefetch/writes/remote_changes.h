/*
 * remote_changes.h
 *	  Names the blocks that a subscriber will read for one message of logical replication.
 */
#ifndef FURROW_PREFETCH_REMOTE_CHANGES_H
#define FURROW_PREFETCH_REMOTE_CHANGES_H

#include "prefetch/writes/writes.h"
#include "replication/logicalproto.h"

/* A message of the logical replication protocol.  "data" begins with its type byte. */
typedef struct RemoteMessage
{
	char *data;
	int length;
	bool has_xid; /* after the type, as in a stream */
} RemoteMessage;

extern void remote_relation_note(RemoteMessage message);
extern void foresee_remote_change(WriteForecast *forecast, RemoteMessage message);

static inline bool
remote_type_is_change(char type)
{
	return type == LOGICAL_REP_MSG_INSERT || type == LOGICAL_REP_MSG_UPDATE ||
		   type == LOGICAL_REP_MSG_DELETE;
}

#endif /* FURROW_PREFETCH_REMOTE_CHANGES_H */
