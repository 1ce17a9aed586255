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
 */
#include "postgres_fe.h"

#include "shared/horizon.h"
#include "shared/report.h"

/* The pause between two looks doubles from the first to the last, in microseconds. */
#define FIRST_PAUSE 10000
#define LAST_PAUSE 1000000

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

	warn("waiting for older transactions to end%s%s", who != NULL ? ": " : "",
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

	if (has_passed)
		db_do(db, "DROP TABLE %s", horizon->table);
	else if (horizon->pause == LAST_PAUSE && !horizon->has_warned)
	{
		say_who_is_awaited(db, horizon);
		horizon->has_warned = true;
	}
	db_commit(db);
	if (!has_passed)
		pg_usleep(horizon->pause);
	horizon->pause = Min(horizon->pause * 2, LAST_PAUSE);
	return has_passed;
}
