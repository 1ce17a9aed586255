/*
 * trial.c
 *	  Tells whether a session has asked for the library, on a server that does not preload it.
 *
 * The server also loads the library for a furrow index or function, and on 18 to plan any
 * query in a database that has the extension.  That must not start prefetch: without shared
 * memory, sessions cannot share a device's depth.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "tcop/pquery.h"
#include "trial.h"
#include "utils/varlena.h"

static bool
names_library(const char *path)
{
	const char *slash = last_dir_separator(path);
	const char *name = slash != NULL ? slash + 1 : path;

	return strcmp(name, "pg_furrow") == 0 || strcmp(name, "pg_furrow" DLSUFFIX) == 0;
}

static bool
lists_library(const char *setting)
{
	List *paths;
	ListCell *cell;

	if (setting == NULL || !SplitDirectoriesString(pstrdup(setting), ',', &paths))
		return false;
	foreach(cell, paths)
	{
		if (names_library(lfirst(cell)))
			return true;
	}
	return false;
}

/*
 * Is the session starting, with the library among those that it loads?  Later on the
 * lists prove nothing, since a reload of the configuration changes them in every session.
 */
bool
trial_is_configured(void)
{
	return IsInitProcessingMode() && (lists_library(session_preload_libraries_string) ||
									  lists_library(local_preload_libraries_string));
}

/* Takes a utility statement, or NULL. */
bool
trial_is_asked_by(const Node *statement)
{
	return statement != NULL && IsA(statement, LoadStmt) &&
		   names_library(((const LoadStmt *) statement)->filename);
}

/* For _PG_init(): is the library being loaded by the client's LOAD? */
bool
trial_is_being_asked(void)
{
	return ActivePortal != NULL && ActivePortal->stmts != NIL &&
		   trial_is_asked_by(linitial_node(PlannedStmt, ActivePortal->stmts)->utilityStmt);
}
