/*
 * filename.c
 *	  What the name of an output says about its contents.
 *
 * Suffixes are given without their dot, and match in capitals too.
 */
#include "postgres_fe.h"

#include <sys/stat.h>

#include "shared/filename.h"
#include "shared/report.h"

static const char *const our_compressions[] = {"zst", "zstd", "gz", "gzip", NULL};
static const char *const other_compressions[] = {"7z",	"br", "bz2",	"lz", "lz4", "lzma", "lzo",
												 "rar", "sz", "snappy", "xz", "zip", NULL};
static const char *const other_formats[] = {
	"arrow", "arrows", "avro",	  "bson",	"dbf",	   "duckdb", "feather", "h5",	  "hdf5",
	"html",	 "ipc",	   "msgpack", "ods",	"orc",	   "parq",	 "parquet", "pickle", "pkl",
	"pq",	 "pqt",	   "sql",	  "sqlite", "sqlite3", "tar",	 "tgz",		"xls",	  "xlsb",
	"xlsm",	 "xlsx",   "xml",	  "yaml",	"yml",	   NULL};

static bool
is_one_of(const char *suffix, const char *const *suffixes)
{
	while (*suffixes != NULL && pg_strcasecmp(suffix, *suffixes) != 0)
		suffixes++;
	return *suffixes != NULL;
}

/* Cuts the last suffix off a path and returns it, or returns NULL if there is none. */
static const char *
cut_suffix(char *path)
{
	char *dot = strrchr(path, '.');

	if (dot == NULL || strchr(dot, '/') != NULL)
		return NULL;
	*dot = '\0';
	return dot + 1;
}

bool
filename_is_folder(const char *path)
{
	struct stat status;

	return path[strlen(path) - 1] == '/' || (stat(path, &status) == 0 && S_ISDIR(status.st_mode));
}

/* The suffix need not be the last, as "jsonl" is not in a.jsonl.gz.  The path may be NULL. */
bool
filename_has_suffix(const char *path, const char *suffix)
{
	char *rest = pg_strdup(path != NULL ? path : "");
	const char *last = cut_suffix(rest);

	while (last != NULL && pg_strcasecmp(last, suffix) != 0)
		last = cut_suffix(rest);

	bool found = last != NULL;

	free(rest);
	return found;
}

/* The value of --compress that the name implies.  The path may be NULL. */
const char *
filename_compression(const char *path)
{
	if (filename_has_suffix(path, "zst") || filename_has_suffix(path, "zstd"))
		return "zstd";
	return filename_has_suffix(path, "gz") || filename_has_suffix(path, "gzip") ? "gzip" : "none";
}

/*
 * For a file whose --format was not given.  Refuses a name that promises a
 * format which we don't write.  Names that scripts are likely to have used for
 * CSV all along only get a warning.
 */
void
filename_check_format(const char *path, bool is_compression_given)
{
	char *rest = pg_strdup(path);
	const char *suffix = cut_suffix(rest);

	while (suffix != NULL && (is_one_of(suffix, our_compressions) ||
							  (is_compression_given && is_one_of(suffix, other_compressions))))
		suffix = cut_suffix(rest);

	if (suffix == NULL)
		return;
	if (is_one_of(suffix, other_formats) || is_one_of(suffix, other_compressions))
		fail(EXIT_REFUSED,
			 "pg_furrow does not write .%s files" HINT
			 "Name the file .csv or .jsonl, perhaps with .zst or .gz after that, or give --format "
			 "to keep this name.",
			 suffix);
	if (filename_has_suffix(path, "jsonl"))
		return;
	if (is_one_of(suffix, (const char *const[]){"tsv", "tab", NULL}))
		warn("\"%s\" will hold CSV, with commas" HINT "For tabs, give --format text.", path);
	if (is_one_of(suffix, (const char *const[]){"json", "ndjson", NULL}))
		warn("\"%s\" will hold CSV" HINT "For a JSON object on each line, give --format jsonl.",
			 path);
}
