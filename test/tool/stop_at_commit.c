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
	if (++steps == strtol(getenv("STOP_AT_STEP"), NULL, 10))
		raise(SIGSTOP);
}

ssize_t
send(int socket, const void *message, size_t length, int flags)
{
	static const char commit[] = "COMMIT";
	__typeof__(&send) next = dlsym(RTLD_NEXT, "send");

	if (memmem(message, length, commit, sizeof(commit)) == NULL)
		return next(socket, message, length, flags);
	step();

	ssize_t sent = next(socket, message, length, flags);

	step();
	return sent;
}
