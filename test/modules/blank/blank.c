/*
 * blank.c
 *	  Holds a buffer as replay does for a moment when it restores a page's image:
 *	  valid, locked exclusively, and all zeros.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/genam.h"
#include "fmgr.h"
#include "storage/bufmgr.h"
#include "storage/fd.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(hold_blank);

/* In the data directory.  The page is blank from when this appears until the test removes it. */
#define SIGNAL_FILE "blank"

/* Takes an index and a block number. */
Datum
hold_blank(PG_FUNCTION_ARGS)
{
	Relation index = index_open(PG_GETARG_OID(0), AccessShareLock);
	Buffer buffer = ReadBuffer(index, PG_GETARG_INT32(1));
	PGAlignedBlock image;

	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
	memcpy(image.data, BufferGetPage(buffer), BLCKSZ);
	memset(BufferGetPage(buffer), 0, BLCKSZ);

	FreeFile(AllocateFile(SIGNAL_FILE, "w"));
	while (access(SIGNAL_FILE, F_OK) == 0)
		pg_usleep(1000);

	memcpy(BufferGetPage(buffer), image.data, BLCKSZ);
	UnlockReleaseBuffer(buffer);
	index_close(index, AccessShareLock);
	PG_RETURN_VOID();
}
