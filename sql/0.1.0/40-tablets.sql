-- Tablets.

CREATE FUNCTION furrow.create_tablets(parent regclass, n integer, unique_key boolean DEFAULT false)
RETURNS SETOF regclass
AS 'MODULE_PATHNAME', 'furrow_create_tablets'
LANGUAGE C SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION furrow.create_tablets IS 'give a table that is partitioned by hash code n equal tablets';

-- Definitions are copied as text, in which a constant must keep its value.
CREATE FUNCTION furrow.split_tablet(tablet regclass) RETURNS SETOF regclass
AS 'MODULE_PATHNAME', 'furrow_split_tablet'
LANGUAGE C SET search_path = pg_catalog, pg_temp SET default_tablespace = ''
	SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 3;
COMMENT ON FUNCTION furrow.split_tablet IS 'replace a tablet by its two halves';

CREATE FUNCTION furrow.tablets_of(parent regclass)
RETURNS TABLE (tablet regclass, start_hash_code integer, end_hash_code integer, server oid)
AS 'MODULE_PATHNAME', 'furrow_tablets_of'
LANGUAGE C STRICT STABLE ROWS 16;
COMMENT ON FUNCTION furrow.tablets_of IS 'the present tablets of one table, whatever the snapshot';

CREATE VIEW furrow.tablets AS
SELECT p.partrelid::regclass AS parent, t.tablet, t.start_hash_code, t.end_hash_code,
	CASE WHEN t.server IS NULL
		THEN coalesce(host(inet_server_addr()), 'localhost') || ':' || current_setting('port')
		ELSE (SELECT coalesce(min(option_value) FILTER (WHERE option_name = 'host'),
					min(option_value) FILTER (WHERE option_name = 'hostaddr'), 'localhost')
				|| ':' || coalesce(min(option_value) FILTER (WHERE option_name = 'port'), '5432')
			FROM pg_options_to_table(s.srvoptions))
	END AS leader,
	s.srvname AS server,
	CASE WHEN t.server IS NULL
		THEN pg_table_size(t.tablet)
		ELSE (SELECT relpages * current_setting('block_size')::bigint
			FROM pg_class WHERE oid = t.tablet AND reltuples >= 0)
	END AS size
FROM pg_partitioned_table p
	CROSS JOIN furrow.tablets_of(p.partrelid) t
	LEFT JOIN pg_foreign_server s ON s.oid = t.server;
COMMENT ON VIEW furrow.tablets IS 'bounds, leader and size of the tablets of tables that you may use; the end is exclusive';

CREATE VIEW furrow.yb_tablet_metadata AS
SELECT t.tablet::oid::text AS tablet_id, c.oid, current_database()::text AS db_name,
	c.relname::text, t.start_hash_code, t.end_hash_code, t.leader, ARRAY[t.leader] AS replicas, t.size
FROM furrow.tablets t JOIN pg_class c ON c.oid = t.parent;
COMMENT ON VIEW furrow.yb_tablet_metadata IS 'furrow.tablets with YugabyteDB''s columns';

GRANT SELECT ON furrow.tablets, furrow.yb_tablet_metadata TO PUBLIC;
