/*
 * plan.h
 *	  What EXPLAIN tells about the user's SQL.
 */
#ifndef FURROW_CLI_PLAN_H
#define FURROW_CLI_PLAN_H

#include "shared/workers.h"
#include "shared/statement.h"
#include "shared/table.h"

/* One row for each node of a plan. */
typedef PGresult Plan;

extern Plan *plan_explain(Db *db, const char *sql);
extern int64 plan_rows(const Plan *plan);
extern Table *plan_target(Db *db, const Plan *plan);
extern Table *plan_table_with_tablets(Db *db, const Plan *plan);
extern bool plan_has_foreign(const Plan *plan, bool writes_only);
extern bool plan_has_custom_scan(const Plan *plan);
extern int plan_count_tablets(const Plan *plan, const Table *table);
extern bool plan_stays_within(const Plan *plan, const Table *table, const Tablet *tablet);
extern const char *plan_why_not_direct(Db *db, const Table *table, const Statement *statement);
extern void plan_warn_of_full_scans(Db *db, const Statement *statement, const Piece *slice);

#endif /* FURROW_CLI_PLAN_H */
