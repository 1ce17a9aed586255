-- For pg_furrow convert.  See src/tablet/identity.c.

CREATE FUNCTION furrow.exchange_identities(one regclass, other regclass) RETURNS void
AS 'MODULE_PATHNAME', 'furrow_exchange_identities'
LANGUAGE C STRICT;
COMMENT ON FUNCTION furrow.exchange_identities(regclass, regclass) IS
	'internal: gives each of two identity columns the sequence of the other';
