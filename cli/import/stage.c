/*
 * stage.c
 *	  Loads files by way of temporary tables, where COPY cannot do it alone.
 *
 * Each file is copied into a table that numbers its rows.  One statement then
 * inserts them all, or a range of them for those who look for a bad row.
 */
#include "postgres_fe.h"

#include "import/send.h"
#include "import/stage.h"
#include "lib/stringinfo.h"

/* The first load of the same target, whose table the others share. */
static int
first_load(const Batch *batch, int load)
{
	while (load > 0 && batch->loads[load - 1].target == batch->loads[load].target)
		load--;
	return load;
}

/* The name of the temporary table, which the server gives in its errors. */
char *
stage_table_of(const Stage *stage, int load)
{
	return psprintf("furrow_stage_%d", first_load(stage->batch, load));
}

static void
create_table(Db *db, const char *name, const Target *target, int64 first_number)
{
	const char *columns = target->definitions;

	/* In an edited file, a misspelt member would silently become a null. */
	if (manifest.format == FORMAT_JSONL)
		columns =
			!options.no_verify
				? "line json"
				: psprintf(
					  "line json CONSTRAINT members_are_the_exported_columns CHECK (line::jsonb ?& %s AND line::jsonb - %s = '{}')",
					  target->names, target->names);
	db_do(db,
		  "CREATE TEMP TABLE %s (" STAGE_NUMBER
		  " bigint GENERATED ALWAYS AS IDENTITY (START " INT64_FORMAT "), %s) ON COMMIT DROP",
		  name, first_number, columns);
}

/* Copies the batch's files to the server.  Returns NULL, or the error that one of them met. */
PGresult *
stage_fill(Db *db, Stage *stage, const Batch *batch)
{
	int64 rows = 0;

	*stage = (Stage){batch, pg_malloc(sizeof(int64) * batch->count), 0};
	for (int i = 0; i < batch->count; i++)
	{
		const Load *load = &batch->loads[i];
		char *name = stage_table_of(stage, i);

		if (first_load(batch, i) == i)
			create_table(db, name, load->target, rows + 1);

		char *copy = psprintf("COPY pg_temp.%s (%s) FROM STDIN %s", name,
							  manifest.format == FORMAT_JSONL ? "line" : load->target->columns,
							  send_options(db));
		PGresult *result = send_file(db, copy, load->part);

		free(copy);
		free(name);
		if (PQresultStatus(result) != PGRES_COMMAND_OK)
			return result;
		rows += strtoll(PQcmdTuples(result), NULL, 10);
		stage->ends[stage->nfilled++] = rows;
		PQclear(result);
	}
	return NULL;
}

/* A FROM item with the rows of this load's target: their STAGE_NUMBER, and the files' columns. */
char *
stage_rows_of(const Stage *stage, int load)
{
	char *name = stage_table_of(stage, load);
	char *rows =
		manifest.format != FORMAT_JSONL
			? psprintf("pg_temp.%s staged", name)
			: psprintf(
				  "(SELECT s." STAGE_NUMBER
				  ", r.* FROM pg_temp.%s s, pg_catalog.json_to_record(s.line) AS r (%s) WHERE s.line IS NOT NULL) staged",
				  name, stage->batch->loads[load].target->definitions);

	free(name);
	return rows;
}

static void
append_insert(StringInfo sql, const Stage *stage, int number, int64 after, int64 last)
{
	const Load *load = &stage->batch->loads[number];
	const Target *target = load->target;
	char *rows = stage_rows_of(stage, number);

	appendStringInfo(sql, "INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s ",
					 target->table->name, target->written, target->written, rows);
	appendStringInfo(sql,
					 "WHERE " STAGE_NUMBER OURS(">") INT64_FORMAT " AND " STAGE_NUMBER OURS("<=")
						 INT64_FORMAT " AND %s",
					 after, last, load->filter != NULL ? load->filter : "true");
	free(rows);
}

/* Inserts the rows with numbers above "after" and up to "last", and returns the result. */
PGresult *
stage_insert(Db *db, const Stage *stage, int64 after, int64 last)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 1; i < stage->batch->count; i++)
	{
		if (first_load(stage->batch, i) != i)
			continue;
		appendStringInfo(&sql, "%s insert_%d AS (", sql.len > 0 ? "," : "WITH", i);
		append_insert(&sql, stage, i, after, last);
		appendStringInfoString(&sql, ") ");
	}
	append_insert(&sql, stage, 0, after, last);

	PGresult *result = send_statement(db, sql.data);

	free(sql.data);
	return result;
}
