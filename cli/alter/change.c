/*
 * change.c
 *	  The user's DDL, and which parts of it the nodes need.
 *
 * We read no more of a statement than its name for the table and the first words
 * of each action.  The servers parse the rest.
 */
#include "postgres_fe.h"

#include "alter/change.h"
#include "shared/db.h"
#include "shared/report.h"

/* The tokens from "at" up to, but not including, "end". */
typedef struct Reader
{
	const Statement *statement;
	int at;
	int end;
} Reader;

/* The arrays of names that the actions add to. */
typedef struct Names
{
	StringInfoData constraints;
	StringInfoData converted_columns;
} Names;

typedef struct Rule
{
	const char *words; /* with which the action begins */
	Effect effect;
} Rule;

/* In each list the first match counts, and the last rule matches everything. */
static const Rule table_rules[] = {
	{"add constraint", ON_ALL}, {"add check", ON_ALL},		  {"add not null", ON_ALL},
	{"add", ADDS_COLUMN},		{"drop constraint", LOOSENS}, {"drop", DROPS_COLUMN},
	{"validate", ON_ALL},		{"rename", ON_ALL},			  {"alter constraint", ON_ALL},
	{"owner", ON_COORDINATOR},	{"enable", ON_COORDINATOR},	  {"disable", ON_COORDINATOR},
	{"force", ON_COORDINATOR},	{"no force", ON_COORDINATOR}, {"replica", ON_COORDINATOR},
	{"", UNSUPPORTED},
};

/* For what follows ALTER COLUMN name.  Defaults and identities stay on the coordinator. */
static const Rule column_rules[] = {
	{"type", ON_ALL},			{"set data", ON_ALL},		{"set not null", ON_ALL},
	{"drop not null", LOOSENS}, {"set expression", ON_ALL}, {"drop expression", ON_ALL},
	{"set statistics", ON_ALL}, {"set storage", ON_ALL},	{"set compression", ON_ALL},
	{"set (", ON_ALL},			{"reset", ON_ALL},			{"set", ON_COORDINATOR},
	{"drop", ON_COORDINATOR},	{"add", ON_COORDINATOR},	{"restart", ON_COORDINATOR},
	{"", UNSUPPORTED},
};

/* Passes over these words, which have blanks between them, if they come next. */
static bool
skip_words(Reader *reader, const char *words)
{
	int at = reader->at;

	for (; *words != '\0'; words += strspn(words, " "))
	{
		char *word = pnstrdup(words, strcspn(words, " "));
		bool matches = at < reader->end && statement_token_is(reader->statement, at++, word);

		words += strlen(word);
		free(word);
		if (!matches)
			return false;
	}
	reader->at = at;
	return true;
}

static bool
comes_next(Reader reader, const char *words)
{
	return skip_words(&reader, words);
}

static char *
text_between(const Reader *reader, int start, int end)
{
	StringInfoData text;

	initStringInfo(&text);
	statement_append_tokens(&text, reader->statement, start, end, ":lo", ":hi");
	return text.data;
}

/* Reads a name, which may have a schema, and returns it as it was written. */
static char *
read_name(Reader *reader)
{
	StringInfoData name;

	initStringInfo(&name);
	do
	{
		if (reader->at == reader->end || !statement_token_is_name(reader->statement, reader->at))
			fail(EXIT_REFUSED, "the statement lacks a name after \"%s\"",
				 text_between(reader, 0, reader->at));
		appendStringInfo(&name, "%s%s", name.len > 0 ? "." : "",
						 text_between(reader, reader->at, reader->at + 1));
		reader->at++;
	} while (skip_words(reader, "."));
	return name.data;
}

/* Where a token next occurs outside parentheses and brackets, or the end. */
static int
find_outermost(Reader reader, const char *token)
{
	int depth = 0;

	for (; reader.at < reader.end && (depth > 0 || !comes_next(reader, token)); reader.at++)
	{
		depth += comes_next(reader, "(") || comes_next(reader, "[");
		depth -= comes_next(reader, ")") || comes_next(reader, "]");
	}
	return reader.at;
}

static Effect
effect_by(const Rule *rule, Reader reader)
{
	while (!comes_next(reader, rule->words))
		rule++;
	return rule->effect;
}

static const char *
with_action(const char *actions, const char *action)
{
	return actions != NULL && actions[0] != '\0' ? psprintf("%s, %s", actions, action) : action;
}

/* Takes the action ALTER [COLUMN] name ... */
static Effect
read_column_action(Change *change, Reader action, Names *names)
{
	int start = action.at;

	(void) skip_words(&action, "alter");
	(void) skip_words(&action, "column");

	char *column = read_name(&action);
	int end = find_outermost(action, "using");
	bool changes_type = comes_next(action, "type") || comes_next(action, "set data");

	if (changes_type || comes_next(action, "drop expression"))
		db_array_add(&names->converted_columns, column);
	if (changes_type || comes_next(action, "set expression"))
		change->rewriting_actions =
			with_action(change->rewriting_actions, text_between(&action, start, action.end));
	change->changes_type |= changes_type;
	change->has_using |= end < action.end;
	if (change->column_actions != NULL)
		change->column_actions =
			with_action(change->column_actions, text_between(&action, start, end));
	return effect_by(column_rules, action);
}

/* Takes any other. */
static Effect
read_table_action(Change *change, Reader action, Names *names)
{
	Effect effect = effect_by(table_rules, action);

	change->column_actions = NULL;
	change->adds |= comes_next(action, "add");
	change->renames_table |= comes_next(action, "rename to");
	if (effect == ADDS_COLUMN)
		change->rewriting_actions =
			with_action(change->rewriting_actions, text_between(&action, action.at, action.end));
	if (skip_words(&action, "drop constraint") || skip_words(&action, "validate constraint") ||
		skip_words(&action, "rename constraint"))
	{
		(void) skip_words(&action, "if exists");
		db_array_add(&names->constraints, read_name(&action));
	}
	return effect;
}

static void
read_action(Change *change, Reader action, Names *names)
{
	char *text = text_between(&action, action.at, action.end);
	Effect effect = comes_next(action, "alter") && !comes_next(action, "alter constraint")
						? read_column_action(change, action, names)
						: read_table_action(change, action, names);

	change->effects |= effect;
	if (effect == UNSUPPORTED && change->unsupported == NULL)
		change->unsupported = text;
	if (effect != ON_COORDINATOR)
		change->node_actions = with_action(change->node_actions, text);
}

static void
refuse_only(Reader reader)
{
	if (comes_next(reader, "only"))
		fail(EXIT_REFUSED, "with ONLY, the statement would not reach the tablets");
}

static void
read_alter_table(Change *change, Reader *reader)
{
	Names names;

	change->kind = ALTER_TABLE;
	change->node_actions = change->column_actions = "";
	change->may_be_missing = skip_words(reader, "if exists");
	refuse_only(*reader);
	change->relation = read_name(reader);
	(void) skip_words(reader, "*");

	initStringInfo(&names.constraints);
	initStringInfo(&names.converted_columns);
	do
	{
		Reader action = {reader->statement, reader->at, find_outermost(*reader, ",")};

		if (action.at == action.end)
			fail(EXIT_REFUSED, "the statement lacks an action after \"%s\"",
				 text_between(reader, 0, reader->at));
		read_action(change, action, &names);
		reader->at = action.end;
	} while (skip_words(reader, ","));
	change->constraints = db_array_finish(&names.constraints);
	if (names.converted_columns.len > 0)
		change->converted_columns = db_array_finish(&names.converted_columns);
}

/* Returns the words before CONCURRENTLY, which no partitioned table takes. */
static char *
read_concurrently(Change *change, Reader *reader)
{
	char *verb = text_between(reader, 0, reader->at);

	change->is_concurrent = skip_words(reader, "concurrently");
	change->sql = psprintf("%s %s", verb, text_between(reader, reader->at, reader->end));
	return verb;
}

static void
read_create_index(Change *change, Reader *reader)
{
	char *verb = read_concurrently(change, reader);
	int start = reader->at;

	change->kind = CREATE_INDEX;
	(void) skip_words(reader, "if not exists");
	if (!comes_next(*reader, "on"))
		change->index = read_name(reader);
	if (!skip_words(reader, "on"))
		fail(EXIT_REFUSED, "the statement lacks ON after \"%s\"",
			 text_between(reader, 0, reader->at));
	refuse_only(*reader);
	change->sql_for_parent =
		psprintf("%s %s ONLY %s", verb, text_between(reader, start, reader->at),
				 text_between(reader, reader->at, reader->end));
	change->relation = read_name(reader);
}

static void
read_drop_index(Change *change, Reader *reader)
{
	change->kind = DROP_INDEX;
	(void) read_concurrently(change, reader);
	if (change->is_concurrent)
		fail(EXIT_REFUSED,
			 "PostgreSQL cannot drop the index of a partitioned table concurrently" HINT
			 "Leave the word out. The locks are held only briefly.");
	change->may_be_missing = skip_words(reader, "if exists");
	change->relation = read_name(reader);
	if (comes_next(*reader, ","))
		fail(EXIT_REFUSED, "alter drops one index at a time");
}

static bool
says_if_exists(Reader reader)
{
	while (reader.at < reader.end && !comes_next(reader, "if exists") &&
		   !comes_next(reader, "if not exists"))
		reader.at++;
	return reader.at < reader.end;
}

Change *
change_parse(const Statement *statement)
{
	Reader reader = {statement, 0, statement_count_tokens(statement)};
	Change *change = pg_malloc0(sizeof(Change));

	change->text = change->sql = text_between(&reader, 0, reader.end);
	change->identity = statement_canonical(statement);
	change->is_unique = comes_next(reader, "create unique");
	if (skip_words(&reader, "alter table"))
		read_alter_table(change, &reader);
	else if (skip_words(&reader, "create index") || skip_words(&reader, "create unique index"))
		read_create_index(change, &reader);
	else if (skip_words(&reader, "drop index"))
		read_drop_index(change, &reader);
	else
		fail(EXIT_REFUSED, "alter takes an ALTER TABLE, a CREATE INDEX or a DROP INDEX");

	/* That of ALTER TABLE IF EXISTS does not make the actions safe to repeat. */
	change->is_repeatable =
		!change->has_using &&
		says_if_exists((Reader){statement, change->kind == ALTER_TABLE ? 3 : 0, reader.end});
	return change;
}

/* Refuses what cannot be done to a placed table. */
void
change_check_for_nodes(const Change *change)
{
	if (change->unsupported != NULL)
		fail(EXIT_REFUSED,
			 "alter cannot apply \"%s\" to a placed table" HINT
			 "It takes changes to columns, constraints and indexes. Change how a tablet is stored "
			 "on its own server.",
			 change->unsupported);
	if (change->is_unique)
		fail(EXIT_REFUSED,
			 "PostgreSQL allows no unique index on a placed table" HINT
			 "Bring the tablets back to the coordinator first, with pg_furrow place.");
	if ((change->effects & ADDS_COLUMN) && (change->effects & DROPS_COLUMN))
		fail(EXIT_REFUSED, "a column is added on the nodes first, and dropped there last" HINT
						   "Run alter once for each.");

	/* The coordinator would let clients on first, to take snapshots that miss rewritten rows. */
	if ((change->effects & DROPS_COLUMN) &&
		(change->rewriting_actions != NULL || change->converted_columns != NULL))
		fail(EXIT_REFUSED, "a column is converted on the nodes first, and dropped there last" HINT
						   "Run alter once for each.");
	if (change->has_using && change->column_actions == NULL)
		fail(EXIT_REFUSED, "on a placed table, USING goes only with other ALTER COLUMN actions" HINT
						   "Run alter once more for the rest.");
}

bool
change_concerns_nodes(const Change *change)
{
	return change->effects != ON_COORDINATOR;
}

/*
 * The coordinator must never expect more of a node than that has: neither a
 * column, nor a constraint, which its planner takes on trust.  So the nodes
 * commit first, unless the change takes such a thing away.
 */
bool
change_starts_on_coordinator(const Change *change)
{
	return (change->effects & DROPS_COLUMN) || (change->effects & ~ON_COORDINATOR) == LOOSENS;
}
