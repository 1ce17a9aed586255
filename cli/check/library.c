/*
 * library.c
 *	  Whether the library is loaded, and whether it fits the extension and the files.
 *
 * An ordinary role may not read shared_preload_libraries, and what that lists
 * need not be what is running.  So we go by the settings that the library
 * defines as it loads, which everyone can see.
 */
#include "postgres_fe.h"

#include "check/library.h"

/* Every release defines this setting. */
#define SIGN_OF_LIBRARY "furrow.prefetch"

/* This one exists only if the postmaster has loaded the library. */
#define SIGN_OF_SERVER "furrow.queue_marks"

/* The first release lacks this one, and is the only one without library_version(). */
#define SIGN_OF_LATER_RELEASE "furrow.max_prefetch_reads"
#define FIRST_RELEASE "0.1.0"

#define OLDEST_POSTGRES 15

/*
 * Is this setting defined, and not just a placeholder?  SHOW is not planned, and
 * so cannot load the library.  On PostgreSQL 18 a query on pg_settings can,
 * because the planner consults every index method.
 */
static bool
is_defined(Db *db, const char *name)
{
	PGresult *all = db_rows(db, "SHOW ALL", NULL);
	bool found = false;

	for (int i = 0; i < PQntuples(all); i++)
		found |= cell_equals(all, i, "name", name);
	PQclear(all);
	return found;
}

static Preload
find_preload(Db *db)
{
	if (is_defined(db, SIGN_OF_SERVER))
		return PRELOAD_SERVER;
	if (!is_defined(db, SIGN_OF_LIBRARY))
		return PRELOAD_NONE;

	/* A pooler's backend may have loaded it for an earlier client.  Rule that out if we may. */
	return db_has_row(db,
					  "SELECT FROM pg_settings "
					  "WHERE name IN ('session_preload_libraries', 'local_preload_libraries') "
					  "HAVING count(*) = 2 AND NOT bool_or(setting ~ 'pg_furrow')",
					  NULL)
			   ? PRELOAD_NONE
			   : PRELOAD_SESSION;
}

/* Does the extension have a function of this name that we may call? */
bool
library_has_function(Db *db, const char *name)
{
	return db_has_row(
		db,
		"SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace"
		"    JOIN pg_depend d ON (classid, objid, deptype) = (p.tableoid, p.oid, 'e')"
		"    JOIN pg_extension e ON e.oid = refobjid "
		"WHERE extname = 'pg_furrow' AND nspname = 'furrow' AND proname = $1"
		"    AND has_schema_privilege(n.oid, 'USAGE') AND has_function_privilege(p.oid, 'EXECUTE')",
		PARAMS(name));
}

/* Calls a function of the extension, which loads the library if nothing else has. */
static void
find_version(Db *db, Library *library)
{
	char *error = NULL;

	if (library_has_function(db, "library_version"))
	{
		PGresult *answer = db_users_try(db, "SELECT furrow.library_version() AS version", &error);

		if (answer != NULL)
			library->version = cell_text(answer, 0, "version");
		PQclear(answer);
	}
	else if (library_has_function(db, "hash_code"))
		PQclear(db_users_try(db, "SELECT furrow.hash_code(0)", &error));

	if (is_defined(db, SIGN_OF_LIBRARY) && !is_defined(db, SIGN_OF_LATER_RELEASE))
		library->version = FIRST_RELEASE;
	else
		library->load_error = error;
}

/* Compares two versions number by number.  An unknown one is not older than any. */
static bool
is_older(const char *version, const char *than)
{
	if (version == NULL || than == NULL)
		return false;
	for (;;)
	{
		char *rest, *than_rest;
		long number = strtol(version, &rest, 10);
		long than_number = strtol(than, &than_rest, 10);

		if (number != than_number || *rest != '.' || *than_rest != '.')
			return number < than_number;
		version = rest + 1;
		than = than_rest + 1;
	}
}

static void
advise(Library *library, const char *code, bool is_broken, const char *text)
{
	Assert(library->nadvice < MAX_ADVICE);
	library->advice[library->nadvice++] = (Advice){code, is_broken, text};
}

static void
advise_on_preload(Library *library)
{
	if (library->preload == PRELOAD_SERVER || library->files_version == NULL)
		return;
	if (library->preload == PRELOAD_NONE)
		advise(library, "not_preloaded", false,
			   "Nothing is read ahead. Add pg_furrow to shared_preload_libraries and restart, or "
			   "try it without a restart through session_preload_libraries.");
	else if (library->version != NULL && strcmp(library->version, FIRST_RELEASE) == 0)
		advise(library, "not_preloaded", false,
			   "Nothing is read ahead, because this release must be in shared_preload_libraries.");
	else
		advise(library, "sessions_only", false,
			   "Such sessions prefetch. Convoys and the server-wide views need "
			   "shared_preload_libraries.");
}

static void
advise_on_extension(Library *library)
{
	if (library->load_error != NULL)
		advise(library, "cannot_load", true,
			   psprintf("The extension's functions fail: %s", library->load_error));
	else if (is_older(library->version, library->extension_version))
		advise(library, "library_too_old", true,
			   psprintf("The library is older than the extension. Install release %s or later, and "
						"restart the server.",
						library->extension_version));
	else if (is_older(library->extension_version, library->files_version))
		advise(library, "update_available", false,
			   "The newer functions and views need ALTER EXTENSION pg_furrow UPDATE, once the "
			   "installed library is the one that runs.");
}

static void
advise_on_files(Library *library, int server_version)
{
	bool is_needed = library->preload != PRELOAD_NONE || library->extension_version != NULL;

	if (library->files_version == NULL && is_needed)
		advise(library, "files_missing", true,
			   "The server uses pg_furrow, but does not have its files. Install them before it "
			   "next starts.");
	else if (library->files_version == NULL && server_version < OLDEST_POSTGRES * 10000)
		advise(library, "server_too_old", false,
			   psprintf("pg_furrow needs PostgreSQL %d or later.", OLDEST_POSTGRES));
	else if (is_older(library->files_version, library->extension_version))
		advise(library, "files_too_old", true,
			   "The installed files are older than the extension in this database.");
	else if (is_older(library->version, library->files_version))
		advise(
			library, "restart_pending", false,
			psprintf("Release %s takes effect when the server restarts.", library->files_version));
}

/* Can the library be loaded, with all the functions that the extension declares? */
bool
library_is_whole(const Library *library)
{
	return library->load_error == NULL && !is_older(library->version, library->extension_version);
}

/* The connection must be new, and its transaction must not have run a query yet. */
Library
library_examine(Db *db)
{
	Library library = {.preload = find_preload(db)};

	library.extension_version =
		db_value(db, "SELECT extversion FROM pg_extension WHERE extname = 'pg_furrow'", NULL);
	library.files_version = db_value(
		db, "SELECT default_version FROM pg_available_extensions WHERE name = 'pg_furrow'", NULL);
	find_version(db, &library);

	advise_on_preload(&library);
	advise_on_extension(&library);
	advise_on_files(&library, PQserverVersion(db->conn));
	return library;
}
