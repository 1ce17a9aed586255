/*
 * settings.c
 *	  The settings that switch a part of pg_furrow off.
 *
 * They are listed even where the library is not loaded, since they would apply
 * once it is.
 */
#include "postgres_fe.h"

#include "check/settings.h"

/* ALTER ROLE keeps a value as it was typed, so these know the spellings that the server takes. */
#define IS_OFF "value ~* '^(off?|no?|f|fa|fal|fals|false|0)$'"
#define IS_ON "value ~* '^(on|y|ye|yes|t|tr|tru|true|1)$'"
#define IS_ZERO "value ~ '^ *[-+]?[0.]+ *([kMGT]?B)? *$'"

#define IS_DIRECT "value ~* 'data'"
#define IO_METHOD "current_setting('io_method', true)"

/* MaxBackends, to within the one or two special workers, times MIN_BUFFERS_PER_BACKEND. */
#define LEAST_BUFFERS                                                                              \
	"4 * (current_setting('max_connections')::int + current_setting('max_wal_senders')::int +"     \
	"    current_setting('max_worker_processes')::int + 1 +"                                       \
	"    coalesce(current_setting('autovacuum_worker_slots', true),"                               \
	"        current_setting('autovacuum_max_workers'))::int)"

typedef struct Rule
{
	const char *name;
	const char *condition; /* SQL, on the text "value" */
	const char *effect;
} Rule;

static const Rule rules[] = {
	{"furrow.prefetch", IS_OFF, "no prefetch"},
	{"furrow.prefetch_depth", IS_ZERO, "no prefetch"},
	{"furrow.max_prefetch_reads", "value = '1'", "each session has only one read in flight"},
	{"furrow.convoy", IS_OFF, "no convoys"},
	{"furrow.convoy_wait_fraction", IS_ZERO, "the scans of a convoy do not wait for each other"},
	{"furrow.index_cache_size", IS_ZERO, "lookups in furrow indexes read more pages"},
	{"effective_io_concurrency", IS_ZERO, "nothing is read ahead"},
	{"zero_damaged_pages", IS_ON, "nothing is read ahead"},
	{"ignore_checksum_failure", IS_ON, "nothing is read ahead"},
	{"synchronize_seqscans", IS_OFF, "no convoys"},
	{"debug_io_direct", IS_DIRECT " AND " IO_METHOD " IS NULL",
	 "nothing is read ahead before PostgreSQL 18"},
	{"debug_io_direct", IS_DIRECT " AND " IO_METHOD " = 'sync'",
	 "under io_method = sync, only neighbouring blocks gain"},
	{"shared_buffers", "pg_size_bytes(value) / current_setting('block_size')::int < " LEAST_BUFFERS,
	 "no prefetch with fewer than four buffers for each possible backend"},
	{"default_transaction_isolation", "lower(value) = 'serializable'",
	 "most joins and hash indexes get no prefetch"},
	{"old_snapshot_threshold", "value <> '-1'", "most joins and hash indexes get no prefetch"},
};

/* The value for a role or a database replaces the server's list, and does not add to it. */
static const Rule session_preload_rule = {
	"session_preload_libraries", "value !~ 'pg_furrow' AND coalesce(role, database) IS NOT NULL",
	"the library is not loaded"};

/*
 * Every place that gives the setting $1 a value.  Our session's value stands for
 * the server's, unless it comes from one of the other places.
 */
#define PLACES                                                                                     \
	"WITH stored AS ("                                                                             \
	"    SELECT substr(entry, length($1) + 2) AS value, rolname, datname"                          \
	"    FROM pg_db_role_setting LEFT JOIN pg_roles r ON r.oid = setrole"                          \
	"        LEFT JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) entry"              \
	"    WHERE lower(split_part(entry, '=', 1)) = $1),"                                            \
	"ours AS ("                                                                                    \
	"    SELECT EXISTS (SELECT FROM pg_settings WHERE name = $1 AND source = 'client')"            \
	"        AS is_from_client),"                                                                  \
	"place (value, role, database, tablespace, is_from_client) AS ("                               \
	"    SELECT current_setting($1, true), NULL, NULL, NULL, is_from_client FROM ours"             \
	"    WHERE $1 <> 'session_preload_libraries' AND (is_from_client OR NOT EXISTS ("              \
	"        SELECT FROM stored WHERE coalesce(rolname = session_user, true)"                      \
	"            AND coalesce(datname = current_database(), true)))"                               \
	"    UNION ALL"                                                                                \
	"    SELECT value, quote_ident(rolname), quote_ident(datname), NULL, false FROM stored"        \
	"    UNION ALL"                                                                                \
	"    SELECT option_value, NULL, NULL, quote_ident(spcname), false"                             \
	"    FROM pg_tablespace, pg_options_to_table(spcoptions) WHERE option_name = $1) "

static void
apply_rule(Db *db, const Rule *rule, Settings *settings)
{
	char *sql =
		psprintf(PLACES "SELECT * FROM place WHERE %s "
						"ORDER BY tablespace NULLS FIRST, database NULLS FIRST, role NULLS FIRST",
				 rule->condition);
	PGresult *found = db_rows(db, sql, PARAMS(rule->name));

	for (int i = 0; i < PQntuples(found); i++)
	{
		settings->items = pg_realloc(settings->items, sizeof(Setting) * (settings->count + 1));
		settings->items[settings->count++] = (Setting){
			.name = rule->name,
			.value = cell_text(found, i, "value"),
			.role = cell_text(found, i, "role"),
			.database = cell_text(found, i, "database"),
			.tablespace = cell_text(found, i, "tablespace"),
			.is_from_client = cell_is_true(found, i, "is_from_client"),
			.effect = rule->effect,
		};
	}
	PQclear(found);
	free(sql);
}

Settings
settings_examine(Db *db, Preload preload)
{
	Settings settings = {0};

	for (size_t i = 0; i < lengthof(rules); i++)
		apply_rule(db, &rules[i], &settings);
	if (preload == PRELOAD_SESSION)
		apply_rule(db, &session_preload_rule, &settings);
	return settings;
}
