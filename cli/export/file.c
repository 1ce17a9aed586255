/*
 * file.c
 *	  An output file that gets its name only once it is whole.
 *
 * Until then it is called NAME.STAMP.partial, where the stamp has the time and
 * the process ID.  An export that is killed leaves that file behind, and the
 * next export to the same name removes it.
 */
#include "postgres_fe.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "export/file.h"
#include "shared/options.h"
#include "shared/report.h"

#define ALL_MAY_READ_AND_WRITE 0666
#define PERMISSION_BITS 0777

/* A stamp begins with YYYYMMDDHHMMSS. */
#define STAMP_TIME_DIGITS 14
#define MAX_PID_DIGITS 9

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

/* If the text begins with any export's stamp, returns what follows that, and otherwise NULL. */
const char *
file_skip_stamp(const char *text)
{
	if (strspn(text, DIGITS) != STAMP_TIME_DIGITS || text[STAMP_TIME_DIGITS] != '-')
		return NULL;

	const char *pid = text + STAMP_TIME_DIGITS + 1;
	size_t length = strspn(pid, DIGITS);

	return length > 0 && length <= MAX_PID_DIGITS ? pid + length : NULL;
}

/* Creates the missing folders up to the path's last slash.  A failure removes them again. */
void
file_create_folders(const char *path)
{
	for (const char *slash = path; (slash = strchr(slash + 1, '/')) != NULL;)
	{
		char *folder = pnstrdup(path, slash - path);

		hold_failure();
		if (mkdir(folder, PERMISSION_BITS) == 0)
		{
			remove_on_failure(folder);
			file_sync_folder(dirname(folder));
		}
		else if (errno != EEXIST)
			fail(EXIT_OUTPUT, "could not create \"%s\": %m", folder);
		allow_failure();
		free(folder);
	}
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

/*
 * Has the export that wrote this partial file ended?  The lock answers for
 * exports on other machines and in other containers.  The process ID answers for
 * one that has yet to take its lock, and for version 0.1.0, which takes none.
 */
static bool
is_abandoned(int folder, const char *name, const char *stamp)
{
	pid_t pid = (pid_t) strtol(stamp + STAMP_TIME_DIGITS + 1, NULL, 10);
	struct stat status;

	if (pid != getpid() && (kill(pid, 0) == 0 || errno != ESRCH))
		return false;
	if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode) ||
		status.st_uid != geteuid())
		return false;

	int fd = openat(folder, name, O_WRONLY);

	if (fd < 0)
		return false;

	bool is_unlocked = flock(fd, LOCK_EX | LOCK_NB) == 0;

	close(fd);
	return is_unlocked;
}

/* Removes what killed exports to the same path have left. */
static void
remove_abandoned_files(const File *file)
{
	DIR *folder = opendir(dirname(pg_strdup(file->path)));
	char *prefix = psprintf("%s.", basename(pg_strdup(file->path)));
	struct dirent *entry;

	if (folder == NULL)
		return;
	while ((entry = readdir(folder)) != NULL)
	{
		const char *name = entry->d_name;

		if (strncmp(name, prefix, strlen(prefix)) != 0)
			continue;

		const char *stamp = name + strlen(prefix);
		const char *suffix = file_skip_stamp(stamp);

		if (suffix != NULL && strcmp(suffix, PARTIAL_SUFFIX) == 0 &&
			strcmp(stamp, psprintf("%s" PARTIAL_SUFFIX, file_stamp())) != 0 &&
			is_abandoned(dirfd(folder), name, stamp) && unlinkat(dirfd(folder), name, 0) == 0)
			say("removed \"%s\", which a killed export left behind", name);
	}
	closedir(folder);
}

/* Like file_create(), for an export that is a single file, and so has no folder's lock. */
File *
file_create_alone(const char *path)
{
	File *file = file_create(path);

	if (file->partial_path != NULL)
	{
		/* The second descriptor stays open, so that the lock lasts beyond file_close(). */
		(void) flock(dup(file->fd), LOCK_EX);
		remove_abandoned_files(file);
	}
	return file;
}

void
file_write(File *file, const char *data, size_t length)
{
	if (file->checksum != NULL)
		checksum_add(file->checksum, data, length);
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

	if (file->checksum != NULL)
		file->sha256 = checksum_finish(file->checksum);
	if ((needs_sync && fsync(file->fd) != 0) || (file->fd != STDOUT_FILENO && close(file->fd) != 0))
		fail(EXIT_OUTPUT, "could not write to %s: %m", file->label);
}

/* Gives a closed file its final name.  The caller must be in hold_failure(). */
void
file_publish(File *file)
{
	if (file->partial_path != NULL && rename(file->partial_path, file->path) != 0)
		fail(EXIT_OUTPUT, "could not rename \"%s\": %m", file->partial_path);
}

/* Syncs a folder, so that new names in it survive a crash.  Some file systems cannot. */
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
