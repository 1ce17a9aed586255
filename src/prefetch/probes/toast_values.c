/*
 * toast_values.c
 *	  Names the blocks of the large values in a coming row.
 */
#include "postgres.h"

#include "prefetch/probes/stage.h"
#include "prefetch/rows/opened_columns.h"
#include "readahead/readahead.h"

struct ToastValues
{
	Stage stage; /* only for a driver */
	PlanState *node;
	OpenedColumns *opened; /* NULL until a value has been fetched */
	int scan;
};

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

/* Has the statement been seen to fetch large values of this scan?  "values" may be NULL. */
bool
toast_values_are_fetched(ToastValues *values)
{
	if (values != NULL && values->opened == NULL)
		values->opened = opened_columns_find(values->node);
	return values != NULL && values->opened != NULL;
}

/* Names the blocks of a row's large values.  toast_values_are_fetched() must have returned true. */
void
toast_values_name(ToastValues *values, Forecast *forecast, TupleTableSlot *row)
{
	ExpectedValue expected[MAX_OPENED_COLUMNS];
	int count = opened_columns_expect(values->opened, row, 0, false, expected);
	int delays = forecast->delays;
	ScanNamer namer = {forecast, values->scan};

	for (int i = 0; i < count && forecast_may_search(forecast, values->scan); i++)
	{
		Relation table = toast_open(&forecast->locks, expected[i].toast_table);
		Relation index = table != NULL && readahead_possible(table)
							 ? toast_open(&forecast->locks, toast_sole_index(table))
							 : NULL;

		if (index != NULL && forecast_wants_more(forecast, NULL))
			forecast->pass.searches += toast_name_chunks(table, index, expected[i].chunks,
														 forecast_name_brief_block, &namer);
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
