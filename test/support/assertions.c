/*
 * assertions.c
 *	  Lets Assert() work in a test's program, which is not linked with the server.
 */
#include "postgres.h"

#undef fprintf

void
ExceptionalCondition(const char *condition,
#if PG_VERSION_NUM < 160000
					 const char *type,
#endif
					 const char *file, int line)
{
	fprintf(stderr, "%s:%d: %s\n", file, line, condition);
	abort();
}
