/*
 * settings.h
 *	  The settings that switch a part of pg_furrow off.
 */
#ifndef FURROW_CLI_SETTINGS_H
#define FURROW_CLI_SETTINGS_H

#include "check/library.h"

/* If all three places are NULL, the value is the server's, or our connection's own. */
typedef struct Setting
{
	const char *name;
	const char *value;
	const char *role, *database, *tablespace; /* quoted */
	bool is_from_client;					  /* as through PGOPTIONS */
	const char *effect;
} Setting;

typedef struct Settings
{
	Setting *items;
	int count;
} Settings;

extern Settings settings_examine(Db *db, Preload preload);

#endif /* FURROW_CLI_SETTINGS_H */
