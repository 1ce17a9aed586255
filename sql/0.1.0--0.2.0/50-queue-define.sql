
-- Several queue functions gain optional arguments.  Their declarations of 0.1.0
-- have to stay, and a second one that began with the same types would make every
-- old call ambiguous.  So the new ones take the queue's name as this domain.  A
-- call that fits both goes to the old one, because text is a preferred type.
CREATE DOMAIN furrow.queue_name AS text;
COMMENT ON DOMAIN furrow.queue_name IS 'the name of a job queue';

CREATE FUNCTION furrow.create_queue(
	name furrow.queue_name,
	slices integer DEFAULT 64,
	max_attempts integer DEFAULT 10,
	notify boolean DEFAULT false,
	ordered boolean DEFAULT false,
	retry_delay interval DEFAULT '1 s',
	max_retry_delay interval DEFAULT '1 h',
	history interval DEFAULT '0',
	if_not_exists boolean DEFAULT false) RETURNS void
AS 'MODULE_PATHNAME', 'furrow_create_queue'
LANGUAGE C SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION furrow.create_queue(
	furrow.queue_name, integer, integer, boolean, boolean, interval, interval, interval, boolean)
IS 'create a job queue';

CREATE FUNCTION furrow.alter_queue(
	name text,
	max_attempts integer DEFAULT NULL,
	notify boolean DEFAULT NULL,
	ordered boolean DEFAULT NULL,
	retry_delay interval DEFAULT NULL,
	max_retry_delay interval DEFAULT NULL,
	history interval DEFAULT NULL) RETURNS void
AS 'MODULE_PATHNAME', 'furrow_alter_queue'
LANGUAGE C;
COMMENT ON FUNCTION furrow.alter_queue IS 'change the options of a job queue';

CREATE FUNCTION furrow.migrate_queue(name text) RETURNS boolean
AS 'MODULE_PATHNAME', 'furrow_migrate_queue'
LANGUAGE C SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION furrow.migrate_queue IS 'give a job queue the latest format';

CREATE FUNCTION furrow.purge_queue(name text) RETURNS bigint
AS 'MODULE_PATHNAME', 'furrow_purge_queue'
LANGUAGE C;
COMMENT ON FUNCTION furrow.purge_queue IS 'delete all jobs of a queue and return how many';
