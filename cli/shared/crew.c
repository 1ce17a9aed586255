/*
 * crew.c
 *	  Pieces of work, and the threads that take them.
 *
 * A free thread takes the next piece of the node that is least busy, so every
 * node's disk works from the start.
 */
#include "postgres_fe.h"

#include <pthread.h>
#include <time.h>

#include "shared/crew.h"
#include "shared/options.h"
#include "shared/progress.h"
#include "shared/report.h"

#define WATCH_INTERVAL_NS 200000000L
#define NS_PER_SECOND 1000000000L

/* The pieces of one lane, or those of one node that are in no lane. */
typedef struct Line
{
	int next; /* the first that is not taken */
	int left;
	int busy;
} Line;

typedef struct Crew
{
	Pieces *pieces;
	void (*work)(Piece *);
	double pause;

	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t all_done;
	Line *lines; /* those of the nodes, and then those of the lanes */
	int nlines;
	int taken;
	int done;
} Crew;

void
pieces_add(Pieces *pieces, Piece piece)
{
	if (pieces->count == pieces->room)
	{
		pieces->room = Max(16, pieces->room * 2);
		pieces->items = pg_realloc(pieces->items, sizeof(Piece) * pieces->room);
	}
	pieces->items[pieces->count++] = piece;
}

int
pieces_on(const Pieces *pieces, const Node *node)
{
	int count = 0;

	for (int i = 0; i < pieces->count; i++)
		count += pieces->items[i].node == node;
	return count;
}

int
pieces_count_nodes(const Pieces *pieces)
{
	int count = 0;

	for (const Node *node = &coordinator; node != NULL; node = node->next)
		count += pieces_on(pieces, node) > 0;
	return count;
}

/* Where a slice starts, as in furrow.slices(). */
int
slice_bound(int slice, int slices)
{
	return (int) ((int64) slice * HASH_CODES / slices);
}

static Line *
line_of(const Crew *crew, const Piece *piece)
{
	return &crew->lines[piece->lane > 0 ? node_count + piece->lane - 1 : piece->node->id];
}

/*
 * Returns NULL if nothing is left, except in lanes that are busy: the threads
 * that are in those go on with them.  The caller holds the lock.
 */
static Piece *
take_piece(Crew *crew)
{
	Line *best = NULL;

	for (Line *line = crew->lines; line < crew->lines + crew->nlines; line++)
	{
		if (line >= crew->lines + node_count && line->busy > 0)
			continue;
		if (line->left > 0 && (best == NULL || line->busy < best->busy ||
							   (line->busy == best->busy && line->left > best->left)))
			best = line;
	}
	if (best == NULL)
		return NULL;

	while (line_of(crew, &crew->pieces->items[best->next]) != best)
		best->next++;
	best->left--;
	best->busy++;
	crew->taken++;
	return &crew->pieces->items[best->next++];
}

static void *
work_until_done(void *argument)
{
	Crew *crew = argument;
	Piece *piece;

	pthread_mutex_lock(&crew->lock);
	while ((piece = take_piece(crew)) != NULL)
	{
		pthread_mutex_unlock(&crew->lock);
		crew->work(piece);
		progress_add_piece();
		pthread_mutex_lock(&crew->lock);

		line_of(crew, piece)->busy--;
		if (++crew->done == crew->pieces->count)
			pthread_cond_signal(&crew->all_done);
		if (crew->pause > 0 && crew->taken < crew->pieces->count)
		{
			pthread_mutex_unlock(&crew->lock);
			pg_usleep((long) (crew->pause * 1e6));
			pthread_mutex_lock(&crew->lock);
		}
	}
	pthread_mutex_unlock(&crew->lock);
	return NULL;
}

/* Waits for a short while at most. */
static bool
is_done_soon(Crew *crew)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_nsec += WATCH_INTERVAL_NS;
	deadline.tv_sec += deadline.tv_nsec / NS_PER_SECOND;
	deadline.tv_nsec %= NS_PER_SECOND;

	pthread_mutex_lock(&crew->lock);
	if (crew->done < crew->pieces->count)
		pthread_cond_timedwait(&crew->all_done, &crew->lock, &deadline);

	bool is_done = crew->done == crew->pieces->count;

	pthread_mutex_unlock(&crew->lock);
	return is_done;
}

/*
 * Has --jobs threads work on the pieces, with a pause in seconds between two.
 * Meanwhile this thread shows the progress, and calls "watch" if there is one.
 */
void
crew_run(Pieces *pieces, void (*work)(Piece *), void (*watch)(void), double pause)
{
	Crew crew = {.pieces = pieces, .work = work, .pause = pause};
	int nthreads = Min(options.jobs, pieces->count);
	pthread_t *threads = pg_malloc(sizeof(pthread_t) * nthreads);

	pthread_mutex_init(&crew.lock, NULL);
	pthread_cond_init(&crew.all_done, NULL);
	crew.nlines = node_count;
	for (int i = 0; i < pieces->count; i++)
		crew.nlines = Max(crew.nlines, node_count + pieces->items[i].lane);
	crew.lines = pg_malloc0(sizeof(Line) * crew.nlines);
	for (int i = 0; i < pieces->count; i++)
		line_of(&crew, &pieces->items[i])->left++;

	for (int i = 0; i < nthreads; i++)
	{
		if ((errno = pthread_create(&threads[i], NULL, work_until_done, &crew)) != 0)
			fail(EXIT_SERVER, "could not start a thread: %m");
	}
	while (!is_done_soon(&crew))
	{
		progress_show();
		if (watch != NULL)
			watch();
	}
	for (int i = 0; i < nthreads; i++)
		pthread_join(threads[i], NULL);
	free(crew.lines);
	free(threads);
}
