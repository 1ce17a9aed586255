/*
 * horizon.c
 *	  Waits until no snapshot from before a given moment is left.
 *
 * VACUUM knows of more snapshots than pg_stat_activity shows: those of prepared
 * transactions, of replication slots, and of standbys that send feedback.  So we
 * delete a row, and wait until VACUUM can remove it.
 *
 * That also takes care of a standby without feedback.  It replays the removal
 * before anything that we do afterwards, and must first end every query whose
 * snapshot could see the row.
 *
 * But VACUUM also waits for a transaction that has only written something, in any
 * database, and has no old snapshot.  So where there is no sign of a standby, it is
 * enough that the transactions which had a snapshot at the moment have ended.  We
 * list them twice, since one may have handed its snapshot on.
 */
#include "postgres_fe.h"

#include "shared/horizon.h"
#include "shared/report.h"

/* The pause between two looks doubles from the first to the last, in microseconds. */
#define FIRST_PAUSE 10000
#define LAST_PAUSE 1000000

/* When it has grown to this, we say whom we wait for. */
#define NOTABLE_PAUSE 100000

#define LISTINGS 2

/* Makes this the moment, on the coordinator.  "prefix" begins a qualified name. */
Horizon
horizon_mark(const char *prefix, const char *owner)
{
	Horizon horizon = {.table = psprintf("%s" HORIZON_SUFFIX, prefix), .pause = FIRST_PAUSE};
	Db *db = db_open(&coordinator, READ_WRITE);

	db_do(db, "DROP TABLE IF EXISTS %s", horizon.table);
	db_do(db, "CREATE TABLE %s () USING heap", horizon.table);
	db_do(db, "INSERT INTO %s DEFAULT VALUES", horizon.table);
	db_do(db, "ALTER TABLE %s OWNER TO %s", horizon.table, owner);
	db_commit(db);

	/* A row that its own transaction deletes is no conflict for a standby. */
	db = db_open(&coordinator, READ_WRITE);
	db_require_durable_commit(db);
	db_do(db, "DELETE FROM %s", horizon.table);
	horizon.xid = db_value(db, "SELECT pg_current_xact_id()::xid", NULL);
	db_commit(db);
	return horizon;
}

/* The one statement of ours that cannot run in a transaction. */
static void
vacuum(const Horizon *horizon)
{
	Db *db = db_take(&coordinator);
	char *sql = psprintf("VACUUM (FREEZE, TRUNCATE false) %s", horizon->table);
	PGresult *result = PQexec(db->conn, sql);

	if (PQresultStatus(result) != PGRES_COMMAND_OK)
		db_fail(db, result);
	PQclear(result);
	free(sql);
	db_release(db);
}

/* The transactions here whose snapshot may be too old, among those of a list if there is one. */
static char *
list_suspects(Db *db, const Horizon *horizon)
{
	return db_value(db,
					"SELECT array_agg(virtualxid) FROM pg_stat_activity JOIN pg_locks USING (pid) "
					"WHERE locktype = 'virtualxid' AND granted AND pid <> pg_backend_pid()"
					"    AND datname = current_database() AND age(backend_xmin) >= age($1::xid)"
					"    AND coalesce(virtualxid = ANY (nullif($2, '')::text[]), true)",
					PARAMS(horizon->xid, horizon->suspects != NULL ? horizon->suspects : ""));
}

static bool
suspects_have_ended(Db *db, Horizon *horizon)
{
	if (horizon->lists_ended < LISTINGS)
	{
		horizon->suspects = list_suspects(db, horizon);
		horizon->lists_ended += horizon->suspects == NULL;
	}
	return horizon->lists_ended == LISTINGS;
}

static bool
may_have_standby(Db *db)
{
	return db_has_row(
		db,
		"SELECT WHERE current_setting('archive_mode') <> 'off'"
		"    OR EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical')"
		"    OR EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid)"
		"        WHERE datname IS NULL)",
		NULL);
}

static void
say_who_is_awaited(Db *db, const Horizon *horizon)
{
	char *who = db_value(
		db,
		"SELECT string_agg(who, ', ') FROM ("
		"    SELECT 'process ' || pid, backend_xmin, backend_xid FROM pg_stat_activity"
		"    WHERE pid <> pg_backend_pid() AND (datname = current_database() OR datname IS NULL"
		"        OR backend_xid IS NOT NULL)"
		"    UNION ALL SELECT format('prepared transaction %L', gid), NULL, transaction"
		"    FROM pg_prepared_xacts"
		"    UNION ALL SELECT format('replication slot %I', slot_name), s.xmin, NULL"
		"    FROM pg_replication_slots s) AS holders (who, snapshot, own) "
		"WHERE greatest(age(snapshot), age(own)) >= age($1::xid)",
		PARAMS(horizon->xid));

	say("waiting for older transactions to end%s%s", who != NULL ? ": " : "",
		who != NULL ? who : "");
}

/*
 * Looks once, and pauses if the answer is no.  The caller must hold no snapshot.
 * After a yes, the table is gone.
 */
bool
horizon_has_passed(Horizon *horizon)
{
	vacuum(horizon);

	Db *db = db_open(&coordinator, READ_WRITE);
	bool has_passed = db_has_row(
		db, "SELECT FROM pg_class WHERE oid = $1::regclass AND age(relfrozenxid) < age($2::xid)",
		PARAMS(horizon->table, horizon->xid));

	has_passed = has_passed || (suspects_have_ended(db, horizon) && !may_have_standby(db));
	if (has_passed)
		db_do(db, "DROP TABLE %s", horizon->table);
	else if (horizon->pause >= NOTABLE_PAUSE && !horizon->has_said_so)
	{
		say_who_is_awaited(db, horizon);
		horizon->has_said_so = true;
	}
	db_commit(db);
	if (!has_passed)
		pg_usleep(horizon->pause);
	horizon->pause = Min(horizon->pause * 2, LAST_PAUSE);
	return has_passed;
}
