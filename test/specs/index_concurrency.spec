# Serializable conflicts, rechecks of a slice after an update, and concurrent builds.

setup
{
	CREATE TABLE lines (shop int, sku text, n int);
	INSERT INTO lines SELECT i % 10, i, 0 FROM generate_series(1, 5000) i;
	CREATE INDEX by_line ON lines USING furrow (shop, sku) WITH (hash_columns = 2);
	ANALYZE lines;
}
teardown { DROP TABLE lines; }

session a
setup { SET enable_seqscan = off; SET enable_bitmapscan = off; }
step a_serial { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT n FROM lines WHERE shop = 1 AND sku = 'a'; }
step a_insert_b { INSERT INTO lines VALUES (2, 'b', 0); COMMIT; }
step a_insert_elsewhere { INSERT INTO lines VALUES (3, 'c', 0); COMMIT; }
step a_lock_slice
{
	SELECT count(*) FROM (SELECT FROM lines WHERE furrow.hash_code(shop, sku) < 1024 FOR UPDATE) s;
}
step a_reindex { REINDEX INDEX CONCURRENTLY by_line; }
step a_check { SELECT furrow.check_index('by_line'); }

session b
setup { SET enable_seqscan = off; SET enable_bitmapscan = off; }
step b_serial { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT n FROM lines WHERE shop = 2 AND sku = 'b'; }
step b_split { INSERT INTO lines SELECT 1, 'a', i FROM generate_series(1, 900) i; }
step b_touch { BEGIN; UPDATE lines SET n = 1 WHERE furrow.hash_code(shop, sku) < 1024; }
step b_move_out { BEGIN; UPDATE lines SET sku = 'x' WHERE furrow.hash_code(shop, sku) < 512; }
step b_commit { COMMIT; }

permutation a_serial b_serial b_split a_insert_b b_commit
permutation a_serial b_serial b_split a_insert_elsewhere b_commit
permutation b_touch a_lock_slice b_commit
permutation b_move_out a_lock_slice b_commit a_lock_slice
permutation b_touch a_reindex b_split b_commit a_check
