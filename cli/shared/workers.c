/*
 * workers.c
 *	  Pieces of work, and the threads that take them.
 *
 * A free thread takes the next piece of the node that is least busy, so every
 * node's disk works from the start.
 */
#include "postgres_fe.h"

#include <pthread.h>
#include <time.h>

#include "shared/workers.h"
#include "shared/options.h"
#include "shared/status_line.h"
#include "shared/report.h"

#define WATCH_INTERVAL_NS 200000000L
#define NS_PER_SECOND 1000000000L

/* The pieces of one lane, or those of one node that are in no lane. */
typedef struct PieceQueue
{
	int next; /* the first that is not taken */
	int left;
	int busy;
} PieceQueue;

typedef struct WorkerPool
{
	Pieces *pieces;
	void (*work)(Piece *);
	double pause;

	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t all_done;
	PieceQueue *queues; /* those of the nodes, and then those of the lanes */
	int nqueues;
	int taken;
	int done;
} WorkerPool;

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

static PieceQueue *
queue_of(const WorkerPool *pool, const Piece *piece)
{
	return &pool->queues[piece->lane > 0 ? node_count + piece->lane - 1 : piece->node->id];
}

/*
 * Returns NULL if nothing is left, except in lanes that are busy: the threads
 * that are in those go on with them.  The caller holds the lock.
 */
static Piece *
take_piece(WorkerPool *pool)
{
	PieceQueue *best = NULL;

	for (PieceQueue *queue = pool->queues; queue < pool->queues + pool->nqueues; queue++)
	{
		if (queue >= pool->queues + node_count && queue->busy > 0)
			continue;
		if (queue->left > 0 && (best == NULL || queue->busy < best->busy ||
								(queue->busy == best->busy && queue->left > best->left)))
			best = queue;
	}
	if (best == NULL)
		return NULL;

	while (queue_of(pool, &pool->pieces->items[best->next]) != best)
		best->next++;
	best->left--;
	best->busy++;
	pool->taken++;
	return &pool->pieces->items[best->next++];
}

static void *
work_until_done(void *argument)
{
	WorkerPool *pool = argument;
	Piece *piece;

	pthread_mutex_lock(&pool->lock);
	while ((piece = take_piece(pool)) != NULL)
	{
		pthread_mutex_unlock(&pool->lock);
		pool->work(piece);
		status_line_add_piece();
		pthread_mutex_lock(&pool->lock);

		queue_of(pool, piece)->busy--;
		if (++pool->done == pool->pieces->count)
			pthread_cond_signal(&pool->all_done);
		if (pool->pause > 0 && pool->taken < pool->pieces->count)
		{
			pthread_mutex_unlock(&pool->lock);
			pg_usleep((long) (pool->pause * 1e6));
			pthread_mutex_lock(&pool->lock);
		}
	}
	pthread_mutex_unlock(&pool->lock);
	return NULL;
}

/* Waits up to WATCH_INTERVAL_NS for the last piece, and returns true if all are done. */
static bool
is_done_soon(WorkerPool *pool)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_nsec += WATCH_INTERVAL_NS;
	deadline.tv_sec += deadline.tv_nsec / NS_PER_SECOND;
	deadline.tv_nsec %= NS_PER_SECOND;

	pthread_mutex_lock(&pool->lock);
	if (pool->done < pool->pieces->count)
		pthread_cond_timedwait(&pool->all_done, &pool->lock, &deadline);

	bool is_done = pool->done == pool->pieces->count;

	pthread_mutex_unlock(&pool->lock);
	return is_done;
}

/*
 * Has --jobs threads work on the pieces, with a pause in seconds between two.
 * Meanwhile this thread shows the progress, and calls "watch" if there is one.
 */
void
workers_run(Pieces *pieces, void (*work)(Piece *), void (*watch)(void), double pause)
{
	WorkerPool pool = {.pieces = pieces, .work = work, .pause = pause};
	int nthreads = Min(options.jobs, pieces->count);
	pthread_t *threads = pg_malloc(sizeof(pthread_t) * nthreads);

	pthread_mutex_init(&pool.lock, NULL);
	pthread_cond_init(&pool.all_done, NULL);
	pool.nqueues = node_count;
	for (int i = 0; i < pieces->count; i++)
		pool.nqueues = Max(pool.nqueues, node_count + pieces->items[i].lane);
	pool.queues = pg_malloc0(sizeof(PieceQueue) * pool.nqueues);
	for (int i = 0; i < pieces->count; i++)
		queue_of(&pool, &pieces->items[i])->left++;

	for (int i = 0; i < nthreads; i++)
	{
		if ((errno = pthread_create(&threads[i], NULL, work_until_done, &pool)) != 0)
			fail(EXIT_SERVER, "could not start a thread: %m");
	}
	while (!is_done_soon(&pool))
	{
		status_line_show();
		if (watch != NULL)
			watch();
	}
	for (int i = 0; i < nthreads; i++)
		pthread_join(threads[i], NULL);
	free(pool.queues);
	free(threads);
}
