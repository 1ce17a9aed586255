/*
 * job.h
 *	  What a change has to do, and on which servers.
 */
#ifndef FURROW_CLI_ALTER_JOB_H
#define FURROW_CLI_ALTER_JOB_H

#include "alter/index.h"
#include "shared/alter_log.h"

typedef struct Job
{
	const Change *change;
	Table *table;			/* NULL if there is none, and the statement allows that */
	bool is_done;			/* an earlier command has made this change */
	TableIndex *index;		/* that is created or dropped */
	Alteration *alteration; /* NULL if the change needs no record */

	/* Those that hold tablets and need the change, apart from the coordinator. */
	const Node **nodes;
	int nnodes;
} Job;

extern Db *job_open(const Node *node);
extern bool job_is_same_change(const Alteration *last, const Change *change);
extern void job_reserve(Db *db, const Table *table);
extern Table *job_lock_table(Db *db, const Change *change);
extern void job_list_nodes(Job *job);
extern Job job_survey(Db *db, const Change *change);

#endif /* FURROW_CLI_ALTER_JOB_H */
