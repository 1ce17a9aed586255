/*
 * governor.c
 *	  Shares each device's depth among all who read ahead on this server.
 *
 * A tablespace stands for a device.  This file keeps a model of each in shared
 * memory, and depth.c does the thinking.  The models are only advice: no
 * result depends on them, and no process owns any part of one.
 */
#include "postgres.h"

#include "common/clock.h"
#include "port/atomics.h"
#include "readahead/governor.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "storage/spin.h"

/* Tablespaces that are read ahead after this many others share the last model. */
#define MAX_DEVICES 128

struct Device
{
	pg_atomic_uint32 tablespace; /* InvalidOid until it is taken, which is for good */
	slock_t mutex;				 /* protects the model */
	DeviceModel model;
};

int governor_max_depth = GOVERNOR_DEFAULT_MAX_DEPTH;

static Device *devices;

/*
 * A backend counts as one reader of a device, since its scans mostly take turns.
 * See depth_count_reader().
 */
static uint64 counted_in[MAX_DEVICES];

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
	for (int i = 0; !found && i < MAX_DEVICES; i++)
	{
		pg_atomic_init_u32(&devices[i].tablespace, InvalidOid);
		SpinLockInit(&devices[i].mutex);
		depth_init(&devices[i].model);
	}
	LWLockRelease(AddinShmemInitLock);
}

/* Takes the tablespace that a file is really in, so not InvalidOid for the database's default. */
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

/* Counts the caller among the device's readers for the next moments, and updates "share". */
void
governor_update_share(DeviceShare *share)
{
	governor_update_group_share(share, &counted_in[share->device - devices]);
}

/* The same for processes that read as one.  They pass "period" among them, starting at zero. */
void
governor_update_group_share(DeviceShare *share, uint64 *period)
{
	Device *device = share->device;
	int64 now_ns = clock_ns();

	SpinLockAcquire(&device->mutex);
	depth_count_reader(&device->model, period, now_ns);
	share->readers = depth_readers(&device->model);
	share->reads = depth_share(&device->model, governor_max_depth, now_ns);
	share->latency_ns = device->model.unloaded[false].median_ns;
	SpinLockRelease(&device->mutex);
}

/* Tells the device's model of a read that has just completed. */
void
governor_report(Device *device, const ReadSample *sample)
{
	int64 now_ns = clock_ns();

	SpinLockAcquire(&device->mutex);
	depth_add_sample(&device->model, sample, governor_max_depth, now_ns);
	SpinLockRelease(&device->mutex);
}
