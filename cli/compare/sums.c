/*
 * sums.c
 *	  Finds the slices whose sums differ.
 *
 * In a pass, each server scans its share once and sums every slice.  While the
 * slices that differ hold many rows, another pass cuts just those finer.
 */
#include "postgres_fe.h"

#include "compare/shares.h"
#include "compare/sums.h"
#include "shared/options.h"
#include "shared/report.h"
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

typedef struct SliceSum
{
	int64 slice;
	int64 rows;
	uint64 sum; /* modulo 2^64 */
} SliceSum;

/* What one share has sent, in the order of the slices. */
typedef struct ShareSums
{
	SliceSum *items;
	int count;
	int next; /* the first that is not compared yet */
} ShareSums;

/* The pass that is running.  Each worker writes the result of its own share. */
static const Comparison *compared;
static Pieces pieces;
static ShareSums *results;
static int most_slices;

/* The server's sum is a numeric, which may need more than 64 bits. */
static uint64
parse_sum(const char *text)
{
	uint64 sum = 0;

	for (const char *digit = text + (*text == '-'); *digit != '\0'; digit++)
		sum = sum * 10 + (uint64) (*digit - '0');
	return *text == '-' ? -sum : sum;
}

static void
try_to_sum(void *argument)
{
	Piece *piece = argument;
	ShareSums *result = &results[piece - pieces.items];
	Db *db = sides_begin_reading(compared, &compared->shares[piece - pieces.items]);

	result->count = 0;
	piece->rows = 0;
	sides_send_query(db, piece->query);
	for (PGresult *row; (row = sides_next_row(db)) != NULL; PQclear(row))
	{
		SliceSum sum = {cell_number(row, 0, "slice"), cell_number(row, 0, "rows"),
						parse_sum(PQgetvalue(row, 0, PQfnumber(row, "sum")))};

		if (result->count == most_slices)
			fail(EXIT_SERVER, "%s sent more slices than there are", db->node->label);
		result->items[result->count++] = sum;
		piece->rows += sum.rows;
	}
	db_commit(db);
	status_line_add_rows(piece->rows);
}

static void
sum_share(Piece *piece)
{
	db_retry("the sums", RETRY_ALL, try_to_sum, piece);
}

static void
check_unmoved(void *unused)
{
	shares_check_unmoved();
}

/* The share's next slice, or one beyond all others after its last. */
static int64
next_slice(const ShareSums *result)
{
	return result->next < result->count ? result->items[result->next].slice : PG_INT64_MAX;
}

/* Adds up each side's sums of the lowest slice that is left.  Returns false if none is. */
static bool
take_slice(SliceSum *sides)
{
	int64 slice = PG_INT64_MAX;

	for (int i = 0; i < compared->nshares; i++)
		slice = Min(slice, next_slice(&results[i]));
	if (slice == PG_INT64_MAX)
		return false;

	sides[0] = sides[1] = (SliceSum){.slice = slice};
	for (int i = 0; i < compared->nshares; i++)
	{
		if (next_slice(&results[i]) != slice)
			continue;

		const SliceSum *part = &results[i].items[results[i].next++];

		sides[compared->shares[i].number].rows += part->rows;
		sides[compared->shares[i].number].sum += part->sum;
	}
	return true;
}

static void
collect_differing(Sums *sums)
{
	SliceSum sides[SIDES];

	sums->differing.slices = pg_malloc(sizeof(int64) * most_slices);
	while (take_slice(sides))
	{
		sums->rows += sides[0].rows;
		if (sides[0].rows == sides[1].rows && sides[0].sum == sides[1].sum)
			continue;
		sums->differing.slices[sums->differing.count++] = sides[0].slice;
		sums->differing_rows += sides[0].rows + sides[1].rows;
	}
}

/* Cuts each slice of the selection into that many parts, and compares those. */
static Sums
run_pass(const Selection *within, int parts)
{
	Sums sums = {.differing = {.modulus = within->modulus * parts}};

	most_slices = within->count * parts;
	Assert(most_slices <= MAX_SLICES);
	results = pg_malloc(sizeof(ShareSums) * compared->nshares);
	pieces.count = 0;
	for (int i = 0; i < compared->nshares; i++)
	{
		const Side *share = &compared->shares[i];

		results[i] = (ShareSums){.items = pg_malloc(sizeof(SliceSum) * most_slices)};
		pieces_add(&pieces,
				   (Piece){.node = share->node,
						   .query = digest_sums_query(share, within, sums.differing.modulus)});
	}
	workers_run(&pieces, sum_share, NULL, 0);
	db_retry("the sums", RETRY_ALL, check_unmoved, NULL);

	collect_differing(&sums);
	for (int i = 0; i < compared->nshares; i++)
	{
		free(results[i].items);
		free(pieces.items[i].query);
	}
	free(results);
	return sums;
}

/* Into how many parts to cut each slice that differs, or 0 if it is time to list the rows. */
static int
choose_parts(const Sums *sums)
{
	if (sums->differing_rows <= FEW_ROWS)
		return 0;

	/* It takes so many keys to spoil all these slices that most finer ones would differ too. */
	if (sums->differing.count == sums->differing.modulus && sums->differing.count >= FIRST_SLICES)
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
	status_line_start(comparison->nshares,
					  comparison->sides[0].expected_rows + comparison->sides[1].expected_rows);

	Sums sums = run_pass(&everything, options.slices > 0 ? options.slices : FIRST_SLICES);

	for (int parts; (parts = choose_parts(&sums)) > 0;)
	{
		Sums coarse = sums;

		status_line_start(comparison->nshares, coarse.differing_rows);
		sums = run_pass(&coarse.differing, parts);
		sums.rows = coarse.rows;
		free(coarse.differing.slices);

		/* Most rows differ, or many share a key.  No further pass would set them apart. */
		if (sums.differing_rows > coarse.differing_rows / 2)
			break;
	}
	return sums;
}
