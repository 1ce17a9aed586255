-- Hash codes.

CREATE FUNCTION furrow.hash_code(VARIADIC "any") RETURNS integer
AS 'MODULE_PATHNAME', 'furrow_hash_code'
LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION furrow.hash_code IS 'hash code of the arguments, 0 to 65535';

CREATE FUNCTION furrow.yb_hash_code(VARIADIC "any") RETURNS integer
AS 'MODULE_PATHNAME', 'furrow_hash_code'
LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION furrow.yb_hash_code IS 'YugabyteDB''s name for furrow.hash_code';

CREATE FUNCTION furrow.slices(n integer)
RETURNS TABLE (slice integer, start_hash_code integer, end_hash_code integer)
AS 'MODULE_PATHNAME', 'furrow_slices'
LANGUAGE C IMMUTABLE PARALLEL SAFE ROWS 64;
COMMENT ON FUNCTION furrow.slices IS 'bounds of n equal slices of the hash codes; the end is exclusive';
