-- The index method and its operator families.

CREATE FUNCTION furrow.index_handler(internal) RETURNS index_am_handler
AS 'MODULE_PATHNAME', 'furrow_handler'
LANGUAGE C STRICT;

CREATE ACCESS METHOD furrow TYPE INDEX HANDLER furrow.index_handler;
COMMENT ON ACCESS METHOD furrow IS 'hash index that can be unique, covering and scanned by slice';

CREATE FUNCTION furrow.check_index(index regclass, check_table boolean DEFAULT true) RETURNS void
AS 'MODULE_PATHNAME', 'furrow_check_index'
LANGUAGE C STRICT VOLATILE;
COMMENT ON FUNCTION furrow.check_index IS 'raise an error if a furrow index is damaged';

CREATE FUNCTION furrow.index_stats(
	index regclass,
	OUT format_version integer,
	OUT hash_columns integer,
	OUT store_keys boolean,
	OUT depth integer,
	OUT pages bigint,
	OUT leaf_pages bigint,
	OUT directory_pages bigint,
	OUT free_pages bigint,
	OUT entries bigint,
	OUT dead_entries bigint,
	OUT leaf_fill double precision)
AS 'MODULE_PATHNAME', 'furrow_index_stats'
LANGUAGE C STRICT VOLATILE;
COMMENT ON FUNCTION furrow.index_stats IS 'pages, fill and depth of a furrow index';

DO $$
DECLARE
	slice_members text[];
	op record;
	family record;
	class record;
	members text;
BEGIN
	-- The planner puts these in place of a condition on hash_code().  Their
	-- left type keeps anyone else from writing them.
	FOR op IN
		SELECT strategy + 5 AS strategy, symbol, bound, prefix || suffix AS builtin, suffix
		FROM unnest('{<,<=,=,>=,>}'::text[], '{lt,le,eq,ge,gt}'::text[])
				WITH ORDINALITY AS o (symbol, suffix, strategy),
			(VALUES ('int4', 'int4'), ('int8', 'int48')) AS t (bound, prefix)
	LOOP
		EXECUTE format(
			'CREATE FUNCTION furrow.slice_%1$s(internal, %2$s) RETURNS boolean AS %3$L
				LANGUAGE internal IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE;
			 CREATE OPERATOR furrow.#%4$s (LEFTARG = internal, RIGHTARG = %2$s, FUNCTION = furrow.slice_%1$s)',
			op.suffix, op.bound, op.builtin, op.symbol);
		slice_members := slice_members
			|| format('OPERATOR %s furrow.#%s (internal, %s)', op.strategy, op.symbol, op.bound);
	END LOOP;

	-- Each family has the operators and comparisons of B-tree's family of the same name.
	FOR family IN
		SELECT f.oid, f.opfname
		FROM pg_opfamily f JOIN pg_am am ON am.oid = f.opfmethod
		WHERE am.amname = 'btree' AND f.opfnamespace = 'pg_catalog'::regnamespace
			AND f.opfname = ANY ('{array_ops, bit_ops, bool_ops, bpchar_ops, bytea_ops, char_ops,
				datetime_ops, enum_ops, float_ops, integer_ops, interval_ops, jsonb_ops, macaddr_ops,
				macaddr8_ops, money_ops, multirange_ops, network_ops, numeric_ops, oid_ops, pg_lsn_ops,
				range_ops, record_ops, text_ops, tid_ops, time_ops, timetz_ops, uuid_ops, varbit_ops,
				xid8_ops}')
	LOOP
		EXECUTE format('CREATE OPERATOR FAMILY furrow.%I USING furrow', family.opfname);

		FOR class IN SELECT * FROM pg_opclass WHERE opcfamily = family.oid AND opcdefault LOOP
			EXECUTE format(
				'CREATE OPERATOR CLASS furrow.%1$I DEFAULT FOR TYPE %2$s USING furrow FAMILY furrow.%3$I
					AS FUNCTION 1 (%2$s, %2$s) %4$s',
				class.opcname, class.opcintype::regtype, family.opfname,
				(SELECT amproc::regprocedure FROM pg_amproc
				 WHERE amprocfamily = family.oid AND amprocnum = 1
					AND amproclefttype = class.opcintype AND amprocrighttype = class.opcintype));
		END LOOP;

		SELECT string_agg(member, ', ') INTO members
		FROM (
			SELECT format('OPERATOR %s %s', amopstrategy, amopopr::regoperator)
			FROM pg_amop WHERE amopfamily = family.oid
			UNION ALL
			SELECT format('FUNCTION 1 (%s, %s) %s',
				amproclefttype::regtype, amprocrighttype::regtype, amproc::regprocedure)
			FROM pg_amproc
			WHERE amprocfamily = family.oid AND amprocnum = 1 AND amproclefttype <> amprocrighttype
			UNION ALL
			SELECT unnest(slice_members)
		) AS m (member);
		EXECUTE format('ALTER OPERATOR FAMILY furrow.%I USING furrow ADD %s', family.opfname, members);
	END LOOP;
END
$$;
