/*
 * depth.h
 *	  How many reads a device can use at once, as plain arithmetic.
 */
#ifndef FURROW_READAHEAD_DEPTH_H
#define FURROW_READAHEAD_DEPTH_H

/* The median of this many is not moved by two reads that were delayed, or already under way. */
#define UNLOADED_SAMPLES 5

/* How long a read of some size takes when it does not have to queue. */
typedef struct UnloadedLatency
{
	int64 median_ns; /* 0 until there is a sample */
	int64 samples_ns[UNLOADED_SAMPLES];
	uint64 nsamples; /* ever taken; the array has the latest */
	bool drained;	 /* the device has been drained to measure it */
} UnloadedLatency;

/* One read that has completed. */
typedef struct ReadSample
{
	int64 latency_ns;
	int in_flight; /* its reader's reads when it started, itself included */
	bool large;	   /* it had several blocks */
	bool waited;   /* if not, it may have completed much earlier than "latency_ns" says */
} ReadSample;

/* The throughput that one round of samples has shown, as the depth that it would justify. */
typedef struct ShownRate
{
	double share; /* the reads for each reader that would meet the target latency at that rate */
	int readers;
} ShownRate;

/* What we believe about one device. */
typedef struct DeviceModel
{
	double depth;				 /* reads in flight, for the whole server */
	UnloadedLatency unloaded[2]; /* indexed by ReadSample.large */
	int64 unsettled_ns;			 /* when the readers last had unequal or changing shares */

	/* The depth is lowered at most once in a round, which lasts a few latencies. */
	int64 round_end_ns;
	int round_samples;
	int round_late;		/* samples that took longer than the target */
	double round_reads; /* the sum of their "in_flight" */
	double round_time;	/* and of their latencies, in targets */
	bool doubling;		/* no round has been late since the start, or since the last drain */

	/* The best rounds of this stretch and of the one before.  The depth is not cut below them. */
	ShownRate best[2];
	int rounds_in_stretch;

	/* To measure the unloaded latency again, all readers make one read at a time. */
	int rounds_until_drain;
	int drain_pause;   /* the rounds after the next drain with several readers */
	int drain_samples; /* still to be taken */
	int64 drain_start_ns;
	int64 drained_ns; /* when the reads from before the drain had all completed; 0 until then */
	int64 drain_end_ns;

	/* Readers are counted afresh in each period, so that one that stops is soon forgotten. */
	uint64 period;
	int64 period_end_ns;
	int readers;
	int readers_before; /* in the last period */
} DeviceModel;

extern void depth_init(DeviceModel *model);
extern void depth_count_reader(DeviceModel *model, uint64 *counted_in, int64 now_ns);
extern int depth_readers(const DeviceModel *model);
extern int depth_share(const DeviceModel *model, int max_depth, int64 now_ns);
extern double depth_rate(const DeviceModel *model, int max_depth);
extern void depth_add_sample(DeviceModel *model, const ReadSample *sample, int max_depth,
							 int64 now_ns);

#endif /* FURROW_READAHEAD_DEPTH_H */
