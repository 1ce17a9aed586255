/*
 * node.c
 *	  The servers that we talk to, and how to reach each.
 */
#include "postgres_fe.h"

#include "common/string.h"
#include "shared/node.h"
#include "shared/options.h"
#include "shared/report.h"

Node coordinator = {.label = "the server"};
int node_count = 1;

static char *coordinator_host;

static bool
is_one_of(const char *word, const char *const *words)
{
	while (*words != NULL && strcmp(word, *words) != 0)
		words++;
	return *words != NULL;
}

static int
index_of_option(const Node *node, const char *keyword)
{
	int i = 0;

	while (i < MAX_NODE_OPTIONS && node->keywords[i] != NULL &&
		   strcmp(node->keywords[i], keyword) != 0)
		i++;
	return i;
}

/* A NULL value leaves the choice to libpq. */
static void
set_option(Node *node, const char *keyword, const char *value)
{
	int i = index_of_option(node, keyword);

	if (i == MAX_NODE_OPTIONS)
		fail(EXIT_REFUSED, "too many connection options");
	node->keywords[i] = pg_strdup(keyword);
	node->values[i] = value != NULL ? pg_strdup(value) : NULL;
}

static const char *
get_option(const Node *node, const char *keyword)
{
	return node->values[index_of_option(node, keyword)];
}

/* libpq's complaint about a connection string quotes it, password and all. */
static void
check_connection_string(const char *dbname)
{
	if (dbname == NULL || (strchr(dbname, '=') == NULL && strstr(dbname, "://") == NULL))
		return;

	PQconninfoOption *parsed = PQconninfoParse(dbname, NULL);
	bool is_valid = parsed != NULL;

	/* A bare @ or / in a password makes part of it a host or a port, which errors would show. */
	for (PQconninfoOption *option = parsed; is_valid && option->keyword != NULL; option++)
	{
		const char *value = option->val != NULL ? option->val : "";

		if (strcmp(option->keyword, "host") == 0)
			is_valid = value[0] == '/' || value[0] == '@' || strchr(value, '@') == NULL;
		else if (strcmp(option->keyword, "port") == 0)
			is_valid = value[strspn(value, "0123456789, ")] == '\0';
	}
	if (!is_valid)
		fail(EXIT_REFUSED,
			 "the connection string or URI is not valid" HINT
			 "In a URI, write special characters as %%40 for @, %%2F for /, and so on.");
	PQconninfoFree(parsed);
}

static PGconn *
connect_as_asked(const char *password)
{
	/* What follows "dbname" overrides a connection string, and what precedes it gives way. */
	const char *pairs[][2] = {
		{"host", options.host},
		{"port", options.port},
		{"user", options.username},
		{"fallback_application_name", "pg_furrow"},
		/* These notice, within a minute, a server that has vanished without a word. */
		{"connect_timeout", getenv("PGCONNECT_TIMEOUT") == NULL ? "30" : NULL},
		{"keepalives_idle", "30"},
		{"keepalives_interval", "10"},
		{"keepalives_count", "3"},
		{"dbname", options.dbname},
		{"password", password},
		{"client_encoding", "UTF8"},
	};
	const char *keywords[lengthof(pairs) + 1] = {0};
	const char *values[lengthof(pairs) + 1] = {0};

	for (size_t i = 0; i < lengthof(pairs); i++)
	{
		keywords[i] = pairs[i][0];
		values[i] = pairs[i][1];
	}
	return PQconnectdbParams(keywords, values, true);
}

static void
remember_coordinator(PGconn *conn)
{
	static const char *const variables[] = {"PGHOST",	  "PGHOSTADDR", "PGPORT",
											"PGDATABASE", "PGPASSWORD", "PGSERVICE"};
	PQconninfoOption *used = PQconninfo(conn);

	for (PQconninfoOption *option = used; option != NULL && option->keyword != NULL; option++)
	{
		if (option->val != NULL)
			set_option(&coordinator, option->keyword, option->val);
	}
	PQconninfoFree(used);
	coordinator_host = pg_strdup(PQhost(conn));

	/* A name or a list may stand for several servers.  A snapshot or a report is of one. */
	if (options.command == EXPORT || options.command == CHECK)
	{
		set_option(&coordinator, "host", PQhost(conn));
		set_option(&coordinator, "hostaddr", PQhostaddr(conn));
		set_option(&coordinator, "port", PQport(conn));
	}

	/* These describe the coordinator.  Above all, its password is not for other servers. */
	for (size_t i = 0; i < lengthof(variables); i++)
		unsetenv(variables[i]);
}

/*
 * Connects as psql would, and keeps the options for all later connections.  The
 * caller checks the status of the result.
 */
PGconn *
node_connect_first(void)
{
	check_connection_string(options.dbname);

	PGconn *conn = connect_as_asked(options.password ? simple_prompt("Password: ", false) : NULL);

	if (PQstatus(conn) != CONNECTION_OK && PQconnectionNeedsPassword(conn) && !options.password &&
		!options.no_password)
	{
		PQfinish(conn);
		conn = connect_as_asked(simple_prompt("Password: ", false));
	}
	if (PQstatus(conn) == CONNECTION_OK)
		remember_coordinator(conn);
	return conn;
}

/* A node that is reached like the coordinator, except for the options named. */
static Node *
add_node(const char *label, const char *const *except)
{
	Node *node = pg_malloc0(sizeof(Node));
	Node *last = &coordinator;

	for (int i = 0; coordinator.keywords[i] != NULL; i++)
	{
		if (!is_one_of(coordinator.keywords[i], except))
			set_option(node, coordinator.keywords[i], coordinator.values[i]);
	}
	node->id = node_count++;
	node->label = label;
	while (last->next != NULL)
		last = last->next;
	last->next = node;
	return node;
}

/* The node of a foreign server, if we have made it already. */
Node *
node_find(const char *server)
{
	Node *node = coordinator.next;

	while (node != NULL && (node->server == NULL || strcmp(node->server, server) != 0))
		node = node->next;
	return node;
}

static bool
means_this_machine(const char *host)
{
	return host == NULL || host[0] == '\0' || host[0] == '/' || host[0] == '@' ||
		   strcmp(host, "localhost") == 0 || strncmp(host, "127.", 4) == 0 ||
		   strcmp(host, "::1") == 0;
}

/* "settings" has the names and values of the server's options and the user mapping's. */
Node *
node_of_server(const char *server, const PGresult *settings)
{
	/* The others are postgres_fdw's own, or name files on the coordinator's machine. */
	static const char *const taken[] = {"host", "hostaddr", "port",	   "dbname",  "service",
										"user", "password", "sslmode", "options", NULL};
	static const char *const not_inherited[] = {
		"host",	   "hostaddr", "port",	  "dbname",
		"service", "password", "options", "target_session_attrs",
		NULL};
	Node *node = add_node(psprintf("server \"%s\"", server), not_inherited);

	node->server = pg_strdup(server);
	for (int i = 0; i < PQntuples(settings); i++)
	{
		if (is_one_of(PQgetvalue(settings, i, 0), taken))
			set_option(node, PQgetvalue(settings, i, 0), PQgetvalue(settings, i, 1));
	}

	/* The coordinator's "localhost" is not ours, unless we share its machine. */
	if (means_this_machine(get_option(node, "host")) &&
		means_this_machine(get_option(node, "hostaddr")) && get_option(node, "service") == NULL &&
		!means_this_machine(coordinator_host))
	{
		set_option(node, "host", coordinator_host);
		set_option(node, "hostaddr", NULL);
	}
	return node;
}

/* Returns the node for a YugabyteDB server in the same cluster, given as host:port. */
Node *
node_of_leader(const char *leader)
{
	const char *colon = strrchr(leader, ':');

	if (colon == NULL)
		return &coordinator;
	for (Node *node = coordinator.next; node != NULL; node = node->next)
	{
		if (strcmp(node->label, leader) == 0)
			return node;
	}

	Node *node = add_node(pg_strdup(leader), (const char *const[]){"hostaddr", NULL});
	size_t bracket = leader[0] == '[' && colon[-1] == ']';

	set_option(node, "host", pnstrdup(leader + bracket, colon - leader - 2 * bracket));
	set_option(node, "port", colon + 1);
	return node;
}
