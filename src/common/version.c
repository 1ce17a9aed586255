/*
 * version.c
 *	  furrow.library_version().
 *
 * A server keeps the library that it preloaded until it restarts, so neither
 * the control file nor pg_extension tells which release is running.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/builtins.h"

PG_FUNCTION_INFO_V1(furrow_library_version);

Datum
furrow_library_version(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(FURROW_VERSION));
}
