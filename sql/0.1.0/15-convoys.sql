
-- The large sequential scans that are running.

CREATE FUNCTION furrow.get_convoys(
	OUT pid integer,
	OUT datid oid,
	OUT leader_pid integer,
	OUT relid oid,
	OUT block bigint,
	OUT blocks_done bigint,
	OUT blocks_total bigint,
	OUT waiting boolean,
	OUT wait_time double precision)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'furrow_get_convoys'
LANGUAGE C VOLATILE PARALLEL SAFE ROWS 10;

CREATE VIEW furrow.convoys AS
SELECT s.pid, s.leader_pid, d.datname, s.relid,
	CASE WHEN d.datname = pg_catalog.current_database() THEN s.relid::regclass END AS relation,
	s.block AS position, s.blocks_done, s.blocks_total,
	s.blocks_done::float8 / s.blocks_total AS progress, s.waiting, s.wait_time
FROM furrow.get_convoys() s LEFT JOIN pg_catalog.pg_database d ON d.oid = s.datid;
COMMENT ON VIEW furrow.convoys IS 'the sequential scans of large tables that are running now';
GRANT SELECT ON furrow.convoys TO PUBLIC;
