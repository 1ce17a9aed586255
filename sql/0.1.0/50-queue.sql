-- Job queues.  Each is a table in a schema of its own, so that the right to
-- create queues is not the right to create functions beside ours.

CREATE SCHEMA furrow_queues;
COMMENT ON SCHEMA furrow_queues IS 'the tables of pg_furrow''s job queues';
GRANT USAGE ON SCHEMA furrow_queues TO PUBLIC;
GRANT CREATE ON SCHEMA furrow_queues TO pg_database_owner WITH GRANT OPTION;

CREATE FUNCTION furrow.queue_trigger() RETURNS trigger
AS 'MODULE_PATHNAME', 'furrow_queue_trigger'
LANGUAGE C;
COMMENT ON FUNCTION furrow.queue_trigger IS 'tell claims about jobs that plain SQL wrote';

CREATE FUNCTION furrow.create_queue(
	name text,
	slices integer DEFAULT 64,
	max_attempts integer DEFAULT 10,
	notify boolean DEFAULT false) RETURNS void
AS 'MODULE_PATHNAME', 'furrow_create_queue'
LANGUAGE C SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION furrow.create_queue IS 'create a job queue';

CREATE FUNCTION furrow.drop_queue(name text) RETURNS void
AS 'MODULE_PATHNAME', 'furrow_drop_queue'
LANGUAGE C;
COMMENT ON FUNCTION furrow.drop_queue IS 'drop a job queue with all its jobs';

CREATE FUNCTION furrow.send(queue text, payload jsonb, key text DEFAULT NULL, delay interval DEFAULT '0')
RETURNS bigint
AS 'MODULE_PATHNAME', 'furrow_send'
LANGUAGE C;
COMMENT ON FUNCTION furrow.send(text, jsonb, text, interval) IS 'add a job and return its id';

CREATE FUNCTION furrow.send(queue text, payloads jsonb[], key text DEFAULT NULL, delay interval DEFAULT '0')
RETURNS bigint[]
AS 'MODULE_PATHNAME', 'furrow_send_array'
LANGUAGE C;
COMMENT ON FUNCTION furrow.send(text, jsonb[], text, interval) IS 'add jobs and return their ids';

-- A bare literal would fit both of the above, and an array of them neither.
CREATE FUNCTION furrow.send(queue text, payload text, key text DEFAULT NULL, delay interval DEFAULT '0')
RETURNS bigint
RETURN furrow.send(queue, payload::jsonb, key, delay);
COMMENT ON FUNCTION furrow.send(text, text, text, interval) IS 'add a job and return its id';

CREATE FUNCTION furrow.send(queue text, payloads text[], key text DEFAULT NULL, delay interval DEFAULT '0')
RETURNS bigint[]
RETURN furrow.send(queue, payloads::jsonb[], key, delay);
COMMENT ON FUNCTION furrow.send(text, text[], text, interval) IS 'add jobs and return their ids';

CREATE TYPE furrow.job AS (id bigint, key text, payload jsonb, attempt integer, receipt text);

CREATE FUNCTION furrow.claim(queue text, count integer DEFAULT 1, lease interval DEFAULT '30 s')
RETURNS SETOF furrow.job
AS 'MODULE_PATHNAME', 'furrow_claim'
LANGUAGE C ROWS 10;
COMMENT ON FUNCTION furrow.claim IS 'lease up to this many jobs that are due';

CREATE FUNCTION furrow.ack(queue text, receipts text[]) RETURNS integer
AS 'MODULE_PATHNAME', 'furrow_ack'
LANGUAGE C;
COMMENT ON FUNCTION furrow.ack IS 'delete leased jobs and return how many';

CREATE FUNCTION furrow.release(queue text, receipts text[], delay interval DEFAULT '0') RETURNS integer
AS 'MODULE_PATHNAME', 'furrow_release'
LANGUAGE C;
COMMENT ON FUNCTION furrow.release IS 'give leased jobs back and return how many';

CREATE FUNCTION furrow.extend(queue text, receipts text[], lease interval DEFAULT '30 s') RETURNS integer
AS 'MODULE_PATHNAME', 'furrow_extend'
LANGUAGE C;
COMMENT ON FUNCTION furrow.extend IS 'make leases end this long from now and return how many';

CREATE FUNCTION furrow.dead_jobs(queue text)
RETURNS TABLE (id bigint, key text, payload jsonb, attempts integer, sent_at timestamptz)
AS 'MODULE_PATHNAME', 'furrow_dead_jobs'
LANGUAGE C;
COMMENT ON FUNCTION furrow.dead_jobs IS 'the jobs that have used up their attempts';

CREATE FUNCTION furrow.resend(queue text, ids bigint[]) RETURNS integer
AS 'MODULE_PATHNAME', 'furrow_resend'
LANGUAGE C;
COMMENT ON FUNCTION furrow.resend IS 'give dead jobs all their attempts again and return how many';

CREATE FUNCTION furrow.queue_status(
	queue text,
	OUT slices integer,
	OUT max_attempts integer,
	OUT notify boolean,
	OUT ready bigint,
	OUT leased bigint,
	OUT delayed bigint,
	OUT dead bigint,
	OUT oldest_age interval)
AS 'MODULE_PATHNAME', 'furrow_queue_status'
LANGUAGE C STABLE;
COMMENT ON FUNCTION furrow.queue_status IS 'one row of furrow.queues';

CREATE VIEW furrow.queues AS
SELECT c.relname::text AS name, s.*
FROM pg_class c
	JOIN pg_trigger t ON t.tgrelid = c.oid AND t.tgname = 'furrow_queue',
	furrow.queue_status(c.relname::text) s
WHERE c.relnamespace = 'furrow_queues'::regnamespace;
COMMENT ON VIEW furrow.queues IS 'the job queues, with their jobs counted by state';
GRANT SELECT ON furrow.queues TO PUBLIC;
