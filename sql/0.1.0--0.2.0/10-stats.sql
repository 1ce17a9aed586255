-- What prefetch has saved, by statement and by kind of work, and what it believes of each device.

CREATE FUNCTION furrow.get_statements(
	OUT dbid oid,
	OUT userid oid,
	OUT queryid bigint,
	OUT calls_helped bigint,
	OUT blocks_requested bigint,
	OUT blocks_used bigint,
	OUT blocks_wasted bigint,
	OUT time_saved double precision,
	OUT time_waited double precision,
	OUT off_reason text,
	OUT query text)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'furrow_get_statements'
LANGUAGE C VOLATILE PARALLEL SAFE;

CREATE VIEW furrow.statements AS SELECT * FROM furrow.get_statements();
COMMENT ON VIEW furrow.statements IS 'what prefetch has done for each statement that waited for a disk';
GRANT SELECT ON furrow.statements TO PUBLIC;

CREATE FUNCTION furrow.get_prefetch_stats(
	OUT kind text,
	OUT scans_helped bigint,
	OUT blocks_requested bigint,
	OUT blocks_used bigint,
	OUT blocks_wasted bigint,
	OUT time_saved double precision,
	OUT time_waited double precision)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'furrow_get_prefetch_stats'
LANGUAGE C VOLATILE PARALLEL SAFE;

CREATE VIEW furrow.prefetch_stats AS SELECT * FROM furrow.get_prefetch_stats();
COMMENT ON VIEW furrow.prefetch_stats IS 'what prefetch has done for each kind of work';
GRANT SELECT ON furrow.prefetch_stats TO PUBLIC;

CREATE FUNCTION furrow.get_devices(
	OUT spcid oid,
	OUT latency double precision,
	OUT rate double precision,
	OUT depth integer,
	OUT readers integer)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'furrow_get_devices'
LANGUAGE C VOLATILE PARALLEL SAFE;

CREATE VIEW furrow.devices AS
SELECT spcid, spcname AS tablespace, latency, rate, depth, readers
FROM furrow.get_devices() JOIN pg_catalog.pg_tablespace t ON t.oid = spcid;
COMMENT ON VIEW furrow.devices IS 'what pg_furrow has measured of each tablespace that it has read ahead';
GRANT SELECT ON furrow.devices TO PUBLIC;

COMMENT ON FUNCTION furrow.reset_stats() IS 'clear furrow.stats, furrow.prefetch_stats and furrow.statements';
