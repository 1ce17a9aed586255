/*
 * advice.c
 *	  Read-ahead under buffered I/O: ask the kernel to fill its page cache.
 *
 * This serves every io_method.  Advice takes no buffer and no I/O worker, so
 * it reaches any depth, and it cannot see or report a damaged page.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "common/compat.h"
#include "readahead/methods.h"

/* getrusage() counts input in units of this many bytes. */
#define RUSAGE_BLOCK_SIZE 512

#if HAVE_RANGE_ADVICE

/*
 * Asks the kernel to read a range of the relation's main fork into its page cache.
 * Does not wait for the read.
 */
void
advice_give(Relation rel, BlockRange range)
{
	smgrprefetch(RelationGetSmgr(rel), MAIN_FORKNUM, range.first, range.count);
}

#else

/* Opening and closing a file costs about as much as advising this many blocks singly. */
#define MIN_BLOCKS_TO_OPEN 4

/*
 * Gives advice for a whole range with one posix_fadvise() call.  Returns false if the
 * range crosses a segment boundary or the file cannot be opened.
 *
 * smgrprefetch() takes one block at a time here, and each call becomes a request of
 * its own at the device. md.c does not expose its file descriptors, so we open the
 * segment ourselves.
 */
static bool
advise_through_file(Relation rel, BlockRange range)
{
#ifdef USE_POSIX_FADVISE
	BlockNumber segment = range.first / RELSEG_SIZE;
	BlockNumber offset = range.first % RELSEG_SIZE;

	if (offset + range.count > RELSEG_SIZE)
		return false;

	char *base = compat_relation_path(rel);
	char path[MAXPGPATH];

	if (segment == 0)
		strlcpy(path, base, sizeof(path));
	else
		snprintf(path, sizeof(path), "%s.%u", base, segment);
	pfree(base);

	int fd = BasicOpenFile(path, O_RDONLY | PG_BINARY);

	if (fd < 0)
		return false;
	(void) posix_fadvise(fd, (off_t) offset * BLCKSZ, (off_t) range.count * BLCKSZ,
						 POSIX_FADV_WILLNEED);
	close(fd);
	return true;
#else
	return false;
#endif
}

void
advice_give(Relation rel, BlockRange range)
{
	if (range.count >= MIN_BLOCKS_TO_OPEN && advise_through_file(rel, range))
		return;
	for (int i = 0; i < range.count; i++)
		smgrprefetch(RelationGetSmgr(rel), MAIN_FORKNUM, range.first + i);
}

#endif /* !HAVE_RANGE_ADVICE */

/*
 * Returns how many blocks the kernel has read from devices for this process so far,
 * or 0 on systems that keep no such count.  posix_fadvise() does not say whether the
 * blocks were cached already, so callers compare this count before and after.
 */
int64
advice_device_reads(void)
{
	struct rusage usage;

	if (getrusage(RUSAGE_SELF, &usage) != 0)
		return 0;
	return usage.ru_inblock / (BLCKSZ / RUSAGE_BLOCK_SIZE);
}
