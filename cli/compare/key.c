/*
 * key.c
 *	  A row's key on the client: its order, and how it prints.
 */
#include "postgres_fe.h"

#include "compare/key.h"
#include "shared/report.h"

/* Nulls come last, as in ORDER BY. */
#define IS_VALUE '0'
#define IS_NULL '1'

/* Takes the key from the first columns of a result's only row. */
void
key_read(Key *key, const Comparison *comparison, const PGresult *row)
{
	resetStringInfo(key);
	for (int i = 0; i < comparison->nkeys; i++)
	{
		appendStringInfoChar(key, PQgetisnull(row, 0, i) ? IS_NULL : IS_VALUE);
		appendBinaryStringInfo(key, PQgetvalue(row, 0, i), PQgetlength(row, 0, i) + 1);
	}
}

void
key_copy(Key *to, const Key *from)
{
	resetStringInfo(to);
	appendBinaryStringInfo(to, from->data, from->len);
}

/* Orders integers by their value, and all else by the bytes of its text in UTF-8. */
int
key_compare(const Comparison *comparison, const Key *a, const Key *b)
{
	int at = 0;

	for (int i = 0; i < comparison->nkeys; i++)
	{
		const char *left = a->data + at;
		const char *right = b->data + at;
		int order = strcmp(left, right);

		if (order == 0)
			at += (int) strlen(left) + 1;
		else if (comparison->columns[i].kind == VALUE_INTEGER && *left == *right)
			return strtoll(left + 1, NULL, 10) < strtoll(right + 1, NULL, 10) ? -1 : 1;
		else
			return order;
	}
	return 0;
}

static void
print_escaped(const char *text)
{
	static const char special[] = "\\\t\n\r";

	for (; *text != '\0'; text++)
	{
		const char *found = strchr(special, *text);

		if (found != NULL)
			printf("\\%c", "\\tnr"[found - special]);
		else if ((unsigned char) *text < ' ' || *text == '\177')
			printf("\\%03o", *text);
		else
			putchar(*text);
	}
}

/* Prints the word and the key's columns as a line of COPY's text format. */
void
key_print(const char *word, const Key *key)
{
	fputs(word, stdout);
	for (const char *field = key->data; field < key->data + key->len; field += strlen(field) + 1)
	{
		fputs(*field == IS_NULL ? "\t\\N" : "\t", stdout);
		print_escaped(field + 1);
	}
	if (putchar('\n') == EOF || ferror(stdout))
		finish_stdout();
}
