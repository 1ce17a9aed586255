/*
 * columns.c
 *	  Finds out whether the columns of an index tuple are safe to read.
 *
 * The server's own routines trust a tuple's flags and the lengths of its
 * values.  This goes the same way as they do, and trusts neither.  What is
 * inside a value is its type's business.
 */
#include "postgres.h"

#include "common/compat.h"
#include "index/index.h"

/* Where a column that begins at or after "offset" ends, or 0 if that is not within "size". */
static inline Size
column_end(Form_pg_attribute column, const char *data, Size offset, Size size)
{
	if (column->attlen != -1 || (offset < size && !VARATT_NOT_PAD_BYTE(data + offset)))
		offset = att_align_nominal(offset, column->attalign);
	if (offset >= size)
		return 0;

	const char *value = data + offset;
	Size length = column->attlen;

	if (column->attlen == -2)
		length = strnlen(value, size - offset) + 1;
	else if (column->attlen == -1 && VARATT_IS_1B(value))
		length = VARSIZE_1B(value); /* 0 for a pointer to TOAST, which no index has */
	else if (column->attlen == -1)
	{
		Size header = VARATT_IS_COMPRESSED(value) ? 2 * VARHDRSZ : VARHDRSZ;

		length = offset == INTALIGN(offset) && VARSIZE(value) >= header ? VARSIZE(value) : 0;
	}
	return length > 0 && length <= size - offset ? offset + length : 0;
}

/*
 * Returns the offset at which a tuple's first "ncolumns" end, rounded up to MAXALIGN,
 * or 0 if they overrun the tuple.  The caller must have checked that the tuple's
 * stated size is within its page.
 */
Size
index_tuple_columns_end(TupleDesc desc, IndexTuple tuple, int ncolumns)
{
	Size size = IndexTupleSize(tuple);
	Size offset = IndexInfoFindDataOffset(tuple->t_info);
	const uint8 *present = (const uint8 *) (tuple + 1);

	if (offset > size || size != MAXALIGN(size))
		return 0;
	for (int i = 0; i < ncolumns && offset > 0; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (IndexTupleHasNulls(tuple) && att_isnull(i, present))
			continue;
		if (column->attlen < 0 && !IndexTupleHasVarwidths(tuple))
			return 0;
		offset = column_end(column, (const char *) tuple, offset, size);
	}
	return MAXALIGN(offset);
}

/* Like index_tuple_columns_end(), with the index's own tuple descriptor. */
Size
index_columns_end(Relation index, IndexTuple tuple, int ncolumns)
{
	return index_tuple_columns_end(RelationGetDescr(index), tuple, ncolumns);
}
