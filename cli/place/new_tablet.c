/*
 * new_tablet.c
 *	  Makes the table that will hold a tablet's rows on its new server.
 *
 * On a node it has the tablet's name from the start, below a parent of its own.  On
 * the coordinator the foreign table has that name until the swap.
 */
#include "postgres_fe.h"

#include "place/new_tablet.h"
#include "place/unused_copy.h"
#include "shared/catch_up.h"
#include "shared/definition.h"
#include "shared/report.h"
#include "shared/status_line.h"

#define RANGE_CHECK "furrow_hash_range"

/* One attempt's connections.  "home" is the coordinator's, and may be one of the others. */
typedef struct Making
{
	const NewTablet *new;
	const char *source;
	Db *home;
	Db *from;
	Db *to;
} Making;

/* Returns true if the node has our parent table already. */
bool
new_tablet_check_parent(Db *db, const Table *table)
{
	char *comment = table_comment(db, table->name);

	if (comment != NULL && strcmp(comment, PARENT_COMMENT) != 0)
		fail(EXIT_REFUSED, "%s already has a table %s, whose comment is not \"" PARENT_COMMENT "\"",
			 db->node->label, table->name);
	return comment != NULL;
}

/* From FOR VALUES on. */
char *
new_tablet_bounds(Db *db, const Tablet *tablet)
{
	return db_value(db,
					"SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE oid = $1::regclass",
					PARAMS(tablet->name));
}

/* For a hash partition the server prints its parent's OID, which a restore would not keep. */
char *
new_tablet_bound_check(Db *db, const Table *table, const Tablet *tablet)
{
	return db_value(
		db,
		"SELECT format('CONSTRAINT " BOUND_CHECK " CHECK (%s)',"
		"    replace(pg_get_partition_constraintdef($1::regclass),"
		"        format('(%L::oid', $2::oid), format('(%L::regclass::oid', $2::regclass)))",
		PARAMS(tablet->name, table->oid));
}

/* Defaults and identities stay on the coordinator, whose INSERT sends every value. */
static char *
column_definitions(Db *db, const char *relation)
{
	return db_value(
		db,
		"SELECT string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),"
		"    'COLLATE ' || nullif(attcollation, 0)::regcollation,"
		"    CASE WHEN attnotnull THEN 'NOT NULL' END,"
		"    (SELECT format('GENERATED ALWAYS AS (%s) %s', pg_get_expr(adbin, adrelid),"
		"        CASE attgenerated WHEN 's' THEN 'STORED' END) FROM pg_attrdef"
		"     WHERE adrelid = attrelid AND adnum = attnum AND attgenerated <> '')"
		"    ), ', ' ORDER BY attnum) "
		"FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped",
		PARAMS(relation));
}

static void
create_schema_of(Db *db, const char *relation)
{
	db_do_each(db, db_rows(db,
						   "SELECT format('CREATE SCHEMA %I', name[1]) FROM parse_ident($1) name "
						   "WHERE to_regnamespace(quote_ident(name[1])) IS NULL",
						   PARAMS(relation)));
}

/* Gives a table those CHECK constraints of a model whose names it does not have. */
static void
add_checks(Db *from, const char *model, Db *to, const char *table)
{
	char *present = db_value(
		to, "SELECT ARRAY(SELECT conname FROM pg_constraint WHERE conrelid = $1::regclass)",
		PARAMS(table));

	db_do_each_seeing(
		to, definition_equality_schemas(from, model),
		db_rows(from,
				"SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', $2::text, conname,"
				"    pg_get_constraintdef(oid)) FROM pg_constraint "
				"WHERE conrelid = $1::regclass AND contype = 'c' AND conname <> ALL ($3)"
				"    AND conname NOT IN ('" RANGE_CHECK "', '" BOUND_CHECK "')",
				PARAMS(model, table, present)));
}

/* An index keeps its name if that is free, its comment and its marks. */
static void
add_index(Db *to, const char *table, const IndexDefinition *index)
{
	char *name = db_value(to, "SELECT format('%I.%s', (parse_ident($1))[1], $2::text)",
						  PARAMS(table, index->name));
	bool is_free = table_comment(to, name) == NULL;

	definition_create_index(to, index, table, is_free ? index->name : NULL);
	if (index->comment != NULL && is_free)
		db_do(to, "COMMENT ON INDEX %s IS %s", name, db_literal(to, index->comment));
	definition_mark_index(to, table, index);
}

static void
add_indexes(Db *to, const char *table, Indexes indexes)
{
	for (int i = 0; i < indexes.count; i++)
		add_index(to, table, &indexes.items[i]);
}

/* Gives a table the replica identity and the column settings of a model. */
static void
copy_settings(Db *from, const char *model, Db *to, const char *table)
{
	db_do_each(to, db_rows(from,
						   "SELECT format('ALTER TABLE %s %s', $2::text, action) "
						   "FROM (SELECT " REPLICA_IDENTITY_ACTION
						   " FROM pg_class WHERE oid = $1::regclass"
						   "    UNION ALL " COLUMN_SETTING_ACTIONS
						   ") AS actions (action) WHERE action IS NOT NULL",
						   PARAMS(model, table)));
}

/* The parent lets statements that were written for the coordinator run on the node. */
static void
create_parent(const Making *making)
{
	const Table *table = making->new->table;
	Db *to = making->to;

	create_schema_of(to, table->name);
	db_do_seeing(
		to, definition_equality_schemas(making->home, table->name),
		psprintf("CREATE TABLE %s (%s) PARTITION BY %s", table->name,
				 column_definitions(making->home, table->name),
				 db_value(making->home, "SELECT pg_get_partkeydef($1)", PARAMS(table->oid))));
	db_do(to, "COMMENT ON TABLE %s IS '" PARENT_COMMENT "'", table->name);
	add_checks(making->home, table->name, to, table->name);
	add_indexes(to, table->name, definition_indexes(making->home, table->name));
}

static char *
storage_options(const Making *making)
{
	return db_value(making->from, "SELECT furrow.tablet_options($1)", PARAMS(making->source));
}

static void
create_on_node(const Making *making)
{
	const NewTablet *new = making->new;
	const char *code = new->table->code;
	Db *to = making->to;

	unused_copy_lock_node(to, new->table);
	if (!new_tablet_check_parent(to, new->table))
		create_parent(making);
	create_schema_of(to, new->name);
	db_do_seeing(to, definition_equality_schemas(making->from, making->source),
				 psprintf("CREATE TABLE %s (%s, CONSTRAINT " RANGE_CHECK
						  " CHECK (%s >= %d AND %s < %d))%s",
						  new->name, column_definitions(making->from, making->source), code,
						  new->tablet->start, code, new->tablet->end, storage_options(making)));
	db_do(to, "COMMENT ON TABLE %s IS '" TABLET_COMMENT "%s'", new->name, new->token);
}

static void
create_on_coordinator(const Making *making)
{
	const NewTablet *new = making->new;
	const Table *table = new->table;
	Db *to = making->to;

	db_do(to,
		  "CREATE TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING STORAGE "
		  "INCLUDING COMPRESSION, %s)%s%s",
		  new->name, table->name, new_tablet_bound_check(to, table, new->tablet),
		  storage_options(making), definition_tablespace(to, table->oid));
	db_do(to, "ALTER TABLE %s OWNER TO %s; COMMENT ON TABLE %s IS %s", new->name, table->owner,
		  new->name, db_literal(to, psprintf(LOCAL_COPY_COMMENT "%s", table->name)));
	definition_revoke_all(to, new->name);
}

/* The parent may have been given an index that the node was not.  The swap must not build it. */
static void
add_indexes_of_parent(Db *db, const NewTablet *new, Indexes present)
{
	Indexes wanted = definition_indexes(db, new->table->name);

	for (int i = 0; i < wanted.count; i++)
	{
		if (definition_find_index(present, &wanted.items[i]) == NULL)
			definition_create_index(db, &wanted.items[i], new->name, NULL);
	}
}

/*
 * Makes it and copies the rows as of one snapshot, in one transaction.
 *
 * FREEZE shows the rows to every snapshot.  Without it, a transaction that has had the
 * node open since before the move would find the tablet empty.
 */
void
new_tablet_make(const NewTablet *new, const Capture *capture)
{
	bool comes_home = new->node == &coordinator;
	Db *home = db_open(&coordinator, READ_WRITE);
	Db *from = new->tablet->server != NULL ? db_open(new->tablet->node, READ_WRITE) : home;
	Db *to = comes_home ? home : db_open(new->node, READ_WRITE);
	Making making = {new, capture->source, home, from, to};

	db_use_portable_formats(home);
	db_use_portable_formats(from);
	db_use_portable_formats(to);
	db_require_durable_commit(to);
	catch_up_write_steadily(to);
	(comes_home ? create_on_coordinator : create_on_node)(&making);

	char *bounds = new_tablet_bounds(home, new->tablet);
	Indexes indexes = definition_indexes(from, capture->source);

	status_line_start(1, 0);
	(void) catch_up_send(&(Copying){capture, from, to, new->name, false},
						 psprintf("SELECT %s FROM %s", capture->columns, capture->source), true);

	add_checks(home, new->table->name, to, new->name);
	add_checks(from, capture->source, to, new->name);
	copy_settings(from, capture->source, to, new->name);
	if (from != home)
		db_commit(from);
	if (to != home)
		db_commit(home);

	add_indexes(to, new->name, indexes);
	if (comes_home)
		add_indexes_of_parent(to, new, indexes);
	else
		db_do(to, "ALTER TABLE %s ATTACH PARTITION %s %s", new->table->name, new->name, bounds);
	db_do(to, "ANALYZE %s", new->name);
	db_commit(to);
}
