/*
 * node.h
 *	  The servers that we talk to, and how to reach each.
 */
#ifndef FURROW_CLI_NODE_H
#define FURROW_CLI_NODE_H

#include "libpq-fe.h"

/* More than libpq has keywords. */
#define MAX_NODE_OPTIONS 127

typedef struct Node
{
	int id;				/* 0 for the coordinator, then counting up */
	const char *server; /* its name as a foreign server, or NULL */
	const char *label;	/* for messages */
	const char *keywords[MAX_NODE_OPTIONS + 1];
	const char *values[MAX_NODE_OPTIONS + 1];
	_Atomic bool was_reached; /* some connection to it has succeeded */
	bool is_unrelated;		  /* it does not work for the coordinator, and keeps its own settings */
	struct Node *next;
} Node;

/* The server that the user named.  The other nodes follow it in a list. */
extern Node coordinator;
extern int node_count;

extern PGconn *node_connect_first(void);
extern PGconn *node_connect_other(const char *conninfo, const Node **other);
extern Node *node_find(const char *server);
extern Node *node_of_server(const char *server, const PGresult *settings);
extern Node *node_of_leader(const char *leader);

#endif /* FURROW_CLI_NODE_H */
