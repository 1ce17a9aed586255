-- For split_tablet() and "pg_furrow place", which both replace a tablet by other
-- tables.  All of this reads only catalogs that everyone may read, and locks no
-- table of anyone else's.

CREATE FUNCTION furrow.tablet_obstacle(tablet regclass) RETURNS text
LANGUAGE sql STRICT STABLE SET search_path = pg_catalog, pg_temp
AS $$
	-- pg_publication_tables would lock every published table.
	SELECT format('it is in publication %I', p.pubname)
	FROM pg_publication p, pg_class c
	WHERE c.oid = ANY (tablet || ARRAY(SELECT relid FROM pg_partition_ancestors(tablet)))
		AND (p.oid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid = c.oid)
			OR pg_relation_is_publishable(tablet) AND (p.puballtables
				OR p.oid IN (SELECT pnpubid FROM pg_publication_namespace WHERE pnnspid = c.relnamespace)))
	UNION ALL
	SELECT 'a subscription writes to it' FROM pg_subscription_rel WHERE srrelid = tablet
	UNION ALL
	SELECT format('it has its own trigger %I', tgname)
	FROM pg_trigger WHERE tgrelid = tablet AND tgparentid = 0 AND NOT tgisinternal
	UNION ALL
	SELECT format('it has its own policy %I', polname) FROM pg_policy WHERE polrelid = tablet
	UNION ALL
	SELECT format('constraint %I on %s refers to it', conname, conrelid::regclass)
	FROM pg_constraint WHERE confrelid = tablet
	UNION ALL
	SELECT format('its constraint %I is not validated', conname)
	FROM pg_constraint WHERE conrelid = tablet AND contype = 'n' AND NOT convalidated
	UNION ALL
	SELECT format('%s depends on it', pg_describe_object(classid, objid, 0))
	FROM pg_depend
	WHERE refclassid = 'pg_class'::regclass AND refobjid = tablet
		AND classid IN ('pg_rewrite'::regclass, 'pg_proc'::regclass)
	LIMIT 1;
$$;
COMMENT ON FUNCTION furrow.tablet_obstacle IS 'why a tablet cannot be split or moved, or null';

CREATE FUNCTION furrow.tablet_options(tablet regclass) RETURNS text
LANGUAGE sql STRICT STABLE SET search_path = pg_catalog, pg_temp
AS $$
	SELECT coalesce(' WITH (' || string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ') || ')', '')
	FROM pg_class c LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid,
		LATERAL (VALUES ('', c.reloptions), ('toast.', toast.reloptions)) AS o (prefix, options),
		pg_options_to_table(o.options)
	WHERE c.oid = tablet;
$$;
COMMENT ON FUNCTION furrow.tablet_options IS 'internal: the WITH clause of a tablet';

CREATE FUNCTION furrow.tablet_definition(model regclass, new_name text) RETURNS text
LANGUAGE sql STRICT STABLE SET search_path = pg_catalog, pg_temp
AS $$
	SELECT format('CREATE %s TABLE %s.%I (LIKE %s INCLUDING ALL EXCLUDING CONSTRAINTS EXCLUDING IDENTITY) USING %I',
			CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED' END, c.relnamespace::regnamespace, new_name, model, am.amname)
		|| furrow.tablet_options(model)
		|| coalesce(' TABLESPACE ' || quote_ident(s.spcname), '')
	FROM pg_class c JOIN pg_am am ON am.oid = c.relam LEFT JOIN pg_tablespace s ON s.oid = c.reltablespace
	WHERE c.oid = model;
$$;
COMMENT ON FUNCTION furrow.tablet_definition IS 'internal: the statement that creates an empty table like a tablet';

CREATE FUNCTION furrow.tablet_properties(model regclass, copy regclass) RETURNS SETOF text
LANGUAGE sql STRICT STABLE SET search_path = pg_catalog, pg_temp
AS $$
	-- LIKE copies indexes in the order of their OIDs.
	WITH indexes AS (
		SELECT indrelid, relname, indisreplident, indisclustered,
			rank() OVER (PARTITION BY indrelid ORDER BY indexrelid) AS place
		FROM pg_index JOIN pg_class ON oid = indexrelid
		WHERE indrelid IN (model, copy) AND indislive
	), changes (change) AS (
		SELECT format('ADD CONSTRAINT %I %s', conname, pg_get_constraintdef(oid))
		FROM pg_constraint WHERE conrelid = model AND contype IN ('c', 'f') AND conparentid = 0
			-- To print a constraint locks its table.
			AND (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = model)
		UNION ALL
		SELECT unnest(ARRAY[
			CASE WHEN old.indisreplident THEN format('REPLICA IDENTITY USING INDEX %I', new.relname) END,
			CASE WHEN old.indisclustered THEN format('CLUSTER ON %I', new.relname) END])
		FROM indexes old JOIN indexes new USING (place) WHERE old.indrelid = model AND new.indrelid = copy
		UNION ALL
		SELECT unnest(ARRAY[
			CASE relreplident WHEN 'f' THEN 'REPLICA IDENTITY FULL' WHEN 'n' THEN 'REPLICA IDENTITY NOTHING' END,
			CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
			CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END])
		FROM pg_class WHERE oid = model
		UNION ALL
		SELECT format('ALTER %I ', attname) || unnest(ARRAY[
			'SET STATISTICS ' || nullif(attstattarget, -1)::text,
			'SET (' || array_to_string(attoptions, ', ') || ')'])
		FROM pg_attribute WHERE attrelid = model AND attnum > 0 AND NOT attisdropped
	)
	SELECT format('ALTER TABLE %s %s', copy, string_agg(change, ', ')) FROM changes HAVING count(change) > 0
	UNION ALL
	SELECT format('COMMENT ON TABLE %s IS %L', copy, obj_description(model, 'pg_class'));
$$;
COMMENT ON FUNCTION furrow.tablet_properties IS 'internal: statements that copy what LIKE leaves out';

CREATE FUNCTION furrow.tablet_grants(model regclass, copy regclass) RETURNS SETOF text
LANGUAGE sql STRICT STABLE SET search_path = pg_catalog, pg_temp
AS $$
	WITH acls (relation, owner, columns, acl) AS (
		SELECT oid, relowner, '', coalesce(relacl, acldefault('r', relowner)) FROM pg_class WHERE oid IN (model, copy)
		UNION ALL
		SELECT attrelid, NULL, format('(%I)', attname), attacl FROM pg_attribute WHERE attrelid = model AND NOT attisdropped
	), grants AS (
		SELECT relation, columns, privilege_type, is_grantable,
			CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
		FROM acls, aclexplode(acl)
	), steps (step, statement) AS (
		SELECT 1, format('ALTER TABLE %s OWNER TO %s', copy, owner::regrole) FROM acls WHERE relation = model AND owner IS NOT NULL
		UNION ALL
		-- Default privileges may have given the copy more than the model has.
		SELECT 2, format('REVOKE ALL ON %s FROM %s', copy, grantee)
		FROM (SELECT grantee FROM grants UNION SELECT owner::regrole::text FROM acls WHERE owner IS NOT NULL) AS roles
		UNION ALL
		SELECT 3, format('GRANT %s ON %s TO %s %s', string_agg(privilege_type || columns, ', '), copy, grantee,
			CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
		FROM grants WHERE relation = model GROUP BY grantee, is_grantable
	)
	SELECT statement FROM steps ORDER BY step;
$$;
COMMENT ON FUNCTION furrow.tablet_grants IS 'internal: statements that give a table the owner and grants of another';
