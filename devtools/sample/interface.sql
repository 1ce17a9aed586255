-- What users may rely on, one promise to a row, so that an addition takes no row away.

WITH functions AS (
	SELECT * FROM pg_proc
	WHERE pronamespace = 'furrow'::regnamespace AND obj_description(oid, 'pg_proc') !~ '^internal'
), arguments AS (
	SELECT f.oid, proname, place, coalesce(mode, 'i') IN ('i', 'v') AS is_input,
		concat_ws(' ', nullif(name, ''), type::regtype) AS argument
	FROM functions f, unnest(coalesce(proallargtypes, proargtypes), proargnames, proargmodes)
		WITH ORDINALITY AS a (type, name, mode, place)
)
SELECT format('function %s(%s) returning %s', proname,
	(SELECT string_agg(argument, ', ' ORDER BY place) FROM arguments a
	 WHERE a.oid = f.oid AND is_input AND place <= given),
	CASE WHEN proretset THEN 'SETOF ' ELSE '' END || prorettype::regtype)
FROM functions f, generate_series(pronargs - pronargdefaults, pronargs::integer) given
UNION
SELECT format('column %s of function %s', argument, proname) FROM arguments WHERE NOT is_input
UNION
SELECT format('column %s %s of %s', attname, atttypid::regtype, relname)
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
WHERE relnamespace = 'furrow'::regnamespace
UNION
SELECT format('operator class %s', opcname) FROM pg_opclass WHERE opcnamespace = 'furrow'::regnamespace
UNION
SELECT concat_ws(' ', 'setting', name, vartype, unit) FROM pg_settings WHERE name LIKE 'furrow.%';
