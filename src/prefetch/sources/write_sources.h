/*
 * write_sources.h
 *	  What the sources for writes ask of each other.  Private to src/prefetch/sources.
 */
#ifndef FURROW_PREFETCH_WRITE_SOURCES_H
#define FURROW_PREFETCH_WRITE_SOURCES_H

#include "commands/copyfrom_internal.h"
#include "common/compat.h"
#include "prefetch/sources/change_reader.h"

/* Goes through the tables that a statement writes to, of which it opens more as it runs. */
typedef struct ResultCursor
{
	int opened;
	int routed;
} ResultCursor;

/* Returns NULL if the statement has opened no more so far. */
static inline ResultRelInfo *
result_cursor_next(ResultCursor *cursor, const EState *estate)
{
	if (cursor->opened < list_length(estate->es_opened_result_relations))
		return list_nth(estate->es_opened_result_relations, cursor->opened++);
	if (cursor->routed < list_length(estate->es_tuple_routing_result_relations))
		return list_nth(estate->es_tuple_routing_result_relations, cursor->routed++);
	return NULL;
}

/* copy_from.c */
extern const CompatCopyBuffer *copy_batch_for(Relation table, MemoryContext *context);

/* copy_lines.c */
typedef struct CopyLines CopyLines;

extern CopyLines *copy_lines_begin(CopyFromState copy, EState *estate);
extern void copy_lines_step(CopyLines *lines, TupleTableSlot *row);

/* index_inserts.c */
extern bool writing_first_row;

extern void index_inserts_follow(const ResultRelInfo *result);

/* key_checks.c */
extern bool key_checks_are_waiting(void);

/* direct_checks.c */
extern bool direct_checks_follow(Oid parent_index);
extern bool direct_checks_are_waiting(void);

/* check_queue.c */
extern void key_checks_follow(ResultRelInfo *result, EState *estate);

#endif /* FURROW_PREFETCH_WRITE_SOURCES_H */
