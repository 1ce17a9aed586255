/*
 * pattern.c
 *	  Names with the wildcards * and ?.
 *
 * As in psql, whatever is between double quotes keeps its capitals and is no wildcard.
 */
#include "postgres_fe.h"

#include "lib/stringinfo.h"
#include "shared/pattern.h"
#include "shared/report.h"

bool
pattern_has_wildcard(const char *text)
{
	for (bool is_quoted = false; *text != '\0'; text++)
	{
		is_quoted ^= *text == '"';
		if (!is_quoted && (*text == '*' || *text == '?'))
			return true;
	}
	return false;
}

Pattern
pattern_parse(const char *text)
{
	char *schema = NULL;
	bool is_quoted = false;
	StringInfoData like;

	initStringInfo(&like);
	for (const char *at = text; *at != '\0'; at++)
	{
		if (*at == '"' && is_quoted && at[1] == '"')
			appendStringInfoChar(&like, *++at);
		else if (*at == '"')
			is_quoted = !is_quoted;
		else if (*at == '%' || *at == '_' || *at == '\\')
			appendStringInfo(&like, "\\%c", *at);
		else if (is_quoted)
			appendStringInfoChar(&like, *at);
		else if (*at == '*' || *at == '?')
			appendStringInfoChar(&like, *at == '*' ? '%' : '_');
		else if (*at != '.')
			appendStringInfoChar(&like, (char) pg_ascii_tolower(*at));
		else if (schema != NULL)
			fail(EXIT_REFUSED, "the pattern %s has more than one dot", text);
		else
		{
			schema = like.data;
			initStringInfo(&like);
		}
	}
	if (is_quoted)
		fail(EXIT_REFUSED, "a double quote in %s is not closed", text);
	return (Pattern){schema, like.data};
}
