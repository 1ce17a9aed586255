/*
 * snapshot.c
 *	  One view of the data, and the locks that protect it, for all of an
 *	  export's connections.
 *
 * On each node a keeper locks the tables and then exports a snapshot, which
 * the readers there import.  Keepers run in READ COMMITTED so that the snapshot
 * is younger than the lock: a table that was rewritten in between could look
 * empty to it.
 *
 * A reader needs its own locks, and an ALTER TABLE that waits for the keeper
 * would make it wait for ever, unseen by the deadlock detector.  So readers
 * lock under a timeout, and if that strikes, the caller lets go of everything
 * and starts afresh, behind the ALTER TABLE.
 *
 * That is possible only before the first row is written, so readers take all
 * their locks at the start.  Normally each locks everything, and can then read
 * any piece.  Where that would fill the server's lock table, each reader gets a
 * fixed share of the tablets, its lane, and locks only those.
 */
#include "postgres_fe.h"

#include "export/hierarchy.h"
#include "shared/options.h"
#include "shared/report.h"
#include "export/snapshot.h"

#define ONE_SNAPSHOT "ISOLATION LEVEL REPEATABLE READ READ ONLY"

typedef struct Keeper
{
	Db *db;			/* NULL if the node needs none */
	char *snapshot; /* as a literal, or NULL */
	char **locks;	/* the statements that take them, or NULL if the node has no pieces */
	HierarchyHistory hierarchy; /* "before" is NULL if we don't watch it */
} Keeper;

/* A connection that sees its node's snapshot.  It is in one transaction for the whole export. */
typedef struct Reader
{
	Db *db;
	bool is_busy; /* under readers_lock */
} Reader;

static Split *work;
static Keeper *keepers; /* by the node's ID */
static Reader *readers; /* that of lane n is readers[n - 1] */
static int nreaders;
static pthread_mutex_t readers_lock = PTHREAD_MUTEX_INITIALIZER;

static void
import_snapshot(Db *db, const char *literal)
{
	if (literal != NULL)
		db_do(db, "SET TRANSACTION SNAPSHOT %s", literal);
}

/* Opens the coordinator's keeper, for the caller to plan the export with. */
Db *
snapshot_begin(void)
{
	/* YugabyteDB exports snapshots at this level only. */
	bool repeatable = options.snapshot != NULL || cluster.is_yugabyte;
	Db *db = db_open(&coordinator, repeatable ? ONE_SNAPSHOT : READ_ONLY);

	if (options.snapshot != NULL)
		import_snapshot(db, db_literal(db, options.snapshot));
	db_use_portable_formats(db);
	return db;
}

static void
take_locks(Db *db)
{
	db_limit_lock_waits(db, options.lock_timeout);
	for (char **statement = keepers[db->node->id].locks; *statement != NULL; statement++)
		(void) db_users_statement(db, *statement);
	db_limit_lock_waits(db, 0);
}

static char *
export_snapshot(Db *db)
{
	if (options.no_snapshot)
		return NULL;
	if (options.snapshot != NULL)
		return db_literal(db, options.snapshot);
	return db_value(db, "SELECT quote_literal(pg_export_snapshot())", NULL);
}

/*
 * postgres_fdw commits on the nodes before the coordinator releases its locks.
 * So under this lock, every write through the parent is wholly done or not begun.
 */
static Db *
block_writes(void)
{
	Db *blocker = db_open(&coordinator, READ_WRITE);

	db_limit_lock_waits(blocker, options.lock_timeout);
	db_do(blocker, "LOCK TABLE %s IN SHARE MODE", work->placed_table);
	return blocker;
}

static void
export_snapshots(void)
{
	Db *blocker = options.single_point && work->placed_table != NULL ? block_writes() : NULL;

	/* A node without a keeper is a YugabyteDB server, which can use the coordinator's snapshot. */
	for (int i = 0; i < node_count; i++)
		keepers[i].snapshot =
			keepers[i].db != NULL ? export_snapshot(keepers[i].db) : keepers[0].snapshot;
	if (blocker != NULL)
		db_commit(blocker);
}

/*
 * How many connections can hold the keeper's locks on users' relations, and one
 * on their own transaction.  Readers do not query the catalogs as the keeper has.
 * The server sizes its lock table for two holders of each lock.
 */
static int
count_possible_holders(const Keeper *keeper)
{
	if (keeper->db == NULL || cluster.is_yugabyte)
		return PG_INT32_MAX;

	char *count = db_value(keeper->db,
						   "SELECT least(2 * current_setting('max_locks_per_transaction')::int8"
						   "    * (current_setting('max_connections')::int"
						   "        + current_setting('max_prepared_transactions')::int)"
						   "    / (count(*) + 1), 1000000) "
						   "FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384",
						   NULL);

	return (int) strtol(count, NULL, 10);
}

static Db *
start_reader(const Node *node)
{
	Db *db = db_open(node, ONE_SNAPSHOT);

	import_snapshot(db, keepers[node->id].snapshot);
	db_use_portable_formats(db);

	/* A parallel scan would read a whole table for one range, and there is nothing to compile. */
	if (work->table != NULL && PQserverVersion(db->conn) >= 110000)
		db_do(db, "SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL jit = off");
	readers[nreaders++] = (Reader){.db = db};
	return db;
}

/* Deals a node's pieces out to "count" new readers, each of which locks what its own need. */
static void
start_readers_in_lanes(const Node *node, int count)
{
	int first = nreaders;
	int dealt = 0;

	for (int i = 0; i < count; i++)
		db_limit_lock_waits(start_reader(node), options.lock_timeout);
	for (Piece *piece = work->pieces.items; piece < work->pieces.items + work->pieces.count;
		 piece++)
	{
		if (piece->node != node)
			continue;
		piece->lane = first + dealt++ % count + 1;

		char *query = split_query_of(work, piece);
		char *explain = psprintf("EXPLAIN\n%s", query);

		(void) db_users_statement(readers[piece->lane - 1].db, explain);
		free(explain);
		free(query);
	}
	for (int i = first; i < nreaders; i++)
		db_limit_lock_waits(readers[i].db, 0);
}

/*
 * Starts every reader that could be needed, while a timeout can still be retried.
 * This thread keeps them all taken, so a retry closes them.
 */
static void
prepare_readers(void)
{
	readers = pg_malloc(sizeof(Reader) * options.jobs * node_count);
	nreaders = 0;
	for (const Node *node = &coordinator; node != NULL; node = node->next)
	{
		int wanted = Min(options.jobs, pieces_on(&work->pieces, node));

		if (wanted == 0)
			continue;

		int holders = count_possible_holders(&keepers[node->id]);

		/* Lanes cost little, so we use them before we take half of the lock table. */
		if ((split_is_by_tablet(work) || node != &coordinator) && wanted + 1 > holders / 2)
		{
			db_reserve(node, wanted);
			start_readers_in_lanes(node, wanted);
			continue;
		}
		if (wanted > Max(holders - 1, 1))
		{
			/* Pieces that are not tablets are all on the coordinator. */
			Assert(node == &coordinator);
			wanted = options.jobs = Max(holders - 1, 1);
			warn(
				"reading with --jobs %d, because each connection locks every partition and index" HINT
				"For more, raise the server's max_locks_per_transaction.",
				wanted);
		}
		db_reserve(node, wanted);
		while (wanted-- > 0)
			take_locks(start_reader(node));
	}
}

static void
check_promises(void)
{
	if (options.snapshot != NULL && (work->placed_table != NULL || work->through_fdw))
		fail(EXIT_REFUSED, "--snapshot holds for one server, but some rows are on others" HINT
						   "Use --single-point for a placed table.");
	if (options.single_point && work->through_fdw)
		fail(EXIT_REFUSED, "--single-point needs to read from the leaders, but %s",
			 work->why_not_direct != NULL ? work->why_not_direct
										  : "the foreign tables are not tablets");
}

void
snapshot_take(Db *first, Split *split)
{
	work = split;
	check_promises();

	keepers = pg_malloc0(sizeof(Keeper) * node_count);
	keepers[0].db = first;
	for (const Node *node = &coordinator; node != NULL; node = node->next)
	{
		Keeper *keeper = &keepers[node->id];

		if (pieces_on(&split->pieces, node) == 0)
			continue;
		keeper->locks = split_statements_for_locks(split, node);
		if (node->server != NULL)
		{
			keeper->db = db_open(node, READ_ONLY);
			take_locks(keeper->db);
		}
		if (keeper->db != NULL && !cluster.is_yugabyte)
		{
			/* Locking once more covers a child that has come since the first time. */
			keeper->hierarchy.before = hierarchy_read(keeper->db);
			take_locks(keeper->db);
		}
	}
	export_snapshots();
	prepare_readers();
}

/* Returns the reader of the piece's lane, or any of its node.  There is always a free one. */
Db *
snapshot_take_reader(const Piece *piece)
{
	Reader *reader = &readers[piece->lane > 0 ? piece->lane - 1 : 0];

	pthread_mutex_lock(&readers_lock);
	while (reader->is_busy || reader->db->node != piece->node)
	{
		reader++;
		Assert(piece->lane == 0 && reader < readers + nreaders);
	}
	reader->is_busy = true;
	pthread_mutex_unlock(&readers_lock);
	return reader->db;
}

void
snapshot_release_reader(const Db *db)
{
	Reader *reader = readers;

	while (reader->db != db)
		reader++;
	pthread_mutex_lock(&readers_lock);
	reader->is_busy = false;
	pthread_mutex_unlock(&readers_lock);
}

const char *
snapshot_consistency(void)
{
	if (options.no_snapshot || work->through_fdw)
		return "one snapshot per connection";
	if (work->placed_table == NULL)
		return "one snapshot";
	return options.single_point ? "one point in time" : "one snapshot per node";
}

/* Without its keeper's locks, a placed table could be changed or moved under the readers. */
void
snapshot_check_alive(void)
{
	for (int i = 0; i < node_count; i++)
	{
		if (keepers[i].db != NULL)
			db_check_alive(keepers[i].db);
	}
}

/* Fails unless the keepers have lasted, and all pieces have read the same partitions. */
void
snapshot_end(void)
{
	for (const Node *node = &coordinator; node != NULL; node = node->next)
	{
		Keeper *keeper = &keepers[node->id];
		bool is_watched = keeper->hierarchy.before != NULL;

		if (is_watched)
			keeper->hierarchy.keepers_locks = hierarchy_locked_relations(keeper->db);
		if (keeper->db != NULL)
			db_commit(keeper->db);
		if (!is_watched)
			continue;

		/* A new transaction, since the keeper's may have been under --snapshot. */
		Db *db = db_open(node, READ_ONLY);

		keeper->hierarchy.after = hierarchy_read(db);
		db_commit(db);
		for (int i = 0; i < nreaders; i++)
		{
			if (readers[i].db->node == node)
				hierarchy_check(readers[i].db, &keeper->hierarchy);
		}
	}
}
