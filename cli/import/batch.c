/*
 * batch.c
 *	  Groups the files that are not yet loaded into transactions.
 *
 * A file of a placed table is sent to each node that may have rows in it, and the
 * node keeps those of its own tablets.  So it does not matter how the export was
 * split.  If it was by tablets of the same key, most files go to a single node.
 */
#include "postgres_fe.h"

#include "import/batch.h"
#include "lib/stringinfo.h"
#include "shared/report.h"

/* Tablets are only ever split, so what is recorded covers a tablet wholly or not at all. */
static bool
is_done(const Part *part, Ranges done, Range range)
{
	int covered = 0;

	for (int i = 0; i < done.count; i++)
		covered +=
			Max(Min(done.items[i].end, range.end) - Max(done.items[i].start, range.start), 0);
	if (covered > 0 && covered < range.end - range.start)
		fail(EXIT_REFUSED,
			 "\"%s\" has been loaded for some tablets only" HINT
			 "Go on as the import began, on the tablets' leaders.",
			 part->path);
	return covered > 0;
}

static void
add_load(Level *level, const Node *node, Load load)
{
	Batch *batch = NULL;

	for (int i = 0; load.target->cycle != NULL && i < level->pieces.count; i++)
	{
		if (level->batches[i].loads[0].target->cycle == load.target->cycle)
			batch = &level->batches[i];
	}
	if (batch == NULL)
	{
		pieces_add(&level->pieces, (Piece){.node = node});
		level->batches = pg_realloc(level->batches, sizeof(Batch) * level->pieces.room);
		batch = &level->batches[level->pieces.count - 1];
		*batch = (Batch){0};
	}
	batch->loads = pg_realloc(batch->loads, sizeof(Load) * (batch->count + 1));
	batch->loads[batch->count++] = load;
}

/* The hash codes that the file's rows have under the target's key, as far as we can know. */
static Range
codes_in_file(const Target *target, const Part *part)
{
	const char *key = target->export->hash_key;

	if (key != NULL && strcmp(key, target->table->code) == 0 && target->has_same_types &&
		!options.no_verify)
		return (Range){part->start, part->end};
	return (Range){0, HASH_CODES};
}

/* A row without a hash code goes to the first tablet's node, which rejects it. */
static char *
filter_for(const Table *table, Ranges ranges)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "coalesce(%s, 0)" OURS("<@") "'{", table->code);
	for (int i = 0; i < ranges.count; i++)
		appendStringInfo(&sql, "%s[%d,%d)", i > 0 ? "," : "", ranges.items[i].start,
						 ranges.items[i].end);
	appendStringInfoString(&sql, "}'::pg_catalog.int4multirange");
	return sql.data;
}

/* Returns false if the node has nothing left to load from the file. */
static bool
add_for_node(Level *level, const Node *node, Load load, Ranges done)
{
	const Table *table = load.target->table;
	Range codes = codes_in_file(load.target, load.part);
	bool takes_all = true;

	for (const Tablet *tablet = table->tablets; tablet < table->tablets + table->ntablets; tablet++)
	{
		Range range = {tablet->start, tablet->end};

		if (range.end <= codes.start || range.start >= codes.end)
			continue;
		if (tablet->node == node && !is_done(load.part, done, range))
			ranges_add(&load.ranges, range);
		else
			takes_all = false;
	}
	if (load.ranges.count == 0)
		return false;

	/* On the coordinator, a stray row would go on through postgres_fdw instead of failing. */
	if (!takes_all || node == &coordinator)
		load.filter = filter_for(table, load.ranges);
	add_load(level, node, load);
	return true;
}

/* "done" is from ledger_read().  Returns how many of the target's files have rows left to load. */
int
batch_add_target(Level *level, const Target *target, const Ranges *done)
{
	static Range all = {0, HASH_CODES};
	int files = 0;

	for (int i = 0; i < target->export->nparts; i++)
	{
		Load load = {.target = target, .part = &target->export->parts[i]};
		bool is_left = false;

		for (const Node *node = &coordinator; target->is_direct && node != NULL; node = node->next)
			is_left |= add_for_node(level, node, load, done[i]);
		if (!target->is_direct && !is_done(load.part, done[i], all))
		{
			load.ranges = (Ranges){&all, 1};
			add_load(level, &coordinator, load);
			is_left = true;
		}
		files += is_left;
	}
	return files;
}
