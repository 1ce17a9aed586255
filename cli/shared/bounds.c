/*
 * bounds.c
 *	  Finds the conditions in which a statement uses :lo and :hi.
 *
 * For each query level that compares something with both, we write a SELECT for
 * the rows that no slice would take.  From
 *
 *	  UPDATE t SET ... FROM u WHERE t.k = u.k AND u.id >= :lo AND u.id < :hi
 *
 * comes
 *
 *	  SELECT FROM t, u WHERE t.k = u.k AND true AND true
 *		  AND (u.id >= 0 AND u.id < 65536) IS NOT TRUE
 *		  AND NOT EXISTS (SELECT FROM slices WHERE u.id >= lo AND u.id < hi)
 *
 * It keeps the user's own FROM and WHERE, so views, aliases, joins and privileges
 * mean what they do in the statement.  The second line is a cheap filter, which
 * also lets nulls through.  The third decides.
 *
 * This takes no grammar, only the keywords that divide a query into clauses and
 * a condition into operands of AND and OR.  Where the bounds go to a function or
 * a select list, we find no query.  Where we misread one, the server rejects it.
 */
#include "postgres_fe.h"

#include "shared/bounds.h"
#include "shared/options.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define SLICE_ALIAS "furrow_slice"

/* Beyond this nesting we look no further, which bounds our own recursion. */
#define MAX_DEPTH 100

/* The tokens from "start" up to, but without, "end". */
typedef struct Span
{
	int start;
	int end;
} Span;

/* The whole statement, or what is inside a pair of parentheses. */
typedef struct Level
{
	Span span;
	int depth;
	const struct Level *outer;
	bool has_bounded_query;
} Level;

/* The clauses of one query, without their keywords.  One that is missing is empty. */
typedef struct Clauses
{
	Span target; /* of UPDATE, DELETE or MERGE */
	Span from;	 /* or USING */
	Span where;
} Clauses;

/* What we collect from a query's conditions. */
typedef struct Comparisons
{
	Span *items; /* the operands of AND and OR that compare something with a bound, in order */
	int count;
	Span *conjuncts; /* the operands of the outermost ANDs that hold any of those */
	int nconjuncts;
} Comparisons;

static const Statement *statement;

static bool
is(int i, const char *text)
{
	return statement_token_is(statement, i, text);
}

/* After a dot or AS, a keyword is only a name. */
static bool
is_keyword(int i, const char *const *words)
{
	while (*words != NULL && !is(i, *words))
		words++;
	return *words != NULL && !is(i - 1, ".") && !is(i - 1, "as");
}

/* The token after this one, or after the parentheses, brackets or CASE that it opens. */
static int
skip(int i, int end)
{
	int depth = 0;

	do
	{
		depth += is(i, "(") || is(i, "[") || is_keyword(i, WORDS("case"));
		depth -= is(i, ")") || is(i, "]") || is_keyword(i, WORDS("end"));
	} while (++i < end && depth > 0);
	return i;
}

/* Finds one of the words outside any parentheses, or returns "end". */
static int
find(int start, int end, const char *const *words)
{
	int i = start;

	while (i < end && (!is_keyword(i, words) || (is(i, "from") && is(i - 1, "distinct"))))
		i = skip(i, end);
	return Min(i, end);
}

/* Counts subqueries in, except for their conditions, which are judged by themselves. */
static bool
mentions(Span span, const char *placeholder)
{
	int depth = 0;
	int condition_depth = 0; /* of the subquery whose condition we are in, or 0 */

	for (int i = span.start; i < span.end; i++)
	{
		depth += is(i, "(") - is(i, ")");
		if (depth < condition_depth)
			condition_depth = 0;
		if (condition_depth == 0 && is_keyword(i, WORDS("where", "on", "having")))
			condition_depth = depth;
		if (condition_depth == 0 && is(i, placeholder))
			return true;
	}
	return false;
}

static bool
is_comparison_with_bound(Span span)
{
	const char *const *operators = WORDS("<", "<=", ">", ">=", "=", "between", "in", "operator");

	return (mentions(span, ":lo") || mentions(span, ":hi")) &&
		   find(span.start, span.end, operators) < span.end;
}

/* Finds the next AND that is not BETWEEN's. */
static int
find_and(int start, int end)
{
	int i = find(start, end, WORDS("and", "between"));

	while (i < end && is(i, "between"))
		i = find(find(i, end, WORDS("and")) + 1, end, WORDS("and", "between"));
	return i;
}

/* Takes a condition apart.  "is_conjunct" says that only ANDs are above it. */
static void
collect_comparisons(Span span, bool is_conjunct, int depth, Comparisons *found)
{
	if (span.start >= span.end || depth > MAX_DEPTH)
		return;

	int earlier = found->count;
	bool has_or = find(span.start, span.end, WORDS("or")) < span.end;

	if (has_or || find_and(span.start, span.end) < span.end)
	{
		for (int start = span.start, end; start < span.end; start = end + 1)
		{
			end = has_or ? find(start, span.end, WORDS("or")) : find_and(start, span.end);
			collect_comparisons((Span){start, end}, is_conjunct && !has_or, depth + 1, found);
		}
		if (!has_or)
			return;
	}
	else if (is(span.start, "(") && skip(span.start, span.end) == span.end &&
			 !is_keyword(span.start + 1, WORDS("select", "with")))
	{
		collect_comparisons((Span){span.start + 1, span.end - 1}, is_conjunct, depth + 1, found);
		return;
	}
	else if (is_comparison_with_bound(span))
		found->items[found->count++] = span;

	if (is_conjunct && found->count > earlier)
		found->conjuncts[found->nconjuncts++] = span;
}

/* Like find(), but passes over calls of left() and right(). */
static int
find_join_word(int start, int end, const char *const *words)
{
	int i = find(start, end, words);

	while (i < end && (is(i, "left") || is(i, "right")) && is(i + 1, "("))
		i = find(i + 1, end, words);
	return i;
}

/*
 * Searches WHERE, and the ON of each inner join.  That of an outer join decides
 * only which rows are null-extended, and so may any ON before a RIGHT or FULL JOIN.
 */
static Comparisons
find_comparisons(const Clauses *clauses)
{
	Span from = clauses->from;
	size_t most = (from.end - from.start) + (clauses->where.end - clauses->where.start) + 1;
	Comparisons found = {.items = pg_malloc(sizeof(Span) * most),
						 .conjuncts = pg_malloc(sizeof(Span) * most)};

	bool has_right_join = find_join_word(from.start, from.end, WORDS("right", "full")) < from.end;
	bool is_inner = false;

	for (int i = from.start; i < from.end && !has_right_join; i = skip(i, from.end))
	{
		if (is_keyword(i, WORDS("join")))
			is_inner = !is_keyword(i - 1, WORDS("left", "outer"));
		else if (is_inner && is_keyword(i, WORDS("on")))
		{
			int end = find_join_word(i + 1, from.end,
									 WORDS("join", "inner", "left", "cross", "natural", "on", ","));

			collect_comparisons((Span){i + 1, end}, true, 0, &found);
			is_inner = false;
		}
	}
	collect_comparisons(clauses->where, true, 0, &found);
	return found;
}

static bool
any_mentions(const Comparisons *comparisons, const char *placeholder)
{
	for (int i = 0; i < comparisons->count; i++)
	{
		if (mentions(comparisons->items[i], placeholder))
			return true;
	}
	return false;
}

/* Reads the query that begins with the keyword at "first".  Returns where its WHERE ends. */
static int
read_clauses(int first, int end, Clauses *clauses)
{
	int last = find(first + 1, end, WORDS("union", "intersect", "except", "returning"));
	int where = find(first, last, WORDS("where"));
	int from = is(first, "delete") ? find(first, where, WORDS("using"))
								   : find(first, where, WORDS("from"));

	/* In the select list, GROUP and the like may be parts of an aggregate. */
	int stop = Min(from, where);

	while (stop < last && !(is(stop, "on") && is(stop + 1, "conflict")) &&
		   !is_keyword(stop, WORDS("group", "having", "window", "order", "limit", "offset", "fetch",
								   "for")))
		stop = skip(stop, last);
	where = Min(where, stop);

	*clauses =
		(Clauses){.from = {Min(from + 1, where), where}, .where = {Min(where + 1, stop), stop}};
	if (is(first, "update"))
		clauses->target = (Span){first + 1, find(first, where, WORDS("set"))};
	else if (is(first, "delete"))
		clauses->target = (Span){Min(first + 2, from), from};
	return stop;
}

/*
 * MERGE INTO target USING source ON condition WHEN ... is read as the join of the
 * two.  Returns where the condition ends.
 */
static int
read_merge_clauses(int first, int end, Clauses *clauses)
{
	int when = find(first, end, WORDS("when"));
	int using = find(first, when, WORDS("using"));
	int on = find(using, when, WORDS("on"));

	/* If the source is a join, the last ON is the MERGE's. */
	while (on < when && find(on + 1, when, WORDS("on")) < when)
		on = find(on + 1, when, WORDS("on"));
	*clauses = (Clauses){.target = {Min(first + 2, using), using},
						 .from = {Min(using + 1, on), on},
						 .where = {Min(on + 1, when), when}};
	return when;
}

/* Finds the first word of a query.  FOR UPDATE, DO UPDATE and MERGE's actions are none. */
static int
find_query(int start, int end)
{
	int i = find(start, end, WORDS("select", "update", "delete", "merge"));

	while (i < end && !is(i, "select") && is_keyword(i - 1, WORDS("for", "key", "do", "then")))
		i = find(i + 1, end, WORDS("select", "update", "delete", "merge"));
	return i;
}

static void
append_for_all_codes(StringInfo sql, Span span)
{
	statement_append_tokens(sql, statement, span.start, span.end, "(0)",
							"(" CppAsString2(HASH_CODES) ")");
}

/* Appends a clause with "true" in place of each comparison with a bound. */
static void
append_without_comparisons(StringInfo sql, Span span, const Comparisons *comparisons)
{
	for (int i = 0; i < comparisons->count; i++)
	{
		Span comparison = comparisons->items[i];

		if (comparison.start < span.start || comparison.end > span.end)
			continue;
		append_for_all_codes(sql, (Span){span.start, comparison.start});
		appendStringInfoString(sql, " true ");
		span.start = comparison.end;
	}
	append_for_all_codes(sql, span);
}

static void
append_conjuncts(StringInfo sql, const Comparisons *comparisons, const char *lo, const char *hi)
{
	for (int i = 0; i < comparisons->nconjuncts; i++)
	{
		Span conjunct = comparisons->conjuncts[i];

		appendStringInfoString(sql, i > 0 ? " AND (" : "(");
		statement_append_tokens(sql, statement, conjunct.start, conjunct.end, lo, hi);
		appendStringInfoChar(sql, ')');
	}
}

/*
 * Is it written like ":lo < x", "x >= :lo + 1" or "x < :hi - 1", which skip a
 * row between slices?
 */
static bool
may_leave_gaps(const Comparisons *comparisons)
{
	for (int i = 0; i < comparisons->count; i++)
	{
		for (int t = comparisons->items[i].start; t < comparisons->items[i].end; t++)
		{
			if ((is(t, ":lo") && (is(t + 1, "<") || is(t + 1, "+"))) ||
				(is(t, ":hi") && is(t + 1, "-") && (is(t - 1, "<") || is(t + 3, ">"))))
				return true;
		}
	}
	return false;
}

/* The part of a level's WITH clause that ends before a token, and so is visible there. */
static Span
visible_ctes(const Level *level, int position)
{
	int with = find(level->span.start, position, WORDS("with"));
	Span ctes = {with, with};

	for (int i = with; i < position; i = skip(i, level->span.end))
	{
		int after = skip(i, level->span.end);

		if (!is(i, "(") || !(is(i - 1, "as") || is(i - 1, "materialized")) || after > position)
			continue;
		ctes.end = after;
		if (!is(after, ","))
			break;
	}
	return ctes;
}

/* Opens a subquery for each level that has CTEs, outermost first, and returns how many. */
static int
append_ctes(StringInfo sql, const Level *level, int position)
{
	if (level == NULL)
		return 0;

	int opened = append_ctes(sql, level->outer, position);
	Span ctes = visible_ctes(level, position);

	if (ctes.start == ctes.end)
		return opened;
	append_for_all_codes(sql, ctes);
	appendStringInfoString(sql, " SELECT FROM (");
	return opened + 1;
}

static void
write_query(BoundedQuery *query, const Level *level, int first, const Clauses *clauses,
			const Comparisons *comparisons, const char *slices)
{
	StringInfoData sql;

	initStringInfo(&sql);

	int opened = append_ctes(&sql, level, first);

	appendStringInfoString(&sql, "SELECT FROM ");
	append_for_all_codes(&sql, clauses->target);
	if (clauses->target.start < clauses->target.end && clauses->from.start < clauses->from.end)
		appendStringInfoString(&sql, ", ");
	append_without_comparisons(&sql, clauses->from, comparisons);

	/* The filter comes first, so that the user's other conditions see few rows. */
	appendStringInfoString(&sql, " WHERE ");
	if (!may_leave_gaps(comparisons))
	{
		appendStringInfoChar(&sql, '(');
		append_conjuncts(&sql, comparisons, "(0)", "(" CppAsString2(HASH_CODES) ")");
		appendStringInfoString(&sql, ") IS NOT TRUE AND ");
	}
	if (clauses->where.start < clauses->where.end)
	{
		appendStringInfoChar(&sql, '(');
		append_without_comparisons(&sql, clauses->where, comparisons);
		appendStringInfoString(&sql, ") AND ");
	}
	appendStringInfo(
		&sql, "NOT EXISTS (SELECT FROM (VALUES %s) " SLICE_ALIAS " (furrow_lo, furrow_hi) WHERE ",
		slices);
	append_conjuncts(&sql, comparisons, "(" SLICE_ALIAS ".furrow_lo)",
					 "(" SLICE_ALIAS ".furrow_hi)");
	appendStringInfoChar(&sql, ')');
	query->query_start = sql.data;

	initStringInfo(&sql);
	appendStringInfoString(&sql, " LIMIT 1");
	while (opened-- > 0)
		appendStringInfoString(&sql, ") furrow_missed");
	query->query_end = sql.data;
}

static char *
text_of(Span span)
{
	StringInfoData text;

	initStringInfo(&text);
	statement_append_tokens(&text, statement, span.start, span.end, ":lo", ":hi");
	return text.data;
}

/*
 * If the comparison is a function's result in one of the right forms, returns
 * the function's name.
 */
static char *
function_compared(Span comparison)
{
	static const char *const right_forms[] = {"f >= :lo", "f < :hi", "f <= :hi - 1",
											  ":lo <= f", ":hi > f", "f between :lo and :hi - 1"};
	StringInfoData form;
	char *function = NULL;

	initStringInfo(&form);
	for (int i = comparison.start, next; i < comparison.end; i = next)
	{
		int name_end = is(i + 1, ".") ? i + 3 : i + 1;
		const char *word = text_of((Span){i, i + 1});

		next = is(name_end, "(") ? skip(name_end, comparison.end) : i + 1;
		if (is(i, "operator") && is(i + 2, "pg_catalog") && next == i + 6)
			word = text_of((Span){i + 4, i + 5});
		else if (is(name_end, "("))
		{
			if (mentions((Span){i, next}, ":lo") || mentions((Span){i, next}, ":hi"))
				return NULL;
			function = text_of((Span){i, name_end});
			word = "f";
		}
		appendStringInfo(&form, "%s%s", form.len > 0 ? " " : "", word);
	}
	for (size_t i = 0; i < lengthof(right_forms); i++)
	{
		if (pg_strcasecmp(form.data, right_forms[i]) == 0)
			return function;
	}
	return NULL;
}

/* Fills in all that is not the query for missed rows. */
static void
describe_comparisons(BoundedQuery *query, const Comparisons *comparisons)
{
	query->function = function_compared(comparisons->items[0]);
	for (int i = 0; i < comparisons->count; i++)
	{
		Span comparison = comparisons->items[i];
		char *function = function_compared(comparison);

		if (function == NULL || (query->function != NULL && strcmp(function, query->function) != 0))
			query->function = NULL;
		query->comparisons = i == 0 ? text_of(comparison)
									: psprintf("%s, %s", query->comparisons, text_of(comparison));
		for (int t = comparison.start; t < comparison.end && query->qualifier == NULL; t++)
		{
			if (is(t + 1, ".") && !is(t + 3, "(") && !is(t + 3, ".") && !is(t - 2, "operator") &&
				statement_token_is_name(statement, t))
				query->qualifier = text_of((Span){t, t + 2});
		}
	}
	if (query->qualifier == NULL)
		query->qualifier = "";
}

/* Adds the bounded queries of a level and of all that are inside it to the list. */
static void
search_level(Level *level, const char *slices, BoundedQuery **list)
{
	Span span = level->span;
	BoundedQuery *earlier = *list;
	bool is_decisive = true;

	/* An outer query that has bounds of its own may not need all rows of this one. */
	for (const Level *outer = level->outer; outer != NULL; outer = outer->outer)
		is_decisive &= !outer->has_bounded_query;

	for (int first = find_query(span.start, span.end), end; first < span.end;
		 first = find_query(Max(end, first + 1), span.end))
	{
		Clauses clauses;

		end = (is(first, "merge") ? read_merge_clauses : read_clauses)(first, span.end, &clauses);

		Comparisons comparisons = find_comparisons(&clauses);
		bool has_lo = any_mentions(&comparisons, ":lo");
		bool has_hi = any_mentions(&comparisons, ":hi");

		/* A branch of a UNION with ":lo = 0" may be there to take the rest. */
		is_decisive &= has_lo == has_hi;
		if (has_lo && has_hi &&
			(clauses.target.start < clauses.target.end || clauses.from.start < clauses.from.end))
		{
			BoundedQuery *query = pg_malloc0(sizeof(BoundedQuery));

			describe_comparisons(query, &comparisons);
			write_query(query, level, first, &clauses, &comparisons, slices);
			query->next = *list;
			*list = query;
			level->has_bounded_query = true;
		}
		free(comparisons.items);
		free(comparisons.conjuncts);
	}
	for (BoundedQuery *query = *list; query != earlier; query = query->next)
		query->is_decisive = is_decisive;

	for (int i = span.start; i < span.end && level->depth < MAX_DEPTH; i++)
	{
		if (!is(i, "("))
			continue;

		Level inner = {{i + 1, skip(i, span.end) - 1}, level->depth + 1, level, false};

		search_level(&inner, slices, list);
		i = inner.span.end;
	}
}

/* "slices" has the bounds of every slice, as rows for VALUES.  For the main thread only. */
BoundedQuery *
bounds_find_queries(const Statement *searched, const char *slices)
{
	Level whole = {.span = {0, statement_count_tokens(searched)}};
	BoundedQuery *list = NULL;

	statement = searched;
	search_level(&whole, slices, &list);
	return list;
}
