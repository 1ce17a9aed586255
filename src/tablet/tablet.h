/*
 * tablet.h
 *	  What the files of src/tablet share.  Other parts reach them through SQL.
 */
#ifndef FURROW_TABLET_H
#define FURROW_TABLET_H

#include "nodes/primnodes.h"
#include "utils/relcache.h"

/* How a table is partitioned. */
typedef enum TabletKind
{
	NO_TABLETS,
	HASH_TABLETS, /* BY HASH (column class), with one of our operator classes */
	RANGE_TABLETS /* BY RANGE (hash_code(columns)) */
} TabletKind;

/* The hash codes from "start" up to, but not including, "end". */
typedef struct TabletRange
{
	int start;
	int end;
} TabletRange;

/* What tablet_become_owner() has replaced. */
typedef struct TabletCaller
{
	Oid role;
	int security_context;
	int guc_level;
} TabletCaller;

/* key.c */
extern TabletKind tablet_kind(Oid parent);
extern bool tablet_has_plain_key(Oid parent);
extern List *tablet_key_columns(Oid parent);

/* catalog.c */
extern Node *tablet_catalog_node(int cache, Oid key, AttrNumber column);
extern bool tablet_range(Oid partition, TabletRange *range);

/* checks.c */
extern void tablet_copy_checks(Relation tablet, Oid half_id);

/* ddl.c */
extern char *tablet_sql_name(Oid relation);
extern char *tablet_choose_name(Oid parent, Oid schema, TabletRange range);
extern char *tablet_sql_bound(Oid parent, TabletRange range);
extern void tablet_execute(const char *statement);
extern void tablet_execute_all(List *statements);
extern List *tablet_select(const char *query);

/* rights.c */
extern bool tablet_may_list(Oid parent);
extern void tablet_check_owner(Oid relation);
extern Oid tablet_owner(Oid relation);
extern TabletCaller tablet_become_owner(Oid relation);
extern void tablet_become_caller(TabletCaller caller);

/* references.c */
extern void tablet_lock_with_references(Oid parent, Oid tablet);
extern List *tablet_release_references(Oid tablet);
extern void tablet_restore_references(List *dropped);

/* rewrite.c */
extern void tablet_deal_rows(Relation tablet, List *key_columns, int middle, const Oid halves[2]);

#endif /* FURROW_TABLET_H */
