/*
 * searches.c
 *	  Forecasts the pages and the rows of an index, index-only or bitmap scan.
 *
 * This is the stage that names blocks.  It waits for a table block only if a
 * later stage needs the row's columns, and otherwise takes the row to be there.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/visibilitymap.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "prefetch/probes/search_keys.h"
#include "prefetch/probes/stage.h"
#include "prefetch/report/reasons.h"
#include "prefetch/rows/heap_page.h"
#include "readahead/readahead.h"
#include "readahead/residence.h"

/* If a key had to be left out, a search with more matches than this would mostly guess wrong. */
#define MAX_DOUBTFUL_ROWS 2

/* This bounds the share of a search's blocks that are read beyond its last row. */
#define FAILURES_PER_SPARE_ROW 8

/* What finds a scan's rows: one index, or the BitmapAnd or BitmapOr of other finders. */
typedef struct Finder
{
	SearchKeys *keys;
	List *inputs;
	bool intersects;
} Finder;

typedef struct Search
{
	Stage stage;
	ScanState *node;
	int scan;
	Finder *finder;
	Quota *quota;
	Loader *row;
	ToastValues *values;
	TupleTableSlot *slot; /* made when it is first needed */
	BlockNumber nblocks;  /* the table has at least this many */
} Search;

/* The state of one search. */
typedef struct Found
{
	LookupResult result;
	Knowledge knowledge; /* of the keys */
	bool exact;			 /* the executor will find no other rows than these */
	bool missing;		 /* a page of the index is awaited */
} Found;

static int
compare_rows(const void *a, const void *b)
{
	return ItemPointerCompare(&((LookupRow *) a)->tid, &((LookupRow *) b)->tid);
}

static void
sort_rows(LookupResult *result)
{
	qsort(result->rows, result->nrows, sizeof(LookupRow), compare_rows);
}

static void
name_missing_pages(const Search *search, Forecast *forecast, const SearchKeys *keys, Found *found)
{
	for (int i = 0; i < found->result.nmissing; i++)
		forecast_name_block(forecast, search->scan, keys->lookup->file.index,
							found->result.missing[i], true);
	found->missing |= found->result.nmissing > 0;
	found->result.nmissing = 0;
}

/* Adds the rows of one index, and leaves its missing pages in the result. */
static void
find_in_index(SearchKeys *keys, Forecast *forecast, Found *found)
{
	int before = found->result.nrows;
	Knowledge knowledge = search_keys_find(keys, &found->result, &forecast->pass.searches);

	found->knowledge = Max(found->knowledge, knowledge);
	found->exact &= keys->complete;
	if (!keys->complete && found->result.nrows - before > MAX_DOUBTFUL_ROWS)
	{
		found->result.nrows = before;
		found->result.nmissing = 0;
		found->result.cut_short = true;
	}
}

/* Keeps the rows that "other" has too. */
static void
intersect(Found *found, Found *other)
{
	LookupResult *result = &found->result;
	int count = 0;

	sort_rows(&other->result);
	for (int i = 0; i < result->nrows; i++)
	{
		if (bsearch(&result->rows[i], other->result.rows, other->result.nrows, sizeof(LookupRow),
					compare_rows) != NULL)
			result->rows[count++] = result->rows[i];
	}
	result->nrows = count;
}

static Found *
begin_search(void)
{
	Found *found = palloc(sizeof(Found));

	found->result.nrows = found->result.nmissing = 0;
	found->result.cut_short = found->missing = false;
	found->knowledge = VALUE_KNOWN;
	found->exact = true;
	return found;
}

/*
 * Finds the rows of a tree of bitmap index scans.  The executor always builds a bitmap
 * to its end, so every missing page of its indexes is named.
 */
static Found *
find_bitmap(const Search *search, const Finder *finder, Forecast *forecast)
{
	Found *found = begin_search();
	ListCell *cell;

	if (finder->keys != NULL)
	{
		find_in_index(finder->keys, forecast, found);
		name_missing_pages(search, forecast, finder->keys, found);
	}
	foreach(cell, finder->inputs)
	{
		Found *other = find_bitmap(search, lfirst(cell), forecast);

		if (finder->intersects && foreach_current_index(cell) > 0)
			intersect(found, other);
		else
		{
			for (int i = 0; i < other->result.nrows; i++)
				lookup_add_row(&found->result, &other->result.rows[i].tid, NULL);
		}
		found->result.cut_short |= other->result.cut_short;
		found->knowledge = Max(found->knowledge, other->knowledge);
		found->exact &= other->exact;
		found->missing |= other->missing;
		pfree(other);
	}
	return found;
}

static void
load_entry(const Search *search, IndexTuple entry)
{
	TupleDesc desc = RelationGetDescr(search->finder->keys->lookup->file.index);
	ListCell *cell;

	foreach(cell, search->row->wanted)
	{
		const LoadedColumn *column = lfirst(cell);
		NullableDatum value = {.isnull = true};

		/* A name is stored as a C string. */
		bool known = entry != NULL && column->column > 0 &&
					 TupleDescAttr(desc, column->column - 1)->atttypid != CSTRINGOID;

		if (known)
			value.value = index_getattr(entry, column->column, desc, &value.isnull);
		loader_set(column, known ? VALUE_KNOWN : VALUE_UNKNOWN, value);
	}
}

static bool
is_all_visible(Relation table, BlockNumber block)
{
	Buffer map = InvalidBuffer;
	bool all_visible = VM_ALL_VISIBLE(table, block, &map);

	if (BufferIsValid(map))
		ReleaseBuffer(map);
	return all_visible;
}

/* Names the row's block if need be, and loads its columns.  VALUE_UNKNOWN if there is no row. */
static Knowledge
fetch_row(Search *search, Forecast *forecast, const LookupRow *row)
{
	Relation table = search->node->ss_currentRelation;
	BlockNumber block = ItemPointerGetBlockNumberNoCheck(&row->tid);
	bool index_only = IsA(search->node, IndexOnlyScanState);
	bool has_values = toast_values_are_fetched(search->values);
	bool awaited = !index_only && (search->row->wanted != NIL || has_values);

	if (block >= search->nblocks && block >= (search->nblocks = RelationGetNumberOfBlocks(table)))
		return VALUE_UNKNOWN;
	if (!(index_only && is_all_visible(table, block)) &&
		residence_of(table, block) != BLOCK_PRESENT)
	{
		forecast_name_block(forecast, search->scan, table, block, awaited);
		if (awaited)
			return VALUE_PENDING;
	}
	if (index_only)
		load_entry(search, row->entry);
	if (!awaited)
		return VALUE_KNOWN;

	HeapTuple tuple = heap_page_row(table, search->node->ps.state->es_snapshot, &row->tid);

	if (tuple == NULL)
		return VALUE_UNKNOWN;
	if (search->slot == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(search));

		search->slot = MakeSingleTupleTableSlot(CreateTupleDescCopyConstr(RelationGetDescr(table)),
												&TTSOpsHeapTuple);
		MemoryContextSwitchTo(caller);
	}
	loader_load(search->row, ExecStoreHeapTuple(tuple, search->slot, false));
	if (has_values)
		toast_values_name(search->values, forecast, search->slot);
	return VALUE_KNOWN;
}

/*
 * A row whose block has yet to arrive is expected to fill the quota.  The more
 * have failed to, the more are named, so that a long search takes few passes.
 */
static void
yield_rows(Search *search, Forecast *forecast, const Found *found)
{
	Quota *quota = search->quota;
	int failures = 0;
	int pending = 0;

	for (int i = 0; i < found->result.nrows && forecast_wants_more(forecast, quota); i++)
	{
		Knowledge knowledge = fetch_row(search, forecast, &found->result.rows[i]);
		int64 wanted = quota != NULL ? quota->rows : 0;

		forecast->pass.rows++;
		if (knowledge == VALUE_KNOWN)
			stage_run(search->stage.next, forecast);
		if (quota != NULL && knowledge != VALUE_PENDING)
			failures += quota->rows == wanted;
		else if (quota != NULL && ++pending > failures / FAILURES_PER_SPARE_ROW)
			quota->rows--;
	}
}

static void
run_search(Stage *stage, Forecast *forecast)
{
	Search *search = (Search *) stage;
	bool bitmap = IsA(search->node, BitmapHeapScanState);
	Found *found;

	if (!forecast_wants_more(forecast, NULL) || !forecast_may_search(forecast, search->scan))
	{
		forecast->guesses++;
		return;
	}
	if (bitmap)
	{
		found = find_bitmap(search, search->finder, forecast);
		sort_rows(&found->result);
	}
	else
		find_in_index(search->finder->keys, forecast, found = begin_search());

	forecast->doubt += !found->exact;
	yield_rows(search, forecast, found);
	forecast->doubt -= !found->exact;

	/* An index scan comes to its next leaf only if its rows so far were not enough. */
	if (!bitmap && forecast_wants_more(forecast, search->quota))
		name_missing_pages(search, forecast, search->finder->keys, found);
	if (found->missing && search->quota != NULL)
		search->quota->rows -=
			(int64) Min(Max(search->node->ps.plan->plan_rows, 1), LOOKUP_MAX_ROWS);
	forecast->delays += found->knowledge == VALUE_PENDING;
	forecast->guesses +=
		found->knowledge == VALUE_UNKNOWN || found->result.cut_short || !found->exact;
	pfree(found);
}

/*
 * Compiles an index scan, or a BitmapAnd or BitmapOr of them, and adds their indexes to
 * "indexes".  Returns NULL if the node's rows cannot be foreseen.
 */
static Finder *
compile_finder(PlanState *node, Relation table, Scope *scope, List **indexes, const char **obstacle)
{
	Finder *finder = palloc0(sizeof(Finder));

	finder->intersects = IsA(node, BitmapAndState);
	if (!finder->intersects && !IsA(node, BitmapOrState))
	{
		finder->keys = search_keys_begin(node, table, scope, obstacle);
		if (finder->keys == NULL || !readahead_possible(finder->keys->lookup->file.index))
			return NULL;
		*indexes = lappend(*indexes, finder->keys->lookup->file.index);
		return finder;
	}

	const BitmapAndState *both = (BitmapAndState *) node;
	const BitmapOrState *either = (BitmapOrState *) node;
	PlanState **inputs = finder->intersects ? both->bitmapplans : either->bitmapplans;

	for (int i = 0; i < (finder->intersects ? both->nplans : either->nplans); i++)
	{
		Finder *input = compile_finder(inputs[i], table, scope, indexes, obstacle);

		if (input == NULL)
			return NULL;
		finder->inputs = lappend(finder->inputs, input);
	}
	return finder;
}

static List *
index_conditions(const Plan *plan)
{
	if (IsA(plan, BitmapHeapScan))
		return ((const BitmapHeapScan *) plan)->bitmapqualorig;
	return IsA(plan, IndexScan) ? ((const IndexScan *) plan)->indexqual
								: ((const IndexOnlyScan *) plan)->indexqual;
}

/* Returns false if the scan's rows cannot be foreseen. */
bool
compile_search(Builder *builder, ScanState *node, Scope *scope)
{
	Relation table = node->ss_currentRelation;
	PlanState *finding = IsA(node, BitmapHeapScanState) ? outerPlanState(node) : &node->ps;
	List *indexes = NIL;

	if (!bms_overlap(finding->plan->allParam, builder->bound))
		return false;
	if (table->rd_tableam != GetHeapamTableAmRoutine() || !readahead_possible(table))
	{
		builder->forecast->obstacle = reason_in_relations(table, NULL);
		return false;
	}
	compile_subqueries(builder, (Node *) index_conditions(node->ps.plan), scope);

	Search *search = palloc0(sizeof(Search));

	search->finder = compile_finder(finding, table, scope, &indexes, &builder->forecast->obstacle);
	if (search->finder == NULL)
		return false;
	search->node = node;
	search->scan = builder_add_record(builder);
	search->values = toast_values_begin(builder, &node->ps);
	search->quota = builder->quota;
	search->row = scope->row = loader_begin(scope->registers);
	builder->forecast->relations =
		lappend(list_concat(builder->forecast->relations, indexes), table);
	builder->forecast->nsearches++;
	builder_add(builder, &search->stage, run_search);
	return true;
}
