/*
 * capture.h
 *	  The trigger that follows the writes to a table while it is being copied.
 */
#ifndef FURROW_CLI_CAPTURE_H
#define FURROW_CLI_CAPTURE_H

#include "shared/db.h"

typedef struct KeyColumn
{
	char *name;	  /* quoted */
	char *type;	  /* below any domains */
	char *equals; /* the operator, with its schema */
	bool is_nullable;
} KeyColumn;

typedef struct Capture
{
	const char *source;
	char *columns; /* those that a copy is given, with commas between them */
	char *log;
	char *function;

	/* What the log says of a changed row.  It need not be unique. */
	KeyColumn *key;
	int nkeys;
	bool is_indexed; /* the key is that of a unique index */
} Capture;

extern Capture capture_describe(Db *db, const char *source, const char *prefix,
								const char *tablet_key);
extern void capture_start(Db *db, const Capture *capture, const char *owner);
extern void capture_mirror_to(Db *db, const Capture *capture, const char *copy, int failures);
extern void capture_stop_mirroring(Db *db, const Capture *capture);
extern void capture_index_copy(Db *db, const Capture *capture, const char *copy, const char *name);
extern bool capture_log_exceeds(Db *db, const Capture *capture, int64 entries);
extern PGresult *capture_list(Db *db, const char *beginning);
extern char *capture_tables(Db *db, const char *prefix);
extern void capture_drop(Db *db, const char *prefix);

#endif /* FURROW_CLI_CAPTURE_H */
