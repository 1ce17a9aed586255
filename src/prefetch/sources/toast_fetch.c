/*
 * toast_fetch.c
 *	  Sees the server fetch large values, and finds the reader for each.
 *
 * To fetch a value is to scan its TOAST table's index.  So we put a function of
 * ours in the place of that index's amgettuple(), for good in this backend, the
 * first time that a statement scans a table which has any large values.  While
 * the backend reads nothing, the function only passes its calls on.
 *
 * Otherwise it gives the value to the reader of the node that has it in its
 * present row, among the statements that are running.  See large_values.c.
 */
#include "postgres.h"

#include <sys/stat.h>

#include "access/xact.h"
#include "catalog/catalog.h"
#include "common/compat.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/prefetch.h"
#include "prefetch/sources/large_values.h"
#include "prefetch/sources/sources.h"
#include "tcop/pquery.h"
#include "utils/inval.h"
#include "utils/syscache.h"

/* A TOAST table that was empty is looked at again when the backend has read this many blocks. */
#define READS_BETWEEN_LOOKS 64

/* When a reader needs to hear of the next values, this many are followed though none is read. */
#define ATTENTIVE_VALUES 16

/* What this backend knows of a TOAST table, or of its index. */
typedef struct KnownRelation
{
	Oid relid;
	Oid table;			 /* for an index: its TOAST table */
	bool followed;		 /* for a table: its index has our function */
	int64 look_at_reads; /* if not, when to look again, in pages_read() */
} KnownRelation;

/* A running statement that scans a table with large values. */
typedef struct Statement
{
	dlist_node link;
	MemoryContext context;
	PlanState *root;		/* NULL for a COPY */
	HeapScanDesc copy_scan; /* NULL for a query */
	Portal portal;
	SubTransactionId subtransaction;
	bool usable;	   /* we may look at its nodes, and are not doing so now */
	List *readers;	   /* of its nodes or its COPY; the last one used comes first */
	ValueReader *rest; /* for all other values */
	MemoryContextCallback unlink;
} Statement;

static HTAB *known_relations;
static dlist_head statements = DLIST_STATIC_INIT(statements); /* the innermost first */

/* The fetch that is going on.  Fetches of users' values do not nest, unless we make one. */
static struct
{
	ValueFetch fetch;
	int32 chunks_seen;
	bool assigned; /* we have looked for its reader */
	Statement *statement;
	ValueReader *reader;
} present;

static int64 wake_at; /* fetches are ignored while pages_read() is lower */
static int attentive_values;

typedef struct NodeSearch
{
	const ValueFetch *fetch;
	PlanState *found;
} NodeSearch;

static bool
search_plan(PlanState *node, void *context)
{
	NodeSearch *search = context;

	if (node_has_value(node, search->fetch))
		search->found = node;
	return search->found != NULL || planstate_tree_walker(node, search_plan, context);
}

/* Returns the statement's reader that has claimed the value, made if need be, or NULL. */
static ValueReader *
find_reader(Statement *statement, const ValueFetch *fetch)
{
	NodeSearch search = {.fetch = fetch};
	ListCell *cell;

	foreach(cell, statement->readers)
	{
		ValueReader *reader = lfirst(cell);

		if (value_reader_claim(reader, fetch))
		{
			lfirst(cell) = linitial(statement->readers);
			linitial(statement->readers) = reader;
			return reader;
		}
	}

	if (statement->root != NULL ? !search_plan(statement->root, &search)
								: statement->readers != NIL)
		return NULL;

	ValueReader *reader =
		value_reader_begin(search.found, statement->root, statement->copy_scan, fetch);

	statement->readers = lcons(reader, statement->readers);
	return value_reader_claim(reader, fetch) ? reader : NULL;
}

/* Sets the present fetch's statement and reader, unless no statement of ours is running. */
static void
assign_reader(void)
{
	Statement *innermost = NULL;
	MemoryContext caller = CurrentMemoryContext;
	dlist_iter iter;

	present.assigned = true;
	dlist_foreach(iter, &statements)
	{
		Statement *statement = dlist_container(Statement, link, iter.cur);

		/* Another portal's statement may have failed, and lost the pins on its rows. */
		if (!statement->usable || statement->portal != ActivePortal)
			continue;
		innermost = innermost != NULL ? innermost : statement;
		MemoryContextSwitchTo(statement->context);
		present.statement = statement;
		if ((present.reader = find_reader(statement, &present.fetch)) != NULL)
			break;
	}

	if (present.reader == NULL && innermost != NULL)
	{
		MemoryContextSwitchTo(innermost->context);
		if (innermost->rest == NULL)
			innermost->rest = value_reader_begin(NULL, NULL, NULL, &present.fetch);
		value_reader_claim(innermost->rest, &present.fetch);
		present.statement = innermost;
		present.reader = innermost->rest;
	}
	MemoryContextSwitchTo(caller);
}

/* The scan has a key for the value, and for a slice of it one or two for the chunks. */
static void
start_fetch(IndexScanDesc scan)
{
	ChunkRange wanted = {DatumGetObjectId(scan->keyData[0].sk_argument), 0, PG_INT32_MAX};

	if (scan->numberOfKeys > 1)
	{
		wanted.next = DatumGetInt32(scan->keyData[1].sk_argument);
		wanted.last = DatumGetInt32(scan->keyData[scan->numberOfKeys - 1].sk_argument);
	}
	present.fetch = (ValueFetch){.scan = scan, .wanted = wanted};
	present.assigned = false;
	present.reader = NULL;
	wake_at = 0;
}

static void
end_fetch(void)
{
	present.fetch.scan = NULL;
	present.reader = NULL;
	attentive_values -= attentive_values > 0;
	wake_at = attentive_values > 0 ? 0 : pages_read() + 1;
}

static void
enter_chunk(void)
{
	Statement *statement = present.statement;
	MemoryContext caller = MemoryContextSwitchTo(statement->context);

	/* The reader may fetch a value itself, which then becomes the present one. */
	ValueFetch fetch = present.fetch;

	/* After an error in there, the statement's readers are left alone for good. */
	statement->usable = false;
	fetch.chunk = fetch.wanted.next + present.chunks_seen;
	value_reader_enter(present.reader, &fetch);
	statement->usable = true;
	MemoryContextSwitchTo(caller);
}

static pg_noinline bool
next_chunk_as_step(IndexScanDesc scan, ScanDirection direction)
{
	/* Only the server's own fetches have this snapshot, and so the keys that we expect. */
	if (scan->xs_snapshot->snapshot_type != SNAPSHOT_TOAST || !prefetch_enabled)
		return btgettuple(scan, direction);

	/*
	 * The caller may hold a page's lock, which holds off interrupts.  heap_delete()
	 * does when it logs the old row, and we would wait for that very page.
	 */
	if (InterruptHoldoffCount > 0)
		return btgettuple(scan, direction);

	if (present.chunks_seen == 0 || scan != present.fetch.scan)
		start_fetch(scan);
	else if (present.reader != NULL && value_reader_leave(present.reader))
		attentive_values = ATTENTIVE_VALUES;

	if (!btgettuple(scan, direction))
	{
		end_fetch();
		return false;
	}
	if (!present.assigned)
		assign_reader();
	if (present.reader != NULL)
		enter_chunk();
	return true;
}

static bool
next_chunk(IndexScanDesc scan, ScanDirection direction)
{
	bool started = BTScanPosIsValid(((BTScanOpaque) scan->opaque)->currPos);

	present.chunks_seen = started ? present.chunks_seen + 1 : 0;
	if (likely(pages_read() < wake_at))
		return btgettuple(scan, direction);
	return next_chunk_as_step(scan, direction);
}

/* An index whose relcache entry is rebuilt loses our function. */
static void
forget_relation(Datum arg, Oid relid)
{
	HASH_SEQ_STATUS all;
	KnownRelation *known;

	if (OidIsValid(relid))
	{
		known = hash_search(known_relations, &relid, HASH_REMOVE, NULL);

		Oid table = known != NULL ? known->table : InvalidOid;

		if (OidIsValid(table))
			hash_search(known_relations, &table, HASH_REMOVE, NULL);
		return;
	}
	hash_seq_init(&all, known_relations);
	while ((known = hash_seq_search(&all)) != NULL)
		hash_search(known_relations, &known->relid, HASH_REMOVE, NULL);
}

/*
 * Marks the statements of an aborted subtransaction as unusable.  Their memory may last
 * a while yet, but the pins on their rows are gone.
 */
static void
forget_statements(SubXactEvent event, SubTransactionId aborted, SubTransactionId parent, void *arg)
{
	dlist_iter iter;

	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	dlist_foreach(iter, &statements)
	{
		Statement *statement = dlist_container(Statement, link, iter.cur);

		statement->usable &= statement->subtransaction < aborted;
	}
}

static KnownRelation *
remember_relation(Oid relid, Oid table)
{
	KnownRelation *known = hash_search(known_relations, &relid, HASH_ENTER, NULL);

	*known = (KnownRelation){.relid = relid, .table = table};
	return known;
}

/*
 * Is there anything in the table's TOAST table?  Most are empty, so we stat() the file,
 * which is cheaper than building a relcache entry.
 */
static bool
has_large_values(Relation table)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(table->rd_rel->reltoastrelid));
	struct stat file;

	if (!HeapTupleIsValid(tuple))
		return false;

	char *path = compat_sibling_path(table, ((Form_pg_class) GETSTRUCT(tuple))->relfilenode);
	bool has_some = stat(path, &file) == 0 && file.st_size > 0;

	ReleaseSysCache(tuple);
	pfree(path);
	return has_some;
}

/* Gives the index of a TOAST table our function.  Returns false if that cannot be done now. */
static bool
follow_index_of(Oid toast_table)
{
	BriefLocks locks = {.context = CurrentMemoryContext};
	Relation table = toast_open(&locks, toast_table);
	Relation index = table != NULL ? toast_open(&locks, toast_sole_index(table)) : NULL;
	bool followed = false;

	if (index != NULL)
	{
		if (index->rd_indam->amgettuple == btgettuple)
			compat_own_index_methods(index)->amgettuple = next_chunk;
		followed = index->rd_indam->amgettuple == next_chunk;
		remember_relation(RelationGetRelid(index), toast_table);
	}
	brief_close_all(&locks);
	return followed;
}

/* Returns true if we will see the fetches of a table's large values. */
static bool
follow_fetches(Relation table)
{
	Oid toast_table = table->rd_rel->reltoastrelid;

	if (unlikely(known_relations == NULL))
	{
		known_relations =
			hash_create("pg_furrow TOAST tables", 64,
						&(HASHCTL){.keysize = sizeof(Oid), .entrysize = sizeof(KnownRelation)},
						HASH_ELEM | HASH_BLOBS);
		CacheRegisterRelcacheCallback(forget_relation, 0);
		RegisterSubXactCallback(forget_statements, NULL);
	}

	KnownRelation *known = hash_search(known_relations, &toast_table, HASH_FIND, NULL);

	if (likely(known != NULL && (known->followed || pages_read() < known->look_at_reads)))
		return known->followed;

	bool followed =
		!IsCatalogRelation(table) && has_large_values(table) && follow_index_of(toast_table);

	known = remember_relation(toast_table, InvalidOid);
	known->followed = followed;
	known->look_at_reads = pages_read() + READS_BETWEEN_LOOKS;
	return followed;
}

static void
unlink_statement(void *arg)
{
	Statement *statement = arg;

	dlist_delete(&statement->link);
	if (present.statement == statement)
		present.reader = NULL;
}

static void
add_statement(MemoryContext context, PlanState *root, HeapScanDesc copy_scan)
{
	dlist_iter iter;

	dlist_foreach(iter, &statements)
	{
		if (dlist_container(Statement, link, iter.cur)->context == context)
			return;
	}

	Statement *statement = MemoryContextAlloc(context, sizeof(Statement));

	*statement = (Statement){
		.context = context,
		.root = root,
		.copy_scan = copy_scan,
		.portal = ActivePortal,
		.subtransaction = GetCurrentSubTransactionId(),
		.usable = true,
		.unlink = {.func = unlink_statement, .arg = statement},
	};
	MemoryContextRegisterResetCallback(context, &statement->unlink);
	dlist_push_head(&statements, &statement->link);
	if (prefetch_forced)
		wake_at = 0;
}

/* Takes a scan of a heap that has a TOAST table. */
void
toast_fetch_attach(ScanState *node, PlanState *root)
{
	if (follow_fetches(node->ss_currentRelation))
		add_statement(node->ps.state->es_query_cxt, root, NULL);
}

/* The same for a COPY, in a memory context that goes when that ends. */
void
toast_fetch_attach_copy(HeapScanDesc scan)
{
	if (follow_fetches(scan->rs_base.rs_rd))
		add_statement(CurrentMemoryContext, NULL, scan);
}
