/*
 * stage.h
 *	  The parts of a forecast.  Private to src/prefetch/probes.
 *
 * A forecast is a list of stages, each of which calls the next for every row that
 * it yields.  A row is nothing but the present contents of the registers.
 */
#ifndef FURROW_PREFETCH_STAGE_H
#define FURROW_PREFETCH_STAGE_H

#include "prefetch/probes/forecast.h"
#include "prefetch/probes/values.h"
#include "utils/sortsupport.h"

typedef struct Stage Stage;

struct Stage
{
	void (*run)(Stage *stage, Forecast *forecast);
	Stage *next;
};

/* The rows that a LIMIT, a subquery or a semi join still wants from the stages below it. */
typedef struct Quota
{
	int64 rows;
} Quota;

struct Forecast
{
	Registers *registers;
	Stage *first;
	Loader *driver;
	int nnodes;			  /* that have been compiled */
	int nsearches;		  /* among the stages */
	List *relations;	  /* that blocks are named in */
	BriefLocks locks;	  /* on any others */
	List *records;		  /* a ScanRecord for each scan */
	const char *obstacle; /* to the last search that could not be compiled, if we can name it */
	bool hides_rows;	  /* see stage_run() */
	MemoryContext scratch;

	/* The present pass */
	ForecastPass pass;
	TupleTableSlot *driver_row;
	int writes_running; /* stages for a ModifyTable that have not returned */
	int doubt;			/* the reasons why the present row may not really exist */
	int guesses;		/* counts the times that we could not tell what the executor will do */
	int delays;			/* and those that we will be able to tell once a block has arrived */
};

/* Where the next stage goes, while a forecast is being made. */
typedef struct Builder
{
	Forecast *forecast;
	const Pipeline *pipeline;
	Stage **tail;
	List *deferred; /* conditions that matter only if another stage follows */
	Quota *quota;	/* NULL if all rows are wanted */
	List *bindings; /* see Scope */
	Bitmapset *bound;
} Builder;

/* A list of stages that lies within another stage. */
typedef struct Branch
{
	Builder builder;
	Stage *first;
	int searches_before;
	int doubt; /* the forecast's, when branch_run() began */
} Branch;

/* The argument of forecast_name_brief_block() */
typedef struct ScanNamer
{
	Forecast *forecast;
	int scan;
} ScanNamer;

/* forecast.c */
extern void forecast_name_brief_block(void *namer, Relation rel, BlockNumber block, bool awaited);
extern void forecast_name_block(Forecast *forecast, int scan, Relation rel, BlockNumber block,
								bool awaited);
extern bool forecast_may_search(Forecast *forecast, int scan);
extern void stage_continue_in_doubt(Stage *stage, Forecast *forecast);
extern Knowledge branch_run(Branch *branch, Forecast *forecast);

/* builder.c */
extern void builder_add(Builder *builder, Stage *stage,
						void (*run)(Stage *stage, Forecast *forecast));
extern void builder_add_filter(Builder *builder, Expr *condition, Scope *scope);
extern void builder_add_doubt(Builder *builder);
extern int builder_add_record(Builder *builder);
extern void builder_bind(Builder *builder, int paramid, Expr *value, Scope *scope);
extern Scope *builder_scope(const Builder *builder, PlanState *node);
extern Builder *branch_begin(Branch *branch, const Builder *parent, Quota *quota);
extern bool branch_has_searches(const Branch *branch);

/* compile.c.  Each of these adds the stages for a node, and returns its scope or NULL. */
extern Scope *compile_node(Builder *builder, PlanState *node);
extern void compile_conditions(Builder *builder, List *conditions, Scope *scope);
extern void compile_for_reads(Builder *builder, PlanState *node);

/* aggregates.c */
extern void compile_plain_aggregate(Builder *builder, AggState *node, Scope *scope);

/* appends.c */
extern Scope *compile_append(Builder *builder, PlanState *node);

/* hash_tables.c */
extern Scope *compile_hash_search(Builder *builder, HashJoinState *join, Scope *scope);

/* joins.c */
extern void compile_join(Builder *builder, JoinState *join, Scope *scope);

/* modify.c */
extern void compile_modify(Builder *builder, ModifyTableState *node, Scope *scope);

/* recursions.c */
extern Scope *compile_recursion(Builder *builder, RecursiveUnionState *node);
extern Loader *work_table_row(const Builder *builder, const WorkTableScanState *node);

/* searches.c */
extern bool compile_search(Builder *builder, ScanState *node, Scope *scope);

/* sets.c */
extern Loader *compile_unnest(Builder *builder, Node *call, Scope *scope);
extern void compile_limit(Builder *builder, LimitState *node, Scope *scope);

/* sorts.c */
extern Scope *compile_sort(Builder *builder, SortState *node);
extern SortSupport sort_order_begin(Oid sort_operator, const Expr *key, Oid collation,
									bool nulls_first);

/* toast_values.c */
typedef struct ToastValues ToastValues;

extern ToastValues *toast_values_begin(Builder *builder, PlanState *node);
extern bool toast_values_are_fetched(ToastValues *values);
extern void toast_values_name(ToastValues *values, Forecast *forecast, TupleTableSlot *row);
extern void compile_driver_values(Builder *builder, PlanState *driver);

/* subqueries.c */
typedef struct Subquery Subquery;

extern Subquery *subquery_begin(const Builder *builder, bool one_row, Builder **inside);
extern Expr *subquery_end(Builder *builder, Subquery *subquery, Expr *result, Scope *scope);
extern void compile_subqueries(Builder *builder, Node *expr, Scope *scope);
extern void compile_aggregate_subqueries(Builder *builder, Scope *scope);
extern void compile_initplans(Builder *builder, PlanState *node);

/*
 * A doubtful row may be one that the user must not see.  Following it would give
 * its values away, since the user can find out which blocks have been read.
 */
static inline void
stage_run(Stage *stage, Forecast *forecast)
{
	if (forecast->hides_rows && forecast->doubt > 0)
		forecast->guesses++;
	else if (stage != NULL)
		stage->run(stage, forecast);
}

/* One pass goes through at most this many searches and rows. */
#define FORECAST_MAX_WORK 2048

/* Should a stage yield another row? */
static inline bool
forecast_wants_more(const Forecast *forecast, const Quota *quota)
{
	return (quota == NULL || quota->rows > 0) && forecast->pass.nblocks < FORECAST_MAX_BLOCKS &&
		   forecast->pass.searches + forecast->pass.rows < FORECAST_MAX_WORK;
}

#endif /* FURROW_PREFETCH_STAGE_H */
