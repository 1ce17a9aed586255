/*
 * definition.h
 *	  Reads what a copy of a table has to repeat, and notices when that changes.
 */
#ifndef FURROW_CLI_DEFINITION_H
#define FURROW_CLI_DEFINITION_H

#include "shared/db.h"

/* Triggers fire in the order of their names, and ours must see a row before others change it. */
#define CAPTURE_TRIGGER "!furrow_capture"

/* In SQL about the table $1: an array of the OIDs of it and its partitions. */
#define FAMILY                                                                                     \
	"($1::regclass::oid || ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = $1::regclass))"

/* Likewise its first partition, or the table itself if it has none. */
#define FIRST_HEAP                                                                                 \
	"coalesce((SELECT min(inhrelid) FROM pg_inherits WHERE inhparent = $1::regclass),"             \
	"    $1::regclass::oid)"

/* In SQL about a row of pg_index: what follows the table's name in its CREATE INDEX. */
#define INDEX_METHOD_AND_COLUMNS                                                                   \
	"(SELECT substr(text, strpos(text, indrelid::regclass || ' USING ')"                           \
	"    + length(indrelid::regclass::text) + 1) FROM pg_get_indexdef(indexrelid) text)"

/* After SELECT: the schemas of the "=" operators in some rows of pg_depend, each with a comma. */
#define EQUALITY_SCHEMAS_AMONG                                                                     \
	"coalesce(string_agg(DISTINCT oprnamespace::regnamespace || ',', ' '), '') "                   \
	"FROM pg_depend JOIN pg_operator o ON o.tableoid = refclassid AND o.oid = refobjid "           \
	"WHERE oprname = '='"

/* In SQL about a row of pg_index: those of the index. */
#define INDEX_EQUALITY_SCHEMAS                                                                     \
	"(SELECT " EQUALITY_SCHEMAS_AMONG " AND classid = 'pg_class'::regclass AND objid = indexrelid)"

/* In SQL about a row of pg_class: the action that repeats a replica identity without an index. */
#define REPLICA_IDENTITY_ACTION                                                                    \
	"CASE relreplident WHEN 'f' THEN 'REPLICA IDENTITY FULL' WHEN 'n' THEN 'REPLICA IDENTITY NOTHING' END"

/* After a SELECT list in SQL about the table $1: a row for each of its columns. */
#define COLUMNS_OF_RELATION                                                                        \
	"FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped"

/* In SQL about the table $1: a query for the actions that repeat its columns' settings. */
#define COLUMN_SETTING_ACTIONS                                                                     \
	"SELECT format('ALTER %I ', attname) || unnest(ARRAY["                                         \
	"    'SET STATISTICS ' || nullif(attstattarget, -1)::text,"                                    \
	"    'SET (' || array_to_string(attoptions, ', ') || ')']) " COLUMNS_OF_RELATION

typedef struct IndexDefinition
{
	char *oid;
	char *name;		  /* quoted, without its schema */
	char *columns;	  /* from USING on, which is the same for equal indexes of two tables */
	char *signature;  /* likewise, but the same on any server, and not for execution */
	char *constraint; /* such as PRIMARY KEY (id), or NULL */
	char *tablespace; /* unquoted, or empty */
	char *schemas;	  /* as from definition_equality_schemas() */
	char *comment;
	bool is_unique;
	bool is_primary;
	bool is_inherited; /* part of an index of the partitioned table */
	bool is_replica_identity;
	bool is_clustered;
} IndexDefinition;

typedef struct Indexes
{
	IndexDefinition *items;
	int count;
} Indexes;

extern Indexes definition_indexes(Db *db, const char *relation);
extern const IndexDefinition *definition_find_index(Indexes indexes, const IndexDefinition *like);
extern void definition_create_index(Db *db, const IndexDefinition *index, const char *table,
									const char *name);
extern void definition_mark_index(Db *db, const char *table, const IndexDefinition *like);
extern char *definition_partition_key(Db *db, const char *table);
extern char *definition_tablespace(Db *db, const char *table);
extern char *definition_equality_schemas(Db *db, const char *table);
extern void definition_revoke_all(Db *db, const char *table);
extern char *definition_fingerprint(Db *db, const char *table);
extern char *definition_publication_of_new_tables(Db *db, const char *schema);

#endif /* FURROW_CLI_DEFINITION_H */
