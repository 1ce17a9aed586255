/*
 * toast_values.c
 *	  Names the blocks of the large values in a coming row.
 *
 * The executor holds no lock on a TOAST table between two fetches.  So we hold
 * none either once our caller is done, and take none that we would have to wait for.
 */
#include "postgres.h"

#include "prefetch/probes/stage.h"
#include "prefetch/rows/opened_columns.h"
#include "readahead/readahead.h"
#include "readahead/residence.h"

/* The fetch of a larger value soon starts to prefetch for itself. */
#define MAX_VALUE_CHUNKS 256

struct ToastValues
{
	Stage stage; /* only for a driver */
	PlanState *node;
	OpenedColumns *opened; /* NULL until a value has been fetched */
	int scan;
};

/* The relation stays open until forecast_close_toast().  Returns NULL if it cannot be had now. */
Relation
forecast_open_toast(Forecast *forecast, Oid relid)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(forecast));
	Relation rel = toast_try_open_once(relid, &forecast->toast);

	MemoryContextSwitchTo(caller);
	return rel;
}

void
forecast_close_toast(Forecast *forecast)
{
	toast_close_all(&forecast->toast);
}

/* Takes a scan.  Returns NULL if its rows can have no large values. */
ToastValues *
toast_values_begin(Builder *builder, PlanState *node)
{
	Relation table = ((ScanState *) node)->ss_currentRelation;

	if (table == NULL || !OidIsValid(table->rd_rel->reltoastrelid) || IsA(node, IndexOnlyScanState))
		return NULL;

	ToastValues *values = palloc0(sizeof(ToastValues));

	values->node = node;
	values->scan = builder_add_record(builder);
	return values;
}

/* "values" may be NULL. */
bool
toast_values_are_fetched(ToastValues *values)
{
	if (values != NULL && values->opened == NULL)
		values->opened = opened_columns_find(values->node);
	return values != NULL && values->opened != NULL;
}

static void
name_chunks(Forecast *forecast, int scan, Relation table, Relation index, ChunkRange chunks)
{
	BlockNumber blocks[MaxIndexTuplesPerPage];

	chunks.last = (int32) Min(chunks.last, (int64) chunks.next + MAX_VALUE_CHUNKS);
	while (chunks.next <= chunks.last && forecast_wants_more(forecast, NULL))
	{
		bool is_leaf;
		BlockNumber page = toast_index_next_page(index, &chunks, InvalidBlockNumber, &is_leaf);

		forecast->pass.searches++;
		if (!BlockNumberIsValid(page))
			return;
		if (residence_of(index, page) != BLOCK_PRESENT)
		{
			forecast_name_block(forecast, scan, index, page, true);
			return;
		}

		int count = toast_index_blocks(index, page, &chunks, blocks);

		for (int i = 0; i < count; i++)
		{
			if ((i == 0 || blocks[i] != blocks[i - 1]) &&
				residence_of(table, blocks[i]) != BLOCK_PRESENT)
				forecast_name_block(forecast, scan, table, blocks[i], false);
		}
	}
}

/* The values must be known to be fetched. */
void
toast_values_name(ToastValues *values, Forecast *forecast, TupleTableSlot *row)
{
	ExpectedValue expected[MAX_OPENED_COLUMNS];
	int count = opened_columns_expect(values->opened, row, 0, false, expected);
	int delays = forecast->delays;

	for (int i = 0; i < count && forecast_may_search(forecast, values->scan); i++)
	{
		Relation table = forecast_open_toast(forecast, expected[i].toast_table);
		Relation index = table != NULL && readahead_possible(table)
							 ? forecast_open_toast(forecast, toast_sole_index(table))
							 : NULL;

		if (index != NULL)
			name_chunks(forecast, values->scan, table, index, expected[i].chunks);
	}

	/* No row depends on these. */
	forecast->delays = delays;
}

static void
run_driver_values(Stage *stage, Forecast *forecast)
{
	if (toast_values_are_fetched((ToastValues *) stage))
		toast_values_name((ToastValues *) stage, forecast, forecast->driver_row);
	stage_run(stage->next, forecast);
}

void
compile_driver_values(Builder *builder, PlanState *driver)
{
	ToastValues *values = toast_values_begin(builder, driver);

	if (values != NULL)
		builder_add(builder, &values->stage, run_driver_values);
}
