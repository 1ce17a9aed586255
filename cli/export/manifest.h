/*
 * manifest.h
 *	  The text of a folder's manifest.
 */
#ifndef FURROW_CLI_EXPORT_MANIFEST_H
#define FURROW_CLI_EXPORT_MANIFEST_H

#include "export/file.h"
#include "export/split.h"
#include "shared/manifest_format.h"

#define MANIFEST_START "{\n  \"pg_furrow_manifest\": %d"

extern char *manifest_column_types(Db *db, const char *query);
extern char *manifest_compose(const Split *split, const char *consistency, File **parts);

#endif /* FURROW_CLI_EXPORT_MANIFEST_H */
