/*
 * library.h
 *	  Whether the library is loaded, and whether it fits the extension and the files.
 */
#ifndef FURROW_CLI_LIBRARY_H
#define FURROW_CLI_LIBRARY_H

#include "shared/db.h"

typedef enum Preload
{
	PRELOAD_NONE,
	PRELOAD_SESSION, /* sessions such as ours load it when they start */
	PRELOAD_SERVER
} Preload;

/* Something for the DBA to do. */
typedef struct Advice
{
	const char *code; /* for programs; docs/reference.md lists them */
	bool is_broken;
	const char *text;
} Advice;

/* One each for the preload, the extension and the files. */
#define MAX_ADVICE 3

/* A version is NULL if there is no such thing, or we cannot tell. */
typedef struct Library
{
	Preload preload;
	const char *version;		   /* of the library that runs */
	const char *extension_version; /* in this database */
	const char *files_version;	   /* in the control file */
	const char *load_error;		   /* why the extension's functions cannot be called */
	Advice advice[MAX_ADVICE];
	int nadvice;
} Library;

extern Library library_examine(Db *db);
extern bool library_is_whole(const Library *library);
extern bool library_has_function(Db *db, const char *name);

#endif /* FURROW_CLI_LIBRARY_H */
