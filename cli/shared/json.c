/*
 * json.c
 *	  Writes text as JSON.  libpgcommon has a parser, but no writer.
 */
#include "postgres_fe.h"

#include "shared/json.h"

/* Returns UTF-8 text as a JSON string with its quotes, and NULL as null. */
char *
json_string(const char *text)
{
	StringInfoData json;

	if (text == NULL)
		return pg_strdup("null");

	initStringInfo(&json);
	appendStringInfoChar(&json, '"');
	for (; *text != '\0'; text++)
	{
		if (*text == '"' || *text == '\\')
			appendStringInfo(&json, "\\%c", *text);
		else if ((unsigned char) *text < ' ')
			appendStringInfo(&json, "\\u%04x", *text);
		else
			appendStringInfoChar(&json, *text);
	}
	appendStringInfoChar(&json, '"');
	return json.data;
}

/* Appends "name": "value", and leaves out a NULL. */
void
json_append_member(StringInfo json, const char *before, const char *name, const char *value)
{
	if (value == NULL)
		return;

	char *string = json_string(value);

	appendStringInfo(json, "%s\"%s\": %s", before, name, string);
	free(string);
}
