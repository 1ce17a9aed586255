-- A scout never runs a function that is not written in C.
SET furrow.debug_force_prefetch = on;
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET enable_indexonlyscan = off;

-- Moving a table to another tablespace leaves none of it in the buffer pool.
SET allow_in_place_tablespaces = on;
CREATE TABLESPACE regress_furrow_space LOCATION '';

CREATE TYPE size AS ENUM ('small', 'large');
CREATE FUNCTION size_cmp(size, size) RETURNS int LANGUAGE plpgsql IMMUTABLE
	AS 'BEGIN RETURN enum_cmp($1, $2); END';
CREATE FUNCTION size_lt(size, size) RETURNS bool LANGUAGE sql IMMUTABLE RETURN size_cmp($1, $2) < 0;
CREATE FUNCTION size_eq(size, size) RETURNS bool LANGUAGE sql IMMUTABLE RETURN size_cmp($1, $2) = 0;
CREATE OPERATOR <<< (LEFTARG = size, RIGHTARG = size, FUNCTION = size_lt);
CREATE OPERATOR === (LEFTARG = size, RIGHTARG = size, FUNCTION = size_eq);
CREATE OPERATOR CLASS size_ops DEFAULT FOR TYPE size USING btree
	AS OPERATOR 1 <<<, OPERATOR 3 ===, FUNCTION 1 size_cmp(size, size);
CREATE TYPE box_of AS (n int, s size);
CREATE TYPE size_range AS RANGE (SUBTYPE = size);

CREATE TABLE things AS
SELECT i, s, ARRAY[s] AS sizes, ROW(i, s)::box_of AS boxed, size_range(s, s, '[]') AS span,
	ARRAY[i] AS ints, repeat('x', 500) AS filler
FROM generate_series(1, 600) i, LATERAL (SELECT (enum_range(NULL::size))[i % 2 + 1] AS s) one;

CREATE FUNCTION prefetches(key text) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('CREATE INDEX things_index ON things ((%s))', key);
	ALTER TABLE things SET TABLESPACE regress_furrow_space;
	PERFORM furrow.reset_stats();
	EXECUTE format('SELECT count(filler) FROM (SELECT filler FROM things ORDER BY %s) s', key);
	ALTER TABLE things SET TABLESPACE pg_default;
	DROP INDEX things_index;
	RETURN (SELECT blocks_requested > 0 FROM furrow.stats);
END $$;

SELECT key, prefetches(key)
FROM unnest(ARRAY['i', 'ints', 'ARRAY[-i]', 's', 'sizes', 'boxed', 'span', 'ARRAY[boxed]']) key;

DROP TABLE things;
CHECKPOINT;
DROP TABLESPACE regress_furrow_space;
