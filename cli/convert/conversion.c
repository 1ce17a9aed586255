/*
 * conversion.c
 *	  A conversion, and the record of how far it has come.
 *
 * All that a conversion makes lies beside the table, belongs to its owner, and has a
 * name that begins with furrow_convert_ and the OID that the table had at the start.
 * The table "..._state" has one row.  It names the table as a regclass, which
 * survives a new name, a restore and pg_upgrade.
 *
 * Only one process may work on a conversion, and we cannot tell whether the last
 * one is dead.  So the newest writes its token into the state, and each
 * transaction begins by looking for its own.
 */
#include "postgres_fe.h"

#include "convert/conversion.h"
#include "shared/catch_up.h"
#include "shared/definition.h"
#include "shared/horizon.h"
#include "shared/locks.h"
#include "shared/options.h"
#include "shared/report.h"

#define PREFIX "furrow_convert_"
#define STATE_SUFFIX "_state"
#define STATE_COMMENT "pg_furrow conversion, format "
#define STATE_FORMAT "1"

static char *runner;

static void
name_tables(Conversion *conversion, const char *schema, char *bare_prefix)
{
	char *prefix = conversion->prefix = psprintf("%s.%s", schema, bare_prefix);

	conversion->bare_prefix = bare_prefix;
	conversion->state = psprintf("%s" STATE_SUFFIX, prefix);
	conversion->copy = psprintf("%s_copy", prefix);
	conversion->slices = psprintf("%s_slices", prefix);
	conversion->foreign_keys = psprintf("%s_foreign_keys", prefix);
}

/* Only those of the table's owner count, or the one whose trigger is on the table. */
static PGresult *
list_states(Db *db, const Table *table)
{
	return db_rows(
		db,
		"SELECT relnamespace::regnamespace AS schema, prefix, substr(comment, length($3) + 1) AS format "
		"FROM pg_class c, substring(relname FROM '^(" PREFIX "[0-9]+)" STATE_SUFFIX "$') prefix,"
		"    obj_description(c.oid, 'pg_class') comment "
		"WHERE prefix IS NOT NULL AND relkind = 'r' AND starts_with(comment, $3)"
		"    AND has_table_privilege(c.oid, 'SELECT') AND (relowner = $2::regrole OR EXISTS ("
		"        SELECT FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = $1"
		"            AND pronamespace = relnamespace AND starts_with(proname, prefix || '_')))",
		PARAMS(table->oid, table->owner, STATE_COMMENT));
}

static bool
read_state(Db *db, Conversion *conversion)
{
	PGresult *state =
		db_rows(db, psprintf("SELECT * FROM %s WHERE relation = $1::oid", conversion->state),
				PARAMS(conversion->table->oid));
	bool found = PQntuples(state) > 0;

	if (found)
	{
		conversion->phase = (Phase) cell_number(state, 0, "phase");
		conversion->layout.tablets = (int) cell_number(state, 0, "tablets");
		conversion->layout.partition_by = cell_text(state, 0, "partition_by");
	}
	PQclear(state);
	return found;
}

/*
 * Finds the table of the command line, and its conversion.  Of the layout, only the
 * number of tablets and their partition key are filled in, and only if there is one.
 */
Conversion *
conversion_find(Db *db)
{
	Conversion *conversion = pg_malloc0(sizeof(Conversion));
	Table *table = conversion->table = table_find(db, options.table);

	if (!db_has_row(db, "SELECT WHERE pg_has_role($1::regrole, 'USAGE')", PARAMS(table->owner)))
		fail(EXIT_REFUSED, "only the owner of %s can convert it", table->name);
	if (runner == NULL)
		runner = db_value(db, "SELECT gen_random_uuid()", NULL);
	table_load_tablets(db, table);
	db_do(db, "SET LOCAL row_security = off");

	PGresult *states = list_states(db, table);

	for (int i = 0; i < PQntuples(states); i++)
	{
		name_tables(conversion, cell_text(states, i, "schema"), cell_text(states, i, "prefix"));
		if (!cell_equals(states, i, "format", STATE_FORMAT))
			fail(EXIT_REFUSED,
				 "%s is not in format " STATE_FORMAT HINT
				 "Use the version of pg_furrow that began the conversion.",
				 conversion->state);
		if (read_state(db, conversion))
			return conversion;
	}
	name_tables(conversion, table->schema, psprintf(PREFIX "%s", table->oid));
	return conversion;
}

static void
create_table(Db *db, const Conversion *conversion, const char *name, const char *columns)
{
	db_do(db, "CREATE TABLE %s (%s) USING heap; ALTER TABLE %s OWNER TO %s", name, columns, name,
		  conversion->table->owner);
	definition_revoke_all(db, name);
}

/* The caller makes the copy in the same transaction, and has a lock on the table. */
void
conversion_create(Db *db, Conversion *conversion)
{
	const Layout *layout = &conversion->layout;

	create_table(db, conversion, conversion->state,
				 "relation regclass, tablets int, partition_by text, runner text, phase int,"
				 "fingerprint text, built_indexes oid[] DEFAULT '{}'");
	create_table(db, conversion, conversion->slices,
				 "slice int, heap regclass, fingerprint text, first_block int8, end_block int8");
	create_table(db, conversion, conversion->foreign_keys,
				 "relation regclass, name text, comment text");
	db_do(db, "COMMENT ON TABLE %s IS '" STATE_COMMENT STATE_FORMAT "'", conversion->state);
	PQclear(db_rows(db, psprintf("INSERT INTO %s VALUES ($1, $2, $3, $4)", conversion->state),
					PARAMS(conversion->table->oid, psprintf("%d", layout->tablets),
						   layout->partition_by, runner)));
	conversion_advance(db, conversion, PHASE_CREATED);
}

/* Waits for any other process's transaction, and makes its next one fail. */
void
conversion_take_over(Db *db, const Conversion *conversion)
{
	db_do(db, "LOCK TABLE %s IN EXCLUSIVE MODE; UPDATE %s SET runner = '%s'", conversion->state,
		  conversion->state, runner);
}

/* Fails if another process has taken over, and otherwise keeps it out until the commit. */
void
conversion_check_runner(Db *db, const Conversion *conversion)
{
	char *query = psprintf("SELECT FROM %s WHERE runner = $1", conversion->state);

	db_do(db, "LOCK TABLE %s IN ROW SHARE MODE", conversion->state);
	if (!db_has_row(db, query, PARAMS(runner)))
		fail(EXIT_SERVER, "another pg_furrow has taken over the conversion of %s",
			 conversion->table->name);
	db_use_portable_formats(db);
	catch_up_write_steadily(db);
	free(query);
}

/* Likewise, and returns false if the table has been altered since the copy was made. */
bool
conversion_is_current(Db *db, const Conversion *conversion)
{
	conversion_check_runner(db, conversion);
	return db_has_row(db, psprintf("SELECT FROM %s WHERE fingerprint = $1", conversion->state),
					  PARAMS(definition_fingerprint(db, conversion->table->oid)));
}

/* Begins a transaction that reads the table.  Returns NULL if that has been altered. */
Db *
conversion_open_to_read(const Conversion *conversion, const char *mode)
{
	Db *db = db_open(&coordinator, mode);

	/* Both locks come before the snapshot.  The second fails if the table has a new name. */
	db_do(db, "LOCK TABLE %s IN ROW SHARE MODE", conversion->state);
	if (db_users_error(
			db, psprintf("LOCK TABLE %s IN ACCESS SHARE MODE", conversion->table->name)) == NULL &&
		conversion_is_current(db, conversion))
		return db;
	db_rollback(db);
	return NULL;
}

/*
 * Records a phase, and the table as it is now: the caller has found it current, and
 * has kept it locked.
 */
void
conversion_advance(Db *db, Conversion *conversion, Phase phase)
{
	const Table *table = conversion->table;

	PQclear(db_rows(
		db,
		psprintf("UPDATE %s SET phase = %d, relation = $1, fingerprint = $2", conversion->state,
				 phase),
		PARAMS(table->name, phase == PHASE_SWAPPED ? "" : definition_fingerprint(db, table->oid))));
	conversion->phase = phase;
}

/* Drops all that the conversion has made, and that has not become the table. */
void
conversion_remove(Conversion *conversion)
{
	Db *db = db_open(&coordinator, READ_WRITE);

	locks_take(db, capture_tables(db, conversion->prefix), LOCK_OUT_EVERYONE);
	conversion_check_runner(db, conversion);
	capture_drop(db, conversion->prefix);
	db_commit(db);

	/* Without the trigger the table has another fingerprint, so nobody would resume from here. */
	db = db_open(&coordinator, READ_WRITE);
	conversion_check_runner(db, conversion);
	db_do(db, "DROP TABLE IF EXISTS %s, %s, %s, %s" HORIZON_SUFFIX ", %s", conversion->copy,
		  conversion->slices, conversion->foreign_keys, conversion->prefix, conversion->state);
	db_commit(db);
	conversion->phase = PHASE_NONE;
}
