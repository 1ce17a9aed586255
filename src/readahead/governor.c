/*
 * governor.c
 *	  Shares each device's depth among all who read ahead on this server.
 *
 * A tablespace stands for a device.  This file keeps a model of each in shared
 * memory, and depth.c does the arithmetic.  The models are only advice: no
 * result depends on them, and no process owns any part of one.
 */
#include "postgres.h"

#include "common/clock.h"
#include "common/result.h"
#include "common/stats.h"
#include "port/atomics.h"
#include "readahead/governor.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/memutils.h"

/*
 * The number of models in shared memory, which is far more tablespaces than most
 * servers have.  Any further tablespaces share the last model.
 */
#define MAX_DEVICES 128

/*
 * The greatest depth without the preload.  Such a process cannot see the other
 * readers, so it keeps to a depth that leaves them room on any device.
 */
#define LONE_MAX_DEPTH 16

struct Device
{
	pg_atomic_uint32 tablespace; /* InvalidOid while free; once set, it never changes */
	slock_t mutex;				 /* protects the model */
	DeviceModel model;
};

int governor_max_depth = GOVERNOR_DEFAULT_MAX_DEPTH;

static Device *devices;
static bool alone; /* the models are in this process's own memory */

/*
 * A backend counts as one reader of a device, since its scans mostly take turns.
 * See depth_count_reader().
 */
static uint64 counted_in[MAX_DEVICES];

PG_FUNCTION_INFO_V1(furrow_get_devices);

static void
init_devices(void)
{
	for (int i = 0; i < MAX_DEVICES; i++)
	{
		pg_atomic_init_u32(&devices[i].tablespace, InvalidOid);
		SpinLockInit(&devices[i].mutex);
		depth_init(&devices[i].model);
	}
}

void
governor_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(Device) * MAX_DEVICES);
}

void
governor_shmem_startup(void)
{
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	devices = ShmemInitStruct("pg_furrow devices", sizeof(Device) * MAX_DEVICES, &found);
	if (!found)
		init_devices();
	LWLockRelease(AddinShmemInitLock);
}

/*
 * Allocates the models in this process's own memory.  It takes the place of
 * governor_shmem_startup() if the library is not preloaded.
 */
void
governor_start_alone(void)
{
	devices = MemoryContextAlloc(TopMemoryContext, sizeof(Device) * MAX_DEVICES);
	alone = true;
	init_devices();
}

/*
 * The upper limit on any device's depth: furrow.max_prefetch_reads, or less without
 * the preload.
 */
static inline int
max_depth(void)
{
	return alone ? Min(governor_max_depth, LONE_MAX_DEPTH) : governor_max_depth;
}

/*
 * Returns the Device for a tablespace, and assigns a free one if it has none yet.
 * The caller must pass the tablespace's real OID, and not InvalidOid for the
 * database's default.
 */
Device *
governor_find_device(Oid tablespace)
{
	Assert(OidIsValid(tablespace));
	for (int i = 0; i < MAX_DEVICES - 1; i++)
	{
		uint32 owner = InvalidOid;

		if (pg_atomic_compare_exchange_u32(&devices[i].tablespace, &owner, tablespace) ||
			owner == tablespace)
			return &devices[i];
	}
	return &devices[MAX_DEVICES - 1];
}

/*
 * Counts this backend among the readers of share->device, and fills in the rest of
 * "share".  The count lapses after some 20 to 40 ms, so call this before each batch
 * of reads.
 */
void
governor_update_share(DeviceShare *share)
{
	governor_update_group_share(share, &counted_in[share->device - devices]);
}

/*
 * Like governor_update_share(), for several processes that count as one reader, such
 * as a convoy.  They must pass the value of *period among them.  It starts at zero.
 */
void
governor_update_group_share(DeviceShare *share, uint64 *period)
{
	Device *device = share->device;
	int64 now_ns = clock_ns();

	SpinLockAcquire(&device->mutex);
	depth_count_reader(&device->model, period, now_ns);
	share->readers = depth_readers(&device->model);
	share->reads = depth_share(&device->model, max_depth(), now_ns);
	share->latency_ns = device->model.unloaded[false].median_ns;
	SpinLockRelease(&device->mutex);
}

/* Tells the device's model of a read that has just completed. */
void
governor_report(Device *device, const ReadSample *sample)
{
	int64 now_ns = clock_ns();

	SpinLockAcquire(&device->mutex);
	depth_add_sample(&device->model, sample, max_depth(), now_ns);
	SpinLockRelease(&device->mutex);
}

/* SQL function behind the view furrow.devices.  Returns a row for each Device in use. */
Datum
furrow_get_devices(PG_FUNCTION_ARGS)
{
	stats_require_preload();
	InitMaterializedSRF(fcinfo, 0);
	for (Device *device = devices; device < devices + MAX_DEVICES; device++)
	{
		Oid tablespace = pg_atomic_read_u32(&device->tablespace);

		if (!OidIsValid(tablespace))
			continue;
		SpinLockAcquire(&device->mutex);
		DeviceModel model = device->model;
		SpinLockRelease(&device->mutex);

		int64 latency_ns = model.unloaded[false].median_ns;
		Datum values[] = {
			ObjectIdGetDatum(tablespace),
			Float8GetDatum((double) latency_ns / 1e6),
			Float8GetDatum(depth_rate(&model, max_depth())),
			Int32GetDatum((int32) Min(model.depth, max_depth())),
			Int32GetDatum(clock_ns() < model.period_end_ns ? depth_readers(&model) : 0),
		};
		bool nulls[lengthof(values)] = {false, latency_ns == 0, latency_ns == 0};

		result_add_row((ReturnSetInfo *) fcinfo->resultinfo, values, nulls, lengthof(values));
	}
	return (Datum) 0;
}
