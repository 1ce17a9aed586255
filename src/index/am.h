/*
 * am.h
 *	  The access method's callbacks, by the file that has them.
 */
#ifndef FURROW_INDEX_AM_H
#define FURROW_INDEX_AM_H

#include "index/entry.h"
#include "nodes/execnodes.h"

/* The phases of a build, after the server's own first. */
#define BUILD_PHASE_SCAN 2
#define BUILD_PHASE_LOAD 3

/* build.c */
extern IndexBuildResult *build_index(Relation table, Relation index, IndexInfo *info);
extern void build_empty(Relation index);

/* definition.c */
extern void definition_check(Relation index, bool unique);

/* insert.c */
extern bool insert_row(Relation index, Datum *values, bool *isnull, ItemPointer tid, Relation table,
					   IndexUniqueCheck unique_mode, bool unchanged, IndexInfo *info);

/* scan.c */
extern IndexScanDesc scan_begin(Relation index, int nkeys, int norderbys);
extern void scan_rescan(IndexScanDesc scan, ScanKey keys, int nkeys, ScanKey orderbys,
						int norderbys);
extern bool scan_get_tuple(IndexScanDesc scan, ScanDirection direction);
extern int64 scan_get_bitmap(IndexScanDesc scan, TIDBitmap *bitmap);
extern void scan_end(IndexScanDesc scan);

/* vacuum.c */
extern IndexBulkDeleteResult *vacuum_bulk_delete(IndexVacuumInfo *info,
												 IndexBulkDeleteResult *stats,
												 IndexBulkDeleteCallback is_dead, void *arg);
extern IndexBulkDeleteResult *vacuum_cleanup(IndexVacuumInfo *info, IndexBulkDeleteResult *stats);

#endif /* FURROW_INDEX_AM_H */
