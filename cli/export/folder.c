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
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/string.h"
#include "export/folder.h"
#include "export/manifest.h"
#include "shared/options.h"
#include "shared/report.h"

/* A part is called part-STAMP-NUMBER, with a suffix for the format and one for the compression. */
#define PART_PREFIX "part-"
#define PART_DIGITS 5

static const char *const format_suffixes[] = {".csv", ".txt", ".bin", ".jsonl"};
static const char *const compression_suffixes[] = {"", ".zst", ".gz"};

static DIR *folder; /* kept open, for its lock */

static char *
path_of(const char *name)
{
	bool has_slash = options.output[strlen(options.output) - 1] == '/';

	return psprintf("%s%s%s", options.output, has_slash ? "" : "/", name);
}

/* Skips the longest of the prefixes that the text has, if any. */
static const char *
skip_one_of(const char *text, const char *const *prefixes, size_t count)
{
	size_t longest = 0;

	for (size_t i = 0; i < count; i++)
	{
		if (strncmp(text, prefixes[i], strlen(prefixes[i])) == 0)
			longest = Max(longest, strlen(prefixes[i]));
	}
	return text + longest;
}

/* If this is the name of a part, whole or partial, returns its stamp, and otherwise NULL. */
static char *
stamp_of_part(const char *name)
{
	if (strncmp(name, PART_PREFIX, strlen(PART_PREFIX)) != 0)
		return NULL;

	const char *stamp = name + strlen(PART_PREFIX);
	const char *number = file_skip_stamp(stamp);

	if (number == NULL || *number != '-' || strspn(number + 1, DIGITS) < PART_DIGITS)
		return NULL;

	const char *rest = number + 1 + strspn(number + 1, DIGITS);
	const char *after_format = skip_one_of(rest, format_suffixes, lengthof(format_suffixes));
	const char *end =
		skip_one_of(after_format, compression_suffixes, lengthof(compression_suffixes));

	if (after_format == rest || (*end != '\0' && strcmp(end, PARTIAL_SUFFIX) != 0))
		return NULL;
	return pnstrdup(stamp, number - stamp);
}

static bool
is_partial_manifest(const char *name)
{
	if (strncmp(name, MANIFEST ".", strlen(MANIFEST ".")) != 0)
		return false;

	const char *suffix = file_skip_stamp(name + strlen(MANIFEST "."));

	return suffix != NULL && strcmp(suffix, PARTIAL_SUFFIX) == 0;
}

/*
 * Is this a part of an export that never finished?  One that was killed while
 * it renamed its parts is known by its manifest, which is still partial.
 */
static bool
is_unfinished_part(const char *name)
{
	char *stamp = stamp_of_part(name);

	return stamp != NULL &&
		   (pg_str_endswith(name, PARTIAL_SUFFIX) ||
			faccessat(dirfd(folder), psprintf(MANIFEST ".%s" PARTIAL_SUFFIX, stamp), F_OK, 0) == 0);
}

static bool
is_part_of_another_export(const char *name)
{
	char *stamp = stamp_of_part(name);

	return stamp != NULL && strcmp(stamp, file_stamp()) != 0;
}

static void
remove_files(bool (*is_chosen)(const char *name))
{
	struct dirent *entry;

	rewinddir(folder);
	while ((entry = readdir(folder)) != NULL)
	{
		if (is_chosen(entry->d_name) && unlinkat(dirfd(folder), entry->d_name, 0) != 0)
			warn("could not remove \"%s\": %m", path_of(entry->d_name));
	}
}

static void
check_earlier_manifest(void)
{
	char *path = path_of(MANIFEST);
	FILE *file = fopen(path, "r");
	int version = 0;

	if (file == NULL)
		fail(EXIT_OUTPUT, "could not open \"%s\": %m", path);
	if (fscanf(file, MANIFEST_START, &version) != 1 ||
		(version != MANIFEST_OF_ONE && version != MANIFEST_OF_SEVERAL))
		fail(EXIT_REFUSED, "\"%s\" is not a pg_furrow manifest of version %d or %d", path,
			 MANIFEST_OF_ONE, MANIFEST_OF_SEVERAL);
	fclose(file);
}

static void
check_contents(void)
{
	struct dirent *entry;

	while ((entry = readdir(folder)) != NULL)
	{
		const char *name = entry->d_name;

		if (name[0] == '.' || strcmp(name, "lost+found") == 0 || is_unfinished_part(name) ||
			is_partial_manifest(name))
			continue;
		if (strcmp(name, MANIFEST) == 0)
			check_earlier_manifest();
		else if (stamp_of_part(name) == NULL)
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

/* Creates and locks the folder, checks its contents, and removes what killed exports have left. */
void
folder_open(void)
{
	file_create_folders(path_of(""));
	if ((folder = opendir(options.output)) == NULL)
		fail(EXIT_OUTPUT, "could not open \"%s\": %m", options.output);

	/* On a file system without locks, unfinished files may be those of a running export. */
	bool is_locked = flock(dirfd(folder), LOCK_EX | LOCK_NB) == 0;

	if (!is_locked && errno == EWOULDBLOCK)
		fail(EXIT_REFUSED, "another export is writing to \"%s\"", options.output);
	check_contents();
	if (is_locked)
	{
		remove_files(is_unfinished_part);
		remove_files(is_partial_manifest);
	}
}

File *
folder_create_part(int number)
{
	File *file = file_create(path_of(psprintf(PART_PREFIX "%s-%0*d%s%s", file_stamp(), PART_DIGITS,
											  number, format_suffixes[options.format],
											  compression_suffixes[options.compression])));

	if (!options.no_checksums)
		file->checksum = checksum_start();
	return file;
}

void
folder_finish(const Split *split, const char *consistency, File **parts)
{
	char *json = manifest_compose(split, consistency, parts);
	File *manifest = file_create(path_of(MANIFEST));

	file_write(manifest, json, strlen(json));
	file_close(manifest);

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
	remove_files(is_part_of_another_export);
	allow_failure();
}
