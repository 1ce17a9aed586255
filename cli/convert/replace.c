/*
 * replace.c
 *	  Puts the copy in the place of the table, with all that hangs on that.
 *
 * The server prints each definition while the old table has its name, and we run
 * it when the copy has.  No statement here reads a row.
 */
#include "postgres_fe.h"

#include "convert/copy_indexes.h"
#include "convert/empty_copy.h"
#include "convert/foreign_keys.h"
#include "convert/replace.h"
#include "shared/definition.h"

/* Every query is about the old table $1, and gets these. */
#define GIVEN                                                                                                 \
	"WITH given AS (SELECT $1::regclass AS source, $2::bool AS is_partitioned, $3::bool AS has_unique_keys)," \
	"dependents AS (SELECT DISTINCT classid, objid FROM pg_depend"                                            \
	"    WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::regclass),"                               \
	"sequences AS (SELECT objid::regclass AS sequence, attname, attidentity, deptype = 'i' AS is_identity"    \
	"    FROM pg_depend JOIN pg_sequence ON seqrelid = objid"                                                 \
	"        JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid"                               \
	"    WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = $1::regclass) "

#define POLICY_CONDITIONS                                                                          \
	"'USING (' || pg_get_expr(polqual, polrelid) || ')',"                                          \
	"'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'"

#define GRANTEE "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"

/* For the statements that turn other objects to the new table, so that the old can be dropped. */
static const char *const before_drop[] = {
	"SELECT format('CREATE OR REPLACE VIEW %s %s AS %s', v.oid::regclass,"
	"    'WITH (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(v.oid)) "
	"FROM pg_rewrite w JOIN pg_class v ON v.oid = ev_class WHERE (w.tableoid, w.oid) IN (TABLE dependents)",

	"SELECT pg_get_functiondef(objid) FROM dependents WHERE classid = 'pg_proc'::regclass",

	"SELECT format('ALTER POLICY %I ON %s %s %s', polname, polrelid::regclass, " POLICY_CONDITIONS
	") "
	"FROM given, pg_policy p WHERE (p.tableoid, p.oid) IN (TABLE dependents) AND polrelid <> source",

	"SELECT format('ALTER SEQUENCE %s OWNED BY %s.%I', sequence, source, attname) "
	"FROM given, sequences WHERE NOT is_identity",

	/* The sequence that ADD GENERATED creates goes to the old table, and is dropped with it. */
	"SELECT unnest(ARRAY[format('ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY', source, attname,"
	"        CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END),"
	"    format('SELECT furrow.exchange_identities(%L, pg_get_serial_sequence(%L, %L))',"
	"        sequence, source, attname)]) "
	"FROM given, sequences WHERE is_identity",
};

/* For those that make anew what has gone with the old table.  A null stands for no statement. */
static const char *const after_drop[] = {
	"SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', source, conname, pg_get_constraintdef(oid)) "
	"FROM given, pg_constraint WHERE conrelid = source AND contype = 'c' AND NOT convalidated",

	"SELECT unnest(ARRAY[pg_get_triggerdef(oid), format('ALTER TABLE %s ', source)"
	"    || CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' WHEN 'A' THEN 'ENABLE ALWAYS' END"
	"    || format(' TRIGGER %I', tgname)]) "
	"FROM given, pg_trigger WHERE tgrelid = source AND NOT tgisinternal",

	"SELECT format('CREATE POLICY %I ON %s AS %s FOR %s TO %s %s %s', polname, source,"
	"    CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,"
	"    CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'"
	"        WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,"
	"    (SELECT string_agg(" GRANTEE ", ', ') FROM unnest(polroles) grantee), " POLICY_CONDITIONS
	") "
	"FROM given, pg_policy WHERE polrelid = source",

	"SELECT format('ALTER TABLE %s ', source) || unnest(ARRAY[CASE WHEN relrowsecurity THEN 'ENABLE' END,"
	"    CASE WHEN relforcerowsecurity THEN 'FORCE' END]) || ' ROW LEVEL SECURITY' "
	"FROM given, pg_class WHERE oid = source",

	"SELECT unnest(ARRAY[pg_get_statisticsobjdef(oid), command || 'OWNER TO ' || stxowner::regrole,"
	"    command || 'SET STATISTICS ' || nullif(stxstattarget, -1)]) "
	"FROM given, pg_statistic_ext, format('ALTER STATISTICS %s.%I ', stxnamespace::regnamespace, stxname) command "
	"WHERE stxrelid = source",

	/* Subscribers know the table, and not its tablets. */
	"SELECT unnest(ARRAY[CASE WHEN is_partitioned AND NOT pubviaroot"
	"        THEN format('ALTER PUBLICATION %I SET (publish_via_partition_root)', pubname) END,"
	"    format('ALTER PUBLICATION %I ADD TABLE %s %s %s', pubname, source,"
	"        (SELECT '(' || string_agg(quote_ident(attname), ', ') || ')' FROM pg_attribute"
	"         WHERE attrelid = source AND attnum = ANY (prattrs)),"
	"        'WHERE (' || pg_get_expr(prqual, prrelid) || ')')]) "
	"FROM given, pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE prrelid = source",

	"SELECT format('COMMENT ON %s %s IS %L', CASE type WHEN 'table column' THEN 'column'"
	"    WHEN 'table constraint' THEN 'constraint' WHEN 'statistics object' THEN 'statistics'"
	"    ELSE type END, identity, description) "
	"FROM given, pg_description, pg_identify_object(classoid, objoid, objsubid) "
	"WHERE (classoid, objoid) IN (SELECT 'pg_class'::regclass, source"
	"    UNION ALL SELECT 'pg_class', indexrelid FROM pg_index"
	"    WHERE indrelid = source AND indisvalid AND (has_unique_keys OR NOT indisunique)"
	"    UNION ALL SELECT tableoid, oid FROM pg_constraint"
	"    WHERE conrelid = source AND contype NOT IN ('f', 't') AND (has_unique_keys OR contype IN ('c', 'n'))"
	"    UNION ALL SELECT tableoid, oid FROM pg_trigger WHERE tgrelid = source"
	"    UNION ALL SELECT tableoid, oid FROM pg_policy WHERE polrelid = source"
	"    UNION ALL SELECT tableoid, oid FROM pg_statistic_ext WHERE stxrelid = source)",
};

static PGresult *
ask(Db *db, const Conversion *conversion, const char *query)
{
	const Layout *layout = &conversion->layout;
	char *sql = psprintf("%s%s", GIVEN, query);
	PGresult *result =
		db_rows(db, sql,
				PARAMS(conversion->table->oid, layout->tablets > 0 ? "true" : "false",
					   layout->has_unique_keys ? "true" : "false"));

	free(sql);
	return result;
}

/* Adds the statements that a query has returned to a script, and frees them. */
static void
add_to_script(StringInfo script, PGresult *statements)
{
	for (int i = 0; i < PQntuples(statements); i++)
		appendStringInfo(script, "%s;\n", PQgetvalue(statements, i, 0));
	PQclear(statements);
}

/* All that replace_table() alters or drops, for locks_take(). */
char *
replace_relations_to_lock(Db *db, const Conversion *conversion)
{
	PGresult *others = ask(
		db, conversion,
		"SELECT unnest(ARRAY[conrelid, confrelid]) FROM given, pg_constraint "
		"WHERE contype = 'f' AND conparentid = 0 AND source IN (conrelid, confrelid) "
		"UNION SELECT ev_class FROM pg_rewrite w WHERE (w.tableoid, w.oid) IN (TABLE dependents) "
		"UNION SELECT polrelid FROM pg_policy p WHERE (p.tableoid, p.oid) IN (TABLE dependents) "
		"UNION SELECT sequence FROM sequences");
	StringInfoData array;

	initStringInfo(&array);
	db_array_add(&array, conversion->table->oid);
	for (int i = 0; i < PQntuples(others); i++)
		db_array_add(&array, PQgetvalue(others, i, 0));
	db_array_add(&array, conversion->copy);
	PQclear(others);
	return db_array_finish(&array);
}

/* The caller has those locks, and has dropped our trigger. */
void
replace_table(Db *db, const Conversion *conversion)
{
	const Table *table = conversion->table;
	PGresult *foreign_keys = foreign_keys_drop(db, conversion);
	StringInfoData script;

	initStringInfo(&script);
	add_to_script(&script, db_rows(db, "SELECT furrow.tablet_grants($1, $2)",
								   PARAMS(table->oid, conversion->copy)));
	appendStringInfo(&script, "ALTER TABLE %s RENAME TO %s_old; ALTER TABLE %s RENAME TO %s;\n",
					 table->name, conversion->bare_prefix, conversion->copy, table->bare_name);
	for (size_t i = 0; i < lengthof(before_drop); i++)
		add_to_script(&script, ask(db, conversion, before_drop[i]));
	appendStringInfo(&script, "DROP TABLE %s_old;\n", conversion->prefix);
	add_to_script(&script, copy_indexes_renames(db, conversion));
	for (size_t i = 0; i < lengthof(after_drop); i++)
		add_to_script(&script, ask(db, conversion, after_drop[i]));

	db_do_seeing(db, definition_equality_schemas(db, table->oid), script.data);
	empty_copy_name_parts(db, conversion, table->name);
	foreign_keys_add(db, conversion, foreign_keys);
	PQclear(foreign_keys);
	free(script.data);
}
