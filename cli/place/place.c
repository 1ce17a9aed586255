/*
 * place.c
 *	  pg_furrow place: decides which tablet goes to which server.
 */
#include "postgres_fe.h"

#include "commands.h"
#include "place/leftovers.h"
#include "place/move.h"
#include "place/unique_keys.h"
#include "shared/alter_log.h"
#include "shared/definition.h"
#include "shared/locks.h"
#include "shared/options.h"
#include "shared/report.h"

typedef struct Server
{
	const Node *node;
	int load; /* tablets */
} Server;

/* Where the tablets are, and where they shall be. */
typedef struct Placement
{
	Table *table;
	const Tablet *tablets;	   /* at the start, since each move loads the table's afresh */
	const Node **destinations; /* for each of those */
	int ntablets;
	bool drops_keys;
} Placement;

static PGresult *
describe_database(Db *db)
{
	return db_rows(
		db,
		"SELECT getdatabaseencoding() AS encoding, pg_is_in_recovery() AS is_standby,"
		"    (SELECT extversion FROM pg_extension WHERE extname = 'pg_furrow') AS extension,"
		"    datcollate AS collation,"
		"    concat(extract(epoch FROM pg_postmaster_start_time()), ' ', current_setting('port'),"
		"        ' ', oid) AS identity "
		"FROM pg_database WHERE datname = current_database()",
		NULL);
}

static bool
agree(const PGresult *a, const PGresult *b, const char *column)
{
	return cell_equals(a, 0, column, PQgetvalue(b, 0, PQfnumber(b, column)));
}

/* Text is hashed as its bytes, so in another encoding a key would belong to another tablet. */
static void
compare_databases(const Node *node, const PGresult *theirs, const PGresult *ours)
{
	if (!agree(theirs, ours, "encoding"))
		fail(EXIT_REFUSED, "%s has encoding %s, but this database has %s", node->label,
			 cell_text(theirs, 0, "encoding"), cell_text(ours, 0, "encoding"));
	if (cell_text(theirs, 0, "extension") == NULL)
		fail(EXIT_REFUSED,
			 "%s does not have the extension" HINT "Run CREATE EXTENSION pg_furrow there.",
			 node->label);
	if (!agree(theirs, ours, "extension"))
		fail(EXIT_REFUSED, "%s has version %s of the extension, but this database has %s",
			 node->label, cell_text(theirs, 0, "extension"), cell_text(ours, 0, "extension"));
	if (cell_is_true(theirs, 0, "is_standby"))
		fail(EXIT_REFUSED, "%s is a standby", node->label);
	if (!agree(theirs, ours, "collation"))
		warn("%s has collation %s, but this database has %s, so text may compare differently",
			 node->label, cell_text(theirs, 0, "collation"), cell_text(ours, 0, "collation"));
}

/* Returns them with a NULL node after the last. */
static Server *
find_servers(Db *db)
{
	char **names =
		options.servers != NULL ? split_names(options.servers, "--servers") : (char *[]){NULL};
	size_t most = (options.servers != NULL ? strlen(options.servers) : 0) + 2;
	int count = 0;
	Server *servers = pg_malloc0(sizeof(Server) * most);
	PGresult **databases = pg_malloc(sizeof(PGresult *) * most);

	databases[0] = describe_database(db);
	for (int i = 0; names[i] != NULL; i++, count++)
	{
		const Node *node = servers[i].node = table_node_of_server(db, names[i]);

		if (node == NULL)
			fail(EXIT_REFUSED,
				 "there is no postgres_fdw server \"%s\"" HINT
				 "See CREATE SERVER and CREATE USER MAPPING.",
				 names[i]);

		Db *there = db_open(node, READ_ONLY);

		databases[i + 1] = describe_database(there);
		db_commit(there);
		compare_databases(node, databases[i + 1], databases[0]);
		for (int other = 0; other <= i; other++)
		{
			if (agree(databases[i + 1], databases[other], "identity"))
				fail(EXIT_REFUSED, "%s is the same database as %s", node->label,
					 other > 0 ? servers[other - 1].node->label : "this one");
		}
	}
	if (options.coordinator)
		servers[count].node = &coordinator;
	free(databases);
	return servers;
}

/* Evens out the counts with the fewest moves.  So a rerun finishes, and then changes nothing. */
static const Node **
assign_tablets(const Table *table, Server *servers)
{
	const Node **destinations = pg_malloc0(sizeof(Node *) * table->ntablets);
	int nservers = 1;

	while (servers[nservers].node != NULL)
		nservers++;

	int share = table->ntablets / nservers;
	int extras = table->ntablets % nservers;

	for (int i = 0; i < table->ntablets; i++)
	{
		for (Server *server = servers; server->node != NULL; server++)
		{
			if (server->node != table->tablets[i].node || server->load >= share + (extras > 0))
				continue;
			extras -= server->load++ == share;
			destinations[i] = server->node;
		}
	}
	for (int i = 0; i < table->ntablets; i++)
	{
		Server *lightest = servers;

		if (destinations[i] != NULL)
			continue;
		for (Server *server = servers; server->node != NULL; server++)
			lightest = server->load < lightest->load ? server : lightest;
		lightest->load++;
		destinations[i] = lightest->node;
	}
	return destinations;
}

/* postgres_fdw sends hash_code() to a node only if told that the node has the extension. */
static void
allow_pushdown(Db *db, const Node *node)
{
	PGresult *change = db_rows(
		db,
		"SELECT format('ALTER SERVER %I OPTIONS (%s extensions %L)', srvname,"
		"    CASE WHEN listed IS NULL THEN 'ADD' ELSE 'SET' END, concat_ws(',', nullif(listed, ''), 'pg_furrow')),"
		"    pg_has_role(srvowner, 'USAGE') AS is_owner "
		"FROM pg_foreign_server, LATERAL (SELECT min(option_value) AS listed"
		"    FROM pg_options_to_table(srvoptions) WHERE option_name = 'extensions') o "
		"WHERE srvname = $1 AND coalesce(listed, '') !~ '[[:<:]]pg_furrow[[:>:]]'",
		PARAMS(node->server));

	if (PQntuples(change) > 0 && !cell_is_true(change, 0, "is_owner"))
		fail(EXIT_REFUSED,
			 "%s does not list pg_furrow among its extensions" HINT "Have its owner run: %s;",
			 node->label, PQgetvalue(change, 0, 0));
	if (PQntuples(change) > 0 && !options.dry_run)
		say("adding pg_furrow to the extensions of %s", node->label);
	db_do_each(db, change);
}

static const char *
label_of(const Node *node)
{
	return node == &coordinator ? "the coordinator" : node->label;
}

static Table *
find_table(Db *db)
{
	Table *table = table_find(db, options.table);

	if (!db_has_row(db, "SELECT WHERE pg_has_role($1::regrole, 'USAGE')", PARAMS(table->owner)))
		fail(EXIT_REFUSED, "only the owner of %s can place it", table->name);
	if (!db_has_row(db, "SELECT WHERE has_table_privilege($1::oid, 'UPDATE, DELETE, TRUNCATE')",
					PARAMS(table->oid)))
		fail(EXIT_REFUSED,
			 "cannot place %s because you may not lock it" HINT
			 "That takes the UPDATE, DELETE or TRUNCATE privilege.",
			 table->name);
	table_load_tablets(db, table);
	table_require_tablets(table);
	if (db_has_row(db,
				   "SELECT FROM pg_trigger WHERE tgrelid = $1 AND tgname = '" CAPTURE_TRIGGER "'",
				   PARAMS(table->oid)))
		fail(EXIT_REFUSED, "%s is being converted" HINT "Let pg_furrow convert finish, or undo it.",
			 table->name);
	return table;
}

/* Fails if the table has something that would stop a move, or its clients afterwards. */
static void
refuse_obstacles(Db *db, const Table *table)
{
	char *obstacles = db_value(
		db,
		"SELECT string_agg(chr(10) || '  - ' || obstacle, '') FROM ("
		"    SELECT format('trigger %I ', tgname) || CASE"
		"        WHEN coalesce(tgoldtable, tgnewtable) IS NOT NULL"
		"            THEN 'has a transition table, which a foreign table cannot fill'"
		"        WHEN tgconstraint <> 0 THEN 'is a constraint trigger, which a foreign table cannot have' END"
		"    FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal"
		"    UNION SELECT format('%s depends on constraint %I', pg_describe_object(classid, objid, 0), conname)"
		"    FROM pg_constraint k JOIN pg_depend ON refclassid = k.tableoid AND refobjid = k.oid"
		"    WHERE conrelid = $1 AND contype IN ('p', 'u') AND deptype = 'n') AS obstacles (obstacle)",
		PARAMS(table->oid));

	if (obstacles != NULL)
		fail(EXIT_REFUSED, "cannot place %s:%s", table->name, obstacles);
}

/* Before the first tablet leaves.  Returns whether the parent's unique keys have to go. */
static bool
say_what_is_lost(Db *db, const Table *table)
{
	char *keys = unique_keys_list(db, table);

	say("once it is placed, %s will lose:\n"
		"  - atomic commits and one snapshot across its servers\n"
		"  - updates that wait for each other under READ COMMITTED: the second gets a serialization error\n"
		"  - SKIP LOCKED, foreign keys, ON CONFLICT DO UPDATE, and updates of the key\n"
		"  - its rows in a pg_dump of this database%s%s",
		table->name,
		keys != NULL ? "\n  - its unique keys, which each tablet keeps for itself: " : "",
		keys != NULL ? keys : "");
	if (keys != NULL && !options.drop_primary_key)
		fail(EXIT_REFUSED,
			 "%s cannot keep %s while it is placed" HINT "Allow that with --drop-primary-key.",
			 table->name, keys);
	return keys != NULL;
}

/* Fills in a Placement, and makes every check that can be made before a tablet moves. */
static void
prepare(void *argument)
{
	Placement *placement = argument;
	Db *db = db_open(&coordinator, READ_WRITE);
	Table *table = find_table(db);

	alter_log_refuse_unfinished(db, table);

	Server *servers = find_servers(db);
	const Node **destinations = assign_tablets(table, servers);

	for (int i = 0; i < table->ntablets; i++)
	{
		if (table->tablets[i].node != destinations[i])
			move_check(db, table, &table->tablets[i], destinations[i]);
	}
	*placement = (Placement){table, table->tablets, destinations, table->ntablets, false};
	if (options.servers != NULL)
		refuse_obstacles(db, table);
	if (!table->is_placed && options.servers != NULL)
		placement->drops_keys = say_what_is_lost(db, table);
	for (const Server *server = servers; server->node != NULL; server++)
	{
		if (server->node != &coordinator)
			allow_pushdown(db, server->node);
	}
	(options.dry_run ? db_rollback : db_commit)(db);
}

static void
drop_unique_keys(void *table)
{
	Db *guard = leftovers_keep_others_out(table);

	unique_keys_hand_down(table);
	db_commit(guard);
}

/*
 * Autovacuum analyzes neither a foreign table nor a parent, and joins are planned by the
 * parent's.
 */
static void
analyze(void *name)
{
	Db *db = db_open(&coordinator, READ_WRITE);

	(void) db_users_statement(db, psprintf("ANALYZE %s", (const char *) name));
	db_commit(db);
}

static void
tidy_up(void *argument)
{
	Table *table = argument;
	Db *guard = leftovers_keep_others_out(table);
	Db *db = db_open(&coordinator, READ_ONLY);

	table_load_tablets(db, table);
	db_commit(db);
	leftovers_drop_everywhere(table);
	unique_keys_restore(table);
	db_commit(guard);
}

static void
undo(void *unused)
{
	Db *db = db_open(&coordinator, READ_ONLY);
	Table *table = find_table(db);

	db_commit(db);
	if (options.dry_run)
		printf("would remove what an interrupted move of %s has left\n", table->name);
	else
		tidy_up(table);
}

static void
move_tablets(const Placement *placement)
{
	int moves = 0;

	for (int i = 0; i < placement->ntablets; i++)
	{
		const Tablet *tablet = &placement->tablets[i];
		const Node *node = placement->destinations[i];

		if (tablet->node == node)
			continue;
		moves++;
		if (options.dry_run)
		{
			printf("would move %s to %s\n", tablet->name, label_of(node));
			continue;
		}
		say("moved %s to %s: " INT64_FORMAT " rows", tablet->name, label_of(node),
			move_tablet(placement->table, tablet, node));
		if (node != &coordinator)
			db_retry("ANALYZE", RETRY_ALL, analyze, tablet->name);
	}
	if (moves == 0)
		say("every tablet is in its place");
}

void
place_command(void)
{
	Placement placement;

	if (options.undo)
	{
		db_retry("tidying up", locks_retry_reasons(), undo, NULL);
		return;
	}
	db_retry("the start of the placement", RETRY_AT_START, prepare, &placement);

	Table *table = placement.table;

	if (placement.drops_keys && !options.dry_run)
		db_retry("dropping the unique keys", locks_retry_reasons(), drop_unique_keys, table);
	move_tablets(&placement);
	if (options.dry_run)
		return;
	db_retry("tidying up", locks_retry_reasons(), tidy_up, table);
	db_retry("ANALYZE", RETRY_ALL, analyze, table->name);
	if (table->is_placed)
		say("rows of %s are on the nodes, and pg_dump of this database holds none of those: back up each node",
			table->name);
}
