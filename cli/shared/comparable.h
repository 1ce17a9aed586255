/*
 * comparable.h
 *	  SQL that prints definitions so that two servers' can be compared.
 *
 * A node gets many of its definitions as text that the coordinator has printed,
 * and does not always print them the same way again.  The parser flattens nested
 * ANDs, as BETWEEN makes them, and moves the cast of an ARRAY[] to its elements,
 * as for IN on a varchar.  So we take the form without needless parentheses, and
 * leave out the casts where there is an ARRAY[].  The result is not for execution.
 */
#ifndef FURROW_CLI_COMPARABLE_H
#define FURROW_CLI_COMPARABLE_H

/* Takes an expression for a definition that was printed with "pretty" on. */
#define COMPARABLE(printed)                                                                        \
	"(SELECT CASE WHEN strpos(words, 'ARRAY[') = 0 THEN words ELSE regexp_replace(words,"          \
	"    '::[[:alnum:]_.\"]+( varying| precision)?([(][0-9,]+[)])?( with(out)? time zone)?"        \
	"([[][]])?', '', 'g') END FROM (SELECT " printed ") printed (words))"

/* In SQL about a row of pg_constraint. */
#define COMPARABLE_CONSTRAINT COMPARABLE("pg_get_constraintdef(pg_constraint.oid, true)")

/* In SQL about a row of pg_index: its definition from USING on, without storage options. */
#define COMPARABLE_INDEX                                                                           \
	COMPARABLE("regexp_replace(substr(whole, strpos(whole, indrelid::regclass || ' USING ')"       \
			   "    + length(indrelid::regclass::text) + 1), ' WITH [(][^()]*[)]', '') "           \
			   "FROM pg_get_indexdef(indexrelid, 0, true) whole")

#endif /* FURROW_CLI_COMPARABLE_H */
