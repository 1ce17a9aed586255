/*
 * ddl.c
 *	  Makes and runs the statements that create and drop tablets.
 *
 * They run as the current role, so PostgreSQL checks every privilege as if that
 * had typed them.  The SQL functions that lead here pin search_path.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/defrem.h"
#include "executor/spi.h"
#include "hash/partition.h"
#include "tablet/tablet.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

/* Returns a relation's name with its schema, quoted for SQL. */
char *
tablet_sql_name(Oid relation)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relation)),
									  get_rel_name(relation));
}

/* An unused name, such as jobs_00000_10922, that sorts in the order of the ranges. */
char *
tablet_choose_name(Oid parent, Oid schema, TabletRange range)
{
	return ChooseRelationName(get_rel_name(parent), NULL,
							  psprintf("%05d_%05d", range.start, range.end), schema, false);
}

/* The FOR VALUES clause of a tablet. */
char *
tablet_sql_bound(Oid parent, TabletRange range)
{
	if (tablet_kind(parent) == RANGE_TABLETS)
		return psprintf("FOR VALUES FROM (%d) TO (%d)", range.start, range.end);

	int modulus = HASH_CODES / (range.end - range.start);
	int remainder = hash_partition_remainder(range.start, modulus);

	Assert(hash_partition_start(remainder, modulus) == range.start);
	return psprintf("FOR VALUES WITH (MODULUS %d, REMAINDER %d)", modulus, remainder);
}

void
tablet_execute(const char *statement)
{
	SPI_connect();
	if (SPI_execute(statement, false, 0) < 0)
		elog(ERROR, "could not execute \"%s\"", statement);
	SPI_finish();
}

void
tablet_execute_all(List *statements)
{
	ListCell *cell;

	foreach(cell, statements)
		tablet_execute(lfirst(cell));
}

/*
 * Runs a query under the latest snapshot, so that it sees the present catalog.
 * Returns the values in its first column as a list of strings, without the nulls.
 */
List *
tablet_select(const char *query)
{
	MemoryContext caller = CurrentMemoryContext;
	List *strings = NIL;

	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	SPI_connect();
	if (SPI_execute(query, true, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not execute \"%s\"", query);

	MemoryContextSwitchTo(caller);
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		char *string = SPI_getvalue(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1);

		if (string != NULL)
			strings = lappend(strings, string);
	}
	SPI_finish();
	PopActiveSnapshot();
	return strings;
}
