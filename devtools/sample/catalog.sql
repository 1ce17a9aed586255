-- The extension's objects in full, without OIDs.  It must not matter how a database came by them.
-- A line that begins with "privilege" is the one kind that users may change.

WITH members AS (
	SELECT classid, objid, pg_describe_object(classid, objid, 0) AS name
	FROM pg_depend JOIN pg_extension e ON refclassid = e.tableoid AND refobjid = e.oid
	WHERE extname = 'pg_furrow' AND deptype = 'e'
), parts AS (
	SELECT tableoid, oid, amopfamily AS family FROM pg_amop
	UNION ALL
	SELECT tableoid, oid, amprocfamily FROM pg_amproc
), objects AS (
	TABLE members
	UNION ALL
	SELECT p.tableoid, p.oid, pg_describe_object(p.tableoid, p.oid, 0)
	FROM parts p JOIN members ON classid = 'pg_opfamily'::regclass AND objid = family
), columns AS (
	-- Every relation has a row type, and of a composite type only that is a member.
	SELECT pg_describe_object('pg_class'::regclass, attrelid, attnum) AS name, a.*, typowner
	FROM members JOIN pg_type t ON (t.tableoid, t.oid) = (classid, objid)
		JOIN pg_attribute a ON attrelid = typrelid AND attnum > 0 AND NOT attisdropped
), acls (name, owner, acl) AS (
	SELECT name, owner, acl
	FROM members JOIN (
		SELECT tableoid, oid, relowner, relacl FROM pg_class
		UNION ALL
		SELECT tableoid, oid, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
		UNION ALL
		SELECT tableoid, oid, typowner, coalesce(typacl, acldefault('T', typowner)) FROM pg_type
		UNION ALL
		SELECT tableoid, oid, nspowner, nspacl FROM pg_namespace
	) AS a (classid, objid, owner, acl) USING (classid, objid)
	UNION ALL
	SELECT name, typowner, attacl FROM columns
)
SELECT format('version %s', extversion) FROM pg_extension WHERE extname = 'pg_furrow'
UNION ALL
SELECT concat_ws(' | ', name,
	(SELECT description FROM pg_description WHERE (classoid, objoid, objsubid) = (classid, objid, 0)),
	(SELECT initprivs FROM pg_init_privs WHERE (classoid, objoid, objsubid) = (classid, objid, 0)),
	(SELECT pg_get_functiondef(oid) FROM pg_proc WHERE (tableoid, oid) = (classid, objid)),
	(SELECT concat(pg_get_viewdef(oid), reloptions) FROM pg_class WHERE (tableoid, oid) = (classid, objid)),
	(SELECT concat_ws(' ', oprcode, oprcom::regoperator, oprnegate::regoperator, oprrest, oprjoin)
	 FROM pg_operator WHERE (tableoid, oid) = (classid, objid)),
	(SELECT concat_ws(' ', opcintype::regtype, opcdefault, opckeytype::regtype)
	 FROM pg_opclass WHERE (tableoid, oid) = (classid, objid)))
FROM objects
UNION ALL
SELECT concat_ws(' | ', name, attnum, format_type(atttypid, atttypmod), col_description(attrelid, attnum))
FROM columns
UNION ALL
SELECT format('%s depends (%s) on %s', name, deptype, pg_describe_object(refclassid, refobjid, refobjsubid))
FROM objects JOIN pg_depend USING (classid, objid)
UNION ALL
SELECT format('privilege on %s | %s', name,
	(SELECT string_agg(concat_ws(' ', grantee::regrole, privilege_type, is_grantable), ', '
		ORDER BY grantee::regrole::text, privilege_type)
	 FROM aclexplode(acl) WHERE grantee <> owner))
FROM acls;
