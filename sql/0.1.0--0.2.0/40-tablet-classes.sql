-- Operator classes with which PARTITION BY HASH makes tablets.  See src/hash/partition.c.
--
-- They hold the built-in = operators, so that a primary key and pruning recognize them.
-- For a hash join or aggregate, PostgreSQL takes support function 1 from any hash family
-- that has the operator.  These families have only function 2, and so are passed over.

DO $$
DECLARE
	class record;
	other text;
	support text;
BEGIN
	FOR class IN
		SELECT type, type || '_tablet_ops' AS name, encoding
		FROM (VALUES
			('bool', '1_byte'), ('char', '1_byte'), ('int2', '2_bytes'), ('int4', '4_bytes'),
			('int8', '8_bytes'), ('float4', 'float4'), ('float8', 'float8'), ('numeric', 'numeric'),
			('money', '8_bytes'), ('text', 'bytes'), ('name', 'name'), ('bpchar', 'bpchar'),
			('bytea', 'bytes'), ('uuid', 'uuid'), ('date', '4_bytes'), ('time', '8_bytes'),
			('timestamp', '8_bytes'), ('timestamptz', '8_bytes'), ('oid', '4_bytes'),
			('xid', '4_bytes'), ('pg_lsn', '8_bytes')
		) AS c (type, encoding)
	LOOP
		EXECUTE format(
			'CREATE FUNCTION furrow.tablet_hash(pg_catalog.%1$I, int8) RETURNS int8 AS %3$L, %4$L
				LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
			 COMMENT ON FUNCTION furrow.tablet_hash(pg_catalog.%1$I, int8) IS ''internal: support for %2$s'';
			 CREATE OPERATOR CLASS furrow.%2$I FOR TYPE pg_catalog.%1$I USING hash
				AS OPERATOR 1 =, FUNCTION 2 furrow.tablet_hash(pg_catalog.%1$I, int8);
			 COMMENT ON OPERATOR CLASS furrow.%2$I USING hash IS ''makes PARTITION BY HASH cut by hash code''',
			class.type, class.name, 'MODULE_PATHNAME', 'furrow_tablet_hash_' || class.encoding);
	END LOOP;

	-- Equal values of two types can have different hash codes.  So each type has a family of
	-- its own, which hashes the values of the types that it compares with as if they were its own.
	FOR class IN
		SELECT type, type || '_tablet_ops' AS name, kin
		FROM (VALUES ('{int2, int4, int8}'::text[]), ('{float4, float8}'), ('{text, name}')) AS k (kin),
			unnest(kin) AS type
	LOOP
		FOREACH other IN ARRAY array_remove(class.kin, class.type) LOOP
			-- A name has the same hash code as its text.
			IF other IN ('text', 'name') THEN
				support := 'tablet_hash';
			ELSE
				support := 'tablet_hash_as_' || class.type;
				EXECUTE format(
					'CREATE FUNCTION furrow.%1$I(%2$s, int8) RETURNS int8 AS %4$L, %5$L
						LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
					 COMMENT ON FUNCTION furrow.%1$I(%2$s, int8) IS ''internal: support for %3$s''',
					support, other, class.name, 'MODULE_PATHNAME',
					format('furrow_tablet_hash_%s_as_%s', other, class.type));
			END IF;
			EXECUTE format('ALTER OPERATOR FAMILY furrow.%I USING hash ADD FUNCTION 2 furrow.%I(%s, int8)',
				class.name, support, other);
		END LOOP;

		EXECUTE format('ALTER OPERATOR FAMILY furrow.%I USING hash ADD %s', class.name,
			(SELECT string_agg(format('OPERATOR 1 = (%s, %s)', l, r), ', ')
			 FROM unnest(class.kin) l, unnest(class.kin) r WHERE (l, r) <> (class.type, class.type)));
	END LOOP;
END
$$;

CREATE FUNCTION furrow.tablet_opclass(type regtype) RETURNS text
AS 'MODULE_PATHNAME', 'furrow_tablet_opclass'
LANGUAGE C STRICT STABLE PARALLEL SAFE;
COMMENT ON FUNCTION furrow.tablet_opclass(regtype) IS
	'the operator class with which PARTITION BY HASH makes tablets for a key of this type, or null';
