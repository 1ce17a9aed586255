
-- Looking at queues.

CREATE FUNCTION furrow.jobs(queue text, state text DEFAULT NULL)
RETURNS TABLE (
	id bigint,
	state text,
	key text,
	payload jsonb,
	priority smallint,
	unique_key text,
	attempts integer,
	last_error text,
	sent_at timestamptz,
	due_at timestamptz,
	leased_until timestamptz,
	finished_at timestamptz)
AS 'MODULE_PATHNAME', 'furrow_jobs'
LANGUAGE C;
COMMENT ON FUNCTION furrow.jobs IS 'the jobs of a queue, or those in one state';

CREATE FUNCTION furrow.get_queue_options(
	queue text,
	OUT format integer,
	OUT slices integer,
	OUT max_attempts integer,
	OUT notify boolean,
	OUT ordered boolean,
	OUT retry_delay interval,
	OUT max_retry_delay interval,
	OUT history interval)
AS 'MODULE_PATHNAME', 'furrow_get_queue_options'
LANGUAGE C STABLE;
COMMENT ON FUNCTION furrow.get_queue_options IS 'internal: one row of furrow.queue_options';

CREATE VIEW furrow.queue_options AS
SELECT c.relname::text AS name, o.*
FROM pg_class c
	JOIN pg_trigger t ON t.tgrelid = c.oid AND t.tgname = 'furrow_queue',
	furrow.get_queue_options(c.relname::text) o
WHERE c.relnamespace = 'furrow_queues'::regnamespace;
COMMENT ON VIEW furrow.queue_options IS 'the job queues, with their formats and options';
GRANT SELECT ON furrow.queue_options TO PUBLIC;

CREATE FUNCTION furrow.get_queue_metrics(
	queue text,
	OUT oldest_age interval,
	OUT waiting_claims integer,
	OUT sent bigint,
	OUT claimed bigint,
	OUT acked bigint,
	OUT failed bigint,
	OUT counted_since timestamptz)
AS 'MODULE_PATHNAME', 'furrow_get_queue_metrics'
LANGUAGE C STABLE;
COMMENT ON FUNCTION furrow.get_queue_metrics IS 'internal: most of a row of furrow.queue_metrics';

CREATE VIEW furrow.queue_metrics AS
SELECT c.relname::text AS name,
	CASE WHEN m.sent IS NOT NULL THEN pg_stat_get_live_tuples(c.oid) END AS estimated_jobs,
	m.*
FROM pg_class c
	JOIN pg_trigger t ON t.tgrelid = c.oid AND t.tgname = 'furrow_queue',
	furrow.get_queue_metrics(c.relname::text) m
WHERE c.relnamespace = 'furrow_queues'::regnamespace;
COMMENT ON VIEW furrow.queue_metrics IS 'the job queues, with figures that cost the same under any backlog';
GRANT SELECT ON furrow.queue_metrics TO PUBLIC;
