-- The database that sqlsmith works on, made by a role that is no superuser.
--
-- sqlsmith writes no constants but nulls and the integers from 1 to 100, and joins any two columns
-- of one type.  So keys start at 1, every text is a queue's name or close to one, and the table
-- "arguments" holds the other values that our functions need in order to get past their first check.

CREATE FUNCTION word(i integer) RETURNS text IMMUTABLE
RETURN (ARRAY['plain', 'ranked', 'ordered'])[1 + i % 3] || CASE WHEN i % 4 = 0 THEN i::text ELSE '' END;

-- These two are larger than the buffer pool.  Their keys are in another order than their rows.
CREATE TABLE accounts (id integer PRIMARY KEY, region integer, name text, opened date,
	balance numeric, tags integer[], span int4range) WITH (fillfactor = 20);
INSERT INTO accounts
SELECT i, i % 100, word(i), date '2020-01-01' + i % 999, i / 7.0, ARRAY[i % 50, i % 701], int4range(i, i + 9)
FROM generate_series(1, 12000) i ORDER BY hashint4(i);
CREATE INDEX ON accounts USING furrow (region, opened, id);
CREATE INDEX ON accounts USING furrow (name) WITH (store_keys = off);
CREATE INDEX ON accounts USING furrow (balance) WHERE region < 50;
CREATE INDEX ON accounts USING gin (tags);
CREATE INDEX ON accounts USING gist (span);

CREATE TABLE events (id bigint, account integer REFERENCES accounts ON DELETE CASCADE ON UPDATE CASCADE,
	kind smallint, at timestamptz, token uuid, label text) WITH (fillfactor = 20);
INSERT INTO events
SELECT i, 1 + i * 7919 % 12000, i % 100, to_timestamp(i * 60), md5(i::text)::uuid, word(i)
FROM generate_series(1, 16000) i;
CREATE INDEX ON events USING furrow (account) INCLUDE (kind, label);
CREATE INDEX ON events USING furrow (kind, label, id) WITH (hash_columns = 2);
CREATE INDEX ON events USING furrow ((account % 100), lower(label) furrow.text_pattern_ops);
CREATE INDEX ON events USING brin (at) WITH (pages_per_range = 4);
CREATE INDEX ON events USING hash (token);
CREATE INDEX ON events USING spgist (label);
CREATE INDEX ON events (id);

CREATE TABLE documents (id integer, account integer REFERENCES accounts ON DELETE SET NULL, body text,
	facts jsonb, EXCLUDE USING furrow (id WITH =));
ALTER TABLE documents ALTER body SET STORAGE external;
INSERT INTO documents
SELECT i, i * 31, repeat(md5(i::text), 100 + i * 5),
	(SELECT jsonb_object_agg(n, md5((i + n)::text)) FROM generate_series(1, i) n)
FROM generate_series(1, 200) i;
CREATE INDEX ON documents USING furrow (body);
CREATE INDEX ON documents USING furrow (account);
CREATE INDEX ON documents USING gin (facts jsonb_path_ops);

-- Tablets by range and by hash.
CREATE TABLE orders (id integer, account integer REFERENCES accounts ON DELETE CASCADE, note text)
	PARTITION BY RANGE (furrow.hash_code(id));
SELECT furrow.create_tablets('orders', 3, unique_key => true);
INSERT INTO orders SELECT i, 1 + i * 13 % 12000, word(i) FROM generate_series(1, 3000) i;
CREATE INDEX ON orders USING furrow (account, id);

CREATE TABLE customers (id integer, name text, region integer) PARTITION BY HASH (id furrow.int4_tablet_ops);
SELECT furrow.create_tablets('customers', 2, unique_key => true);
INSERT INTO customers SELECT i, word(i), nullif(i % 100, 0) FROM generate_series(1, 3000) i;
CREATE INDEX ON customers USING furrow (region, name);

CREATE TABLE visits (code text, customer integer REFERENCES customers ON DELETE CASCADE)
	PARTITION BY HASH (code furrow.text_tablet_ops);
SELECT furrow.create_tablets('visits', 2);
INSERT INTO visits SELECT word(i), i FROM generate_series(1, 500) i;
CREATE INDEX ON visits USING furrow (customer);

CREATE TABLE bare (id integer) PARTITION BY RANGE (furrow.hash_code(id));

DO $$
BEGIN
	IF current_setting('server_version_num')::integer >= 180000 THEN
		CREATE UNIQUE INDEX ON events USING furrow (token);
		CREATE UNIQUE INDEX ON documents USING furrow (id, account) NULLS NOT DISTINCT;
	END IF;
END
$$;

-- Queues, with jobs that are ready, delayed, leased, dead and done.
SELECT furrow.create_queue('plain', slices => 4, max_attempts => 1, notify => true);
SELECT furrow.create_queue('ranked', slices => 2, history => '1 day');
SELECT furrow.create_queue('ordered', slices => 4, ordered => true);
SELECT count(furrow.send(queue::furrow.queue_name, to_jsonb(i), key => word(i), delay => i / 180 * interval '1 day',
	priority => CASE queue WHEN 'ranked' THEN i % 5 ELSE 0 END, unique_key => CASE WHEN i % 9 = 0 THEN word(i) END))
FROM unnest('{plain, ranked, ordered}'::text[]) queue, generate_series(1, 200) i;
SELECT furrow.fail('plain', ARRAY(SELECT receipt FROM furrow.claim('plain', 10)), 'no route');
SELECT furrow.ack('ranked', ARRAY(SELECT receipt FROM furrow.claim('ranked', 10)));

CREATE TABLE arguments AS
SELECT name AS queue, name::furrow.queue_name AS queue_name, ARRAY[receipt] AS receipts, ARRAY[id, 1] AS ids,
	payload, ARRAY[payload] AS payloads, payload::json AS document, ARRAY[payload::json] AS documents,
	(id % 5 - 1) * interval '10 ms' AS period, now() AS moment, id % 2 = 0 AS flag, id::integer AS number,
	(ARRAY['integer', 'text', 'jsonb'])[1 + id % 3]::regtype AS type
FROM furrow.queue_options, furrow.claim(name, 5, '1 day');

CREATE TABLE relations AS
SELECT oid::regclass AS relation FROM pg_class WHERE relowner = current_user::regrole ORDER BY hashtext(relname);

-- sqlsmith calls no function that returns a set, and seldom picks any one of the others.
CREATE VIEW claimed AS SELECT queue, job.* FROM arguments, furrow.claim(queue_name, number, wait => abs(number % 2) * interval '1 ms') job;
CREATE VIEW listed AS SELECT name, job.* FROM furrow.queue_options, furrow.jobs(name) job;
CREATE VIEW buried AS SELECT job.*, furrow.resend('plain', ARRAY[id]) FROM furrow.dead_jobs('plain') job;
CREATE VIEW settled AS
SELECT queue, number, furrow.send(queue, payloads, queue), furrow.extend(queue, receipts),
	CASE number % 4
		WHEN 0 THEN furrow.ack(queue, receipts)
		WHEN 1 THEN furrow.release(queue, receipts)
		WHEN 2 THEN furrow.fail(queue, receipts, queue)
		ELSE furrow.cancel(queue, ids)
	END AS jobs
FROM arguments;
CREATE VIEW halves AS SELECT furrow.split_tablet('visits_00000_32768'::text::regclass) AS tablet;
CREATE VIEW made AS SELECT furrow.create_tablets('bare', 2) AS tablet;

-- Nor does it write a slice, a sort, a group or a list of keys.
CREATE VIEW sliced AS
SELECT slice, e.* FROM furrow.slices(64)
	JOIN events e ON furrow.hash_code(account) >= start_hash_code AND furrow.hash_code(account) < end_hash_code;
CREATE VIEW sliced_orders AS SELECT * FROM orders WHERE furrow.hash_code(id) < 9000;
CREATE VIEW newest AS SELECT * FROM accounts WHERE region IN (3, 7, 60) ORDER BY region, opened DESC;
CREATE VIEW totals AS SELECT account, count(*) AS events, max(kind) AS kind FROM events GROUP BY account;
CREATE VIEW histories AS
SELECT a.id, a.name, e.kind, e.at, d.body FROM accounts a JOIN events e ON e.account = a.id
	LEFT JOIN documents d ON d.account = a.id;
CREATE VIEW searched AS
SELECT id, region, name FROM accounts WHERE tags && '{7, 8}' OR span && '[100, 300)'
UNION ALL
SELECT account, kind, label FROM events WHERE at < to_timestamp(60000) OR label ^@ 'plain1';
