/*
 * explain_output.c
 *	  Adds our lines to the output of EXPLAIN, on servers that have no hook for a node.
 *
 * We note each node's report when the executor ends, in the order in which EXPLAIN has
 * just printed the nodes.  Then we catch the finished text on its way to the client, and
 * put the n-th report at the n-th node.  If the two counts differ, as a constant with a
 * line break in it could bring about, the text goes out as it is.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "nodes/nodeFuncs.h"
#include "prefetch/prefetch.h"
#include "prefetch/report/explain.h"
#include "utils/builtins.h"

typedef struct ExplainOutput ExplainOutput;

struct ExplainOutput
{
	DestReceiver receiver; /* first, so that it leads back here */
	DestReceiver *client;
	const ExplainStmt *statement;
	ExplainOutput *outer; /* a function can run another EXPLAIN */
	MemoryContext context;

	const QueryDesc *query; /* the one that is running for it, or NULL */
	List *reports;
	bool has_news;		/* one of them has something to show */
	Bitmapset *visited; /* nodes of that query */

	TupleDesc desc;
	List *rows;
};

/* Where a node's lines go. */
typedef struct Place
{
	int offset;
	int indent; /* in ExplainState's unit */
} Place;

static ExplainOutput *innermost;

/* Call this when the executor has started, if it counts each node's buffers. */
void
prefetch_explain_query_start(const QueryDesc *query)
{
	if (innermost != NULL && innermost->query == NULL &&
		(query->dest->mydest == DestNone || query->dest->mydest == DestIntoRel))
		innermost->query = query;
}

static bool
note_node(PlanState *node, void *context)
{
	ExplainOutput *output = context;

	/* A subplan is printed once, however many nodes use it. */
	if (bms_is_member(node->plan->plan_node_id, output->visited))
		return false;
	output->visited = bms_add_member(output->visited, node->plan->plan_node_id);

	NodeReport *report = palloc(sizeof(NodeReport));

	*report = explain_make_report(node);
	if (report->reason != NULL)
		report->reason = pstrdup(report->reason);
	output->has_news |= report->reason != NULL || report->counts.requested > 0;
	output->reports = lappend(output->reports, report);
	return planstate_tree_walker(node, note_node, context);
}

/* Call this before the executor ends. */
void
prefetch_explain_query_end(const QueryDesc *query)
{
	if (likely(innermost == NULL) || innermost->query != query)
		return;

	MemoryContext caller = MemoryContextSwitchTo(innermost->context);
	PlanState *top = query->planstate;

	innermost->query = NULL;
	innermost->visited = NULL;
	note_node(IsA(top, GatherState) && ((Gather *) top->plan)->invisible ? outerPlanState(top)
																		 : top,
			  innermost);
	MemoryContextSwitchTo(caller);
}

/* Returns the last option of that name, or NULL. */
static DefElem *
explain_option(const ExplainStmt *statement, const char *name)
{
	DefElem *found = NULL;
	ListCell *cell;

	foreach(cell, statement->options)
	{
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			found = lfirst(cell);
	}
	return found;
}

/* auto_explain can have buffers counted for a statement that has not asked to see them. */
static bool
shows_buffers(const ExplainStmt *statement)
{
	DefElem *option = explain_option(statement, "buffers");

	return option != NULL && defGetBoolean(option);
}

/* The statement's FORMAT option, which EXPLAIN has already checked. */
static ExplainFormat
format_of(const ExplainStmt *statement)
{
	DefElem *option = explain_option(statement, "format");
	const char *name = option != NULL ? defGetString(option) : "text";

	return strcmp(name, "json") == 0   ? EXPLAIN_FORMAT_JSON
		   : strcmp(name, "yaml") == 0 ? EXPLAIN_FORMAT_YAML
		   : strcmp(name, "xml") == 0  ? EXPLAIN_FORMAT_XML
									   : EXPLAIN_FORMAT_TEXT;
}

static inline bool
starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

static inline const char *
end_of_line(const char *line)
{
	return line + strcspn(line, "\n");
}

static inline const char *
next_line(const char *line)
{
	line = end_of_line(line);
	return *line == '\n' ? line + 1 : line;
}

/* A node's details are the indented lines after its first.  Ours follow its buffers. */
static bool
find_place_in_text(const char *text, const char *line, Place *place)
{
	size_t column = strspn(line, " ");
	const char *end = end_of_line(line);
	char *first = pnstrdup(line, end - line);
	bool is_child = starts_with(line + column, "->  ");

	if ((column > 0 && !is_child) ||
		(strstr(first, " (actual ") == NULL && strstr(first, " (never executed)") == NULL))
		return false;

	column += is_child ? strlen("->    ") : strlen("  ");
	*place = (Place){(int) (next_line(line) - text), (int) column / 2};
	for (line = next_line(line); strspn(line, " ") >= column; line = next_line(line))
	{
		if (starts_with(line + column, "->  "))
			break;
		if (starts_with(line + column, "Buffers: "))
			place->offset = (int) (next_line(line) - text);
	}
	return true;
}

/* Returns false unless a node begins on this line. */
static bool
find_place(const char *text, const char *line, ExplainFormat format, Place *place)
{
	size_t column = strspn(line, " -");
	const char *end = end_of_line(line);

	place->indent = (int) column / 2;
	switch (format)
	{
		case EXPLAIN_FORMAT_JSON:
			/* Each property brings the comma and the line break before it. */
			place->offset = (int) (end - text) - 1;
			return starts_with(line + column, "\"Node Type\": ");
		case EXPLAIN_FORMAT_YAML:
			place->offset = (int) (end - text);
			return starts_with(line + column, "Node Type: ");
		case EXPLAIN_FORMAT_XML:
			place->offset = (int) (next_line(line) - text);
			return starts_with(line + column, "<Node-Type>");
		default:
			return find_place_in_text(text, line, place);
	}
}

/* Returns NULL if the text does not have the nodes that we have noted. */
static char *
add_reports(const char *text, const List *reports, ExplainFormat format)
{
	ExplainState *es = NewExplainState();
	int copied = 0;
	int count = 0;
	Place place;

	es->format = format;
	for (const char *line = text; *line != '\0'; line = next_line(line))
	{
		if (!find_place(text, line, format, &place))
			continue;
		if (count == list_length(reports) || place.offset < copied)
			return NULL;
		appendBinaryStringInfo(es->str, text + copied, place.offset - copied);
		copied = place.offset;

		/* The node has had a property already. */
		es->grouping_stack = list_make1_int(1);
		es->indent = place.indent;
		explain_report(list_nth(reports, count++), es);
	}
	appendStringInfoString(es->str, text + copied);
	return count == list_length(reports) ? es->str->data : NULL;
}

static void
start_output(DestReceiver *receiver, int operation, TupleDesc desc)
{
	((ExplainOutput *) receiver)->desc = desc;
}

static bool
catch_row(TupleTableSlot *row, DestReceiver *receiver)
{
	ExplainOutput *output = (ExplainOutput *) receiver;
	MemoryContext caller = MemoryContextSwitchTo(output->context);
	bool isnull;

	output->rows = lappend(output->rows, TextDatumGetCString(slot_getattr(row, 1, &isnull)));
	MemoryContextSwitchTo(caller);
	return true;
}

/*
 * Adds our lines to the text that EXPLAIN has produced, and sends it to the client.
 * The format "text" has a row for each line, and the others one row in all.
 */
static void
finish_output(DestReceiver *receiver)
{
	const ExplainOutput *output = (ExplainOutput *) receiver;
	ExplainFormat format = format_of(output->statement);
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	foreach(cell, output->rows)
		appendStringInfo(&text, format == EXPLAIN_FORMAT_TEXT ? "%s\n" : "%s",
						 (char *) lfirst(cell));

	bool adds = output->has_news && shows_buffers(output->statement);
	char *added = adds ? add_reports(text.data, output->reports, format) : NULL;
	TupOutputState *client = begin_tup_output_tupdesc(output->client, output->desc, &TTSOpsVirtual);

	if (format == EXPLAIN_FORMAT_TEXT)
		do_text_output_multiline(client, added != NULL ? added : text.data);
	else
		do_text_output_oneline(client, added != NULL ? added : text.data);
	end_tup_output(client);
}

/*
 * Call this before the statement runs.  It is to send its rows to the result, which goes to
 * prefetch_explain_end() afterwards, also after an error.
 */
DestReceiver *
prefetch_explain_begin(const ExplainStmt *statement, DestReceiver *client)
{
	ExplainOutput *output = palloc0(sizeof(ExplainOutput));

	output->receiver = (DestReceiver){.receiveSlot = catch_row,
									  .rStartup = start_output,
									  .rShutdown = finish_output,
									  .mydest = client->mydest};
	output->client = client;
	output->statement = statement;
	output->context = CurrentMemoryContext;
	output->outer = innermost;
	innermost = output;
	return &output->receiver;
}

void
prefetch_explain_end(DestReceiver *receiver)
{
	innermost = ((ExplainOutput *) receiver)->outer;
}
