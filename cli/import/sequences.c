/*
 * sequences.c
 *	  Moves sequences past the values that have been loaded, and never back.
 */
#include "postgres_fe.h"

#include "import/sequences.h"
#include "shared/report.h"

/*
 * The loaded columns that are identities, or whose default is the next value of a
 * sequence, cast or not.  A partition's identity belongs to its root.
 */
static PGresult *
list_sequences(Db *db, const Target *target)
{
	return db_rows(
		db,
		psprintf(
			"SELECT seqrelid::regclass AS sequence, quote_ident(attname) AS column,"
			"    seqincrement > 0 AS is_rising, seqmin, seqmax,"
			"    has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT')"
			"        AND has_column_privilege(attrelid, attnum, 'SELECT') AS is_allowed "
			"FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_sequence ON seqrelid IN ("
			"    SELECT pg_get_serial_sequence(coalesce(pg_partition_root(attrelid), attrelid::regclass)::text, attname)::regclass"
			"    WHERE attidentity <> ''"
			"    UNION SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON objid = d.oid"
			"    WHERE adrelid = attrelid AND adnum = attnum AND classid = 'pg_attrdef'::regclass"
			"        AND refclassid = 'pg_class'::regclass AND pg_get_expr(adbin, adrelid) "
			"            ~ '^[(]*nextval[(].*::regclass[)]([)]::[^ ]+)*$') "
			"WHERE attrelid = $1 AND attname = ANY (%s) AND NOT attisdropped"
			"    AND coalesce(nullif(typbasetype, 0), t.oid) = ANY ('{int2, int4, int8, numeric}'::regtype[])",
			target->names),
		PARAMS(target->table->oid));
}

/* Refuses the import if it could not end with sequences_advance(). */
void
sequences_check(Db *db, const Target *target)
{
	PGresult *sequences = list_sequences(db, target);

	for (int i = 0; i < PQntuples(sequences); i++)
	{
		if (!cell_is_true(sequences, i, "is_allowed"))
			fail(EXIT_REFUSED,
				 "cannot load table %s: you may not advance sequence %s" HINT
				 "That needs SELECT and UPDATE on the sequence, and SELECT on column %s.",
				 target->table->name, cell_text(sequences, i, "sequence"),
				 cell_text(sequences, i, "column"));
	}
	PQclear(sequences);
}

/* Values that are beyond the sequence's bounds cannot meet its own, and are ignored. */
static void
advance(Db *db, const Table *table, const PGresult *sequences, int row)
{
	char *sequence = cell_text(sequences, row, "sequence");
	char *column = cell_text(sequences, row, "column");
	bool is_rising = cell_is_true(sequences, row, "is_rising");
	char *last =
		db_value(db,
				 psprintf("SELECT %s(%s)::int8 FROM %s WHERE %s BETWEEN $1::int8 AND $2::int8",
						  is_rising ? "max" : "min", column, table->name, column),
				 PARAMS(cell_text(sequences, row, "seqmin"), cell_text(sequences, row, "seqmax")));

	if (last != NULL &&
		db_has_row(
			db,
			psprintf(
				"SELECT setval($1, $2) FROM %s WHERE $2 %s last_value OR ($2 = last_value AND NOT is_called)",
				sequence, is_rising ? ">" : "<"),
			PARAMS(sequence, last)))
		say("advanced sequence %s to %s", sequence, last);
}

void
sequences_advance(Db *db, const Target *target)
{
	PGresult *sequences = list_sequences(db, target);

	for (int i = 0; i < PQntuples(sequences); i++)
		advance(db, target->table, sequences, i);
	PQclear(sequences);
}
