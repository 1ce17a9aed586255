
-- Waiting for jobs, and further ways to settle them.

CREATE FUNCTION furrow.claim(
	queue furrow.queue_name,
	count integer DEFAULT 1,
	lease interval DEFAULT '30 s',
	wait interval DEFAULT '0') RETURNS SETOF furrow.job
AS 'MODULE_PATHNAME', 'furrow_claim'
LANGUAGE C ROWS 10;
COMMENT ON FUNCTION furrow.claim(furrow.queue_name, integer, interval, interval)
IS 'lease up to this many jobs, and wait if none is due';

CREATE FUNCTION furrow.release(
	queue furrow.queue_name,
	receipts text[],
	delay interval DEFAULT '0',
	count_attempt boolean DEFAULT true) RETURNS integer
AS 'MODULE_PATHNAME', 'furrow_release'
LANGUAGE C;
COMMENT ON FUNCTION furrow.release(furrow.queue_name, text[], interval, boolean)
IS 'give leased jobs back and return how many';

CREATE FUNCTION furrow.fail(queue text, receipts text[], error text) RETURNS integer
AS 'MODULE_PATHNAME', 'furrow_fail'
LANGUAGE C;
COMMENT ON FUNCTION furrow.fail IS 'record an error, retry the jobs after a back-off, and return how many';

CREATE FUNCTION furrow.cancel(queue text, ids bigint[]) RETURNS integer
AS 'MODULE_PATHNAME', 'furrow_cancel'
LANGUAGE C;
COMMENT ON FUNCTION furrow.cancel IS 'delete jobs by their ids and return how many';
