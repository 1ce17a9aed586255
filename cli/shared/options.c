/*
 * options.c
 *	  The command line.  One table drives both the parser and --help.
 *
 * man.awk and completion.bash in turn read --help, and rely on its layout.
 * Completion offers files for a FILE or a PATH, and the words of a description
 * that has the form "a, b or c".
 */
#include "postgres_fe.h"

#include "shared/filename.h"
#include "getopt_long.h"
#include "lib/stringinfo.h"
#include "shared/options.h"
#include "shared/pattern.h"
#include "shared/report.h"

/* Options of the connection and the program.  One that names each command is listed under each. */
#define EVERY (~0)
#define MAX_JOBS 256
#define MAX_RETRIES 1000000
#define MAX_SECONDS 86400
#define MAX_TABLETS 1024
#define RECHECK_SECONDS 10
#define DEFAULT_RETRIES 10
#define LOCK_TIMEOUT 5

/* For the commands whose request for a lock holds up every client of a table. */
#define EXCLUSIVE_LOCK_TIMEOUT 0.5

#define TRY_HELP HINT "Try \"pg_furrow --help\"."

/* getopt_long() returns this plus the option's place in the table, if it has no letter. */
#define FIRST_LONG_OPTION 256

typedef struct Option
{
	int commands;
	char letter;
	const char *name;
	const char *argument;
	const char *help;

	/* Where its value goes: one of these. */
	bool *flag;
	const char **text;
	double *seconds;
	int *number;
	int least, most;

	Values *values; /* if export may repeat it, its texts go here too */
} Option;

Options options = {.jobs = 4,
				   .retries = -1,
				   .tablets = -1,
				   .lock_timeout = -1,
				   .duration = 4,
				   .connections = 32,
				   .wait = -1};

static bool wants_help;
static bool wants_version;

static const struct
{
	Command command;
	const char *name;
	const char *purpose;
} commands[] = {
	{TABLETS, "tablets", "list a table's tablets and their leaders"},
	{EXPORT, "export", "read tables or a query over several connections"},
	{IMPORT, "import", "load an export's folder into existing tables, each file exactly once"},
	{RUN, "run", "execute a statement exactly once for each slice of a table"},
	{CONVERT, "convert", "give a table tablets, or take them away, while it is in use"},
	{PLACE, "place", "spread a table's tablets over postgres_fdw servers"},
	{ALTER, "alter", "apply an ALTER TABLE or a CREATE INDEX to the coordinator and every node"},
	{CHECK, "check", "examine a server, and measure what prefetch would gain on its disk"},
	{COMPARE, "compare", "list the keys in which two copies of a table differ"},
};

/* clang-format off */
static const Option table[] = {
	{TABLETS | EXPORT | IMPORT | RUN | PLACE | CHECK | COMPARE | CONVERT, 't', "table", "NAME", "the table, written as in SQL", .text = &options.table, .values = &options.tables},
	{TABLETS, 'v', "verbose", NULL, "also show each tablet's name and size", .flag = &options.verbose},
	{EXPORT | IMPORT, 0, "schema", "NAME", "the schema that the tables are in", .text = &options.schema, .values = &options.schemas},
	{IMPORT, 'i', "input", "PATH", "the folder that export has written", .text = &options.input},
	{IMPORT, 0, "no-verify", NULL, "load files that have been edited since the export", .flag = &options.no_verify},
	{EXPORT | IMPORT | COMPARE, 0, "columns", "NAMES", "only these columns of the table", .text = &options.columns},
	{EXPORT, 0, "where", "CONDITION", "only these rows of the table", .text = &options.where},
	{EXPORT, 0, "only", NULL, "leave out the tables that inherit from the table", .flag = &options.only},
	{EXPORT | COMPARE | CONVERT, 0, "key", "NAMES", "take these columns as the key, and split by their hash", .text = &options.key},
	{EXPORT | RUN | ALTER, 'c', "query", "SQL", "the statement to execute", .text = &options.query},
	{EXPORT | RUN | ALTER, 'f', "file", "FILE", "read that statement from a file, or - for stdin", .text = &options.file},
	{EXPORT | IMPORT | RUN | COMPARE | CONVERT, 'j', "jobs", "N", "work on this many pieces at once (default: 4)", .number = &options.jobs, 1, MAX_JOBS},
	{EXPORT | RUN | COMPARE | CONVERT, 0, "slices", "N", "cut the work into this many pieces", .number = &options.slices, 1, HASH_CODES},
	{EXPORT, 'o', "output", "PATH", "a file, or a folder ending in / (default: stdout)", .text = &options.output},
	{EXPORT, 'F', "format", "FORMAT", "csv, text, binary or jsonl (default: by the name, or csv)", .text = &options.format_name},
	{EXPORT, 'Z', "compress", "METHOD[:LEVEL]", "zstd, gzip or none (default: by the file's name)", .text = &options.compress_name},
	{EXPORT, 'E', "encoding", "NAME", "encoding of csv and text (default: UTF8)", .text = &options.encoding},
	{EXPORT, 0, "no-header", NULL, "leave out the CSV header", .flag = &options.no_header},
	{EXPORT, 0, "no-sync", NULL, "do not wait for the files to reach the disk", .flag = &options.no_sync},
	{EXPORT, 0, "no-checksums", NULL, "leave the files' SHA-256 out of the manifest", .flag = &options.no_checksums},
	{EXPORT, 0, "overwrite", NULL, "replace the export that is in the folder", .flag = &options.overwrite},
	{EXPORT, 0, "snapshot", "ID", "read under this exported snapshot", .text = &options.snapshot},
	{EXPORT, 0, "no-snapshot", NULL, "let each connection take its own snapshot", .flag = &options.no_snapshot},
	{EXPORT, 0, "single-point", NULL, "block writes briefly, to read all nodes as of one moment", .flag = &options.single_point},
	{EXPORT | IMPORT | RUN | CHECK | COMPARE, 0, "no-direct", NULL, "never connect to a tablet's leader", .flag = &options.no_direct},
	{EXPORT | RUN, 0, "index", "NAME", "take :slice from this unique index (default: the primary key)", .text = &options.index},
	{RUN, 0, "name", "NAME", "record progress under this name", .text = &options.name},
	{IMPORT | RUN | ALTER, 0, "progress-schema", "NAME", "keep progress here (default: beside the table)", .text = &options.progress_schema},
	{RUN | CONVERT, 0, "sleep", "SECONDS", "each connection pauses after a slice", .seconds = &options.sleep},
	{RUN, 0, "max-lag", "SECONDS", "pause while a standby lags by more than this", .seconds = &options.max_lag},
	{IMPORT | RUN, 0, "at-least-once", NULL, "allow writes to foreign tables, which a retry may repeat", .flag = &options.at_least_once},
	{IMPORT | RUN | ALTER, 0, "forget", NULL, "delete the recorded progress instead of doing the work", .flag = &options.forget},
	{PLACE, 0, "servers", "NAMES", "the foreign servers to spread the tablets over", .text = &options.servers},
	{PLACE, 0, "coordinator", NULL, "give this server a share too; alone, bring every tablet back", .flag = &options.coordinator},
	{CONVERT, 0, "tablets", "N", "give the table this many tablets", .number = &options.tablets, 0, MAX_TABLETS},
	{CONVERT, 0, "plain", NULL, "make it a plain table again, as does --tablets 0", .flag = &options.plain},
	{CONVERT | PLACE, 0, "drop-primary-key", NULL, "let unique keys pass from the table to each tablet", .flag = &options.drop_primary_key},
	{CONVERT | PLACE, 0, "undo", NULL, "remove what an interrupted command has left", .flag = &options.undo},
	{IMPORT | RUN | PLACE | CONVERT | ALTER, 'n', "dry-run", NULL, "say what would be done, and change nothing", .flag = &options.dry_run},
	{EXPORT | RUN | PLACE | CONVERT | ALTER, 0, "lock-timeout", "SECONDS", "let go and retry after this wait for a lock (default: 5; convert, place, alter: 0.5)", .seconds = &options.lock_timeout},
	{CHECK, 0, "duration", "SECONDS", "time reads for this long at most, 0 for none (default: 4)", .seconds = &options.duration},
	{CHECK, 0, "connections", "N", "read over this many connections at most (default: 32)", .number = &options.connections, 2, MAX_JOBS},
	{CHECK, 0, "json", NULL, "print the report as JSON", .flag = &options.json},
	{COMPARE, 0, "with", "CONNINFO", "the other database: a name, connection string or URI", .text = &options.with},
	{COMPARE, 0, "with-table", "NAME", "the table there (default: the same name)", .text = &options.with_table},
	{COMPARE, 0, "recheck", NULL, "look again at what differs, for a copy that is catching up", .flag = &options.recheck},
	{COMPARE, 0, "wait", "SECONDS", "let --recheck go on for this long (default: 10)", .seconds = &options.wait},
	{EXPORT | IMPORT | RUN | PLACE | CHECK | COMPARE | CONVERT | ALTER, 0, "retries", "N", "give up after this many retries in a row (default: 10)", .number = &options.retries, 0, MAX_RETRIES},
	{TABLETS | EXPORT | RUN, 0, "yugabyte", NULL, "treat the server as YugabyteDB (default: by its version)", .flag = &options.yugabyte},
	{EVERY, 'd', "dbname", "DBNAME", "database name, connection string or URI", .text = &options.dbname},
	{EVERY, 'h', "host", "HOSTNAME", "server host or socket directory", .text = &options.host},
	{EVERY, 'p', "port", "PORT", "server port", .text = &options.port},
	{EVERY, 'U', "username", "NAME", "user to connect as", .text = &options.username},
	{EVERY, 'w', "no-password", NULL, "never ask for a password", .flag = &options.no_password},
	{EVERY, 'W', "password", NULL, "ask for a password before connecting", .flag = &options.password},
	{EVERY, 'q', "quiet", NULL, "print only warnings and errors", .flag = &options.quiet},
	{EVERY, 'V', "version", NULL, "show the version", .flag = &wants_version},
	{EVERY, '?', "help", NULL, "show this help", .flag = &wants_help},
};
/* clang-format on */

static void
print_option(const Option *option)
{
	const char letter[] = {'-', option->letter, ',', '\0'};
	char *name = psprintf("--%s%s%s", option->name, option->argument != NULL ? "=" : "",
						  option->argument != NULL ? option->argument : "");

	printf("  %-3s %-26s %s\n", option->letter != 0 ? letter : "", name, option->help);
	free(name);
}

/* Describes one command, or all if none is chosen. */
static void
print_help(void)
{
	printf("pg_furrow fans work out to the tablets or slices of a table.\n\n"
		   "Usage:\n  pg_furrow COMMAND [OPTION]... [DBNAME]\n");
	for (size_t i = 0; i < lengthof(commands); i++)
	{
		if (options.command != 0 && options.command != commands[i].command)
			continue;
		printf("\npg_furrow %s: %s\n", commands[i].name, commands[i].purpose);
		for (const Option *option = table; option < table + lengthof(table); option++)
		{
			if ((option->commands & commands[i].command) && option->commands != EVERY)
				print_option(option);
		}
	}
	printf("\nFor every command:\n");
	for (const Option *option = table; option < table + lengthof(table); option++)
	{
		if (option->commands == EVERY)
			print_option(option);
	}
	printf("\nA statement of export or run picks its slice with WHERE :slice, or with\n"
		   "  furrow.hash_code(key) >= :lo AND furrow.hash_code(key) < :hi\n\n"
		   "Exit status: 0 done, %d a statement failed, %d refused, %d no connection, %d could not "
		   "write,\n%d check found something broken, or compare a difference.\n",
		   EXIT_SERVER, EXIT_REFUSED, EXIT_CONNECTION, EXIT_OUTPUT, EXIT_BROKEN);
}

static int
parse_number(const char *text, const char *what, int least, int most)
{
	char *end;
	long number = strtol(text, &end, 10);

	if (end == text || *end != '\0' || number < least || number > most)
		fail(EXIT_REFUSED, "--%s takes a whole number from %d to %d", what, least, most);
	return (int) number;
}

static void
store(const Option *option, const char *argument)
{
	if (option->flag != NULL)
		*option->flag = true;
	else if (option->number != NULL)
		*option->number = parse_number(argument, option->name, option->least, option->most);
	else if (option->seconds != NULL)
	{
		char *end;

		*option->seconds = strtod(argument, &end);
		if (end == argument || *end != '\0' ||
			!(*option->seconds >= 0 && *option->seconds <= MAX_SECONDS))
			fail(EXIT_REFUSED, "--%s takes a number of seconds from 0 to %d", option->name,
				 MAX_SECONDS);
	}
	else if (argument[0] == '\0' && option->commands != EVERY)
		fail(EXIT_REFUSED, "--%s must not be empty", option->name);
	else if (option->values != NULL && options.command == EXPORT)
	{
		Values *values = option->values;

		values->items = pg_realloc(values->items, sizeof(char *) * (values->count + 1));
		values->items[values->count++] = *option->text = argument;
	}
	else if (*option->text != NULL && option->commands != EVERY)
		fail(EXIT_REFUSED, "--%s can be given only once", option->name);
	else
		*option->text = argument;
}

static int
code_of(const Option *option)
{
	return option->letter != 0 ? option->letter : FIRST_LONG_OPTION + (int) (option - table);
}

/* Never repeats a value, which could be a URI with a password. */
static void
reject_option(int code, const char *word)
{
	char *name = optopt > 0 && optopt < FIRST_LONG_OPTION ? psprintf("-%c", optopt)
														  : pnstrdup(word, strcspn(word, "="));

	fail(EXIT_REFUSED, "option %s %s" TRY_HELP, name,
		 code == ':' ? "needs a value" : "is not known in this form");
}

static void
read_options(int argc, char **argv)
{
	struct option long_options[lengthof(table) + 1] = {0};
	StringInfoData letters;
	int code;

	initStringInfo(&letters);
	appendStringInfoChar(&letters, ':');
	for (size_t i = 0; i < lengthof(table); i++)
	{
		bool has_value = table[i].argument != NULL;

		long_options[i] = (struct option){
			table[i].name, has_value ? required_argument : no_argument, NULL, code_of(&table[i])};
		if (table[i].letter != 0)
			appendStringInfo(&letters, "%c%s", table[i].letter, has_value ? ":" : "");
	}

	while ((code = getopt_long(argc, argv, letters.data, long_options, NULL)) != -1)
	{
		const char *word = argv[optind - 1];
		const Option *option = table;

		if (code == ':' || (code == '?' && strcmp(word, "-?") != 0 && strcmp(word, "--help") != 0))
			reject_option(code, word);
		while (code_of(option) != code)
			option++;
		if (options.command != 0 && !(option->commands & options.command))
			fail(EXIT_REFUSED, "%s has no option --%s" TRY_HELP, argv[0], option->name);
		store(option, optarg);
	}
	free(letters.data);
}

static void
choose_format(void)
{
	static const char *const names[] = {"csv", "text", "binary", "jsonl"};
	size_t format = 0;

	if (options.format_name == NULL)
		options.format_name = filename_has_suffix(options.output, "jsonl") ? "jsonl" : "csv";
	while (format < lengthof(names) && pg_strcasecmp(options.format_name, names[format]) != 0)
		format++;
	if (format == lengthof(names))
		fail(EXIT_REFUSED, "--format must be csv, text, binary or jsonl");
	options.format = (Format) format;
	options.format_name = names[format];

	if (options.encoding != NULL && options.format > FORMAT_TEXT)
		fail(EXIT_REFUSED, "--encoding applies only to csv and text");
	if (options.encoding == NULL)
		options.encoding = "UTF8";
}

static void
choose_compression(void)
{
	/* The default levels are the libraries' own. */
	static const struct
	{
		const char *name;
		int level, most;
	} methods[] = {{"none", 0, 0}, {"zstd", 3, 19}, {"gzip", 6, 9}};

	const char *by_name = filename_compression(options.output);
	char *name = pg_strdup(options.compress_name != NULL ? options.compress_name : by_name);
	char *level = strchr(name, ':');
	size_t method = 0;

	if (level != NULL)
		*level++ = '\0';
	while (method < lengthof(methods) && pg_strcasecmp(name, methods[method].name) != 0)
		method++;
	if (method == lengthof(methods) || (method == COMPRESS_NONE && level != NULL))
		fail(EXIT_REFUSED, "--compress must be zstd, gzip or none");
	options.compression = (Compression) method;
	options.compress_name = methods[method].name;
	options.compression_level =
		level == NULL
			? methods[method].level
			: parse_number(level, psprintf("compress=%s:LEVEL", name), 1, methods[method].most);
}

static void
require(bool holds, const char *complaint)
{
	if (!holds)
		fail(EXIT_REFUSED, "%s" TRY_HELP, complaint);
}

static void
check_table_list(void)
{
	options.has_table_list = options.tables.count > 1 || options.schema != NULL ||
							 (options.table != NULL && pattern_has_wildcard(options.table));
	if (!options.has_table_list)
		return;
	require(options.output != NULL && filename_is_folder(options.output),
			"several tables, a pattern or a schema need a folder, as in --output out/");
	require(options.columns == NULL && options.key == NULL,
			"--columns and --key apply to a single table");
}

static void
check_combination(void)
{
	int statements = (options.query != NULL) + (options.file != NULL);

	switch (options.command)
	{
		case TABLETS:
			require(options.table != NULL, "tablets needs --table");
			break;
		case EXPORT:
			require(statements == 0 ? options.table != NULL || options.schema != NULL
									: statements == 1 && options.schema == NULL,
					"export needs --table or --schema, or exactly one of --query and --file");
			require(statements == 1 || options.index == NULL, "--index needs --query or --file");
			check_table_list();
			require(statements == 0 || !options.has_table_list,
					"a statement takes a single --table");
			require(statements == 0 ||
						!(options.columns || options.where || options.key || options.only),
					"--columns, --where, --only and --key need --table, and no statement");
			require((options.snapshot != NULL) + options.no_snapshot + options.single_point <= 1,
					"--snapshot, --no-snapshot and --single-point exclude each other");
			if (options.output != NULL && options.format_name == NULL &&
				!filename_is_folder(options.output))
				filename_check_format(options.output, options.compress_name != NULL);
			choose_format();
			choose_compression();
			break;
		case IMPORT:
			require(options.input != NULL, "import needs --input");
			require(options.table == NULL || options.schema == NULL,
					"--table and --schema exclude each other");
			require(!options.forget || !options.dry_run,
					"--forget and --dry-run exclude each other");
			break;
		case RUN:
			require(statements == 1, "run needs exactly one of --query and --file");
			require(options.name != NULL, "run needs --name, to record its progress under");
			require(!options.forget || !options.dry_run,
					"--forget and --dry-run exclude each other");
			break;
		case PLACE:
			require(options.table != NULL &&
						(options.servers != NULL || options.coordinator) != options.undo,
					"place needs --table and --servers, --coordinator or both, or else --undo");
			break;
		case CONVERT:
			require(options.table != NULL &&
						(options.tablets >= 0) + options.plain + options.undo == 1,
					"convert needs --table, and exactly one of --tablets, --plain and --undo");
			require(options.key == NULL || options.tablets > 0, "--key needs --tablets");
			options.tablets = Max(options.tablets, 0);
			break;
		case ALTER:
			require(statements == 1, "alter needs exactly one of --query and --file");
			require(!options.forget || !options.dry_run,
					"--forget and --dry-run exclude each other");
			break;
		case CHECK:
			require(options.table == NULL || options.duration > 0,
					"--table chooses what to measure, so it needs a --duration above 0");
			break;
		case COMPARE:
			require(options.table != NULL && options.with != NULL,
					"compare needs --table and --with");
			require(options.recheck || options.wait < 0, "--wait needs --recheck");
			if (options.wait < 0)
				options.wait = RECHECK_SECONDS;
			break;
	}
}

static void
choose_patience(void)
{
	options.has_retries = options.retries >= 0;
	if (!options.has_retries)
		options.retries = DEFAULT_RETRIES;
	if (options.lock_timeout < 0)
		options.lock_timeout =
			options.command & (CONVERT | PLACE | ALTER) ? EXCLUSIVE_LOCK_TIMEOUT : LOCK_TIMEOUT;
}

/* Returns false if it has answered --help or --version, and nothing is left to do. */
bool
options_parse(int argc, char **argv)
{
	for (size_t i = 0; argc > 1 && i < lengthof(commands); i++)
	{
		if (strcmp(argv[1], commands[i].name) == 0)
			options.command = commands[i].command;
	}
	if (options.command != 0)
	{
		argc--;
		argv++;
	}
	read_options(argc, argv);
	if (options.quiet)
		report_be_quiet();

	if (wants_help)
		print_help();
	else if (wants_version)
		printf("pg_furrow %s\n", FURROW_VERSION);
	if (wants_help || wants_version)
		return false;

	require(
		options.command != 0,
		"the first argument must be tablets, export, import, run, convert, place, alter, check or compare");
	if (optind < argc && options.dbname == NULL)
		options.dbname = argv[optind++];
	require(optind == argc, "too many arguments");
	check_combination();
	choose_patience();
	return true;
}

/*
 * Takes names between commas, and returns them with a NULL after the last.  As
 * in SQL, a name keeps its capitals only between double quotes.
 */
char **
split_names(const char *list, const char *option)
{
	char **names = pg_malloc0(sizeof(char *) * (strlen(list) + 2));
	int count = 0;

	do
	{
		StringInfoData name;

		initStringInfo(&name);
		list += strspn(list, " \t\r\n");
		if (*list != '"')
		{
			for (; *list != '\0' && strchr(", \t\r\n\"", *list) == NULL; list++)
				appendStringInfoChar(&name, (char) pg_ascii_tolower(*list));
		}
		else
		{
			for (list++; *list != '"' || *++list == '"'; list++)
			{
				if (*list == '\0')
					fail(EXIT_REFUSED, "a double quote in %s is not closed", option);
				appendStringInfoChar(&name, *list);
			}
		}
		list += strspn(list, " \t\r\n");
		if (name.len == 0 || (*list != ',' && *list != '\0'))
			fail(EXIT_REFUSED,
				 "%s takes names with commas between them" HINT
				 "Put double quotes around a name that has capitals, blanks or commas.",
				 option);
		names[count++] = name.data;
	} while (*list++ == ',');
	return names;
}
