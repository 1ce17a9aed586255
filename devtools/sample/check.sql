-- What store.sql made is whole, and still works.  This changes it, and so runs only once.

SET plpgsql.check_asserts = on;
SET jit = off;

CREATE FUNCTION pg_temp.plan(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	plan json;
BEGIN
	EXECUTE 'EXPLAIN (FORMAT JSON) ' || query INTO plan;
	RETURN plan;
END
$$;

CREATE PROCEDURE pg_temp.refused(statement text, code text) LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE statement;
	ASSERT false, 'this was accepted: ' || statement;
EXCEPTION WHEN OTHERS THEN
	ASSERT sqlstate = code, sqlerrm;
END
$$;

CREATE PROCEDURE pg_temp.check_indexes() LANGUAGE plpgsql AS $$
BEGIN
	ASSERT (SELECT count(furrow.check_index(c.oid)) FROM pg_class c JOIN pg_am am ON am.oid = relam
		WHERE amname = 'furrow' AND relkind = 'i') >= 98, 'indexes are missing';
END
$$;

DO $$
DECLARE
	changed text := (SELECT string_agg(subject, ', ') FROM notes.facts was FULL JOIN notes.observe() now
		USING (subject) WHERE was.fact IS DISTINCT FROM now.fact);
BEGIN
	ASSERT changed IS NULL, 'these have changed: ' || changed;
END
$$;

CALL pg_temp.check_indexes();

-- The planner takes each kind of key to its indexes, which find what the table has.
DO $$
DECLARE
	k record;
	query text;
	by_index bigint;
	by_table bigint;
BEGIN
	FOR k IN
		SELECT key, key || suffix AS index, condition FROM notes.keys, (VALUES
			('_hashed', '%1$I = (SELECT %1$I FROM kinds WHERE id = 77)'),
			('_sorted', 'id / 400 = 0 AND %1$I >= (SELECT %1$I FROM kinds WHERE id = 77)')) AS c (suffix, condition)
		WHERE is_hashed OR suffix = '_sorted'
	LOOP
		query := format('SELECT sum(id) FROM kinds WHERE ' || k.condition, k.key);
		SET LOCAL enable_seqscan = off;
		SET LOCAL enable_indexscan = on;
		SET LOCAL enable_bitmapscan = off;
		ASSERT pg_temp.plan(query) ~ format('"Index Cond": "[^"]*%s', k.key), k.index || ' is not used';
		EXECUTE query INTO by_index;
		SET LOCAL enable_seqscan = on;
		SET LOCAL enable_indexscan = off;
		EXECUTE query INTO by_table;
		ASSERT by_index = by_table, k.index || ' finds other rows';
	END LOOP;
END
$$;

DO $$
BEGIN
	SET LOCAL enable_seqscan = off;
	ASSERT pg_temp.plan('SELECT FROM pages WHERE furrow.hash_code(id) < 900') ~ 'furrow.#<', 'no slice';
	ASSERT (SELECT id FROM pages WHERE url = repeat('150/', 900)) = 150, 'a long key is lost';

	CALL pg_temp.refused($s$INSERT INTO pages (url) VALUES (repeat('150/', 900))$s$, '23P01');
	IF current_setting('server_version_num')::integer >= 180000 THEN
		CREATE UNIQUE INDEX users_later ON users USING furrow (email);
		CALL pg_temp.refused($s$INSERT INTO users VALUES ('7@example.org')$s$, '23505');
		INSERT INTO users VALUES ('7@example.org') ON CONFLICT (email) DO NOTHING;
		ASSERT NOT found, 'an upsert missed its row';
		IF to_regclass('users_unique') IS NOT NULL THEN
			CALL pg_temp.refused('INSERT INTO users VALUES (NULL)', '23505');
		END IF;
	END IF;
END
$$;

INSERT INTO pages SELECT -id, site, '-' || url, title FROM pages WHERE id < 1000;
DELETE FROM pages WHERE id > 2000;
VACUUM pages;
REINDEX INDEX pages_altered;
INSERT INTO kinds SELECT * FROM kinds WHERE id <= 50;
INSERT INTO fleeting VALUES (0);

-- Tablets.
DO $$
BEGIN
	ASSERT NOT EXISTS (
		SELECT FROM (
			SELECT tableoid, furrow.hash_code(id) FROM orders
			UNION ALL SELECT tableoid, furrow.hash_code(shop, sku) FROM lines
			UNION ALL SELECT tableoid, furrow.hash_code(id) FROM customers
			UNION ALL SELECT tableoid, furrow.hash_code(code) FROM visits) AS r (tablet, code)
		JOIN furrow.tablets USING (tablet) WHERE code < start_hash_code OR code >= end_hash_code),
		'a row is in the wrong tablet';
	ASSERT regexp_count(pg_temp.plan('SELECT FROM orders WHERE id = 7'), 'Relation Name') = 1, 'no pruning';

	PERFORM furrow.split_tablet('orders_00000_10922'), furrow.split_tablet('lines_00000_16384');
	INSERT INTO orders SELECT generate_series(1, 600) ON CONFLICT DO NOTHING;
	ASSERT (SELECT count(*) FROM orders) = 600, 'keys are not unique';
	ASSERT (SELECT count(*) FROM lines) = 1000, 'a split lost rows';

	ASSERT regexp_count(pg_temp.plan('SELECT FROM customers WHERE id = 7'), 'Relation Name') = 1, 'no pruning';
	PERFORM furrow.split_tablet('customers_00000_08192'), furrow.split_tablet('visits_00000_32768');
	INSERT INTO customers SELECT generate_series(1, 600) ON CONFLICT (id) DO UPDATE SET name = 'again';
	ASSERT (SELECT count(*) FROM customers WHERE name = 'again') = 500, 'an upsert missed its row';
	CALL pg_temp.refused('DELETE FROM customers WHERE furrow.hash_code(id) < 4096', '23503');
	CALL pg_temp.refused($s$INSERT INTO visits VALUES ('x', 601)$s$, '23503');
END
$$;

CALL pg_temp.check_indexes();

-- Queues.  A claim warns if it has no marks, and the caller takes a warning for a failure.
CREATE TEMP TABLE claimed AS SELECT * FROM furrow.claim('mail', 100, '1 day');

DO $$
DECLARE
	last_id bigint := (SELECT max(id) FROM furrow_queues.mail);
BEGIN
	ASSERT ARRAY(SELECT payload #>> '{}' FROM claimed) = array_fill('ready'::text, '{10}'), 'wrong jobs';
	ASSERT furrow.ack('mail', ARRAY(SELECT receipt FROM claimed)) = 10, 'new receipts fail';
	ASSERT furrow.extend('mail', ARRAY(TABLE notes.receipts)) = 10, 'old receipts fail';
	ASSERT furrow.release('mail', ARRAY(TABLE notes.receipts)) = 10, 'old receipts fail';
	ASSERT furrow.resend('mail', ARRAY(SELECT id FROM furrow.dead_jobs('mail'))) = 10, 'dead jobs are lost';
	FOR i IN 1..5 LOOP
		ASSERT furrow.send('mail', '"new"', key => 'é' || i % 5) > last_id, 'an id is used again';
	END LOOP;
	ASSERT has_table_privilege('public', 'furrow_queues.mail', 'INSERT')
		AND has_schema_privilege('pg_monitor', 'furrow_queues', 'CREATE'), 'a grant is lost';
END
$$;

-- This lies behind every mark, so only the trigger can make it known.
INSERT INTO furrow_queues.mail (payload, due_at) VALUES ('"by hand"', '2000-01-01');

DO $$
BEGIN
	ASSERT (SELECT count(*) FROM furrow.claim('mail', 100)) = 26, 'jobs are stranded';
END
$$;

DO $$
BEGIN
	ASSERT furrow.send('ledger', '5', unique_key => 'once') = 4, 'a unique key is lost';
	ASSERT ARRAY(SELECT id FROM furrow.jobs('ledger', 'done')) = '{1}', 'the history is lost';
	ASSERT ARRAY(SELECT id FROM furrow.jobs('ledger') WHERE last_error = 'no route') = '{2}', 'an error is lost';
	ASSERT ARRAY(SELECT id FROM furrow.claim('ledger', 100)) = '{4, 2}', 'the order is lost';
END
$$;
