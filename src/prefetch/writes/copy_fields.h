/*
 * copy_fields.h
 *	  Splits the input that a COPY FROM has buffered into lines and fields, ahead of it.
 */
#ifndef FURROW_PREFETCH_COPY_FIELDS_H
#define FURROW_PREFETCH_COPY_FIELDS_H

#include "commands/copyfrom_internal.h"
#include "common/compat.h"

/* The positions of a line in COPY's buffer.  The end is after the line break. */
typedef struct LineSpan
{
	int start;
	int end;
} LineSpan;

typedef enum FieldResult
{
	FIELD_FOUND,
	FIELD_NULL,
	FIELD_UNCLEAR
} FieldResult;

extern bool copy_find_line(CopyFromState copy, int start, LineSpan *line);
extern FieldResult copy_find_field(CopyFromState copy, LineSpan line, int number, StringInfo field);

/* Where the line that COPY will read next begins. */
static inline int
copy_position(CopyFromState copy)
{
	return compat_copy_is_binary(copy) ? copy->raw_buf_index : copy->input_buf_index;
}

#endif /* FURROW_PREFETCH_COPY_FIELDS_H */
