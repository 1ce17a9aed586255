/*
 * place.c
 *	  pg_furrow place: decides which tablet goes to which server.
 */
#include "postgres_fe.h"

#include "commands.h"
#include "place/unused_copy.h"
#include "place/move.h"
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
	const Node **destinations; /* for each tablet */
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
	char **names = split_names(options.servers, "--servers");
	size_t most = strlen(options.servers) + 1;
	Server *servers = pg_malloc0(sizeof(Server) * most);
	PGresult **databases = pg_malloc(sizeof(PGresult *) * most);

	databases[0] = describe_database(db);
	for (int i = 0; names[i] != NULL; i++)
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

/* Statistics come after the moves, which then block writes for less long. */
static void
finish_placement(void *argument)
{
	const Table *table = argument;

	unused_copy_drop_all(table);

	Db *db = db_open(&coordinator, READ_WRITE);

	db_do_each(db, db_rows(db,
						   "SELECT format('ANALYZE %s', tablet) FROM furrow.tablets "
						   "WHERE parent = $1::oid AND server IS NOT NULL AND size IS NULL",
						   PARAMS(table->oid)));
	db_commit(db);
}

/* Fills in a Placement, and makes every check that can be made before a tablet moves. */
static void
prepare(void *argument)
{
	Placement *placement = argument;
	Db *db = db_open(&coordinator, READ_WRITE);
	Table *table = table_find(db, options.table);

	if (!db_has_row(db, "SELECT WHERE pg_has_role($1::regrole, 'USAGE')", PARAMS(table->owner)))
		fail(EXIT_REFUSED, "only the owner of %s can place it", table->name);
	table_load_tablets(db, table);
	table_require_tablets(table);

	Server *servers = find_servers(db);
	const Node **destinations = assign_tablets(table, servers);

	for (int i = 0; i < table->ntablets; i++)
	{
		if (table->tablets[i].node != destinations[i])
			move_check(db, table, &table->tablets[i], destinations[i]);
	}
	for (const Server *server = servers; server->node != NULL; server++)
		allow_pushdown(db, server->node);
	(options.dry_run ? db_rollback : db_commit)(db);
	*placement = (Placement){table, destinations};
}

void
place_command(void)
{
	Placement placement;

	db_retry("the start of the placement", RETRY_AT_START, prepare, &placement);

	Table *table = placement.table;
	const Node **destinations = placement.destinations;
	int moves = 0;

	/* Each move loads the tablets afresh. */
	const Table before = *table;

	for (int i = 0; i < before.ntablets; i++)
	{
		const Tablet *tablet = &before.tablets[i];

		if (tablet->node == destinations[i])
			continue;
		moves++;
		if (options.dry_run)
			printf("would move %s to %s\n", tablet->name, destinations[i]->label);
		else
			say("moved %s to %s: " INT64_FORMAT " rows", tablet->name, destinations[i]->label,
				move_tablet(table, tablet, destinations[i]));
	}

	if (moves == 0)
		say("every tablet is in its place");
	if (options.dry_run)
		return;
	db_retry("tidying up", RETRY_ALL, finish_placement, table);
	say("the rows of %s are on the nodes, and pg_dump of this database holds none of them: back up each node",
		table->name);
}
