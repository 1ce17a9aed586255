/*
 * options.h
 *	  The command line.
 */
#ifndef FURROW_CLI_OPTIONS_H
#define FURROW_CLI_OPTIONS_H

#define HASH_CODES 65536

typedef enum Command
{
	TABLETS = 1 << 0,
	EXPORT = 1 << 1,
	IMPORT = 1 << 5,
	RUN = 1 << 2,
	PLACE = 1 << 3,
	ALTER = 1 << 7,
	CHECK = 1 << 4,
	CONVERT = 1 << 8,
	COMPARE = 1 << 6
} Command;

typedef enum Format
{
	FORMAT_CSV,
	FORMAT_TEXT,
	FORMAT_BINARY,
	FORMAT_JSONL
} Format;

typedef enum Compression
{
	COMPRESS_NONE,
	COMPRESS_ZSTD,
	COMPRESS_GZIP
} Compression;

/* Every value of an option that may be repeated. */
typedef struct Values
{
	const char **items;
	int count;
} Values;

/* The table in options.c says what each means.  What was not given is NULL, false or 0. */
typedef struct Options
{
	Command command;
	const char *dbname, *host, *port, *username;
	bool password, no_password, quiet, verbose, yugabyte;

	const char *table, *columns, *where, *key, *query, *file;
	int jobs, slices, retries;
	bool dry_run, no_direct;

	const char *output, *encoding, *snapshot;
	const char *format_name, *compress_name;
	bool only, no_header, no_sync, overwrite, no_snapshot, single_point;
	Values tables, schemas; /* "table" and "schema" are the last of these */
	const char *schema, *input;
	bool no_checksums, no_verify;

	const char *name, *progress_schema;
	const char *index;
	double sleep, max_lag;
	bool at_least_once, forget;

	const char *servers;
	double lock_timeout;
	int tablets;
	bool plain, coordinator, drop_primary_key, undo;

	double duration;
	int connections;
	bool json;

	const char *with, *with_table;
	bool recheck;
	double wait;

	/* Worked out from the above. */
	Format format;
	Compression compression;
	int compression_level;
	bool has_retries;	 /* --retries was given */
	bool has_table_list; /* export was given several tables, a pattern or a schema */
} Options;

extern Options options;

extern bool options_parse(int argc, char **argv);
extern char **split_names(const char *list, const char *option);

#endif /* FURROW_CLI_OPTIONS_H */
