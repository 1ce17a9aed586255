/*
 * manifest.h
 *	  What a folder's manifest says.
 */
#ifndef FURROW_CLI_IMPORT_MANIFEST_H
#define FURROW_CLI_IMPORT_MANIFEST_H

#include <sys/stat.h>

#include "shared/db.h"
#include "shared/options.h"

typedef struct Part
{
	char *name;
	char *path;
	int64 rows;
	int64 bytes;
	char *promised_sha256; /* or NULL */
	int start;			   /* the hash codes that its rows lie within */
	int end;

	/* From verify_files(). */
	char *sha256;
	bool is_edited; /* it differs from the manifest, and --no-verify allows that */
	struct stat status;
} Part;

/* The files of one table or query. */
typedef struct Export
{
	char *table;	/* as in SQL, or NULL for a query */
	char **columns; /* not quoted, with a NULL after the last; NULL if the manifest has none */
	char **types;	/* of those columns, or NULL */
	char *hash_key; /* or NULL */
	Part *parts;	/* in the order of their names */
	int nparts;
} Export;

typedef struct Manifest
{
	Format format;
	const char *format_name;
	Compression compression;
	char *encoding; /* the server's name for it */
	bool has_header;
	Export *exports;
	int nexports;
} Manifest;

extern Manifest manifest;

extern void manifest_read(Db *db);
extern Part *manifest_find_part(const Export *export, const char *name);

#endif /* FURROW_CLI_IMPORT_MANIFEST_H */
