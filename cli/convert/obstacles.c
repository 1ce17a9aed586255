/*
 * obstacles.c
 *	  Finds all that a conversion could not carry over.
 *
 * Whatever depends on the table is an obstacle unless we know how to carry it.  If
 * something slips through all the same, the swap fails when it drops the old table.
 */
#include "postgres_fe.h"

#include "convert/obstacles.h"
#include "shared/definition.h"
#include "shared/options.h"
#include "shared/report.h"

/* Every query gets these.  "key" is empty for a plain table. */
#define GIVEN                                                                                      \
	"WITH given AS (SELECT $1::regclass::oid AS source, " FAMILY " AS family, $2::name[] AS key,"  \
	"    $2 <> '{}' AS is_partitioned, $3::bool AS has_unique_keys, $4::bool AS may_drop_keys,"    \
	"    $5::int AS tablets) "

/* Each returns a sentence for each obstacle of its kind. */
static const char *const queries[] = {
	/* What the table is. */
	"SELECT unnest(ARRAY["
	"    CASE WHEN relkind NOT IN ('r', 'p') THEN 'it is not a table' END,"
	"    CASE WHEN relpersistence <> 'p' THEN 'it is unlogged or temporary' END,"
	"    CASE WHEN reloftype <> 0 THEN 'it is a typed table' END,"
	"    CASE WHEN EXISTS (SELECT FROM pg_inherits WHERE inhrelid = source)"
	"        THEN 'it is a partition or a child of another table' END,"
	"    CASE WHEN relkind = 'r' AND cardinality(family) > 1 THEN 'other tables inherit from it' END,"
	"    CASE WHEN relkind = 'p' AND (tablets = 0 OR cardinality(family) <> 1 + tablets)"
	"        THEN 'it has partitions that are not tablets, or none' END,"
	"    CASE WHEN relnamespace = to_regnamespace('furrow_queues') THEN 'it is a queue' END,"
	"    CASE WHEN NOT has_table_privilege(source, 'UPDATE, DELETE, TRUNCATE')"
	"        THEN 'you may not lock it without the UPDATE, DELETE or TRUNCATE privilege' END,"
	"    CASE WHEN row_security_active(source)"
	"        THEN 'row security hides rows from you: run as a role with BYPASSRLS' END,"
	"    CASE WHEN NOT has_schema_privilege(relowner, relnamespace, 'CREATE')"
	"        AND NOT current_setting('is_superuser')::bool"
	"        THEN format('its owner may not create tables in schema %s', relnamespace::regnamespace) END]) "
	"FROM given, pg_class WHERE oid = source",

	"SELECT format('identity column %I needs a newer extension: run ALTER EXTENSION pg_furrow UPDATE', attname) "
	"FROM given, pg_attribute WHERE attrelid = source AND attidentity <> '' AND NOT attisdropped"
	"    AND to_regproc('furrow.exchange_identities') IS NULL",

	"SELECT 'it has tablets on other servers: bring them back with pg_furrow place --coordinator' "
	"FROM given WHERE EXISTS (SELECT FROM pg_class WHERE oid = ANY (family) AND relkind = 'f' AND relispartition)",

	"SELECT format('%s ', c.oid::regclass) || unnest(ARRAY["
	"    CASE WHEN relkind = 'p' AND c.oid <> source THEN 'is itself partitioned' END,"
	"    CASE WHEN relkind = 'r' AND amname <> 'heap' THEN 'is not a heap' END,"
	"    CASE WHEN NOT pg_has_role(relowner, 'USAGE') THEN 'is not yours' END,"
	"    CASE WHEN c.oid IN (SELECT srrelid FROM pg_subscription_rel) THEN 'is written by a subscription' END,"
	"    CASE WHEN (c.tableoid, c.oid) IN (SELECT classoid, objoid FROM pg_seclabel) THEN 'has a security label' END,"
	"    CASE WHEN (c.tableoid, c.oid) IN (SELECT classid, objid FROM pg_depend WHERE deptype = 'e')"
	"        THEN 'belongs to an extension' END]) "
	"FROM given, pg_class c LEFT JOIN pg_am a ON a.oid = relam WHERE c.oid = ANY (family)",

	/* What depends on it, on a tablet or on their row types. */
	", referenced AS ("
	"    SELECT tableoid AS class, oid FROM given, pg_class WHERE oid = ANY (family)"
	"    UNION ALL SELECT tableoid, unnest(ARRAY[oid, typarray]) FROM given, pg_type WHERE typrelid = ANY (family)) "
	"SELECT DISTINCT format('%s depends on %s', pg_describe_object(classid, objid, objsubid),"
	"    pg_describe_object(refclassid, refobjid, 0)) "
	"FROM given, referenced r JOIN pg_depend ON refclassid = class AND refobjid = r.oid,"
	"    LATERAL (SELECT refclassid = 'pg_class'::regclass AND refobjid = source AS is_on_table) d "
	"WHERE deptype <> 'i' AND NOT coalesce(CASE classid"
	"    WHEN 'pg_class'::regclass THEN deptype <> 'n' OR objid = ANY (family)"
	"    WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid = ANY (family) FROM pg_attrdef WHERE oid = objid)"
	"    WHEN 'pg_constraint'::regclass THEN (SELECT CASE contype"
	"        WHEN 'f' THEN conparentid <> 0 OR is_on_table"
	"        WHEN 'c' THEN conrelid = source OR conrelid = ANY (family) AND NOT conislocal"
	"        ELSE conrelid = ANY (family) END FROM pg_constraint WHERE oid = objid)"
	"    WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid = source OR tgisinternal OR tgparentid <> 0"
	"        FROM pg_trigger WHERE oid = objid)"
	"    WHEN 'pg_rewrite'::regclass THEN (SELECT relkind = 'v' AND relpersistence = 'p' AND ev_type = '1'"
	"        FROM pg_rewrite w JOIN pg_class v ON v.oid = ev_class WHERE w.oid = objid)"
	"        AND (is_on_table OR refobjid = (SELECT reltype FROM pg_class WHERE oid = source))"
	"    WHEN 'pg_proc'::regclass THEN is_on_table AND (SELECT prosqlbody IS NOT NULL FROM pg_proc WHERE oid = objid)"
	"    WHEN 'pg_policy'::regclass THEN is_on_table"
	"    WHEN 'pg_statistic_ext'::regclass THEN is_on_table"
	"    WHEN 'pg_publication_rel'::regclass THEN is_on_table END, false)",

	/* What we have to alter, and may not. */
	", dependents AS (SELECT classid, objid FROM given, pg_depend"
	"    WHERE refclassid = 'pg_class'::regclass AND refobjid = source) "
	"SELECT DISTINCT format('%s would have to be altered, and is not yours or in a schema where you may not create',"
	"    pg_describe_object(class, oid, 0)) "
	"FROM (SELECT tableoid, oid, relowner, CASE relkind WHEN 'v' THEN relnamespace END FROM pg_class WHERE oid IN ("
	"        SELECT conrelid FROM pg_constraint c WHERE (c.tableoid, c.oid) IN (TABLE dependents)"
	"        UNION SELECT ev_class FROM pg_rewrite w WHERE (w.tableoid, w.oid) IN (TABLE dependents)"
	"        UNION SELECT polrelid FROM pg_policy p WHERE (p.tableoid, p.oid) IN (TABLE dependents))"
	"    UNION ALL SELECT tableoid, oid, proowner, pronamespace FROM pg_proc WHERE (tableoid, oid) IN (TABLE dependents)"
	"    UNION ALL SELECT tableoid, oid, stxowner, stxnamespace FROM given, pg_statistic_ext WHERE stxrelid = source"
	"    UNION ALL SELECT tableoid, oid, pubowner, NULL FROM pg_publication"
	"    WHERE oid IN (SELECT prpubid FROM given, pg_publication_rel WHERE prrelid = source)"
	") AS objects (class, oid, owner, schema) "
	"WHERE NOT (pg_has_role(owner, 'USAGE') AND coalesce(has_schema_privilege(schema, 'CREATE'), true))",

	"SELECT DISTINCT format('foreign key %I needs the REFERENCES privilege on %s', conname, confrelid::regclass) "
	"FROM given, pg_constraint, unnest(confkey) number "
	"WHERE conrelid = source AND conparentid = 0 AND NOT has_column_privilege(confrelid, number, 'REFERENCES')",

	/* The subscribers must go on hearing the table's own name. */
	"SELECT format('publication %I needs publish_via_partition_root', pubname) "
	"FROM given, pg_publication p "
	"WHERE oid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid = source) AND NOT pubviaroot"
	"    AND EXISTS (SELECT FROM pg_class c WHERE relkind = 'p'"
	"        AND (c.oid IN (SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid)"
	"            OR relnamespace IN (SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid = p.oid)))",

	/* The key by which a subscriber finds a row is the one that the table itself has. */
	"SELECT format('publication %I needs a key of the whole table: choose one column and a power of two,"
	" or set REPLICA IDENTITY FULL', pubname) "
	"FROM given, pg_publication_rel JOIN pg_publication p ON p.oid = prpubid "
	"WHERE prrelid = source AND (pubupdate OR pubdelete) AND NOT has_unique_keys"
	"    AND (SELECT relreplident IN ('d', 'i') FROM pg_class WHERE oid = " FIRST_HEAP ")"
	"    AND EXISTS (SELECT FROM pg_index WHERE indrelid = source AND (indisprimary OR indisreplident))",

	/* Indexes. */
	"SELECT DISTINCT format('not every tablet has an index like %s', min(indexrelid)::regclass) "
	"FROM given, pg_index JOIN pg_class ON oid = indexrelid "
	"WHERE indrelid = ANY (family) AND indrelid <> source AND indisvalid AND NOT relispartition "
	"GROUP BY family, indisunique, indisprimary, " INDEX_METHOD_AND_COLUMNS
	" HAVING count(DISTINCT indrelid) <> cardinality(family) - 1",

	"SELECT format('index %s is not valid', indexrelid::regclass) "
	"FROM given, pg_index WHERE indrelid = source AND NOT indisvalid AND cardinality(family) > 1",

	"SELECT CASE WHEN indisexclusion THEN format('exclusion constraint %I cannot span tablets', relname)"
	"    WHEN NOT key <@ ARRAY(SELECT attname FROM pg_attribute"
	"        WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))"
	"    THEN format('unique index %I does not include the key of the tablets', relname)"
	"    WHEN indrelid = source AND NOT has_unique_keys AND NOT may_drop_keys"
	"    THEN format('only each tablet could have unique index %I: choose one column and a power of two,"
	" or allow it with --drop-primary-key', relname) END "
	"FROM given, pg_index JOIN pg_class ON oid = indexrelid "
	"WHERE is_partitioned AND indrelid IN (source, " FIRST_HEAP ") AND NOT relispartition"
	"    AND indisvalid AND (indisunique OR indisexclusion)",

	"SELECT format('%s needs a unique key of the whole table: choose one column and a power of two', what) "
	"FROM given, LATERAL (SELECT pg_describe_object(tableoid, oid, 0) FROM pg_constraint"
	"    WHERE confrelid = source AND conparentid = 0"
	"    UNION SELECT pg_describe_object(classid, objid, 0) FROM pg_depend, pg_constraint k"
	"    WHERE refclassid = k.tableoid AND refobjid = k.oid AND conrelid = source AND deptype = 'n'"
	") AS needs (what) WHERE NOT has_unique_keys",

	/* What a partitioned table cannot have. */
	", readers AS MATERIALIZED (SELECT DISTINCT classid, objid FROM given, pg_depend"
	"    WHERE is_partitioned AND refclassid = 'pg_class'::regclass AND refobjid = source) "
	"SELECT DISTINCT format('%s reads it with ONLY, and would find it empty', reader) "
	"FROM given, readers, LATERAL ("
	"    SELECT 'view ' || ev_class::regclass, pg_get_ruledef(oid) FROM pg_rewrite"
	"    WHERE tableoid = classid AND oid = objid"
	"    UNION ALL SELECT pg_describe_object(classid, objid, 0), pg_get_function_sqlbody(oid) FROM pg_proc"
	"    WHERE tableoid = classid AND oid = objid"
	"    UNION ALL SELECT pg_describe_object(classid, objid, 0),"
	"        concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) FROM pg_policy"
	"    WHERE tableoid = classid AND oid = objid) AS definitions (reader, definition) "
	"WHERE definition ~ ('ONLY ' || regexp_replace(source::regclass::text, '\\W', '.', 'g') || '(?!\\w)')",

	"SELECT format('constraint %I ', conname) || unnest(ARRAY["
	"    CASE WHEN is_partitioned AND contype IN ('c', 'n') AND connoinherit THEN 'is NO INHERIT' END,"
	"    CASE WHEN NOT convalidated AND (contype = 'n' OR contype = 'f' AND is_partitioned"
	"        AND current_setting('server_version_num')::int < 180000) THEN 'is not validated' END]) "
	"FROM given, pg_constraint WHERE conrelid = source AND conparentid = 0",

	"SELECT format('trigger %I ', tgname) || unnest(ARRAY["
	"    CASE WHEN coalesce(tgoldtable, tgnewtable) IS NOT NULL"
	"        THEN 'has a transition table, and fires for each row' END,"
	"    CASE WHEN tgtype & 6 = 6 AND EXISTS (SELECT FROM unnest(key) name WHERE prosrc ~* format("
	"            '(^|;|\\mthen|\\melse|\\mbegin)\\s*%1$s\\s*:?=|\\minto\\s+%1$s(?!\\w)',"
	"            'new\\.\"?' || regexp_replace(name, '\\W', '.', 'g') || '\"?'))"
	"        THEN 'sets the key of a new row, whose tablet has been chosen by then' END]) "
	"FROM given, pg_trigger JOIN pg_proc p ON p.oid = tgfoid "
	"WHERE is_partitioned AND tgrelid = source AND tgtype & 1 = 1",
};

static void
add_obstacles(StringInfo list, Db *db, const Conversion *conversion, const char *query)
{
	const Layout *layout = &conversion->layout;
	char *sql = psprintf("%s%s", GIVEN, query);
	PGresult *found = db_rows(db, sql,
							  PARAMS(conversion->table->oid, layout->key,
									 layout->has_unique_keys ? "true" : "false",
									 options.drop_primary_key ? "true" : "false",
									 psprintf("%d", conversion->table->ntablets)));

	for (int i = 0; i < PQntuples(found); i++)
	{
		if (!PQgetisnull(found, i, 0))
			appendStringInfo(list, "\n  - %s", PQgetvalue(found, i, 0));
	}
	PQclear(found);
	free(sql);
}

/*
 * The server runs such a function's stored body, which has the table's OID.  No lock keeps a
 * call from loading that before the swap, and then it cannot open the table afterwards.
 */
void
obstacles_warn_of_functions(Db *db, const Conversion *conversion)
{
	char *functions =
		db_value(db,
				 "SELECT string_agg(DISTINCT objid::regprocedure::text, ', ') FROM pg_depend "
				 "WHERE classid = 'pg_proc'::regclass AND refclassid = 'pg_class'::regclass"
				 "    AND refobjid = $1",
				 PARAMS(conversion->table->oid));

	if (functions != NULL)
		warn("a call of %s fails if it meets the swap, and has to be retried" HINT
			 "That does not happen to a function whose body is a string instead of BEGIN ATOMIC.",
			 functions);
}

/* Fails with the list of the obstacles, if there is any. */
void
obstacles_refuse(Db *db, const Conversion *conversion)
{
	const Table *table = conversion->table;
	char *publication = definition_publication_of_new_tables(db, table->schema);
	StringInfoData list;

	initStringInfo(&list);
	db_do(db, "SET LOCAL standard_conforming_strings = on; SET LOCAL jit = off");
	for (size_t i = 0; i < lengthof(queries); i++)
		add_obstacles(&list, db, conversion, queries[i]);
	if (publication != NULL)
		appendStringInfo(&list, "\n  - publication %s would also publish the copy", publication);
	if (list.len > 0)
		fail(EXIT_REFUSED, "cannot convert %s:%s%s", table->name, list.data,
			 conversion->phase == PHASE_NONE ? ""
											 : HINT
				 "Run the same command again when that is mended, or give up with --undo.");
	free(list.data);
}
