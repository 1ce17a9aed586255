/*
 * nodes.c
 *	  How the nodes' definitions of placed tables differ from the coordinator's.
 *
 * The coordinator's parent is the model.  A node's parent must have its columns,
 * and each tablet must have its columns, CHECK constraints and indexes, and the same
 * idea of their types.  A tablet may have more constraints and indexes, as any
 * partition may.
 */
#include "postgres_fe.h"

#include "check/indexes.h"
#include "check/nodes.h"
#include "check/tablet_keys.h"
#include "check/timing.h"
#include "shared/alter_log.h"
#include "shared/comparable.h"

/* The enums, domains and composite types that the table "relation" uses, however deep inside. */
#define TYPES                                                                                        \
	"SELECT 'type', oid::regtype::text, CASE typtype"                                                \
	"    WHEN 'e' THEN (SELECT format('ENUM (%s)',"                                                  \
	"            string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder))"                 \
	"        FROM pg_enum WHERE enumtypid = t.oid)"                                                  \
	"    WHEN 'd' THEN concat_ws(' ', format_type(typbasetype, typtypmod),"                          \
	"        CASE WHEN typnotnull THEN 'NOT NULL' END,"                                              \
	"        (SELECT string_agg(rule, ' ' ORDER BY rule COLLATE \"C\") FROM pg_constraint,"          \
	"            LATERAL " COMPARABLE_CONSTRAINT                                                     \
	" r (rule) WHERE contypid = t.oid AND contype = 'c'))"                                           \
	"    ELSE (SELECT format('(%s)', string_agg(format('%I %s', attname,"                            \
	"            format_type(atttypid, atttypmod)), ', ' ORDER BY attnum))"                          \
	"        FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) END "  \
	"FROM pg_type t WHERE typtype IN ('e', 'd', 'c') AND oid = ANY (ARRAY("                          \
	"    WITH RECURSIVE used (type) AS (SELECT atttypid FROM pg_attribute WHERE attrelid = relation" \
	"        UNION SELECT unnest(typelem || (typbasetype ||"                                         \
	"            ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid)))"               \
	"        FROM used JOIN pg_type ON oid = type) TABLE used))"

/* The kind, name and definition of each part of that table.  An index goes by its columns. */
#define PARTS                                                                                                                                \
	"SELECT 'column' AS kind, quote_ident(attname) AS name,"                                                                                 \
	"    concat_ws(' ', format_type(atttypid, atttypmod),"                                                                                   \
	"        'COLLATE ' || nullif(attcollation, typcollation)::regcollation,"                                                                \
	"        (SELECT format('GENERATED AS (%s)', " COMPARABLE(                                                                               \
		"pg_get_expr(adbin, adrelid, true)") ")"                                                                                             \
											 "         FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum AND attgenerated <> '')," \
											 "        CASE WHEN attgenerated = 'v' THEN 'VIRTUAL' END,"                                      \
											 "        CASE WHEN attnotnull THEN 'NOT NULL' END) AS definition "                              \
											 "FROM pg_attribute JOIN pg_type t ON t.oid = atttypid "                                         \
											 "WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped "                                \
											 "UNION ALL SELECT 'constraint', quote_ident(conname), " COMPARABLE_CONSTRAINT                   \
											 " "                                                                                             \
											 "FROM pg_constraint "                                                                           \
											 "WHERE conrelid = relation AND contype = 'c' AND conname <> 'furrow_hash_range' "               \
											 "UNION SELECT 'index', " COMPARABLE_INDEX ", '' "                                               \
											 "FROM pg_index WHERE indrelid = relation AND indisvalid AND NOT indisunique "                   \
											 "UNION ALL " TYPES

/* Takes the model as JSON, the parent's name and the tablets'.  Each difference comes once. */
static const char *const differences_query =
	"WITH relations AS (SELECT to_regclass(r) AS relation, n, n = 1 AS is_parent"
	"    FROM unnest($2::text || $3::text[]) WITH ORDINALITY u (r, n)) "
	"SELECT kind, name, wanted, found, is_parent OR kind = 'column' AS is_binding,"
	"    (array_agg(relation ORDER BY n))[1] AS relation "
	"FROM relations, LATERAL ("
	"    SELECT kind, name, model.definition AS wanted, here.definition AS found"
	"    FROM json_to_recordset($1) AS model (kind text, name text, definition text)"
	"        FULL JOIN (" PARTS ") here USING (kind, name)) pair "
	"WHERE relation IS NOT NULL AND wanted IS DISTINCT FROM found"
	"    AND (kind <> 'type' OR wanted || found IS NOT NULL)"
	"    AND (wanted = found || ' NOT VALID') IS NOT TRUE"
	"    AND CASE WHEN is_parent THEN kind = 'column' OR found IS NOT NULL"
	"        ELSE (found = wanted || ' NOT NULL') IS NOT TRUE END "
	"GROUP BY kind, name, wanted, found, is_binding ORDER BY kind, name, is_binding DESC";

typedef struct Examination
{
	NodeFindings *findings;
	const Table *table;
	Db *home; /* the coordinator's transaction */
	char *model;
	StringInfoData keys; /* of each tablet that was examined */
} Examination;

static void
add_finding(Examination *exam, const char *server, const char *code, bool is_broken,
			const char *text)
{
	NodeFindings *findings = exam->findings;

	findings->items = pg_realloc(findings->items, sizeof(NodeFinding) * (findings->count + 1));
	findings->items[findings->count++] =
		(NodeFinding){exam->table->name, server, code, text, is_broken};
}

static void
add_difference(Examination *exam, const Node *node, const PGresult *differences, int row)
{
	char *relation = cell_text(differences, row, "relation");
	char *kind = cell_text(differences, row, "kind");
	char *name = cell_text(differences, row, "name");
	char *wanted = cell_text(differences, row, "wanted");
	char *found = cell_text(differences, row, "found");
	const char *part = strcmp(kind, "index") == 0 ? "an index" : kind;

	/* An index that only the nodes have does no harm. */
	if (wanted == NULL)
		add_finding(exam, node->server, psprintf("extra_%s", kind),
					cell_is_true(differences, row, "is_binding") && strcmp(kind, "index") != 0,
					psprintf("%s has %s %s, and the coordinator has not", relation, part, name));
	else if (found == NULL)
		add_finding(exam, node->server, psprintf("missing_%s", kind), true,
					psprintf("%s lacks %s %s", relation, part, name));
	else
		add_finding(exam, node->server, psprintf("different_%s", kind), true,
					psprintf("%s %s of %s is %s, and on the coordinator %s", part, name, relation,
							 found, wanted));
}

static bool
repeats_last(const PGresult *differences, int row)
{
	static const char *const columns[] = {"kind", "name", "found"};

	for (size_t i = 0; row > 0 && i < lengthof(columns); i++)
	{
		int number = PQfnumber(differences, columns[i]);

		if (!cell_equals(differences, row, columns[i], PQgetvalue(differences, row - 1, number)))
			return false;
	}
	return row > 0;
}

/* Looks at what the model does not cover. */
static void
examine_tablet(Examination *exam, Db *db, const Tablet *tablet)
{
	const char *name = tablet->remote_name;
	const char *server = tablet->server;
	PGresult *found = db_rows(
		db,
		"SELECT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = oid AND inhparent = to_regclass($2))"
		"        AS is_attached,"
		"    pg_get_expr(relpartbound, oid) AS bounds, relpersistence = 'u' AS is_unlogged,"
		"    (SELECT string_agg(quote_ident(attname), ', ' ORDER BY own.attnum)"
		"     FROM pg_attribute own JOIN pg_attribute parents USING (attname)"
		"     WHERE own.attrelid = oid AND parents.attrelid = to_regclass($2)"
		"         AND own.attnotnull > parents.attnotnull AND NOT EXISTS (SELECT FROM pg_index"
		"             WHERE indrelid = oid AND indisprimary AND own.attnum = ANY (indkey))) AS not_null "
		"FROM pg_class WHERE oid = to_regclass($1)",
		PARAMS(name, exam->table->name));

	if (PQntuples(found) == 0)
	{
		add_finding(exam, server, "missing_tablet", true, psprintf("%s does not exist", name));
		PQclear(found);
		return;
	}

	char *bounds = db_value(
		exam->home, "SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE oid = $1::regclass",
		PARAMS(tablet->name));
	char *not_null = cell_text(found, 0, "not_null");

	if (!cell_is_true(found, 0, "is_attached"))
		add_finding(exam, server, "detached_tablet", true,
					psprintf("%s is not a partition of %s", name, exam->table->name));
	else if (!cell_equals(found, 0, "bounds", bounds))
		add_finding(exam, server, "different_bounds", true,
					psprintf("%s is a partition %s, and on the coordinator %s", name,
							 cell_text(found, 0, "bounds"), bounds));
	if (cell_is_true(found, 0, "is_unlogged"))
		add_finding(exam, server, "unlogged_tablet", false,
					psprintf("%s is unlogged, so a crash would empty it", name));
	if (not_null != NULL)
		add_finding(exam, server, "extra_constraint", false,
					psprintf("%s has NOT NULL on %s, and the coordinator has not", name, not_null));
	tablet_keys_collect(db, tablet, &exam->keys);
	PQclear(found);
}

/* A node with another version may lack the functions that the coordinator sends it. */
static void
compare_versions(Examination *exam, Db *db)
{
	const char *query =
		"SELECT coalesce(min(extversion), 'none') FROM pg_extension WHERE extname = 'pg_furrow'";
	char *ours = db_value(exam->home, query, NULL);
	char *theirs = db_value(db, query, NULL);

	if (strcmp(ours, theirs) != 0)
		add_finding(
			exam, db->node->server, "different_version", false,
			psprintf("the extension's version is %s, and on the coordinator %s", theirs, ours));
}

static Db *
open_for_reading(const Node *node)
{
	Db *db = db_open(node, READ_ONLY);

	db_do(db, "SET LOCAL jit = off");
	db_limit_lock_waits(db, LOCK_WAIT_MS / 1000.0);
	db_use_portable_formats(db);
	return db;
}

/* The coordinator may well reach a node that we cannot, so that is no fault. */
static bool
can_reach(Examination *exam, const Node *node)
{
	if (node->was_reached)
		return true;

	PGconn *conn = PQconnectdbParams(node->keywords, node->values, false);
	const char *error = PQerrorMessage(conn);
	bool is_reached = PQstatus(conn) == CONNECTION_OK;

	if (!is_reached)
		add_finding(exam, node->server, "unreachable", false,
					psprintf("not examined: %s", pnstrdup(error, strcspn(error, "\n"))));
	PQfinish(conn);
	return is_reached;
}

/* Would we have to wait for DDL on the table or one of its tablets? */
static bool
is_locked(Examination *exam, Db *db)
{
	bool found =
		db_has_row(db,
				   "SELECT FROM to_regclass($1) parent WHERE parent IN " LOCKED_RELATIONS
				   "    OR EXISTS (SELECT FROM pg_inherits"
				   "        WHERE inhparent = parent AND inhrelid IN " LOCKED_RELATIONS ")",
				   PARAMS(exam->table->name));

	if (found)
		add_finding(exam, db->node->server, "locked", false, "not examined, because it is locked");
	return found;
}

static void
compare_with_model(Examination *exam, Db *db)
{
	const Table *table = exam->table;
	StringInfoData tablets;

	initStringInfo(&tablets);
	for (const Tablet *tablet = table->tablets; tablet < table->tablets + table->ntablets; tablet++)
	{
		if (tablet->node != db->node)
			continue;
		examine_tablet(exam, db, tablet);
		db_array_add(&tablets, tablet->remote_name);
	}

	PGresult *differences =
		db_rows(db, differences_query, PARAMS(exam->model, table->name, db_array_finish(&tablets)));

	for (int i = 0; i < PQntuples(differences); i++)
	{
		if (!repeats_last(differences, i))
			add_difference(exam, db->node, differences, i);
	}
	PQclear(differences);
}

static void
examine_node(Examination *exam, const Node *node)
{
	if (!can_reach(exam, node))
		return;

	Db *db = open_for_reading(node);

	compare_versions(exam, db);
	if (!db_has_row(
			db, "SELECT WHERE has_schema_privilege(to_regnamespace($1)::oid, 'USAGE') IS NOT FALSE",
			PARAMS(exam->table->schema)))
		add_finding(exam, node->server, "unreachable", false,
					"not examined, because this role may not use the table's schema there");
	else if (!is_locked(exam, db))
		compare_with_model(exam, db);
	db_commit(db);
}

static bool
holds_tablet(const Node *node, const Table *table)
{
	for (int i = 0; i < table->ntablets; i++)
	{
		if (table->tablets[i].node == node)
			return true;
	}
	return false;
}

static void
add_missing_keys(Examination *exam)
{
	PGresult *missing = tablet_keys_missing(exam->home, &exam->keys);

	for (int i = 0; i < PQntuples(missing); i++)
	{
		bool is_primary = cell_is_true(missing, i, "is_primary");

		add_finding(exam, cell_text(missing, i, "server"),
					is_primary ? "missing_primary_key" : "missing_unique_key",
					cell_is_true(missing, i, "is_required"),
					psprintf("%s lacks the %s key %s that other tablets have",
							 cell_text(missing, i, "tablet"), is_primary ? "primary" : "unique",
							 cell_text(missing, i, "definition")));
	}
	PQclear(missing);
}

static void
examine_table(Examination *exam)
{
	Db *db = exam->home;
	const Table *table = exam->table;
	Alteration *last = alter_log_find(db, table);

	if (last != NULL && !last->is_finished)
		add_finding(exam, NULL, "unfinished", true,
					psprintf("run pg_furrow alter again, to finish: %s", last->statement));

	exam->model = db_value(db,
						   "SELECT json_agg(part) FROM (SELECT $1::oid AS relation) r, "
						   "LATERAL (" PARTS ") part",
						   PARAMS(table->oid));
	initStringInfo(&exam->keys);
	for (int i = 0; i < table->ntablets; i++)
	{
		if (table->tablets[i].server == NULL)
			tablet_keys_collect(db, &table->tablets[i], &exam->keys);
	}
	for (const Node *node = coordinator.next; node != NULL; node = node->next)
	{
		if (holds_tablet(node, table))
			examine_node(exam, node);
	}
	add_missing_keys(exam);
}

/* Examines each placed table that the role may use.  The library must be loadable. */
NodeFindings
nodes_examine(void)
{
	NodeFindings findings = {0};
	Db *db = open_for_reading(&coordinator);
	PGresult *parents =
		db_rows(db,
				"SELECT DISTINCT partrelid::regclass::text FROM pg_partitioned_table"
				"    JOIN pg_class c ON c.oid = partrelid JOIN pg_inherits ON inhparent = partrelid"
				"    JOIN pg_foreign_table ON ftrelid = inhrelid "
				"WHERE has_schema_privilege(relnamespace, 'USAGE') ORDER BY 1",
				NULL);

	db_commit(db);
	for (int i = 0; i < PQntuples(parents); i++)
	{
		db = open_for_reading(&coordinator);

		Table *table = table_find(db, PQgetvalue(parents, i, 0));
		Examination exam = {.findings = &findings, .table = table, .home = db};

		if (!is_locked(&exam, db))
			table_load_tablets(db, table);
		if (table->is_placed)
		{
			findings.ntables++;
			examine_table(&exam);
		}
		db_commit(db);
	}
	PQclear(parents);
	return findings;
}
