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
 */
#include "postgres_fe.h"

#include "options.h"
#include "report.h"
#include "snapshot.h"

#define ONE_SNAPSHOT "ISOLATION LEVEL REPEATABLE READ READ ONLY"

typedef struct Keeper
{
	Db *db;			/* NULL if the node needs none */
	char *snapshot; /* as a literal, or NULL */
	char *locks;	/* the statement that takes them */
} Keeper;

static const Split *work;
static Keeper *keepers; /* by the node's ID */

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
	(void) db_users_statement(db, keepers[db->node->id].locks);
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
	Db *gate = db_open(&coordinator, READ_WRITE);

	db_limit_lock_waits(gate, options.lock_timeout);
	db_do(gate, "LOCK TABLE %s IN SHARE MODE", work->placed_table);
	return gate;
}

static void
export_snapshots(void)
{
	Db *gate = options.single_point && work->placed_table != NULL ? block_writes() : NULL;

	/* A node without a keeper is a door into the coordinator's own cluster. */
	for (int i = 0; i < node_count; i++)
		keepers[i].snapshot =
			keepers[i].db != NULL ? export_snapshot(keepers[i].db) : keepers[0].snapshot;
	if (gate != NULL)
		db_commit(gate);
}

/*
 * Starts every reader that could be needed, while a timeout can still be retried.
 * All stay taken until the last has its locks: a retry closes only those that
 * are, and any other would keep its snapshot.
 */
static void
prepare_readers(void)
{
	Db **readers = pg_malloc(sizeof(Db *) * options.jobs * node_count);
	int count = 0;

	for (const Node *node = &coordinator; node != NULL; node = node->next)
	{
		int wanted = Min(options.jobs, pieces_on(&work->pieces, node));

		db_reserve(node, wanted);
		while (wanted-- > 0)
			readers[count++] = snapshot_reader(node);
	}
	while (count > 0)
		db_release(readers[--count]);
	free(readers);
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
snapshot_take(Db *first, const Split *split)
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
		keeper->locks = psprintf("EXPLAIN\n%s", split_query_for_locks(split, node));
		if (node->server != NULL)
		{
			keeper->db = db_open(node, READ_ONLY);
			take_locks(keeper->db);
		}
	}
	export_snapshots();
	prepare_readers();
}

/* A connection that sees the node's snapshot.  Release it with its transaction open. */
Db *
snapshot_reader(const Node *node)
{
	Db *db = db_take(node);

	if (PQtransactionStatus(db->conn) != PQTRANS_IDLE)
		return db;

	db_begin(db, ONE_SNAPSHOT);
	import_snapshot(db, keepers[node->id].snapshot);
	db_use_portable_formats(db);

	/* A parallel scan would read a whole table for one range, and there is nothing to compile. */
	if (work->table != NULL && PQserverVersion(db->conn) >= 110000)
		db_do(db, "SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL jit = off");
	take_locks(db);
	return db;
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

/* Proves that the keepers have lasted. */
void
snapshot_end(void)
{
	for (int i = 0; i < node_count; i++)
	{
		if (keepers[i].db != NULL)
			db_commit(keepers[i].db);
	}
}
