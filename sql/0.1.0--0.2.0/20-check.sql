-- What "pg_furrow check" cannot learn from the catalogs.

CREATE FUNCTION furrow.library_version() RETURNS text
AS 'MODULE_PATHNAME', 'furrow_library_version'
LANGUAGE C STABLE PARALLEL SAFE;
COMMENT ON FUNCTION furrow.library_version() IS 'the release of the library that this session has loaded';

CREATE FUNCTION furrow.index_fits_types(index regclass) RETURNS boolean
AS 'MODULE_PATHNAME', 'furrow_index_fits_types'
LANGUAGE C STRICT VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION furrow.index_fits_types(regclass) IS
	'whether the composite types in a furrow index are as it was built for, or null if it does not say';
