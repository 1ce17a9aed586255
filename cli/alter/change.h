/*
 * change.h
 *	  The user's DDL, and which parts of it the nodes need.
 */
#ifndef FURROW_CLI_CHANGE_H
#define FURROW_CLI_CHANGE_H

#include "shared/statement.h"

typedef enum ChangeKind
{
	ALTER_TABLE,
	CREATE_INDEX,
	DROP_INDEX
} ChangeKind;

/* What one of the actions of an ALTER TABLE does.  These are bits. */
typedef enum Effect
{
	ON_COORDINATOR = 1 << 0, /* defaults, triggers and the like, which no node has */
	ADDS_COLUMN = 1 << 1,
	DROPS_COLUMN = 1 << 2,
	LOOSENS = 1 << 3,
	ON_ALL = 1 << 4,	 /* anything else that every server needs */
	UNSUPPORTED = 1 << 5 /* on a placed table */
} Effect;

/* All SQL here is in the user's words, and so needs the user's search_path. */
typedef struct Change
{
	ChangeKind kind;
	const char *text;	  /* the whole statement */
	const char *identity; /* the same without layout and comments */
	const char *relation; /* the table, or the index that is to be dropped */
	const char *sql;	  /* the statement without CONCURRENTLY */
	bool is_concurrent;
	bool is_unique;
	bool may_be_missing; /* IF EXISTS comes before that relation */
	bool is_repeatable;	 /* it says IF EXISTS or IF NOT EXISTS, and converts no values */

	/* For CREATE INDEX. */
	const char *index;			/* its name, or NULL */
	const char *sql_for_parent; /* with ONLY */

	/* For ALTER TABLE. */
	int effects;
	const char *unsupported;  /* the first action with that effect */
	const char *node_actions; /* "" if there are none */
	const char *constraints;  /* an array of the existing ones that it names */
	bool adds;				  /* a column or a constraint */
	bool renames_table;
	bool changes_type;
	bool has_using;				/* a change of type says how to convert the values */
	const char *column_actions; /* all actions without USING, or NULL unless each is on a column */

	/* The actions that may rewrite the rows, or NULL. */
	const char *rewriting_actions;

	/* An array of the columns that change their type or cease to be generated, or NULL. */
	const char *converted_columns;
} Change;

extern Change *change_parse(const Statement *statement);
extern void change_check_for_nodes(const Change *change);
extern bool change_concerns_nodes(const Change *change);
extern bool change_starts_on_coordinator(const Change *change);

#endif /* FURROW_CLI_CHANGE_H */
