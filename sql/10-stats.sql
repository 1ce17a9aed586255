-- Server-wide counters.

CREATE FUNCTION furrow.get_stats(
	OUT scans_helped bigint,
	OUT blocks_requested bigint,
	OUT blocks_used bigint,
	OUT blocks_wasted bigint,
	OUT stats_reset timestamptz)
AS 'MODULE_PATHNAME', 'furrow_get_stats'
LANGUAGE C VOLATILE PARALLEL SAFE;

CREATE VIEW furrow.stats AS SELECT * FROM furrow.get_stats();
COMMENT ON VIEW furrow.stats IS 'what pg_furrow has done on this server, in all databases';
GRANT SELECT ON furrow.stats TO PUBLIC;

CREATE FUNCTION furrow.reset_stats() RETURNS void
AS 'MODULE_PATHNAME', 'furrow_reset_stats'
LANGUAGE C VOLATILE PARALLEL SAFE;
COMMENT ON FUNCTION furrow.reset_stats() IS 'set the counters in furrow.stats to zero';
REVOKE EXECUTE ON FUNCTION furrow.reset_stats() FROM PUBLIC;
