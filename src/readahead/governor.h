/*
 * governor.h
 *	  Shares each device's depth among all who read ahead on this server.
 */
#ifndef FURROW_READAHEAD_GOVERNOR_H
#define FURROW_READAHEAD_GOVERNOR_H

#include "readahead/depth.h"

/* The default is enough for 250,000 reads a second at a millisecond each. */
#define GOVERNOR_DEFAULT_MAX_DEPTH 256
#define GOVERNOR_MAX_DEPTH 16384

typedef struct Device Device;

/* One reader's share of a device's depth.  It lapses by itself, and is never released. */
typedef struct DeviceShare
{
	Device *device;
	int readers;	  /* on the device, when the share was last updated */
	int reads;		  /* that this one may have in flight */
	int64 latency_ns; /* of a small read that does not queue; 0 if that is not known yet */
} DeviceShare;

extern int governor_max_depth;

extern void governor_shmem_request(void);
extern void governor_shmem_startup(void);
extern void governor_start_alone(void);
extern Device *governor_find_device(Oid tablespace);
extern void governor_update_share(DeviceShare *share);
extern void governor_update_group_share(DeviceShare *share, uint64 *period);
extern void governor_report(Device *device, const ReadSample *sample);

#endif /* FURROW_READAHEAD_GOVERNOR_H */
