/*
 * manifest.c
 *	  Reads a folder's manifest, and refuses one that is not well formed.
 *
 * The server parses the JSON.  The manifest may come from anyone, so its text
 * reaches SQL only as a value, and a file's name must keep to the folder.
 */
#include "postgres_fe.h"

#include "import/manifest.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "shared/manifest_format.h"
#include "shared/report.h"

/* About 200,000 files. */
#define MAX_MANIFEST_BYTES (64 * 1024 * 1024)
#define SHA256_DIGITS 64

/* So many digits always fit an int64. */
#define MAX_COUNT_DIGITS 18

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* The elements of the array that is member $2 of $1, as "e" and numbered by "n". */
#define ELEMENTS                                                                                           \
	"jsonb_array_elements(CASE jsonb_typeof($1::jsonb -> $2::text) WHEN 'array' THEN $1::jsonb -> $2 END)" \
	"    WITH ORDINALITY element (e, n)"

Manifest manifest;

static char *
path_of(const char *name)
{
	return psprintf("%s%s%s", options.input,
					options.input[strlen(options.input) - 1] == '/' ? "" : "/", name);
}

static _Noreturn void
refuse(const char *reason)
{
	fail(EXIT_REFUSED, "\"%s\" is not a valid manifest: %s", path_of(MANIFEST), reason);
}

static FILE *
open_manifest(void)
{
	char *path = path_of(MANIFEST);
	struct stat status;

	if (stat(options.input, &status) != 0)
		fail(EXIT_REFUSED, "could not open \"%s\": %m", options.input);
	if (!S_ISDIR(status.st_mode))
		fail(
			EXIT_REFUSED,
			"\"%s\" is not a folder" HINT
			"import loads what export writes with --output FOLDER/.  For a single file, use psql's \\copy.",
			options.input);
	if (stat(path, &status) != 0 && errno == ENOENT)
		fail(EXIT_REFUSED, "\"%s\" has no " MANIFEST ", so it is not a whole export",
			 options.input);
	if (S_ISFIFO(status.st_mode) || status.st_size > MAX_MANIFEST_BYTES)
		refuse("it is too large, or not a file");

	FILE *file = fopen(path, "r");

	if (file == NULL)
		fail(EXIT_REFUSED, "could not open \"%s\": %m", path);
	return file;
}

static char *
read_json(Db *db)
{
	FILE *file = open_manifest();
	StringInfoData text;
	char block[BUFSIZ];
	size_t length;
	char *error;

	initStringInfo(&text);
	while (text.len <= MAX_MANIFEST_BYTES && (length = fread(block, 1, sizeof(block), file)) > 0)
		appendBinaryStringInfo(&text, block, (int) length);
	if (ferror(file))
		fail(EXIT_REFUSED, "could not read \"%s\": %m", path_of(MANIFEST));
	fclose(file);
	if (pg_encoding_verifymbstr(PG_UTF8, text.data, text.len) != text.len)
		refuse("it is not UTF-8 text");

	char *json =
		text.data + (strstr(text.data, BYTE_ORDER_MARK) == text.data ? strlen(BYTE_ORDER_MARK) : 0);
	PGresult *parsed = db_users_try(
		db, psprintf("SELECT %s::pg_catalog.jsonb IS NULL", db_literal(db, json)), &error);

	if (parsed == NULL)
		refuse(error);
	PQclear(parsed);
	return json;
}

static char *
required(const PGresult *result, int row, const char *member)
{
	char *text = cell_text(result, row, member);

	if (text == NULL || text[0] == '\0')
		refuse(psprintf("a member \"%s\" is missing", member));
	return text;
}

static int64
count_of(const PGresult *result, int row, const char *member)
{
	char *text = required(result, row, member);

	if (text[strspn(text, "0123456789")] != '\0' || strlen(text) > MAX_COUNT_DIGITS)
		refuse(psprintf("a member \"%s\" is not a whole number", member));
	free(text);
	return cell_number(result, row, member);
}

/* The position of a member's value among the names, which end in a NULL. */
static int
choice_of(const PGresult *result, const char *member, const char *const *names)
{
	char *text = required(result, 0, member);

	for (int i = 0; names[i] != NULL; i++)
	{
		if (strcmp(text, names[i]) == 0)
			return i;
	}
	refuse(psprintf("its \"%s\" is %s, which is not known", member, text));
}

static Part
read_part(const PGresult *files, int row)
{
	Part part = {
		.name = required(files, row, "name"),
		.rows = count_of(files, row, "rows"),
		.bytes = count_of(files, row, "bytes"),
		.promised_sha256 = cell_text(files, row, "sha256"),
		.end = HASH_CODES,
	};

	if (strchr(part.name, '/') != NULL || strcmp(part.name, "..") == 0)
		refuse(psprintf("\"%s\" is not the name of a file in the folder", part.name));
	part.path = path_of(part.name);
	if (part.promised_sha256 != NULL &&
		(strlen(part.promised_sha256) != SHA256_DIGITS ||
		 strspn(part.promised_sha256, "0123456789abcdef") != SHA256_DIGITS))
		refuse(psprintf("the \"sha256\" of \"%s\" is not %d hexadecimal digits", part.name,
						SHA256_DIGITS));
	if (!cell_equals(files, row, "end_hash_code", ""))
	{
		int64 start = count_of(files, row, "start_hash_code");
		int64 end = count_of(files, row, "end_hash_code");

		if (start >= end || end > HASH_CODES)
			refuse(psprintf("the hash codes of \"%s\" are not a range", part.name));
		part.start = (int) start;
		part.end = (int) end;
	}
	return part;
}

static int
compare_names(const void *a, const void *b)
{
	return strcmp(((const Part *) a)->name, ((const Part *) b)->name);
}

/* Returns NULL if the export has no such file. */
Part *
manifest_find_part(const Export *export, const char *name)
{
	Part key = {.name = unconstify(char *, name)};

	return bsearch(&key, export->parts, export->nparts, sizeof(Part), compare_names);
}

/* The total tells when an element of the list has been lost. */
static void
check_total(uint64 sum, int64 total)
{
	if (sum != (uint64) total && !options.no_verify)
		refuse(psprintf("it promises " INT64_FORMAT " rows, but lists files with " UINT64_FORMAT,
						total, sum));
}

static void
read_parts(Db *db, Export *export, const char *json, int64 rows)
{
	PGresult *files =
		db_rows(db,
				"SELECT e ->> 'name' AS name, e ->> 'rows' AS rows, e ->> 'bytes' AS bytes,"
				"    lower(e ->> 'sha256') AS sha256, e ->> 'start_hash_code' AS start_hash_code,"
				"    e ->> 'end_hash_code' AS end_hash_code FROM " ELEMENTS,
				PARAMS(json, "files"));
	uint64 sum = 0;

	if ((export->nparts = PQntuples(files)) == 0)
		refuse("a list of \"files\" is missing or empty");
	export->parts = pg_malloc(sizeof(Part) * export->nparts);
	for (int i = 0; i < export->nparts; i++)
	{
		export->parts[i] = read_part(files, i);
		sum += export->parts[i].rows;
	}
	qsort(export->parts, export->nparts, sizeof(Part), compare_names);
	for (int i = 1; i < export->nparts; i++)
	{
		if (compare_names(&export->parts[i - 1], &export->parts[i]) == 0)
			refuse(psprintf("it lists \"%s\" twice", export->parts[i].name));
	}
	check_total(sum, rows);
	PQclear(files);
}

/* Release 0.1.0 wrote no types, and "columns" only for a table. */
static void
read_columns(Db *db, Export *export, const char *json, const char *list)
{
	PGresult *columns = db_rows(
		db, "SELECT e ->> 'name' AS name, e ->> 'type' AS type FROM " ELEMENTS " ORDER BY n",
		PARAMS(json, "column_types"));
	int count = PQntuples(columns);

	if (count > 0 || (list != NULL && list[0] == '\0'))
	{
		export->columns = pg_malloc0(sizeof(char *) * (count + 1));
		export->types = pg_malloc(sizeof(char *) * count);
	}
	else if (list != NULL)
		export->columns = split_names(list, "the manifest's \"columns\"");
	for (int i = 0; i < count; i++)
	{
		export->columns[i] = required(columns, i, "name");
		export->types[i] = required(columns, i, "type");
	}
	PQclear(columns);
}

/* Returns the number of rows. */
static int64
read_export(Db *db, Export *export, const char *json)
{
	PGresult *found =
		db_rows(db,
				"SELECT e ->> 'table' AS table, e ->> 'columns' AS columns, e ->> 'rows' AS rows,"
				"    e ->> 'hash_key' AS hash_key FROM (SELECT $1::jsonb) given (e)",
				PARAMS(json));
	int64 rows = count_of(found, 0, "rows");

	*export = (Export){.table = cell_text(found, 0, "table"),
					   .hash_key = cell_text(found, 0, "hash_key")};
	read_columns(db, export, json, cell_text(found, 0, "columns"));
	read_parts(db, export, json, rows);
	PQclear(found);
	return rows;
}

static void
read_tables(Db *db, const char *json, int64 rows)
{
	PGresult *tables = db_rows(db, "SELECT e FROM " ELEMENTS " ORDER BY n", PARAMS(json, "tables"));
	uint64 sum = 0;

	manifest.nexports = 0;
	manifest.exports = pg_malloc(sizeof(Export) * PQntuples(tables));
	for (int i = 0; i < PQntuples(tables); i++)
	{
		Export export;
		int64 count = read_export(db, &export, PQgetvalue(tables, i, 0));

		if (export.table == NULL)
			refuse("a member \"table\" is missing");
		sum += count;

		/* A table that is only there to be inherited from may have no columns for COPY to name. */
		if (count > 0 || export.columns == NULL || export.columns[0] != NULL)
			manifest.exports[manifest.nexports++] = export;
	}
	if (manifest.nexports == 0)
		refuse("the list of \"tables\" is missing or empty");
	check_total(sum, rows);
	PQclear(tables);
}

/* Fills in "manifest" from the folder of --input. */
void
manifest_read(Db *db)
{
	/* These are in the order of Format and Compression. */
	static const char *const formats[] = {"csv", "text", "binary", "jsonl", NULL};
	static const char *const compressions[] = {"none", "zstd", "gzip", NULL};

	char *json = read_json(db);
	PGresult *top = db_rows(
		db,
		"SELECT e ->> 'pg_furrow_manifest' AS pg_furrow_manifest, e ->> 'format' AS format,"
		"    e ->> 'compression' AS compression, e ->> 'header' AS header, e ->> 'rows' AS rows,"
		"    pg_encoding_to_char(pg_char_to_encoding((e ->> 'encoding')::name)) AS encoding "
		"FROM (SELECT $1::jsonb) given (e)",
		PARAMS(json));
	int64 version = count_of(top, 0, "pg_furrow_manifest");

	if (version != MANIFEST_OF_ONE && version != MANIFEST_OF_SEVERAL)
		fail(EXIT_REFUSED,
			 "\"%s\" is of version " INT64_FORMAT ", and this pg_furrow reads %d and %d" HINT
			 "Use the version of pg_furrow that wrote it.",
			 path_of(MANIFEST), version, MANIFEST_OF_ONE, MANIFEST_OF_SEVERAL);
	manifest.format = (Format) choice_of(top, "format", formats);
	manifest.format_name = formats[manifest.format];
	manifest.compression = (Compression) choice_of(top, "compression", compressions);
	manifest.has_header = choice_of(top, "header", (const char *const[]){"false", "true", NULL});
	if (manifest.has_header && manifest.format != FORMAT_CSV)
		refuse("only CSV has a header");
	if (cell_equals(top, 0, "encoding", ""))
		refuse("its \"encoding\" is missing or not known");
	manifest.encoding = cell_text(top, 0, "encoding");

	if (version == MANIFEST_OF_SEVERAL)
		read_tables(db, json, count_of(top, 0, "rows"));
	else
	{
		manifest.nexports = 1;
		manifest.exports = pg_malloc(sizeof(Export));
		(void) read_export(db, manifest.exports, json);
	}
	PQclear(top);
}
