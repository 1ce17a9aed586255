/*
 * sums.c
 *	  Finds the slices whose sums differ.
 *
 * In a pass, each server scans its table once and sums every slice.  While the
 * slices that differ hold many rows, another pass cuts just those finer.
 */
#include "postgres_fe.h"

#include "compare/sums.h"
#include "shared/options.h"
#include "shared/status_line.h"
#include "shared/workers.h"

/* At about 50 bytes a slice, equal tables cost 200 kB from each server. */
#define FIRST_SLICES 4096

/* To list this many rows costs less than to scan the tables again. */
#define FEW_ROWS 100000

/* A slice's sum is as large as a listed row, so smaller slices would save little. */
#define ROWS_PER_SLICE 16

/* A pass that cannot cut each slice into this many is not worth its scan. */
#define FEWEST_PARTS 4

/* The pass that is running.  Each worker writes the result of its own side. */
static const Comparison *compared;
static PGresult *results[SIDES];

static void
try_to_sum(void *argument)
{
	Piece *piece = argument;
	int side = piece->node == &coordinator ? 0 : 1;
	Db *db = sides_begin_reading(compared, side);

	PQclear(results[side]);
	results[side] = NULL;
	results[side] = db_rows(db, piece->query, NULL);
	db_commit(db);

	for (int i = 0; i < PQntuples(results[side]); i++)
		piece->rows += cell_number(results[side], i, "rows");
	status_line_add_rows(piece->rows);
}

static void
sum_side(Piece *piece)
{
	db_retry("the sums", RETRY_ALL, try_to_sum, piece);
}

/* The slice in that row of a side's result, or one beyond all others after the last. */
static int64
slice_at(int side, int row)
{
	return row < PQntuples(results[side]) ? cell_number(results[side], row, "slice") : PG_INT64_MAX;
}

static bool
are_equal(const int *at, const char *column)
{
	return cell_equals(results[0], at[0], column,
					   PQgetvalue(results[1], at[1], PQfnumber(results[1], column)));
}

static void
collect_differing(Sums *sums)
{
	int at[SIDES] = {0};

	for (;;)
	{
		int64 slices[SIDES] = {slice_at(0, at[0]), slice_at(1, at[1])};
		int64 slice = Min(slices[0], slices[1]);

		if (slice == PG_INT64_MAX)
			return;

		bool differs = slices[0] != slices[1] || !are_equal(at, "rows") || !are_equal(at, "sum");

		if (differs)
			sums->differing.slices[sums->differing.count++] = slice;
		for (int side = 0; side < SIDES; side++)
		{
			if (slices[side] != slice)
				continue;
			if (differs)
				sums->differing_rows += cell_number(results[side], at[side], "rows");
			at[side]++;
		}
	}
}

/* Cuts each slice of the selection into that many parts, and compares those. */
static Sums
run_pass(const Selection *within, int parts)
{
	Sums sums = {.differing = {.modulus = within->modulus * parts}};
	Pieces pieces = {0};

	for (const Side *side = compared->sides; side < compared->sides + SIDES; side++)
		pieces_add(&pieces,
				   (Piece){.node = side->node,
						   .query = digest_sums_query(side, within, sums.differing.modulus)});
	workers_run(&pieces, sum_side, NULL, 0);

	sums.rows = pieces.items[0].rows;
	sums.differing.slices =
		pg_malloc(sizeof(int64) * (PQntuples(results[0]) + PQntuples(results[1])));
	collect_differing(&sums);
	for (int side = 0; side < SIDES; side++)
	{
		PQclear(results[side]);
		results[side] = NULL;
		free(pieces.items[side].query);
	}
	free(pieces.items);
	return sums;
}

/* Into how many parts to cut each slice that differs, or 0 if it is time to list the rows. */
static int
choose_parts(const Sums *sums)
{
	if (sums->differing_rows <= FEW_ROWS)
		return 0;

	int64 slices = Min(MAX_SLICES, sums->differing_rows / SIDES / ROWS_PER_SLICE);
	int64 parts = Min(slices / sums->differing.count, PG_INT64_MAX / sums->differing.modulus);

	return parts >= FEWEST_PARTS ? (int) parts : 0;
}

Sums
sums_compare(const Comparison *comparison)
{
	const Selection everything = {.modulus = 1, .count = 1};

	compared = comparison;
	status_line_start(SIDES,
					  comparison->sides[0].expected_rows + comparison->sides[1].expected_rows);

	Sums sums = run_pass(&everything, options.slices > 0 ? options.slices : FIRST_SLICES);

	for (int parts; (parts = choose_parts(&sums)) > 0;)
	{
		Sums coarse = sums;

		status_line_start(SIDES, coarse.differing_rows);
		sums = run_pass(&coarse.differing, parts);
		sums.rows = coarse.rows;
		free(coarse.differing.slices);

		/* Most rows differ, or many share a key.  No further pass would set them apart. */
		if (sums.differing_rows > coarse.differing_rows / 2)
			break;
	}
	return sums;
}
