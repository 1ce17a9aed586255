/*
 * locks.c
 *	  Takes exclusive locks on tables that are in use, without harm to their clients.
 *
 * No deadlock.  Clients lock tables in any order, so we never wait for one
 * relation while we hold another: we wait for one, and only try the rest.  If one
 * of those is taken, we let go of everything and wait for that one instead.  Nor
 * do we lock out writers first and readers later.  A client that has read a table
 * and goes on to write it is let past our request by the server.
 *
 * No long queue.  Whoever comes after our request waits behind it, so a round of
 * tries ends after --lock-timeout.  The next round begins only when the
 * transactions that were in the way have ended.
 *
 * No starvation.  Under a full load two tables may never be free at one moment.
 * Later rounds therefore put a gate before each: a request from another
 * connection, which is never granted because we hold a weak lock.  New
 * transactions wait at the gates.  One that is under way and comes to a gate
 * closes a cycle through us, which the deadlock detector resolves by letting it
 * pass.  That is prompt only if we may lower deadlock_timeout, so other roles do
 * without gates.
 */
#include "postgres_fe.h"

#include "shared/clock.h"
#include "shared/locks.h"
#include "shared/options.h"
#include "shared/report.h"

/* How long to wait for a lock while we hold another.  A client may have to wait as long for us. */
#define TRY_MS 2

/* Behind gates, how long to wait for one relation, and when in that time to look for cycles. */
#define GATED_WAIT_MS 20
#define GATED_CHECK_MS 5

#define MAX_GATES 8
#define ROUNDS_BEFORE_HINT 5

/* The limit for any lock that the caller's statements turn out to need besides. */
#define LATER_WAIT_SECONDS 0.1

/* If this process hangs or is cut off while it has the locks, the server ends its session. */
#define IDLE_LIMIT "60s"

#define POLL_MICROSECONDS 100000
#define POLLS_PER_COUNTED_RETRY 50

typedef struct Lock
{
	char *oid;
	char *name;
	char *statement;
	bool is_table;
	bool was_in_use; /* some try has failed */
} Lock;

typedef struct LockSet
{
	Db *db;
	LockOut whom;
	Lock *locks;
	int count;
	Lock *awaited; /* the one that we wait for, while we only try the others */
	PGconn *gates[MAX_GATES];
	int ngates;
} LockSet;

/*
 * LOCK TABLE refuses sequences and foreign tables, and of a view it also locks all
 * that the view reads.  A change to the present owner locks just the relation.
 */
static void
list_locks(LockSet *set, const char *relations)
{
	PGresult *found = db_rows(
		set->db,
		"SELECT oid, oid::regclass AS name, is_table, CASE WHEN is_table"
		"    THEN format('LOCK TABLE %s IN %s MODE', oid::regclass, $2::text)"
		"    ELSE format('ALTER TABLE %s OWNER TO %s', oid::regclass, relowner::regrole)"
		"    END AS statement "
		"FROM pg_class, LATERAL (SELECT relkind IN ('r', 'p') AS is_table) kind "
		"WHERE oid = ANY ($1::regclass[]) AND CASE WHEN is_table"
		"    THEN has_table_privilege(oid, 'UPDATE, DELETE, TRUNCATE')"
		"    ELSE pg_has_role(relowner, 'USAGE') END "
		"ORDER BY array_position($1::regclass[], oid::regclass)",
		PARAMS(relations, set->whom == LOCK_OUT_WRITERS ? "EXCLUSIVE" : "ACCESS EXCLUSIVE"));

	set->count = PQntuples(found);
	set->awaited = set->locks = pg_malloc(sizeof(Lock) * set->count);
	for (int i = 0; i < set->count; i++)
		set->locks[i] = (Lock){
			.oid = cell_text(found, i, "oid"),
			.name = cell_text(found, i, "name"),
			.statement = cell_text(found, i, "statement"),
			.is_table = cell_is_true(found, i, "is_table"),
		};
	PQclear(found);
}

static void
let_go(const LockSet *set, const char *savepoint)
{
	db_do(set->db, "ROLLBACK TO %s", savepoint);
}

/* Returns false if the time ran out, and then the caller must let go.  0 means no limit. */
static bool
try_statement(const LockSet *set, const char *statement, int milliseconds)
{
	char *sql = psprintf("SET LOCAL lock_timeout = %d; %s", milliseconds, statement);
	PGresult *result = PQexec(set->db->conn, sql);
	const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	bool succeeded = PQresultStatus(result) == PGRES_COMMAND_OK;

	/*
	 * Besides a timeout: one that strikes just as one of several locks is granted is reported
	 * as a cancel, and a client that locks a partition before its parent can close a cycle.
	 */
	if (!succeeded && (state == NULL || strstr("55P03 57014 40P01", state) == NULL))
		db_fail(set->db, result);
	PQclear(result);
	free(sql);
	return succeeded;
}

/*
 * Autovacuum gives way only to a request that has waited for deadlock_timeout,
 * which is too long for clients.  This request holds up none of them.
 */
static bool
drive_out_autovacuum(LockSet *set, int deadlock_ms)
{
	for (Lock *lock = set->locks; lock < set->locks + set->count; lock++)
	{
		if (!lock->is_table)
			continue;

		char *statement = psprintf("LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE", lock->name);
		bool is_free = try_statement(set, statement, Min(deadlock_ms, PG_INT32_MAX / 3) * 3);

		free(statement);
		let_go(set, "furrow_round");
		if (!is_free)
		{
			set->awaited = lock;
			return false;
		}
	}
	return true;
}

/* The gate's request ends by itself, so it does no harm if this process dies. */
static void
open_gate(LockSet *set, const Lock *lock, int milliseconds)
{
	const Node *node = set->db->node;
	PGconn *gate = PQconnectdbParams(node->keywords, node->values, false);
	char *request =
		psprintf("BEGIN; SET LOCAL lock_timeout = %d; %s; ROLLBACK", milliseconds, lock->statement);

	/* If it fails, the round is only less likely to succeed. */
	(void) PQsendQuery(gate, request);
	set->gates[set->ngates++] = gate;
	free(request);
}

static bool
open_gates(LockSet *set, int milliseconds)
{
	const Lock *gated[MAX_GATES];
	int count = 0;

	for (const Lock *lock = set->locks; lock < set->locks + set->count; lock++)
	{
		if (lock->was_in_use && lock->is_table && count < MAX_GATES)
			gated[count++] = lock;
	}
	for (int i = 0; i < count; i++)
	{
		if (!try_statement(set, psprintf("LOCK TABLE ONLY %s IN ROW SHARE MODE", gated[i]->name),
						   GATED_WAIT_MS))
			return false;
	}
	db_do(set->db, "SET LOCAL deadlock_timeout = %d", GATED_CHECK_MS);
	for (int i = 0; i < count; i++)
		open_gate(set, gated[i], milliseconds);
	return true;
}

static void
close_gates(LockSet *set)
{
	while (set->ngates > 0)
		PQfinish(set->gates[--set->ngates]);
}

/* Returns the lock that it did not get, or NULL if it has all. */
static Lock *
try_all(const LockSet *set, int milliseconds)
{
	if (!try_statement(set, set->awaited->statement, milliseconds))
		return set->awaited;
	for (Lock *lock = set->locks; lock < set->locks + set->count; lock++)
	{
		if (lock != set->awaited && !try_statement(set, lock->statement, TRY_MS))
			return lock;
	}
	return NULL;
}

static int
milliseconds_since(double start)
{
	return (int) ((clock_seconds() - start) * 1000);
}

/* Tries until it has all the locks, or --lock-timeout has passed. */
static bool
try_for_a_round(LockSet *set, bool with_gates)
{
	int limit =
		options.lock_timeout > 0 ? Max((int) (options.lock_timeout * 1000), 1) : PG_INT32_MAX;
	double start = clock_seconds();

	if (with_gates && !open_gates(set, limit))
		return false;
	db_do(set->db, "SAVEPOINT furrow_try");
	for (int left = limit; left > 0; left = limit - milliseconds_since(start))
	{
		Lock *missed = try_all(set, with_gates ? Min(left, GATED_WAIT_MS) : left);

		if (missed == NULL)
			return true;
		let_go(set, "furrow_try");
		missed->was_in_use = true;
		set->awaited = missed;
	}
	return false;
}

/* The transactions that hold a conflicting lock, but for vacuum, which has to be driven out. */
#define HOLDERS                                                                                    \
	"FROM pg_locks WHERE relation = $1 AND granted AND pid IS DISTINCT FROM pg_backend_pid()"      \
	"    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"          \
	"    AND mode NOT IN ('SIReadLock', 'ShareUpdateExclusiveLock', $2)"

/* After a round has failed, waits without a request for those who hold the awaited relation. */
static void
wait_for_holders(const LockSet *set, int round)
{
	const Lock *lock = set->awaited;
	const char *harmless = set->whom == LOCK_OUT_WRITERS ? "AccessShareLock" : "";
	PGresult *holders =
		db_rows(set->db,
				"SELECT array_agg(virtualtransaction) AS transactions,"
				"    ' by process ' || string_agg(DISTINCT pid::text, ', ') AS who " HOLDERS,
				PARAMS(lock->oid, harmless));
	char *transactions = cell_text(holders, 0, "transactions");
	char *what = psprintf("%s on %s is in use%s", lock->name, set->db->node->label,
						  PQgetvalue(holders, 0, 1));

	if (options.has_retries && round >= options.retries)
		fail(EXIT_SERVER, "lock timeout: %s" HINT "Run the same command again to go on.", what);
	warn("retrying a lock: %s", what);

	/* Clients get at least as much time as the round has taken from them. */
	pg_usleep((long) (options.lock_timeout * 1e6));
	for (int polls = 0; !options.has_retries || polls < POLLS_PER_COUNTED_RETRY; polls++)
	{
		if (transactions == NULL ||
			!db_has_row(set->db, "SELECT " HOLDERS " AND virtualtransaction = ANY ($3)",
						PARAMS(lock->oid, harmless, transactions)))
			break;
		pg_usleep(POLL_MICROSECONDS);
	}
	PQclear(holders);
	free(transactions);
	free(what);
}

static void
limit_time_under_locks(Db *db)
{
	db_limit_lock_waits(db, LATER_WAIT_SECONDS);
	db_do(db, "SET LOCAL idle_in_transaction_session_timeout = '" IDLE_LIMIT "'");
}

/*
 * Locks the relations, given as the text of an array of regclass with the busiest
 * first, and their partitions.  It leaves out those that we have no right to lock.
 *
 * The transaction must be READ COMMITTED, and have no locks yet that clients might
 * want.  This may take as long as any client's transaction.  Afterwards the caller
 * must be quick, and a wait for any further lock soon ends in an error.
 */
void
locks_take(Db *db, const char *relations, LockOut whom)
{
	LockSet set = {.db = db, .whom = whom};
	PGresult *detector =
		db_rows(db,
				"SELECT setting, has_parameter_privilege(name, 'SET') AS can_be_set "
				"FROM pg_settings WHERE name = 'deadlock_timeout'",
				NULL);
	int deadlock_ms = (int) cell_number(detector, 0, "setting");
	bool may_use_gates = cell_is_true(detector, 0, "can_be_set");

	list_locks(&set, relations);
	db_do(db, "SAVEPOINT furrow_round");
	for (int round = 0; set.count > 0; round++)
	{
		bool with_gates = round > 0 && set.count > 1 && may_use_gates;
		bool has_all = drive_out_autovacuum(&set, deadlock_ms) && try_for_a_round(&set, with_gates);

		close_gates(&set);
		if (has_all)
			break;
		let_go(&set, "furrow_round");
		if (round == ROUNDS_BEFORE_HINT && set.count > 1 && !may_use_gates)
			warn("%s and the tables that go with it are never free at once" HINT
				 "A role that may SET deadlock_timeout can hold new transactions back.",
				 set.locks[0].name);
		wait_for_holders(&set, round);
	}
	db_do(db, "RELEASE furrow_round");
	limit_time_under_locks(db);
	PQclear(detector);
	free(set.locks);
}

/*
 * Likewise, for a caller who holds up clients already: it makes one round.  If that
 * fails, the caller must roll back.
 */
bool
locks_try(Db *db, const char *relations, LockOut whom)
{
	LockSet set = {.db = db, .whom = whom};

	list_locks(&set, relations);

	bool has_all = set.count == 0 || try_for_a_round(&set, false);

	if (has_all)
		limit_time_under_locks(db);
	free(set.locks);
	return has_all;
}

/* For db_retry(), around work that calls locks_take().  Only --retries limits its lock timeouts. */
int
locks_retry_reasons(void)
{
	return options.has_retries ? RETRY_ALL : RETRY_ALL | RETRY_PATIENTLY;
}
