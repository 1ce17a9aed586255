/*
 * recheck.c
 *	  Looks again at the keys that differed, for a copy that is catching up.
 *
 * A key is cleared once it has been seen equal, and a key that begins to differ
 * later is ignored.  So the set only shrinks, also while the table is written to.
 * It is kept in a temporary file in the order of the keys, and each look merges
 * that file with what differs now.
 */
#include "postgres_fe.h"

#include <unistd.h>

#include "compare/recheck.h"
#include "shared/clock.h"
#include "shared/options.h"
#include "shared/report.h"
#include "shared/status_line.h"

/* The pause between two looks doubles from the first to the last, in seconds. */
#define FIRST_PAUSE 0.25
#define LAST_PAUSE 10.0

/* In the file, each of these is followed by its key. */
typedef struct Entry
{
	int64 slice;
	Difference difference;
	int length;
} Entry;

/* The keys that have differed at every look so far. */
typedef struct Suspects
{
	FILE *file;
	int64 count;
	Selection selection; /* of just those keys, unless there are more than MAX_SLICES */

	/* While the file is read, the entry that comes next. */
	bool has_entry;
	Entry entry;
	Key key;
} Suspects;

typedef struct Look
{
	const Comparison *comparison;
	Suspects *before; /* NULL at the first */
	Suspects *after;
} Look;

static _Noreturn void
fail_on_file(void)
{
	fail(EXIT_OUTPUT,
		 "could not keep the keys in a temporary file: %m" HINT "TMPDIR names the folder for it.");
}

static Suspects *
suspects_create(void)
{
	const char *folder = getenv("TMPDIR");
	char *path = psprintf("%s/pg_furrow-XXXXXX", folder != NULL && *folder ? folder : "/tmp");
	Suspects *suspects = pg_malloc0(sizeof(Suspects));

	hold_failure();

	int descriptor = mkstemp(path);

	if (descriptor < 0 || unlink(path) != 0 || (suspects->file = fdopen(descriptor, "w+")) == NULL)
		fail_on_file();
	allow_failure();
	free(path);

	suspects->selection = (Selection){SLICE_PER_KEY, pg_malloc(sizeof(int64) * MAX_SLICES), 0};
	initStringInfo(&suspects->key);
	return suspects;
}

static void
suspects_free(Suspects *suspects)
{
	(void) fclose(suspects->file);
	free(suspects->selection.slices);
	free(suspects->key.data);
	free(suspects);
}

static void
suspects_add(Suspects *suspects, Entry entry, const Key *key)
{
	if (fwrite(&entry, sizeof(entry), 1, suspects->file) != 1 ||
		fwrite(key->data, key->len, 1, suspects->file) != 1)
		fail_on_file();
	if (suspects->count++ < MAX_SLICES)
		suspects->selection.slices[suspects->selection.count++] = entry.slice;
}

static void
suspects_advance(Suspects *suspects)
{
	suspects->has_entry = fread(&suspects->entry, sizeof(Entry), 1, suspects->file) == 1;
	if (ferror(suspects->file))
		fail_on_file();
	if (!suspects->has_entry)
		return;

	resetStringInfo(&suspects->key);
	enlargeStringInfo(&suspects->key, suspects->entry.length);
	suspects->key.len = suspects->entry.length;
	if (fread(suspects->key.data, suspects->key.len, 1, suspects->file) != 1)
		fail_on_file();
}

/* Ends the writing, and reads the first entry. */
static void
suspects_rewind(Suspects *suspects)
{
	if (fflush(suspects->file) != 0 || fseek(suspects->file, 0, SEEK_SET) != 0)
		fail_on_file();
	suspects_advance(suspects);
}

/* Keys must be asked for in ascending order. */
static bool
suspects_include(Suspects *suspects, const Comparison *comparison, const Key *key)
{
	for (; suspects->has_entry; suspects_advance(suspects))
	{
		int order = key_compare(comparison, &suspects->key, key);

		if (order >= 0)
			return order == 0;
	}
	return false;
}

static void
keep_if_suspect(void *argument, Difference difference, const Key *key, int64 slice)
{
	Look *look = argument;

	if (look->before == NULL || suspects_include(look->before, look->comparison, key))
		suspects_add(look->after, (Entry){slice, difference, key->len}, key);
}

/* Returns those of the suspects that differ now, or without any, all keys that do. */
static Suspects *
look_at(const Comparison *comparison, const Selection *within, Suspects *before)
{
	Look look = {comparison, before, suspects_create()};

	if (before != NULL && before->count <= MAX_SLICES)
		within = &before->selection;
	merge_rows(comparison, within, keep_if_suspect, &look);
	suspects_rewind(look.after);
	if (before != NULL)
		suspects_free(before);
	return look.after;
}

/*
 * Like merge_rows(), but reports only the keys that differ at every look.  The last
 * look begins no sooner than --wait after the end of the first.
 */
void
recheck_rows(const Comparison *comparison, const Selection *within, DifferenceFound found,
			 void *argument)
{
	Suspects *suspects = look_at(comparison, within, NULL);
	double pause = FIRST_PAUSE;
	double start = clock_seconds();

	for (bool is_last = false; suspects->count > 0 && !is_last;)
	{
		double left = Max(options.wait - (clock_seconds() - start), 0);

		say("looking again at " INT64_FORMAT " %s", suspects->count,
			suspects->count == 1 ? "key" : "keys");
		is_last = left <= pause;
		pg_usleep((long) (Min(pause, left) * 1e6));
		pause = Min(pause * 2, LAST_PAUSE);

		status_line_start(1, suspects->count * SIDES);
		suspects = look_at(comparison, within, suspects);
	}

	for (; suspects->has_entry; suspects_advance(suspects))
		found(argument, suspects->entry.difference, &suspects->key, suspects->entry.slice);
	suspects_free(suspects);
}
