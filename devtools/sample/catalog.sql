-- The extension's objects in full, without OIDs.  It must not matter how a database came by them.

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
)
SELECT concat_ws(' | ', name,
	(SELECT description FROM pg_description WHERE (classoid, objoid, objsubid) = (classid, objid, 0)),
	(SELECT initprivs FROM pg_init_privs WHERE (classoid, objoid, objsubid) = (classid, objid, 0)),
	(SELECT concat(pg_get_functiondef(oid), proacl) FROM pg_proc WHERE (tableoid, oid) = (classid, objid)),
	(SELECT concat(pg_get_viewdef(oid), reloptions) FROM pg_class WHERE (tableoid, oid) = (classid, objid)),
	(SELECT concat_ws(' ', opcintype::regtype, opcdefault, opckeytype::regtype)
	 FROM pg_opclass WHERE (tableoid, oid) = (classid, objid)))
FROM objects
UNION ALL
SELECT format('%s depends (%s) on %s', name, deptype, pg_describe_object(refclassid, refobjid, refobjsubid))
FROM objects JOIN pg_depend USING (classid, objid)
UNION ALL
SELECT format('%s grants %s to %s', name, privilege_type, grantee::regrole)
FROM members JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid), aclexplode(relacl)
WHERE grantee <> relowner;
