/*
 * stop_at_commit.c
 *	  Preloaded into the tool, stops it at one of its commits.
 *
 * STOP_AT_STEP=1 is just before it sends its first COMMIT, 2 is just after that, and so on.
 */
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

static atomic_int steps;

static void
step(void)
{
	const char *wanted = getenv("STOP_AT_STEP");

	if (wanted != NULL && ++steps == strtol(wanted, NULL, 10))
		raise(SIGSTOP);
}

ssize_t
send(int fd, const void *buf, size_t n, int flags)
{
	static const char commit[] = "COMMIT";
	__typeof__(&send) next = dlsym(RTLD_NEXT, "send");

	if (memmem(buf, n, commit, sizeof(commit)) == NULL)
		return next(fd, buf, n, flags);
	step();

	ssize_t sent = next(fd, buf, n, flags);

	step();
	return sent;
}
