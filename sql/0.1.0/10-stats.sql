-- Server-wide counters.

CREATE FUNCTION furrow.get_stats(
	OUT scans_helped bigint,
	OUT blocks_requested bigint,
	OUT blocks_used bigint,
	OUT blocks_wasted bigint,
	OUT convoy_joins bigint,
	OUT convoy_blocks_read bigint,
	OUT convoy_waits bigint,
	OUT convoy_wait_ns bigint,
	OUT stats_reset timestamptz)
AS 'MODULE_PATHNAME', 'furrow_get_stats'
LANGUAGE C VOLATILE PARALLEL SAFE;

CREATE VIEW furrow.stats AS
SELECT scans_helped, blocks_requested, blocks_used, blocks_wasted,
	convoy_joins, convoy_blocks_read, convoy_waits, convoy_wait_ns / 1e6::float8 AS convoy_wait_time,
	stats_reset
FROM furrow.get_stats();
COMMENT ON VIEW furrow.stats IS 'what pg_furrow has done on this server, in all databases';
GRANT SELECT ON furrow.stats TO PUBLIC;

CREATE FUNCTION furrow.reset_stats() RETURNS void
AS 'MODULE_PATHNAME', 'furrow_reset_stats'
LANGUAGE C VOLATILE PARALLEL SAFE;
COMMENT ON FUNCTION furrow.reset_stats() IS 'set the counters in furrow.stats to zero';
REVOKE EXECUTE ON FUNCTION furrow.reset_stats() FROM PUBLIC;
