/*
 * folder.c
 *	  An export as a folder: a file for each piece, and a manifest.
 *
 * The manifest is the export: it comes last, by one rename, and lists the files
 * that belong.  Their names are new for every export, so an earlier one stays
 * whole until that rename, and only then loses its files.
 */
#include "postgres_fe.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "folder.h"
#include "lib/stringinfo.h"
#include "options.h"
#include "report.h"

#define MANIFEST "manifest.json"
#define MANIFEST_VERSION 1
#define MANIFEST_START "{\n  \"pg_furrow_manifest\": %d"
#define PART_PATTERN "part-[0-9]*-[0-9]*-[0-9][0-9][0-9][0-9][0-9]*.*"
#define ALL_MAY_USE 0777

static DIR *folder; /* kept open, for its lock */

bool
folder_is_wanted(void)
{
	struct stat status;

	return options.output != NULL &&
		   (options.output[strlen(options.output) - 1] == '/' ||
			(stat(options.output, &status) == 0 && S_ISDIR(status.st_mode)));
}

static char *
path_of(const char *name)
{
	bool has_slash = options.output[strlen(options.output) - 1] == '/';

	return psprintf("%s%s%s", options.output, has_slash ? "" : "/", name);
}

/* A part, or what a killed export has left behind. */
static bool
is_ours(const char *name)
{
	return fnmatch(PART_PATTERN, name, 0) == 0 ||
		   fnmatch(MANIFEST ".*" PARTIAL_SUFFIX, name, 0) == 0;
}

static void
check_earlier_manifest(void)
{
	char *path = path_of(MANIFEST);
	FILE *file = fopen(path, "r");
	int version = 0;

	if (file == NULL)
		fail(EXIT_OUTPUT, "could not open \"%s\": %m", path);
	if (fscanf(file, MANIFEST_START, &version) != 1 || version != MANIFEST_VERSION)
		fail(EXIT_REFUSED, "\"%s\" is not a pg_furrow manifest of version %d", path,
			 MANIFEST_VERSION);
	fclose(file);
}

static void
check_contents(void)
{
	struct dirent *entry;

	while ((entry = readdir(folder)) != NULL)
	{
		const char *name = entry->d_name;

		if (name[0] == '.' || strcmp(name, "lost+found") == 0 ||
			(is_ours(name) && fnmatch("*" PARTIAL_SUFFIX, name, 0) == 0))
			continue;
		if (strcmp(name, MANIFEST) == 0)
			check_earlier_manifest();
		else if (!is_ours(name))
			fail(EXIT_REFUSED,
				 "\"%s\" holds \"%s\", which is no part of an export" HINT
				 "Choose an empty folder.",
				 options.output, name);
		if (!options.overwrite)
			fail(EXIT_REFUSED,
				 "\"%s\" already holds an export" HINT "Use --overwrite to replace it.",
				 options.output);
	}
}

void
folder_open(void)
{
	hold_failure();
	if (mkdir(options.output, ALL_MAY_USE) == 0)
		remove_on_failure(options.output);
	else if (errno != EEXIST)
		fail(EXIT_OUTPUT, "could not create \"%s\": %m", options.output);
	allow_failure();

	if ((folder = opendir(options.output)) == NULL)
		fail(EXIT_OUTPUT, "could not open \"%s\": %m", options.output);
	if (flock(dirfd(folder), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
		fail(EXIT_REFUSED, "another export is writing to \"%s\"", options.output);
	check_contents();
}

File *
folder_create_part(int number)
{
	static const char *const formats[] = {"csv", "txt", "bin", "jsonl"};
	static const char *const compressions[] = {"", ".zst", ".gz"};

	return file_create(
		path_of(psprintf("part-%s-%05d.%s%s", file_stamp(), number, formats[options.format],
						 compressions[options.compression])));
}

/* Appends "name": "value", and leaves out a NULL. */
static void
append_member(StringInfo json, const char *before, const char *name, const char *value)
{
	if (value == NULL)
		return;
	appendStringInfo(json, "%s\"%s\": \"", before, name);
	for (; *value != '\0'; value++)
	{
		if (*value == '"' || *value == '\\')
			appendStringInfo(json, "\\%c", *value);
		else if ((unsigned char) *value < ' ')
			appendStringInfo(json, "\\u%04x", *value);
		else
			appendStringInfoChar(json, *value);
	}
	appendStringInfoChar(json, '"');
}

/* It leaves out the user's SQL and how we connected, either of which could hold a secret. */
static File *
write_manifest(const Split *split, const char *consistency, File **parts)
{
	const char *members[][2] = {
		{"table", split->table},		 {"columns", split->columns},
		{"format", options.format_name}, {"compression", options.compress_name},
		{"encoding", options.encoding},	 {"split", split->method},
		{"consistency", consistency},
	};
	StringInfoData json;
	int64 rows = 0;

	initStringInfo(&json);
	appendStringInfo(&json, MANIFEST_START, MANIFEST_VERSION);
	for (size_t i = 0; i < lengthof(members); i++)
		append_member(&json, ",\n  ", members[i][0], members[i][1]);
	appendStringInfo(&json, ",\n  \"header\": %s,\n  \"files\": [",
					 options.format == FORMAT_CSV && !options.no_header ? "true" : "false");
	for (int i = 0; i < split->pieces.count; i++)
	{
		const Piece *piece = &split->pieces.items[i];

		append_member(&json, i > 0 ? ",\n    {" : "\n    {", "name",
					  strrchr(parts[i]->path, '/') + 1);
		append_member(&json, ", ", "server", piece->node->server);
		if (piece->end > 0)
			appendStringInfo(&json, ", \"start_hash_code\": %d, \"end_hash_code\": %d",
							 piece->start, piece->end);
		appendStringInfo(&json, ", \"rows\": " INT64_FORMAT ", \"bytes\": " INT64_FORMAT "}",
						 piece->rows, parts[i]->size);
		rows += piece->rows;
	}
	appendStringInfo(&json, "\n  ],\n  \"rows\": " INT64_FORMAT "\n}\n", rows);

	File *file = file_create(path_of(MANIFEST));

	file_write(file, json.data, json.len);
	file_close(file);
	return file;
}

static void
remove_earlier_parts(void)
{
	char *prefix = psprintf("part-%s-", file_stamp());
	struct dirent *entry;

	rewinddir(folder);
	while ((entry = readdir(folder)) != NULL)
	{
		if (is_ours(entry->d_name) && strncmp(entry->d_name, prefix, strlen(prefix)) != 0 &&
			unlinkat(dirfd(folder), entry->d_name, 0) != 0)
			warn("could not remove \"%s\": %m", path_of(entry->d_name));
	}
}

void
folder_finish(const Split *split, const char *consistency, File **parts)
{
	File *manifest = write_manifest(split, consistency, parts);

	hold_failure();
	for (int i = 0; i < split->pieces.count; i++)
	{
		file_publish(parts[i]);
		remove_on_failure(parts[i]->path);
	}
	file_sync_folder(options.output);
	file_publish(manifest);
	keep_files();
	file_sync_folder(options.output);
	remove_earlier_parts();
	allow_failure();
}
