/*
 * values.h
 *	  Computes a plan's expressions for rows that the executor has not come to.
 */
#ifndef FURROW_PREFETCH_VALUES_H
#define FURROW_PREFETCH_VALUES_H

#include "nodes/execnodes.h"

/* In the order of how much they hold a forecast up. */
typedef enum Knowledge
{
	VALUE_KNOWN,
	VALUE_UNKNOWN, /* it cannot be had early */
	VALUE_PENDING  /* it can, once a block has arrived */
} Knowledge;

typedef struct Registers Registers;
typedef struct Value Value;

/* A column of a row that some stage yields, and the register that it goes into. */
typedef struct LoadedColumn
{
	AttrNumber column;
	AttrNumber target;
	Var *like;	 /* has its type */
	bool wanted; /* a Value needs it */
	struct Loader *loader;
	List *sources; /* for the loader's own use */
} LoadedColumn;

/* The columns that are taken from one stage's rows. */
typedef struct Loader
{
	Registers *registers;
	List *columns;
	List *wanted;

	/* Optional.  Called when a column comes to be wanted. */
	void (*want)(struct Loader *loader, LoadedColumn *column);
	void *arg;
} Loader;

/* A value that has been put aside */
typedef struct KeptValue
{
	Knowledge knowledge;
	NullableDatum value;
} KeptValue;

/* What a parameter stands for. */
typedef struct Binding
{
	int paramid;
	Expr *value;
	struct Scope *scope; /* of "value"; NULL if that is in terms of registers */
} Binding;

/* Gives a meaning to the expressions of one node.  Whatever is NULL here is unknown. */
typedef struct Scope
{
	Registers *registers;
	PlanState *node; /* NULL if the columns are just those of "row" */
	struct Scope *outer;
	struct Scope *inner;
	Loader *row;	 /* the scan tuple */
	bool has_groups; /* "outer" is a row with the aggregates' values after its columns */
	List *bindings;	 /* the latest first; any other parameter has its real value */
	List *computed;	 /* see scope_add_computed() */
} Scope;

extern Registers *registers_begin(EState *estate);
extern void registers_finish(Registers *registers);
extern void registers_load_params(Registers *registers);
extern Oid registers_refused_function(Registers *registers);
extern int registers_count_loaders(const Registers *registers);
extern void registers_blank(Registers *registers, int first_loader, int end_loader,
							Knowledge knowledge);

extern Loader *loader_begin(Registers *registers);
extern Scope *loader_scope(Loader *loader);
extern Var *loader_var(Loader *loader, AttrNumber number, const Expr *like);
extern void loader_load(const Loader *loader, TupleTableSlot *row);
extern void loader_blank(const Loader *loader, Knowledge knowledge);
extern void loader_set(const LoadedColumn *column, Knowledge knowledge, NullableDatum value);
extern KeptValue *loader_keep(const Loader *loader, int source);
extern void loader_restore(const Loader *loader, const KeptValue *kept);

extern void scope_add_computed(Scope *scope, Node *expr, Expr *result);
extern Var *outer_column(AttrNumber column, const Expr *like);
extern Value *value_compile(Expr *expr, Scope *scope);
extern Knowledge value_get(const Value *value, NullableDatum *result);
extern Knowledge value_get_plain(const Value *value, NullableDatum *result);
extern void value_copy(const Value *value, NullableDatum *result);
extern Knowledge value_get_copy(const Value *value, NullableDatum *result);

#endif /* FURROW_PREFETCH_VALUES_H */
