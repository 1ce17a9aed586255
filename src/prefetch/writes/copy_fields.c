/*
 * copy_fields.c
 *	  Splits the input that a COPY FROM has buffered into lines and fields, ahead of it.
 *
 * The server's parser consumes its input, waits for more, and raises errors.  This
 * one only looks, and need not be right about unusual input: a wrong field costs a read.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "prefetch/writes/copy_fields.h"

/*
 * Reads the length word of a binary field at *position, and moves *position past the
 * word.  The length is negative for a null.  Returns false unless the whole field is
 * in the buffer.
 */
static bool
read_length(CopyFromState copy, int *position, int32 *length)
{
	uint32 bytes;

	if (copy->raw_buf_len - *position < (int) sizeof(bytes))
		return false;
	memcpy(&bytes, copy->raw_buf + *position, sizeof(bytes));
	*position += (int) sizeof(bytes);
	*length = (int32) pg_ntoh32(bytes);
	return *length <= copy->raw_buf_len - *position;
}

/*
 * Returns the position after the first "count" fields of the binary line at "start",
 * or -1 if the buffer ends before that.
 */
static int
skip_binary_fields(CopyFromState copy, int start, int count)
{
	int position = start + (int) sizeof(int16);
	int32 length;

	for (int i = 0; i < count; i++)
	{
		if (!read_length(copy, &position, &length))
			return -1;
		position += Max(length, 0);
	}
	return position <= copy->raw_buf_len ? position : -1;
}

/*
 * Scans text or CSV input from "position" for a line break or the character "stop"
 * that is neither quoted nor escaped.  Returns its position, or "end" if there is
 * none.  The characters before it are appended to "field", without their quoting,
 * unless that is NULL.
 */
static int
scan_text(CopyFromState copy, int position, int end, char stop, StringInfo field)
{
	const char *input = copy->input_buf;
	bool csv = compat_copy_is_csv(copy);
	bool quoted = false;

	for (; position < end; position++)
	{
		char c = input[position];
		char after = input[position + 1];

		if (!quoted && (c == stop || c == '\n' || c == '\r'))
			break;
		if (csv ? quoted && c == *copy->opts.escape && (after == c || after == *copy->opts.quote)
				: c == '\\')
			position++;
		else if (csv && c == *copy->opts.quote)
		{
			quoted = !quoted;
			continue;
		}
		if (field != NULL)
			appendStringInfoChar(field, input[position]);
	}
	return Min(position, end);
}

/*
 * Sets *line to the line that begins at "start" in COPY's buffer.  Returns false if
 * the buffer does not hold all of it.
 */
bool
copy_find_line(CopyFromState copy, int start, LineSpan *line)
{
	line->start = start;
	if (compat_copy_is_binary(copy))
	{
		line->end = skip_binary_fields(copy, start, list_length(copy->attnumlist));
		return line->end >= 0;
	}

	line->end = scan_text(copy, start, copy->input_buf_len, '\n', NULL) +
				(copy->eol_type == EOL_CRNL ? 2 : 1);
	return line->end <= copy->input_buf_len;
}

/*
 * Appends field "number" of a line, counted from 0, to "field".  The line must still
 * be in COPY's buffer.  Returns FIELD_NULL for a null, and FIELD_UNCLEAR if the line
 * has too few fields.
 */
FieldResult
copy_find_field(CopyFromState copy, LineSpan line, int number, StringInfo field)
{
	if (compat_copy_is_binary(copy))
	{
		int position = skip_binary_fields(copy, line.start, number);
		int32 length;

		if (position < 0 || !read_length(copy, &position, &length))
			return FIELD_UNCLEAR;
		appendBinaryStringInfo(field, copy->raw_buf + position, Max(length, 0));
		return length < 0 ? FIELD_NULL : FIELD_FOUND;
	}

	int start = line.start;

	for (int i = 0; i < number; i++)
		start = scan_text(copy, start, line.end, *copy->opts.delim, NULL) + 1;
	if (start >= line.end)
		return FIELD_UNCLEAR;

	int length = scan_text(copy, start, line.end, *copy->opts.delim, field) - start;

	return length == copy->opts.null_print_len &&
				   memcmp(copy->input_buf + start, copy->opts.null_print, length) == 0
			   ? FIELD_NULL
			   : FIELD_FOUND;
}
