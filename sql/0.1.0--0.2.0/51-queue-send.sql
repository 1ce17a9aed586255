
-- send with a priority, a unique key or a time, and for json as well as jsonb and text.

CREATE FUNCTION furrow.send(
	queue furrow.queue_name,
	payload jsonb,
	key text DEFAULT NULL,
	delay interval DEFAULT '0',
	priority integer DEFAULT 0,
	unique_key text DEFAULT NULL,
	run_at timestamptz DEFAULT NULL) RETURNS bigint
AS 'MODULE_PATHNAME', 'furrow_send'
LANGUAGE C;
COMMENT ON FUNCTION furrow.send(furrow.queue_name, jsonb, text, interval, integer, text, timestamptz)
IS 'add a job and return its id';

CREATE FUNCTION furrow.send(
	queue furrow.queue_name,
	payloads jsonb[],
	key text DEFAULT NULL,
	delay interval DEFAULT '0',
	priority integer DEFAULT 0,
	unique_keys text[] DEFAULT NULL,
	run_at timestamptz DEFAULT NULL,
	keys text[] DEFAULT NULL) RETURNS bigint[]
AS 'MODULE_PATHNAME', 'furrow_send_array'
LANGUAGE C;
COMMENT ON FUNCTION furrow.send(furrow.queue_name, jsonb[], text, interval, integer, text[], timestamptz, text[])
IS 'add jobs and return their ids';

CREATE FUNCTION furrow.send(
	queue furrow.queue_name,
	payload text,
	key text DEFAULT NULL,
	delay interval DEFAULT '0',
	priority integer DEFAULT 0,
	unique_key text DEFAULT NULL,
	run_at timestamptz DEFAULT NULL) RETURNS bigint
RETURN furrow.send(queue, payload::jsonb, key, delay, priority, unique_key, run_at);
COMMENT ON FUNCTION furrow.send(furrow.queue_name, text, text, interval, integer, text, timestamptz)
IS 'add a job and return its id';

CREATE FUNCTION furrow.send(
	queue furrow.queue_name,
	payloads text[],
	key text DEFAULT NULL,
	delay interval DEFAULT '0',
	priority integer DEFAULT 0,
	unique_keys text[] DEFAULT NULL,
	run_at timestamptz DEFAULT NULL,
	keys text[] DEFAULT NULL) RETURNS bigint[]
RETURN furrow.send(queue, payloads::jsonb[], key, delay, priority, unique_keys, run_at, keys);
COMMENT ON FUNCTION furrow.send(furrow.queue_name, text[], text, interval, integer, text[], timestamptz, text[])
IS 'add jobs and return their ids';

CREATE FUNCTION furrow.send(
	queue furrow.queue_name,
	payload json,
	key text DEFAULT NULL,
	delay interval DEFAULT '0',
	priority integer DEFAULT 0,
	unique_key text DEFAULT NULL,
	run_at timestamptz DEFAULT NULL) RETURNS bigint
RETURN furrow.send(queue, payload::jsonb, key, delay, priority, unique_key, run_at);
COMMENT ON FUNCTION furrow.send(furrow.queue_name, json, text, interval, integer, text, timestamptz)
IS 'add a job and return its id';

CREATE FUNCTION furrow.send(
	queue furrow.queue_name,
	payloads json[],
	key text DEFAULT NULL,
	delay interval DEFAULT '0',
	priority integer DEFAULT 0,
	unique_keys text[] DEFAULT NULL,
	run_at timestamptz DEFAULT NULL,
	keys text[] DEFAULT NULL) RETURNS bigint[]
RETURN furrow.send(queue, payloads::jsonb[], key, delay, priority, unique_keys, run_at, keys);
COMMENT ON FUNCTION furrow.send(furrow.queue_name, json[], text, interval, integer, text[], timestamptz, text[])
IS 'add jobs and return their ids';
