/*
 * new_tablet.c
 *	  Makes the table that will hold a tablet's rows on its new server.
 *
 * On a node it has the tablet's name from the start, below a parent of its own.  On
 * the coordinator the foreign table has that name until the swap.
 */
#include "postgres_fe.h"

#include "place/checks.h"
#include "place/new_tablet.h"
#include "place/unused_copy.h"
#include "shared/catch_up.h"
#include "shared/definition.h"
#include "shared/report.h"
#include "shared/status_line.h"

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

/* In SQL about a row of pg_attribute: its name, type and collation, as arguments of concat_ws(). */
#define NAME_AND_TYPE                                                                              \
	"quote_ident(attname), format_type(atttypid, atttypmod), 'COLLATE ' || nullif(attcollation, 0)::regcollation"

/* Defaults and identities stay on the coordinator, whose INSERT sends every value. */
static char *
column_definitions(Db *db, const char *relation)
{
	return db_value(db,
					"SELECT string_agg(concat_ws(' ', " NAME_AND_TYPE ","
					"    (SELECT format('CONSTRAINT %I', conname) FROM pg_constraint"
					"     WHERE conrelid = attrelid AND contype = 'n' AND conkey = ARRAY[attnum]),"
					"    CASE WHEN attnotnull THEN 'NOT NULL' END,"
					"    (SELECT format('GENERATED ALWAYS AS (%s) %s', pg_get_expr(adbin, adrelid),"
					"        CASE attgenerated WHEN 's' THEN 'STORED' END) FROM pg_attrdef"
					"     WHERE adrelid = attrelid AND adnum = attnum AND attgenerated <> '')"
					"    ), ', ' ORDER BY attnum) " COLUMNS_OF_RELATION,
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

/* Gives the empty copy the tablet's replica identity and the settings of its columns. */
static void
copy_settings(const Making *making)
{
	db_do_each(
		making->to,
		db_rows(
			making->from,
			"SELECT format('ALTER TABLE %s %s', $2::text, action) "
			"FROM (SELECT " REPLICA_IDENTITY_ACTION " FROM pg_class WHERE oid = $1::regclass"
			"    UNION ALL " COLUMN_SETTING_ACTIONS
			"    UNION ALL SELECT format('ALTER %I SET ', attname) || unnest(ARRAY["
			"        'STORAGE ' || CASE nullif(attstorage, typstorage) WHEN 'p' THEN 'PLAIN'"
			"            WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END,"
			"        'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END])"
			"    FROM pg_attribute JOIN pg_type ON oid = atttypid WHERE attrelid = $1::regclass AND attnum > 0"
			") AS actions (action) WHERE action IS NOT NULL",
			PARAMS(making->source, making->new->name)));
}

/* Likewise each NOT NULL that the tablet has and its parent has not.  From 18 on it has a name. */
static void
copy_own_not_nulls(const Making *making)
{
	db_do_each(
		making->to,
		db_rows(
			making->from,
			"SELECT format('ALTER TABLE %s ', $2::text) || CASE WHEN conname IS NOT NULL AND $3"
			"    THEN format('ADD CONSTRAINT %I NOT NULL %I', conname, a.attname)"
			"    ELSE format('ALTER %I SET NOT NULL', a.attname) END "
			"FROM pg_attribute a JOIN pg_inherits ON inhrelid = a.attrelid"
			"    JOIN pg_attribute p ON p.attrelid = inhparent AND p.attname = a.attname"
			"    LEFT JOIN pg_constraint ON conrelid = a.attrelid AND contype = 'n' AND conkey = ARRAY[a.attnum] "
			"WHERE a.attrelid = $1::regclass AND a.attnotnull AND NOT p.attnotnull",
			PARAMS(making->source, making->new->name,
				   PQserverVersion(making->to->conn) >= 180000 ? "true" : "false")));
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
	checks_add_missing(making->home, table->name, to, table->name);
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
	db_do(to,
		  "CREATE TABLE %s (LIKE %s INCLUDING GENERATED INCLUDING CONSTRAINTS,"
		  "    CONSTRAINT " RANGE_CHECK " CHECK (%s >= %d AND %s < %d))%s",
		  new->name, new->table->name, code, new->tablet->start, code, new->tablet->end,
		  storage_options(making));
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
		  "INCLUDING COMPRESSION INCLUDING CONSTRAINTS, %s)%s%s",
		  new->name, table->name, new_tablet_bound_check(to, table, new->tablet),
		  storage_options(making), definition_tablespace(to, table->oid));
	db_do(to, "ALTER TABLE %s OWNER TO %s; COMMENT ON TABLE %s IS %s", new->name, table->owner,
		  new->name, db_literal(to, psprintf(LOCAL_COPY_COMMENT "%s", table->name)));
	definition_revoke_all(to, new->name);
}

/* What must agree between a tablet and its copy, whatever the order of their columns. */
static char *
column_types(Db *db, const char *table)
{
	return db_value(
		db,
		"SELECT string_agg(concat_ws(' ', " NAME_AND_TYPE ","
		"    CASE WHEN attgenerated <> '' THEN 'GENERATED' END), ', ' ORDER BY attname) " COLUMNS_OF_RELATION,
		PARAMS(table));
}

/* The copy has the columns of its server's parent, which may have missed an ALTER TABLE. */
static void
check_columns(const Making *making)
{
	const NewTablet *new = making->new;

	if (strcmp(column_types(making->from, making->source), column_types(making->to, new->name)) !=
		0)
		fail(EXIT_SERVER,
			 "the columns of %s on %s differ from those of tablet %s" HINT
			 "pg_furrow check lists the differences.",
			 new->table->name, making->to->node->label, new->tablet->name);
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
	check_columns(&making);
	checks_put_off_unvalidated(to, new->table->name, new->name);
	copy_settings(&making);
	copy_own_not_nulls(&making);

	char *bounds = new_tablet_bounds(home, new->tablet);
	Indexes indexes = definition_indexes(from, capture->source);

	status_line_start(1, 0);
	(void) catch_up_send(&(Copying){capture, from, to, new->name, false},
						 psprintf("SELECT %s FROM %s", capture->columns, capture->source), true);

	if (!comes_home)
		checks_add_missing(to, new->table->name, to, new->name);
	checks_add_missing(home, new->table->name, to, new->name);
	checks_add_missing(from, capture->source, to, new->name);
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
