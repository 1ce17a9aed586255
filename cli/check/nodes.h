/*
 * nodes.h
 *	  How the nodes' definitions of placed tables differ from the coordinator's.
 */
#ifndef FURROW_CLI_CHECK_NODES_H
#define FURROW_CLI_CHECK_NODES_H

#include "check/library.h"

typedef struct NodeFinding
{
	const char *table;
	const char *server; /* NULL if it is about the table as a whole */
	const char *code;
	const char *text;
	bool is_broken;
} NodeFinding;

typedef struct NodeFindings
{
	int ntables; /* that are placed */
	NodeFinding *items;
	int count;
} NodeFindings;

extern NodeFindings nodes_examine(void);

#endif /* FURROW_CLI_CHECK_NODES_H */
