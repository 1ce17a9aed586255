/*
 * delayfs IMAGE MOUNTFILE MICROSECONDS MB_PER_SECOND READS_PER_SECOND
 *
 * Shows IMAGE at MOUNTFILE and answers every read a fixed time after it was
 * asked, however many are waiting, up to a cap on bandwidth and one on the
 * number of reads (0: none).  Beyond a cap, reads queue in the order in which
 * they came.  That is how a cloud block volume behaves: slow for one read at
 * a time, fast for many.  Writes are neither delayed nor counted.
 */
#define FUSE_USE_VERSION 34
#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define MAX_WAITING 512
#define MAX_READ (1024 * 1024)
#define NS_PER_SECOND INT64_C(1000000000)

typedef struct
{
	fuse_req_t req;
	size_t size;
	off_t offset;
	int64_t due_ns;
} WaitingRead;

static int image;
static int64_t delay_ns;
static int64_t mb_per_second;
static int64_t reads_per_second;

/* No read is due before an earlier one, so a FIFO is in due order. */
static WaitingRead waiting[MAX_WAITING];
static unsigned long head, tail;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void *
answer_reads(void *unused)
{
	static char data[MAX_READ];

	prctl(PR_SET_TIMERSLACK, 1000);
	for (;;)
	{
		pthread_mutex_lock(&lock);
		while (head == tail)
			pthread_cond_wait(&changed, &lock);
		WaitingRead next = waiting[head++ % MAX_WAITING];
		pthread_cond_broadcast(&changed);
		pthread_mutex_unlock(&lock);

		ssize_t got = pread(image, data, next.size, next.offset);
		int error = errno;
		struct timespec due = {next.due_ns / NS_PER_SECOND, next.due_ns % NS_PER_SECOND};

		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
		if (got < 0)
			fuse_reply_err(next.req, error);
		else
			fuse_reply_buf(next.req, data, got);
	}
	return unused;
}

/*
 * Returns when a read that arrives now may start under the cap on reads.
 *
 * Each read takes the next of a series of evenly spaced turns.  It may start
 * up to one delay before its turn, so that a few reads which arrive together
 * at a volume below its cap do not wait for each other.
 */
static int64_t
admit_read(int64_t now_ns)
{
	static int64_t next_turn_ns;

	if (reads_per_second <= 0)
		return now_ns;

	int64_t turn_ns = next_turn_ns > now_ns ? next_turn_ns : now_ns;

	next_turn_ns = turn_ns + NS_PER_SECOND / reads_per_second;
	return turn_ns - delay_ns > now_ns ? turn_ns - delay_ns : now_ns;
}

static void
on_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *fi)
{
	static int64_t link_free_ns;
	WaitingRead entry = {req, size < MAX_READ ? size : MAX_READ, offset};
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	entry.due_ns = admit_read(now.tv_sec * NS_PER_SECOND + now.tv_nsec) + delay_ns;
	if (mb_per_second > 0)
	{
		if (entry.due_ns < link_free_ns)
			entry.due_ns = link_free_ns;
		link_free_ns = entry.due_ns + entry.size * 1000 / mb_per_second;
	}

	pthread_mutex_lock(&lock);
	while (tail - head == MAX_WAITING)
		pthread_cond_wait(&changed, &lock);
	waiting[tail++ % MAX_WAITING] = entry;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
}

static void
on_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t size, off_t offset,
		 struct fuse_file_info *fi)
{
	ssize_t put = pwrite(image, data, size, offset);

	if (put < 0)
		fuse_reply_err(req, errno);
	else
		fuse_reply_write(req, put);
}

static void
on_init(void *userdata, struct fuse_conn_info *conn)
{
	conn->max_background = MAX_WAITING / 2;
	conn->congestion_threshold = MAX_WAITING / 2;
}

static void
on_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi)
{
	struct stat st;

	if (fstat(image, &st) < 0)
		fuse_reply_err(req, errno);
	else
		fuse_reply_attr(req, &st, 3600);
}

static void
on_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi)
{
	fi->direct_io = 1;
	fuse_reply_open(req, fi);
}

int
main(int argc, char **argv)
{
	static const struct fuse_lowlevel_ops ops = {
		.init = on_init,
		.getattr = on_getattr,
		.open = on_open,
		.read = on_read,
		.write = on_write,
	};
	struct fuse_args args = FUSE_ARGS_INIT(1, argv);
	struct fuse_session *session;
	pthread_t answerer;

	if (argc != 6)
	{
		fprintf(stderr, "usage: %s IMAGE MOUNTFILE MICROSECONDS MB_PER_SECOND READS_PER_SECOND\n",
				argv[0]);
		return 2;
	}
	if ((image = open(argv[1], O_RDWR)) < 0)
	{
		perror(argv[1]);
		return 1;
	}
	delay_ns = atol(argv[3]) * 1000;
	mb_per_second = atol(argv[4]);
	reads_per_second = atol(argv[5]);

	session = fuse_session_new(&args, &ops, sizeof(ops), NULL);
	if (session == NULL || fuse_session_mount(session, argv[2]) != 0)
		return 1;
	fuse_daemonize(0);
	pthread_create(&answerer, NULL, answer_reads, NULL);
	return fuse_session_loop(session) != 0;
}
