/*
 * file.c
 *	  An output file that gets its name only once it is whole.
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "file.h"
#include "options.h"
#include "report.h"

#define ALL_MAY_READ_AND_WRITE 0666
#define PERMISSION_BITS 0777

/* Tells this export's files from those of any other.  The main thread calls it first. */
char *
file_stamp(void)
{
	static char *stamp;

	if (stamp == NULL)
	{
		char when[32];
		time_t now = time(NULL);

		strftime(when, sizeof(when), "%Y%m%d%H%M%S", gmtime(&now));
		stamp = psprintf("%s-%d", when, (int) getpid());
	}
	return stamp;
}

File *
file_stdout(void)
{
	File *file = pg_malloc(sizeof(File));

	*file = (File){.fd = STDOUT_FILENO, .label = "standard output"};
	return file;
}

/* A file that is replaced keeps its permissions, and a link keeps pointing at it. */
File *
file_create(const char *path)
{
	File *file = pg_malloc(sizeof(File));
	struct stat old;
	bool exists = stat(path, &old) == 0;

	*file = (File){.label = psprintf("\"%s\"", path)};
	if (exists && !S_ISREG(old.st_mode))
	{
		if ((file->fd = open(path, O_WRONLY)) < 0)
			fail(EXIT_OUTPUT, "could not open %s: %m", file->label);
		return file;
	}

	file->path = exists ? realpath(path, NULL) : pg_strdup(path);
	if (file->path == NULL || (exists && access(path, W_OK) != 0))
		fail(EXIT_OUTPUT, "could not replace %s: %m", file->label);
	file->partial_path = strstr(file->path, file_stamp()) != NULL
							 ? psprintf("%s" PARTIAL_SUFFIX, file->path)
							 : psprintf("%s.%s" PARTIAL_SUFFIX, file->path, file_stamp());

	mode_t mode = exists ? old.st_mode & PERMISSION_BITS : ALL_MAY_READ_AND_WRITE;

	hold_failure();
	if ((file->fd = open(file->partial_path, O_WRONLY | O_CREAT | O_EXCL, mode)) < 0)
		fail(EXIT_OUTPUT, "could not create %s: %m", file->label);
	remove_on_failure(file->partial_path);
	allow_failure();

	/* The umask may have taken some away. */
	if (exists)
		(void) fchmod(file->fd, mode);
	return file;
}

void
file_write(File *file, const char *data, size_t length)
{
	while (length > 0)
	{
		ssize_t written = write(file->fd, data, length);

		if (written >= 0)
		{
			data += written;
			length -= written;
			file->size += written;
		}
		else if (errno == EAGAIN)
			(void) poll(&(struct pollfd){file->fd, POLLOUT, 0}, 1, -1);
		else if (errno != EINTR)
			fail(EXIT_OUTPUT, "could not write to %s: %m", file->label);
	}
}

void
file_close(File *file)
{
	bool needs_sync = file->partial_path != NULL && !options.no_sync;

	if ((needs_sync && fsync(file->fd) != 0) || (file->fd != STDOUT_FILENO && close(file->fd) != 0))
		fail(EXIT_OUTPUT, "could not write to %s: %m", file->label);
}

/* Takes a closed file.  Hold failure around this. */
void
file_publish(File *file)
{
	if (file->partial_path != NULL && rename(file->partial_path, file->path) != 0)
		fail(EXIT_OUTPUT, "could not rename \"%s\": %m", file->partial_path);
}

/* Makes the names in a folder last.  Some file systems cannot, or need not. */
void
file_sync_folder(const char *path)
{
	int fd = options.no_sync ? -1 : open(path, O_RDONLY);

	if (fd < 0)
		return;
	if (fsync(fd) != 0 && errno != EINVAL && errno != EBADF)
		fail(EXIT_OUTPUT, "could not write to \"%s\": %m", path);
	close(fd);
}
