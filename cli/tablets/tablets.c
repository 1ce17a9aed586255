/*
 * tablets.c
 *	  pg_furrow tablets: a table's tablets, laid out as psql would.
 */
#include "postgres_fe.h"

#include "commands.h"
#include "shared/options.h"
#include "shared/table.h"

static const struct
{
	const char *title;
	bool is_number;
} columns[] = {
	{"start_hash_code", true}, {"end_hash_code", true}, {"leader", false}, {"size", true},
	{"tablet", false},
};

/* The others need --verbose. */
#define USUAL_COLUMNS 3

typedef const char *Row[lengthof(columns)];

static void
print_heading(const int *widths, int ncolumns)
{
	for (int c = 0; c < ncolumns; c++)
	{
		int spare = widths[c] - (int) strlen(columns[c].title);

		printf(" %*s%s%*s %s", spare / 2, "", columns[c].title, spare - spare / 2, "",
			   c + 1 < ncolumns ? "|" : "\n");
	}
	for (int c = 0; c < ncolumns; c++)
	{
		for (int i = 0; i < widths[c] + 2; i++)
			putchar('-');
		putchar(c + 1 < ncolumns ? '+' : '\n');
	}
}

static void
print_rows(Row *rows, int nrows, int ncolumns)
{
	int widths[lengthof(columns)];

	for (int c = 0; c < ncolumns; c++)
	{
		widths[c] = (int) strlen(columns[c].title);
		for (int r = 0; r < nrows; r++)
			widths[c] = Max(widths[c], (int) strlen(rows[r][c]));
	}
	print_heading(widths, ncolumns);
	for (int r = 0; r < nrows; r++)
	{
		for (int c = 0; c + 1 < ncolumns; c++)
			printf(" %*s |", columns[c].is_number ? widths[c] : -widths[c], rows[r][c]);
		printf(" %s\n", rows[r][ncolumns - 1]);
	}
	printf("(%d %s)\n", nrows, nrows == 1 ? "row" : "rows");
}

void
tablets_command(void)
{
	Db *db = db_open(&coordinator, READ_ONLY);
	Table *table = table_find(db, options.table);

	table_load_tablets(db, table);
	table_require_tablets(table);
	db_commit(db);

	Row *rows = pg_malloc(sizeof(Row) * table->ntablets);

	for (int i = 0; i < table->ntablets; i++)
	{
		const Tablet *tablet = &table->tablets[i];

		rows[i][0] = psprintf("%d", tablet->start);
		rows[i][1] = psprintf("%d", tablet->end);
		rows[i][2] = tablet->leader != NULL ? tablet->leader : "";
		rows[i][3] = tablet->size > 0 ? psprintf(INT64_FORMAT, tablet->size) : "";
		rows[i][4] = tablet->name;
	}
	print_rows(rows, table->ntablets, options.verbose ? (int) lengthof(columns) : USUAL_COLUMNS);
}
