/*
 * depth.c
 *	  How many reads a device can use at once, as plain arithmetic.
 *
 * Up to some number of reads in flight, each takes the device's unloaded
 * latency and the rate grows.  Beyond it the rate stays the same, and further
 * reads only queue in front of other sessions'.  We look for that knee:
 *
 *		latency |					 /
 *		 target | . . . . . . . . ./
 *	   unloaded |________________/
 *				+----------------|-|------  reads in flight
 *							  knee depth
 *
 * By Little's law, a read that took "latency" with n in flight shows a rate of
 * n / latency, so n * target / latency reads would just meet the target.  The
 * depth rises to that figure at once, and falls to it only when a whole round
 * of samples agrees.  TCP's BBR sizes its window in much the same way.
 */
#include "postgres.h"

#include "readahead/depth.h"

/* About what PostgreSQL 18 keeps in flight for one scan, so no device is surprised by it. */
#define INITIAL_DEPTH 16

/* A queue of half a latency keeps the device busy between two batches of requests. */
#define TARGET_FACTOR 1.5

/* Starting a batch of reads takes about this long, which on a fast device is not queueing. */
#define MIN_QUEUE_NS 400000

/* A read within this factor of the unloaded latency has not queued. */
#define UNQUEUED_FACTOR 1.25

/* A round lasts this many target latencies, and needs as many samples to lower the depth. */
#define ROUND_LENGTH 4

/* After a cut we know where the knee is, and for this many rounds do not double the depth. */
#define CAUTIOUS_ROUNDS 64

/* A drain costs three latencies, or a quarter of a percent of the rounds between two. */
#define DRAIN_SAMPLES 3
#define ROUNDS_BETWEEN_DRAINS 200
#define ROUNDS_BEFORE_FIRST_DRAIN 30

/* A reader that waits for the device asks for its share several times in this long. */
#define MIN_PERIOD_NS 20000000

void
depth_init(DeviceModel *model)
{
	*model = (DeviceModel){
		.depth = INITIAL_DEPTH,
		.rounds_since_cut = CAUTIOUS_ROUNDS,
		.rounds_until_drain = ROUNDS_BEFORE_FIRST_DRAIN,
	};
}

static int64
target_latency(int64 unloaded_ns)
{
	return Max((int64) ((double) unloaded_ns * TARGET_FACTOR), unloaded_ns + MIN_QUEUE_NS);
}

/*
 * Counts a reader as active, once in each period.  "counted_in" belongs to the
 * reader, and starts at zero.  There is nothing to undo when it stops or dies.
 */
void
depth_count_reader(DeviceModel *model, uint64 *counted_in, int64 now_ns)
{
	if (now_ns >= model->period_end_ns)
	{
		int64 length = Max(ROUND_LENGTH * model->unloaded[false].median_ns, MIN_PERIOD_NS);

		model->readers_before = now_ns < model->period_end_ns + length ? model->readers : 0;
		model->readers = 0;
		model->period++;
		model->period_end_ns = now_ns + length;
	}
	if (*counted_in != model->period)
		model->readers++;
	*counted_in = model->period;
}

int
depth_readers(const DeviceModel *model)
{
	return Max(Max(model->readers, model->readers_before), 1);
}

static bool
is_draining(const DeviceModel *model, int64 now_ns)
{
	return model->drain_samples > 0 && now_ns < model->drain_end_ns;
}

/* The reads that one reader may have in flight.  The first is one that it would make anyway. */
int
depth_share(const DeviceModel *model, int max_depth, int64 now_ns)
{
	if (is_draining(model, now_ns))
		return 1;
	return Max((int) Min(model->depth, max_depth) / depth_readers(model), 1);
}

static void
add_unloaded_sample(UnloadedLatency *unloaded, int64 latency_ns)
{
	unloaded->samples_ns[unloaded->nsamples++ % UNLOADED_SAMPLES] = latency_ns;

	int count = (int) Min(unloaded->nsamples, UNLOADED_SAMPLES);

	/* The median is the least sample that at least half of them do not exceed. */
	unloaded->median_ns = PG_INT64_MAX;
	for (int i = 0; i < count; i++)
	{
		int not_greater = 0;

		for (int j = 0; j < count; j++)
			not_greater += unloaded->samples_ns[j] <= unloaded->samples_ns[i];
		if (2 * not_greater >= count)
			unloaded->median_ns = Min(unloaded->median_ns, unloaded->samples_ns[i]);
	}
}

static void
end_round(DeviceModel *model, int64 target_ns, int64 now_ns)
{
	if (2 * model->round_late > model->round_samples && model->round_depth < model->depth)
	{
		model->depth = Max(Max(model->round_depth, model->depth / 2), 1);
		model->rounds_since_cut = 0;
	}
	else
		model->rounds_since_cut = Min(model->rounds_since_cut + 1, CAUTIOUS_ROUNDS);

	if (--model->rounds_until_drain <= 0)
	{
		model->rounds_until_drain = ROUNDS_BETWEEN_DRAINS;
		model->drain_samples = DRAIN_SAMPLES;
		model->drain_end_ns = now_ns + 2 * ROUND_LENGTH * target_ns;
	}

	model->round_end_ns = now_ns + ROUND_LENGTH * target_ns;
	model->round_samples = model->round_late = 0;
	model->round_depth = 0;
}

void
depth_add_sample(DeviceModel *model, const ReadSample *sample, int max_depth, int64 now_ns)
{
	UnloadedLatency *unloaded = &model->unloaded[sample->large];
	int readers = depth_readers(model);
	bool draining = is_draining(model, now_ns);
	bool alone = sample->in_flight == 1 && (readers == 1 || draining);

	Assert(sample->latency_ns > 0 && sample->in_flight > 0);
	if (sample->waited && (alone || unloaded->nsamples == 0))
	{
		add_unloaded_sample(unloaded, sample->latency_ns);
		model->drain_samples -= draining && alone;
	}

	/* So quick a read came from a cache, or had been started by somebody else. */
	if (unloaded->nsamples == 0 || 2 * sample->latency_ns < unloaded->median_ns)
		return;

	int64 target_ns = target_latency(unloaded->median_ns);
	double factor = Min((double) target_ns / (double) sample->latency_ns, 2);

	if (model->rounds_since_cut == CAUTIOUS_ROUNDS &&
		(double) sample->latency_ns <= (double) unloaded->median_ns * UNQUEUED_FACTOR)
		factor = 2;

	double called_for = Min((double) sample->in_flight * readers * factor, max_depth);

	if (factor > 1)
		model->depth = Max(model->depth, called_for);
	model->round_depth = Max(model->round_depth, called_for);

	/* A read that was found complete does not show that the device is late. */
	if (!sample->waited || draining)
		return;
	model->round_samples++;
	model->round_late += factor < 1;
	if (now_ns >= model->round_end_ns && model->round_samples >= ROUND_LENGTH)
		end_round(model, target_ns, now_ns);
}
