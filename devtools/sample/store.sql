-- One of everything that pg_furrow stores, with notes for check.sql in the schema "notes".

CREATE SCHEMA notes;

-- An index on each kind of key, both hashed and sorted.

CREATE TYPE mood AS ENUM ('low', 'high');
CREATE TYPE pair AS (n integer, t text);
CREATE DOMAIN label AS text;

CREATE VIEW notes.kinds AS
SELECT i AS id, i::int2 AS a_int2, i * 5000000000 AS a_int8, i % 2 = 0 AS a_bool,
	(i % 256 - 128)::"char" AS a_char, (i / 7.0)::float4 AS a_float4, (i / -7.0)::float8 AS a_float8,
	round(i * 1e9 / 7, 3) AS a_numeric, i::money AS a_money, i::oid AS a_oid, i::text::xid8 AS a_xid8,
	'0/0'::pg_lsn + i AS a_lsn, format('(%s,1)', i)::tid AS a_tid,
	'é' || i AS a_text, ('é' || i) COLLATE "POSIX" AS a_collated, ('v' || i)::varchar(9) AS a_varchar,
	i::char(6) AS a_bpchar, ('n' || i)::name AS a_name, ('l' || i)::label AS a_domain,
	sha256(int4send(i)) AS a_bytea, md5(i::text)::uuid AS a_uuid,
	date '2000-01-01' - i AS a_date, time '00:00' + i * interval '1 s' AS a_time,
	timetz '00:00+02' + i * interval '1 s' AS a_timetz, i * interval '25 h' AS a_interval,
	timestamp '1990-01-01' + i * interval '1 h' AS a_timestamp, to_timestamp(i) AS a_timestamptz,
	inet '192.0.2.0' + i % 256 AS a_inet, left(md5(i::text), 12)::macaddr AS a_macaddr,
	left(md5(i::text), 16)::macaddr8 AS a_macaddr8, jsonb_build_object('k', ARRAY[i, -i]) AS a_jsonb,
	ARRAY[i, NULL] AS a_ints, ARRAY[(i % 256 - 128)::"char"] AS a_chars, ARRAY[i % 2 = 0] AS a_bools,
	ARRAY[date '2000-01-01' + i] AS a_dates, ARRAY[int4send(i)] AS a_byteas, ARRAY['é' || i] AS a_texts,
	numrange(i, i + 1.5) AS a_range, int4multirange(int4range(-i, i)) AS a_multirange,
	(i, 'p')::pair AS a_record, (ARRAY['low', 'high'])[1 + i % 2]::mood AS a_enum,
	i::bit(12) AS sorted_bit, i::bit(12)::varbit AS sorted_varbit
FROM generate_series(1, 600) i;

CREATE TABLE kinds AS SELECT * FROM notes.kinds WHERE id % 2 = 0;

CREATE VIEW notes.keys AS
SELECT attname::text AS key, attname !~ '^sorted' AS is_hashed
FROM pg_attribute WHERE attrelid = 'public.kinds'::regclass AND attnum > 0;

DO $$
DECLARE
	k record;
BEGIN
	FOR k IN TABLE notes.keys LOOP
		IF k.is_hashed THEN
			EXECUTE format('CREATE INDEX %I ON kinds USING furrow (%I)', k.key || '_hashed', k.key);
		END IF;
		EXECUTE format('CREATE INDEX %I ON kinds USING furrow ((id / 400), %I)', k.key || '_sorted', k.key);
	END LOOP;
END
$$;

-- Each shape of index.

CREATE TABLE pages (id integer, site integer, url text, title text);
CREATE INDEX pages_covering ON pages USING furrow (id) INCLUDE (title) WITH (fillfactor = 50);
CREATE INDEX pages_deep ON pages USING furrow (site, title, id);
CREATE INDEX pages_pair ON pages USING furrow (site, id) WITH (hash_columns = 2);
CREATE INDEX pages_long ON pages USING furrow (url);
CREATE INDEX pages_bare ON pages USING furrow (url) WITH (store_keys = off);
CREATE INDEX pages_partial ON pages USING furrow (upper(title)) WHERE site = 1;
ALTER TABLE pages ADD CONSTRAINT pages_exclusive EXCLUDE USING furrow (url WITH =);

-- An option that waits for a REINDEX, so that the catalog and the file disagree.
CREATE INDEX pages_altered ON pages USING furrow (id, site);
ALTER INDEX pages_altered SET (hash_columns = 2);

CREATE TABLE users (email text);
DO $$
BEGIN
	IF current_setting('server_version_num')::integer >= 180000 THEN
		CREATE UNIQUE INDEX users_unique ON users USING furrow (email) NULLS NOT DISTINCT;
	END IF;
END
$$;

-- Such a key's hash comes from ICU, if the server has it.
DO $$
BEGIN
	CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
	CREATE INDEX users_loose ON users USING furrow (email COLLATE loose);
EXCEPTION WHEN feature_not_supported THEN
END
$$;

CREATE UNLOGGED TABLE fleeting AS SELECT generate_series(1, 1000) AS id;
CREATE INDEX ON fleeting USING furrow (id);

-- Tablets.

CREATE TABLE orders (id bigint, note text) PARTITION BY RANGE (furrow.hash_code(id));
SELECT furrow.create_tablets('orders', 3, unique_key => true);
INSERT INTO orders SELECT i, md5(i::text) FROM generate_series(1, 500) i;

CREATE TABLE lines (shop smallint, sku text, n integer) PARTITION BY RANGE (furrow.hash_code(shop, sku));
SELECT furrow.create_tablets('lines', 4);
CREATE INDEX ON lines USING furrow (shop, sku) WITH (hash_columns = 2);

-- Hash partitions, with a foreign key to them, and a null key.  The unique key is an index,
-- because pg_restore --clean fails on the constraint of any partitioned table.
CREATE TABLE customers (id bigint, name text) PARTITION BY HASH (id furrow.int8_tablet_ops);
CREATE UNIQUE INDEX ON customers (id);
SELECT furrow.create_tablets('customers', 4);
INSERT INTO customers SELECT i, md5(i::text) FROM generate_series(1, 500) i;

CREATE TABLE visits (code varchar(9), customer bigint REFERENCES customers (id))
	PARTITION BY HASH (code furrow.text_tablet_ops);
SELECT furrow.create_tablets('visits', 2);
INSERT INTO visits SELECT nullif(i, 1), i FROM generate_series(1, 300) i;

-- The constraint stops "pg_furrow run" half way.
CREATE TABLE backfill (id integer, visits integer DEFAULT 0,
	CONSTRAINT halt CHECK (visits = 0 OR furrow.hash_code(id) < 32768));
CREATE INDEX ON backfill USING furrow (id);
INSERT INTO backfill SELECT generate_series(1, 500);

-- Likewise a run by ranges of a key, and an import, whose folder is kept in notes.folder.
CREATE TABLE keyed (day date, id integer, visits integer DEFAULT 0, PRIMARY KEY (day, id),
	CONSTRAINT halt CHECK (visits = 0 OR day < '2000-01-04'));
INSERT INTO keyed SELECT date '2000-01-01' + i % 6, i FROM generate_series(1, 1000) i;
CREATE TABLE imported (day date, id integer, visits integer, CONSTRAINT halt CHECK (id < 1000));
CREATE TABLE notes.folder (name text PRIMARY KEY, content bytea);

SELECT furrow.create_queue('mail', slices => 6, max_attempts => 2, notify => true);
SELECT furrow.create_queue('Odd "name"');
GRANT INSERT ON furrow_queues.mail TO PUBLIC;
GRANT CREATE ON SCHEMA furrow_queues TO pg_monitor;

-- After a crash, all that follows has to come from the WAL.
CHECKPOINT;

INSERT INTO kinds SELECT * FROM notes.kinds WHERE id % 2 = 1;
INSERT INTO kinds (id) VALUES (0);
INSERT INTO users SELECT nullif(i, 1) || '@example.org' FROM generate_series(1, 500) i;
INSERT INTO lines SELECT nullif(i % 9, 0), 'é' || i, i FROM generate_series(1, 1000) i;
SELECT furrow.split_tablet('orders_00000_21845');
SELECT furrow.split_tablet('customers_00000_16384');

-- Splits, then free pages, and last entries that are marked dead.
INSERT INTO pages
SELECT i, i % 3, repeat(i || '/', CASE WHEN i % 50 = 0 THEN 900 ELSE 1 END), repeat(md5(i::text), 14)
FROM generate_series(1, 3000) i;
DELETE FROM pages WHERE site = 2;
VACUUM pages;
DELETE FROM pages WHERE id <= 100;
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SELECT count(url) FROM pages WHERE id = ANY (ARRAY(SELECT generate_series(1, 100)));
RESET enable_seqscan;
RESET enable_bitmapscan;

-- Ten jobs in each state, which their payloads name, and ten that are done.
SELECT furrow.send('mail', '"dead"') FROM generate_series(1, 10);
SELECT furrow.release('mail', ARRAY(SELECT receipt FROM furrow.claim('mail', 10)));
SELECT furrow.release('mail', ARRAY(SELECT receipt FROM furrow.claim('mail', 10)));
SELECT furrow.send('mail', '"leased"') FROM generate_series(1, 10);
CREATE TABLE notes.receipts AS SELECT receipt FROM furrow.claim('mail', 10, '1000 days');
SELECT furrow.send('mail', '"done"') FROM generate_series(1, 10);
SELECT furrow.ack('mail', ARRAY(SELECT receipt FROM furrow.claim('mail', 10)));
SELECT furrow.send('mail', '"delayed"', delay => '1000 days') FROM generate_series(1, 10);
SELECT furrow.send('mail', '"ready"', key => 'é' || i % 5) FROM generate_series(1, 10) i;

-- Format 2: a key with jobs that are done, failed and waiting, and a unique job of high priority.
SELECT furrow.create_queue('ledger', ordered => true, retry_delay => '0', history => '1000 days');
SELECT furrow.send('ledger', ARRAY['1', '2', '3'], key => 'é');
SELECT furrow.ack('ledger', ARRAY(SELECT receipt FROM furrow.claim('ledger')));
SELECT furrow.fail('ledger', ARRAY(SELECT receipt FROM furrow.claim('ledger')), 'no route');
SELECT furrow.send('ledger', '4', priority => 5, unique_key => 'once');

-- Facts as they are now, to be found again.

CREATE FUNCTION notes.observe() RETURNS TABLE (subject text, fact text) LANGUAGE plpgsql
SET search_path = public SET timezone = 'UTC' AS $$
BEGIN
	FOREACH subject IN ARRAY '{kinds, pages, users, orders, lines, customers, visits, furrow_queues.mail}'::text[] LOOP
		-- From 19, the text of an LSN has leading zeros after its slash.
		EXECUTE format('SELECT md5(string_agg(line, '''' ORDER BY line COLLATE "C"))
			FROM %s r, regexp_replace(r::text, '',0/0+(?=[0-9A-F])'', '',0/'') line', subject) INTO fact;
		RETURN NEXT;
	END LOOP;

	-- An enum's codes change in a restore.  Elsewhere, its index is the proof.
	FOR subject IN SELECT key FROM notes.keys WHERE is_hashed AND key <> 'a_enum' LOOP
		EXECUTE format('SELECT sum(furrow.hash_code(%I)::bigint * id) FROM kinds', subject) INTO fact;
		RETURN NEXT;
	END LOOP;

	RETURN QUERY SELECT tablet::text, concat_ws(' ', parent, start_hash_code, end_hash_code) FROM furrow.tablets;
	RETURN QUERY SELECT name, concat_ws(' ', slices, max_attempts, notify, ready, leased, delayed, dead)
		FROM furrow.queues;
END
$$;

CREATE TABLE notes.facts AS SELECT * FROM notes.observe();
ANALYZE kinds, pages;
