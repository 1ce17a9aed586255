/*
 * device.c
 *	  Runs src/readahead/depth.c against a simulated device, with a simulated clock.
 *
 *	  device LATENCY_US READERS JITTER_US CAP HICCUP_US CAP_AFTER READERS_AFTER
 *
 * Each reader keeps its share in flight.  A cap is in reads a second, and 0 is
 * none.  The very first read takes HICCUP_US longer than the others.  After five
 * seconds the last two arguments take over, for five more.  For the last second
 * of each half, this prints the reads made and their mean latency at the device
 * in microseconds.
 */
#include "postgres.h"

#include "readahead/depth.h"

#undef printf

#define MAX_READERS 64
#define MAX_DEPTH 256
#define SECOND INT64CONST(1000000000)
#define HALF (5 * SECOND)

typedef struct Read
{
	int64 started_ns;
	int64 done_ns;
	int in_flight;
} Read;

typedef struct Reader
{
	Read reads[MAX_DEPTH];
	uint64 started;
	uint64 arrived;
	uint64 counted_in;
	int64 wakes_ns;
} Reader;

static Reader readers[MAX_READERS];
static DeviceModel model;
static int64 latency_ns;
static int64 jitter_ns;
static int64 hiccup_ns;
static int64 device_free_ns;

/* Fills the reader's share, and sleeps until its oldest read is done, or a little longer. */
static void
refill(Reader *reader, int64 cap, int64 now_ns)
{
	depth_count_reader(&model, &reader->counted_in, now_ns);
	while ((int) (reader->started - reader->arrived) < depth_share(&model, MAX_DEPTH, now_ns))
	{
		int64 turn_ns = cap > 0 ? Max(now_ns, device_free_ns) : now_ns;
		Read *read = &reader->reads[reader->started++ % MAX_DEPTH];

		device_free_ns = cap > 0 ? turn_ns + SECOND / cap : 0;
		*read = (Read){now_ns, turn_ns + latency_ns, (int) (reader->started - reader->arrived)};
		read->done_ns += hiccup_ns;
		hiccup_ns = 0;
	}
	reader->wakes_ns = reader->reads[reader->arrived % MAX_DEPTH].done_ns;
	if (reader->wakes_ns > now_ns && jitter_ns > 0 && random() % 4 > 0)
		reader->wakes_ns += random() % jitter_ns;
	reader->wakes_ns = Max(reader->wakes_ns, now_ns);
}

static void
run(int nreaders, int64 cap, int64 start_ns)
{
	int64 reads = 0;
	int64 total_ns = 0;

	for (int i = 0; i < nreaders; i++)
		refill(&readers[i], cap, start_ns);
	for (int64 now_ns = start_ns; now_ns < start_ns + HALF;)
	{
		Reader *reader = &readers[0];

		for (int i = 1; i < nreaders; i++)
			reader = readers[i].wakes_ns < reader->wakes_ns ? &readers[i] : reader;
		now_ns = reader->wakes_ns;

		Read read = reader->reads[reader->arrived++ % MAX_DEPTH];
		ReadSample sample = {now_ns - read.started_ns, read.in_flight, false, true};

		depth_add_sample(&model, &sample, MAX_DEPTH, now_ns);
		refill(reader, cap, now_ns);
		if (now_ns >= start_ns + HALF - SECOND)
		{
			reads++;
			total_ns += read.done_ns - read.started_ns;
		}
	}
	printf("%ld %ld\n", (long) reads, (long) (total_ns / Max(reads, 1) / 1000));
}

int
main(int argc, char **argv)
{
	if (argc != 8)
		return 2;
	latency_ns = strtol(argv[1], NULL, 10) * 1000;
	jitter_ns = strtol(argv[3], NULL, 10) * 1000;
	hiccup_ns = strtol(argv[5], NULL, 10) * 1000;
	depth_init(&model);
	run((int) strtol(argv[2], NULL, 10), strtol(argv[4], NULL, 10), SECOND);
	run((int) strtol(argv[7], NULL, 10), strtol(argv[6], NULL, 10), SECOND + HALF);
	return 0;
}
