/*
 * early_expr.h
 *	  Computes an expression for a coming row, without anyone noticing.
 */
#ifndef FURROW_PREFETCH_EARLY_EXPR_H
#define FURROW_PREFETCH_EARLY_EXPR_H

#include "nodes/execnodes.h"

typedef struct EarlyExpr EarlyExpr;

extern bool early_expr_is_possible(Expr *expr);
extern Oid early_expr_refused_function(Expr *expr);
extern bool early_expr_is_final(Expr *expr);
extern EarlyExpr *early_expr_begin(Expr *expr, EState *estate);
extern bool early_expr_has_params(const EarlyExpr *early);
extern bool early_expr_eval(EarlyExpr *early, TupleTableSlot *row, Datum *value, bool *isnull);
extern bool early_error_can_be_dropped(void);
extern void early_error_drop(MemoryContext caller);
extern ErrorData *early_error_hold(MemoryContext caller);

#endif /* FURROW_PREFETCH_EARLY_EXPR_H */
