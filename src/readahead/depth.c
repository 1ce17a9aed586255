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
 * depth rises to that figure at once.  It falls only when most reads are late,
 * and only to the best round of the last half second or so: on a busy server a
 * backend often hears of its read late, though the device was on time, and
 * fewer reads would not mend that.  TCP's BBR sizes its window in the same way.
 */
#include "postgres.h"

#include "readahead/depth.h"

/* On a volume with 3,000 reads a second, this many queue for under three milliseconds. */
#define INITIAL_DEPTH 8

/* A queue of under one latency keeps the device busy between two batches of requests. */
#define TARGET_FACTOR 1.75

/*
 * Readers that fill the device with one read each would double the queue with
 * a second.  At such shares the target keeps well clear of that.
 */
#define SMALL_SHARE 2
#define SMALL_SHARE_FACTOR 1.55

/* Starting a batch of reads takes about this long, which on a fast device is not queueing. */
#define MIN_QUEUE_NS 400000

/* A read within this factor of the unloaded latency has not queued. */
#define UNQUEUED_FACTOR 1.25

/* A round lasts this many target latencies, and needs as many samples to lower the depth. */
#define ROUND_LENGTH 4

/* The best round is remembered for between one and two stretches of this many rounds. */
#define STRETCH_ROUNDS 32

/* A drain costs three latencies, or a quarter of a percent of the rounds between two. */
#define DRAIN_SAMPLES 3
#define ROUNDS_BETWEEN_DRAINS 200

/* Readers that start together disturb the first drain, so the next ones come sooner. */
#define FIRST_DRAIN_PAUSE 8

/* A reader that waits for the device asks for its share several times in this long. */
#define MIN_PERIOD_NS 20000000

void
depth_init(DeviceModel *model)
{
	*model = (DeviceModel){
		.depth = INITIAL_DEPTH,
		.doubling = true,
		.rounds_until_drain = ROUNDS_BETWEEN_DRAINS,
		.drain_pause = FIRST_DRAIN_PAUSE,
	};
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
	if (*counted_in != model->period && ++model->readers > model->readers_before)
		model->unsettled_ns = now_ns;
	*counted_in = model->period;
}

int
depth_readers(const DeviceModel *model)
{
	return Max(Max(model->readers, model->readers_before), 1);
}

static int64
target_latency(const DeviceModel *model, int64 unloaded_ns)
{
	int readers = depth_readers(model);
	bool small = readers > 1 && (int) model->depth / readers <= SMALL_SHARE;
	double factor = small ? SMALL_SHARE_FACTOR : TARGET_FACTOR;

	return Max((int64) ((double) unloaded_ns * factor), unloaded_ns + MIN_QUEUE_NS);
}

/* The reads a second at which the depth just meets the target latency.  0 if that is not known. */
double
depth_rate(const DeviceModel *model, int max_depth)
{
	int64 unloaded_ns = model->unloaded[false].median_ns;

	return unloaded_ns > 0
			   ? Min(model->depth, max_depth) * 1e9 / (double) target_latency(model, unloaded_ns)
			   : 0;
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

	/* Of two middle samples we take the greater, since too low a figure would starve the device. */
	unloaded->median_ns = PG_INT64_MAX;
	for (int i = 0; i < count; i++)
	{
		int not_greater = 0;

		for (int j = 0; j < count; j++)
			not_greater += unloaded->samples_ns[j] <= unloaded->samples_ns[i];
		if (2 * not_greater > count)
			unloaded->median_ns = Min(unloaded->median_ns, unloaded->samples_ns[i]);
	}
}

/*
 * The depth that a rate calls for.  Its readers need not all have had reads in
 * flight at once, so it does not speak for more of them than there are now.
 */
static double
depth_for(ShownRate rate, int readers)
{
	return rate.share * Min(rate.readers, readers);
}

/*
 * Adjusts the depth at the end of a round of samples.  "unloaded" is the unloaded
 * latency for the size of the round's last read, which stands for the others.
 */
static void
end_round(DeviceModel *model, UnloadedLatency *unloaded, int64 target_ns, int64 now_ns)
{
	int readers = depth_readers(model);
	bool late = 2 * model->round_late > model->round_samples;

	if (model->round_time > 0)
	{
		ShownRate shown = {model->round_reads / model->round_time, readers};

		if (depth_for(shown, readers) > depth_for(model->best[0], readers))
			model->best[0] = shown;
	}

	/*
	 * Before the first cut, make sure of the latency that the reads are late by.
	 * With several readers, all samples so far have queued for an unknown time.
	 */
	if ((late || readers > 1) && !unloaded->drained)
		model->rounds_until_drain = 0;
	else if (late)
	{
		double least = Max(depth_for(model->best[0], readers), depth_for(model->best[1], readers));

		model->depth = Min(model->depth, Max(Max(least, model->depth / 2), 1));
		model->doubling = false;
	}
	if (++model->rounds_in_stretch == STRETCH_ROUNDS)
	{
		model->best[1] = model->best[0];
		model->best[0] = (ShownRate){0};
		model->rounds_in_stretch = 0;
	}

	if (--model->rounds_until_drain <= 0)
	{
		model->rounds_until_drain = readers > 1 ? model->drain_pause : ROUNDS_BETWEEN_DRAINS;
		if (readers > 1)
			model->drain_pause = Min(4 * model->drain_pause, ROUNDS_BETWEEN_DRAINS);
		model->drain_samples = DRAIN_SAMPLES;
		model->doubling = unloaded->drained = true;
		model->drain_start_ns = now_ns;
		model->drained_ns = 0;
		model->drain_end_ns = now_ns + 2 * ROUND_LENGTH * target_ns;
	}

	model->round_end_ns = now_ns + ROUND_LENGTH * target_ns;
	model->round_samples = model->round_late = 0;
	model->round_reads = model->round_time = 0;
}

/*
 * Was the read made with no read-ahead in its way?  Other readers' reads from
 * before a drain are gone once a read that was started after them has completed.
 */
static bool
was_unloaded(DeviceModel *model, const ReadSample *sample, int64 now_ns)
{
	int64 started_ns = now_ns - sample->latency_ns;

	if (sample->in_flight > 1 || depth_readers(model) == 1)
		return sample->in_flight == 1;
	if (!is_draining(model, now_ns) || started_ns < model->drain_start_ns)
		return false;
	if (model->drained_ns == 0)
		model->drained_ns = now_ns;
	return started_ns >= model->drained_ns;
}

/*
 * The first samples may have met a hiccup of the device.  All later reads would
 * then be taken for hits in a cache, so until we are sure, those count too.
 */
static bool
casts_doubt(const UnloadedLatency *unloaded, const ReadSample *sample)
{
	return unloaded->nsamples < UNLOADED_SAMPLES && 2 * sample->latency_ns < unloaded->median_ns;
}

/* Raises the depth so that each reader may have "share" reads in flight. */
static void
raise_depth(DeviceModel *model, double share, int max_depth, int64 now_ns)
{
	int share_before = depth_share(model, max_depth, now_ns);

	model->depth = Max(model->depth, Min(share * depth_readers(model), max_depth));
	if (depth_share(model, max_depth, now_ns) > share_before)
		model->unsettled_ns = now_ns;
}

/* Takes in a read that has completed. */
void
depth_add_sample(DeviceModel *model, const ReadSample *sample, int max_depth, int64 now_ns)
{
	UnloadedLatency *unloaded = &model->unloaded[sample->large];
	bool draining = is_draining(model, now_ns);
	bool alone = was_unloaded(model, sample, now_ns);

	/* Until we know better, large reads are taken to be as quick as small ones. */
	int64 unloaded_ns =
		unloaded->nsamples > 0 ? unloaded->median_ns : model->unloaded[false].median_ns;

	Assert(sample->latency_ns > 0 && sample->in_flight > 0);
	if (draining)
		model->unsettled_ns = now_ns;
	if (sample->waited && (alone || unloaded_ns == 0 || casts_doubt(unloaded, sample)))
	{
		add_unloaded_sample(unloaded, sample->latency_ns);
		unloaded_ns = unloaded->median_ns;
		model->drain_samples -= draining && alone;
	}

	/* So quick a read came from a cache, or had been started by somebody else. */
	if (unloaded_ns == 0 || 2 * sample->latency_ns < unloaded_ns)
		return;

	int64 target_ns = target_latency(model, unloaded_ns);
	double targets = (double) sample->latency_ns / (double) target_ns;

	/* One reader speaks for all only if they had had time to fill their shares when it began. */
	bool speaks_for_all =
		depth_readers(model) == 1 || now_ns - 2 * sample->latency_ns >= model->unsettled_ns;

	/* Far below the knee, latency says nothing about how far off that is. */
	bool doubles =
		model->doubling && (double) sample->latency_ns <= (double) unloaded_ns * UNQUEUED_FACTOR;

	if (speaks_for_all && targets < 1)
		raise_depth(model, sample->in_flight / (doubles ? 0.5 : Max(targets, 0.5)), max_depth,
					now_ns);

	/* A read that was found complete does not show that the device is late. */
	if (!sample->waited || draining)
		return;
	model->round_samples++;
	model->round_late += targets > 1;
	if (speaks_for_all)
	{
		model->round_reads += sample->in_flight;
		model->round_time += targets;
	}
	if (now_ns >= model->round_end_ns && model->round_samples >= ROUND_LENGTH)
		end_round(model, unloaded, target_ns, now_ns);
}
