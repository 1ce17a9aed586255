-- Row comparisons and LIKE prefixes for the index method.

CREATE FUNCTION furrow.row_bound(internal, record) RETURNS boolean
AS 'MODULE_PATHNAME', 'furrow_row_bound'
LANGUAGE C IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE;

CREATE OPERATOR CLASS furrow.text_pattern_ops FOR TYPE text USING furrow AS
	OPERATOR 1 ~<~, OPERATOR 2 ~<=~, OPERATOR 3 =, OPERATOR 4 ~>=~, OPERATOR 5 ~>~,
	FUNCTION 1 bttext_pattern_cmp(text, text);

CREATE OPERATOR CLASS furrow.bpchar_pattern_ops FOR TYPE bpchar USING furrow AS
	OPERATOR 1 ~<~, OPERATOR 2 ~<=~, OPERATOR 3 =, OPERATOR 4 ~>=~, OPERATOR 5 ~>~,
	FUNCTION 1 btbpchar_pattern_cmp(bpchar, bpchar);

DO $$
DECLARE
	op record;
	family record;
	row_members text[];
	slice_members text[];
BEGIN
	-- The planner puts these beside a row comparison, to bring its values to
	-- the scan.  Their left type keeps anyone else from writing them.
	FOR op IN SELECT * FROM (VALUES (11, '<'), (12, '<='), (14, '>='), (15, '>')) AS o (strategy, symbol) LOOP
		EXECUTE format(
			'CREATE OPERATOR furrow.#%s (LEFTARG = internal, RIGHTARG = record, FUNCTION = furrow.row_bound)',
			op.symbol);
		row_members := row_members || format('OPERATOR %s furrow.#%s (internal, record)', op.strategy, op.symbol);
	END LOOP;

	-- The new families need the operators for slices too.
	SELECT array_agg(format('OPERATOR %s %s', amopstrategy, amopopr::regoperator)) INTO slice_members
	FROM pg_amop JOIN pg_opfamily f ON f.oid = amopfamily
	WHERE f.opfnamespace = 'furrow'::regnamespace AND f.opfname = 'text_ops' AND amopstrategy > 5
		AND f.opfmethod = (SELECT oid FROM pg_am WHERE amname = 'furrow');

	FOR family IN
		SELECT f.opfname, f.opfname IN ('text_pattern_ops', 'bpchar_pattern_ops') AS is_new
		FROM pg_opfamily f JOIN pg_depend d ON d.classid = f.tableoid AND d.objid = f.oid AND d.deptype = 'e'
		WHERE f.opfmethod = (SELECT oid FROM pg_am WHERE amname = 'furrow')
			AND d.refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_furrow')
	LOOP
		EXECUTE format('ALTER OPERATOR FAMILY furrow.%I USING furrow ADD %s', family.opfname,
			array_to_string(row_members || CASE WHEN family.is_new THEN slice_members END, ', '));
	END LOOP;
END
$$;
