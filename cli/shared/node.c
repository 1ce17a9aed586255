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

/* A name or a list may stand for several servers.  This keeps to the one that answered. */
static void
keep_to_server(Node *node, const PGconn *conn)
{
	set_option(node, "host", PQhost(conn));
	set_option(node, "hostaddr", PQhostaddr(conn));
	set_option(node, "port", PQport(conn));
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

	/* A snapshot or a report is of one server. */
	if (options.command == EXPORT || options.command == CHECK || options.command == COMPARE)
		keep_to_server(&coordinator, conn);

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

/* Does a URI have a bare @ in its path?  Then a / in the password has ended the host early. */
static bool
has_password_in_path(const char *conninfo)
{
	if (strncmp(conninfo, "postgres://", 11) != 0 && strncmp(conninfo, "postgresql://", 13) != 0)
		return false;

	const char *path = strchr(strstr(conninfo, "://") + 3, '/');

	return path != NULL && path[strcspn(path, "@?")] == '@';
}

/*
 * Sets the options that a connection string, a URI or a database's name gives.  It
 * refuses the slips that would make a password part of a name, which errors show.
 */
static void
parse_conninfo(Node *given, const char *conninfo)
{
	bool is_name = strchr(conninfo, '=') == NULL && strstr(conninfo, "://") == NULL;
	bool is_valid = is_name ? strchr(conninfo, '@') == NULL : !has_password_in_path(conninfo);

	check_connection_string(conninfo);

	PQconninfoOption *parsed = is_name ? NULL : PQconninfoParse(conninfo, NULL);

	if (is_name)
		set_option(given, "dbname", conninfo);
	for (PQconninfoOption *option = parsed; option != NULL && option->keyword != NULL; option++)
	{
		if (option->val == NULL)
			continue;
		set_option(given, option->keyword, option->val);
		if (strstr(option->keyword, "password") == NULL)
			is_valid &= !strstr(option->val, "password=") && !strstr(option->val, "://");
	}
	PQconninfoFree(parsed);
	if (!is_valid)
		fail(EXIT_REFUSED,
			 "the connection string or URI is not valid" HINT
			 "Put blanks between options. In a URI, write %%40 for @ and %%2F for /.");
}

/* The coordinator's options that do not carry over to a server with the given ones. */
static const char *const *
not_inherited_by(const Node *given)
{
	static const char *const names[] = {
		"port", "host", "hostaddr", "password", "service", "options", "target_session_attrs", NULL};

	/* Ours would override those in the service's file. */
	if (get_option(given, "service") != NULL)
		return coordinator.keywords;
	if (get_option(given, "host") != NULL || get_option(given, "hostaddr") != NULL)
		return names;
	if (get_option(given, "port") != NULL || get_option(given, "user") != NULL)
		return &names[3]; /* the same machine */
	return &names[4];	  /* the same server and role, so the same password */
}

/*
 * Makes a node of a second server that the user has named, and connects to it.  What
 * "conninfo" leaves out is as for the coordinator.  The caller checks the status.
 */
PGconn *
node_connect_other(const char *conninfo, const Node **other)
{
	static Node given;

	parse_conninfo(&given, conninfo);

	Node *node = add_node("the other server", not_inherited_by(&given));

	*other = node;
	node->is_unrelated = true;
	for (int i = 0; given.keywords[i] != NULL; i++)
		set_option(node, given.keywords[i], given.values[i]);
	set_option(node, "fallback_application_name", "pg_furrow");
	set_option(node, "client_encoding", "UTF8");

	PGconn *conn = PQconnectdbParams(node->keywords, node->values, false);

	if (PQstatus(conn) != CONNECTION_OK && PQconnectionNeedsPassword(conn) && !options.no_password)
	{
		PQfinish(conn);
		set_option(node, "password", simple_prompt("Password for the other server: ", false));
		conn = PQconnectdbParams(node->keywords, node->values, false);
	}
	if (PQstatus(conn) == CONNECTION_OK)
		keep_to_server(node, conn);
	return conn;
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
