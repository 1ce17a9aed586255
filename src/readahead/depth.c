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
 *
 * Nothing here takes a lock or reads the clock.  The caller must keep others from
 * changing the DeviceModel, and passes in the time.
 */
#include "postgres.h"

#include "readahead/depth.h"

/*
 * The depth of a device that has not been measured.  Even on a volume that is capped
 * at 3,000 reads a second, this many queue for under three milliseconds.
 */
#define INITIAL_DEPTH 8

/*
 * The target latency, as a multiple of the unloaded latency.  A short queue keeps the
 * device busy between two batches of requests, and this one delays other sessions by
 * less than one read.
 */
#define TARGET_FACTOR 1.75

/*
 * If several readers have at most SMALL_SHARE reads each, the target is lower.  Where
 * one read each already fills the device, a second each would double the latency and
 * gain nothing.  The lower target keeps well clear of that.
 */
#define SMALL_SHARE 2
#define SMALL_SHARE_FACTOR 1.55

/*
 * The target is at least this much above the unloaded latency.  Starting a batch of
 * reads takes about this long, which on a fast device would otherwise look like
 * queueing.
 */
#define MIN_QUEUE_NS 400000

/* A read within this factor of the unloaded latency has not queued. */
#define UNQUEUED_FACTOR 1.25

/*
 * A round is the series of samples after which the depth may be lowered once.  It
 * lasts this many target latencies and has at least this many samples, so that no
 * single read decides.
 */
#define ROUND_LENGTH 4

/* The best round is remembered for between one and two stretches of this many rounds. */
#define STRETCH_ROUNDS 32

/*
 * In a drain, every reader makes one read at a time until DRAIN_SAMPLES have been
 * timed, to measure the unloaded latency afresh.  With so many rounds between two
 * drains, that takes a quarter of a percent of the time.
 */
#define DRAIN_SAMPLES 3
#define ROUNDS_BETWEEN_DRAINS 200

/*
 * Readers that start together disturb the first drain.  So with several readers the
 * second comes after only this many rounds, and the pause then grows to
 * ROUNDS_BETWEEN_DRAINS.
 */
#define FIRST_DRAIN_PAUSE 8

/*
 * The shortest period in which readers are counted.  A reader that is waiting for the
 * device renews its share several times in this long, so none that is active is
 * missed.
 */
#define MIN_PERIOD_NS 20000000

/* Initializes the model of a device of which nothing is known yet. */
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
 * Counts a reader as active in the current period, and starts a new period if it is
 * time.  "counted_in" is the reader's own note of the last period that has counted
 * it, and starts at zero.  A reader that stops or dies just drops out of later
 * periods, and needs no cleanup.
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

/*
 * Returns the number of readers that share the depth, which is at least 1.  The
 * current period may not have counted all of them yet, so the previous one's count is
 * a minimum.
 */
int
depth_readers(const DeviceModel *model)
{
	return Max(Max(model->readers, model->readers_before), 1);
}

/* Returns the latency, in nanoseconds, above which a read counts as late. */
static int64
target_latency(const DeviceModel *model, int64 unloaded_ns)
{
	int readers = depth_readers(model);
	bool small = readers > 1 && (int) model->depth / readers <= SMALL_SHARE;
	double factor = small ? SMALL_SHARE_FACTOR : TARGET_FACTOR;

	return Max((int64) ((double) unloaded_ns * factor), unloaded_ns + MIN_QUEUE_NS);
}

/*
 * Returns the reads a second that the device does if the full depth is in flight and
 * each read takes the target latency.  Returns 0 if no latency has been measured.
 */
double
depth_rate(const DeviceModel *model, int max_depth)
{
	int64 unloaded_ns = model->unloaded[false].median_ns;

	return unloaded_ns > 0
			   ? Min(model->depth, max_depth) * 1e9 / (double) target_latency(model, unloaded_ns)
			   : 0;
}

/* Is a drain in progress?  It ends with its last sample, or when its time is up. */
static bool
is_draining(const DeviceModel *model, int64 now_ns)
{
	return model->drain_samples > 0 && now_ns < model->drain_end_ns;
}

/*
 * Returns how many reads each reader may have in flight.  That is at least one, since
 * a backend would make that read without us too.
 */
int
depth_share(const DeviceModel *model, int max_depth, int64 now_ns)
{
	if (is_draining(model, now_ns))
		return 1;
	return Max((int) Min(model->depth, max_depth) / depth_readers(model), 1);
}

/* Records the latency of a read that did not queue, and recomputes the median. */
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
 * Returns the depth that would meet the target latency at a rate that was shown
 * earlier, now that there are "readers".  The readers of that time need not all have
 * had reads in flight at once, so we count no more of them than there are now.
 */
static double
depth_for(ShownRate rate, int readers)
{
	return rate.share * Min(rate.readers, readers);
}

/*
 * Ends a round of samples and starts the next.  If most of its reads were late, this
 * lowers the depth, by at most half.  It also starts a drain if one is due.
 *
 * "unloaded" is the unloaded latency for the size of the round's last read, which
 * stands for the others.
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
 * Returns true if no read-ahead was queued in front of this read, so that it shows
 * the unloaded latency.
 *
 * With several readers that is so only during a drain, and only once their earlier
 * reads have completed.  We take that to be when the first read that was started in
 * the drain completes, and note the time in model->drained_ns.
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
 * Returns true if a read was so much faster than the first few samples that those
 * were probably slow by chance.  The caller then takes it as a sample too.  Otherwise
 * every later read would be mistaken for a hit in a cache, and the estimate would
 * never be corrected.
 */
static bool
casts_doubt(const UnloadedLatency *unloaded, const ReadSample *sample)
{
	return unloaded->nsamples < UNLOADED_SAMPLES && 2 * sample->latency_ns < unloaded->median_ns;
}

/*
 * Raises the depth, up to "max_depth", so that each reader may have "share" reads in
 * flight.  Never lowers it.
 */
static void
raise_depth(DeviceModel *model, double share, int max_depth, int64 now_ns)
{
	int share_before = depth_share(model, max_depth, now_ns);

	model->depth = Max(model->depth, Min(share * depth_readers(model), max_depth));
	if (depth_share(model, max_depth, now_ns) > share_before)
		model->unsettled_ns = now_ns;
}

/*
 * Updates the model with a read that has just completed.  A read within the target
 * latency may raise the depth at once.  Late reads are counted, and lower it only at
 * the end of their round.
 */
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

	/*
	 * A sample counts only its own reader's reads in flight.  We may assume that the others
	 * had as many only if the shares had been steady for a whole latency when it began.
	 */
	bool speaks_for_all =
		depth_readers(model) == 1 || now_ns - 2 * sample->latency_ns >= model->unsettled_ns;

	/* A read that did not queue at all cannot tell how far off the knee is, so we double. */
	bool doubles =
		model->doubling && (double) sample->latency_ns <= (double) unloaded_ns * UNQUEUED_FACTOR;

	if (speaks_for_all && targets < 1)
		raise_depth(model, sample->in_flight / (doubles ? 0.5 : Max(targets, 0.5)), max_depth,
					now_ns);

	/* If the reader did not wait, the read may have ended long ago, so it cannot count as late. */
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
