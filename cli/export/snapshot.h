/*
 * snapshot.h
 *	  One view of the data, and the locks that protect it, for all of an export's connections.
 */
#ifndef FURROW_CLI_SNAPSHOT_H
#define FURROW_CLI_SNAPSHOT_H

#include "export/split.h"

extern Db *snapshot_begin(void);
extern void snapshot_take(Db *first, Split *split);
extern Db *snapshot_take_reader(const Piece *piece);
extern void snapshot_release_reader(const Db *db);
extern const char *snapshot_consistency(void);
extern void snapshot_check_alive(void);
extern void snapshot_end(void);

#endif /* FURROW_CLI_SNAPSHOT_H */
