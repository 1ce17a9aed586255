/*
 * workers.c
 *	  Brings the counts of a parallel query's nodes from its workers to its leader.
 *
 * Only a plan node can have room in the query's own shared memory.  So a session that
 * explains a parallel query makes a small segment, which it keeps, and names it in a
 * hidden setting that its workers inherit.  That needs no preload.  A session runs one
 * parallel query at a time, and its workers have all ended before it is explained.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "prefetch/prefetch.h"
#include "prefetch/report/workers.h"
#include "storage/dsm.h"
#include "storage/spin.h"
#include "utils/guc.h"

/* The nodes that can have something to report.  Those of any more are left out. */
#define MAX_LETTERS 1024

typedef struct Letter
{
	int node; /* its ID + 1, or 0 if the letter is blank */
	PrefetchCounts counts;
	char reason[MAX_REASON_BYTES];
} Letter;

typedef struct Mailbox
{
	slock_t mutex;
	Letter letters[MAX_LETTERS]; /* hashed by node */
} Mailbox;

int prefetch_mailbox_handle;

static Mailbox *mailbox;

/* In a leader, before a parallel query runs.  Returns false if its workers cannot report. */
bool
workers_expect(void)
{
	if (IsInParallelMode())
		return false;
	if (mailbox == NULL)
	{
		dsm_segment *segment = dsm_create(sizeof(Mailbox), DSM_CREATE_NULL_IF_MAXSEGMENTS);

		if (segment == NULL)
			return false;
		SetConfigOption(PREFETCH_MAILBOX_SETTING, psprintf("%d", (int) dsm_segment_handle(segment)),
						PGC_SUSET, PGC_S_OVERRIDE);
		dsm_pin_mapping(segment);
		mailbox = dsm_segment_address(segment);
	}
	memset(mailbox, 0, sizeof(Mailbox));
	SpinLockInit(&mailbox->mutex);
	return true;
}

/* In a worker, before its part of the query runs. */
void
workers_attach(void)
{
	dsm_segment *segment = mailbox == NULL && prefetch_mailbox_handle != 0
							   ? dsm_attach((dsm_handle) prefetch_mailbox_handle)
							   : NULL;

	if (segment == NULL)
		return;
	dsm_pin_mapping(segment);
	mailbox = dsm_segment_address(segment);
}

static void
post(int node, const NodeReport *report)
{
	const char *reason = report->reason != NULL ? report->reason : "";
	int length = pg_mbcliplen(reason, (int) strlen(reason), MAX_REASON_BYTES - 1);

	SpinLockAcquire(&mailbox->mutex);
	for (int tried = 0; tried < MAX_LETTERS; tried++)
	{
		Letter *letter = &mailbox->letters[(node + tried) % MAX_LETTERS];

		if (letter->node != 0 && letter->node != node + 1)
			continue;
		letter->node = node + 1;
		counts_add(&letter->counts, report->counts);
		if (letter->reason[0] == '\0')
			memcpy(letter->reason, reason, length);
		break;
	}
	SpinLockRelease(&mailbox->mutex);
}

/* In a worker, when its part has ended.  After an error the segment may be gone. */
void
workers_post(const NodeReport *nodes, int nnodes)
{
	for (int i = 0; mailbox != NULL && IsTransactionState() && i < nnodes; i++)
	{
		if (nodes[i].counts.requested > 0 || nodes[i].reason != NULL)
			post(i, &nodes[i]);
	}
}

/* In the leader, when the query has run. */
void
workers_collect(NodeReport *nodes, int nnodes, MemoryContext context)
{
	for (Letter *letter = mailbox->letters; letter < mailbox->letters + MAX_LETTERS; letter++)
	{
		if (letter->node == 0 || letter->node > nnodes)
			continue;

		NodeReport *report = &nodes[letter->node - 1];

		counts_add(&report->counts, letter->counts);
		if (report->reason == NULL && letter->reason[0] != '\0')
			report->reason = MemoryContextStrdup(context, letter->reason);
		*letter = (Letter){0};
	}
}
