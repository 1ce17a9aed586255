# A scan that is paused with its scout ahead holds up nobody, and survives the
# splitting and deletion of the leaves that the scout has seen.

setup { SET allow_in_place_tablespaces = on; }
setup { CREATE TABLESPACE regress_furrow_space LOCATION ''; }
setup
{
	CREATE TABLE t (id int, filler char(400)) WITH (autovacuum_enabled = off);
	INSERT INTO t SELECT i * 10, '' FROM generate_series(1, 8000) i;
	CREATE INDEX ON t (id);
	DELETE FROM t WHERE id BETWEEN 5000 AND 20000;
}
# This leaves none of the table in the buffer pool.
setup { ALTER TABLE t SET TABLESPACE regress_furrow_space; SELECT furrow.reset_stats(); }
teardown { DROP TABLESPACE regress_furrow_space; }

session reader
setup
{
	SET furrow.debug_force_prefetch = on;
	SET enable_seqscan = off;
	SET enable_bitmapscan = off;
}
step begin_scan
{
	BEGIN;
	DECLARE c SCROLL CURSOR FOR SELECT id, length(filler) FROM t ORDER BY id;
	FETCH 2 FROM c;
}
step go_on { MOVE 495 IN c; FETCH 4 FROM c; MOVE ALL IN c; FETCH BACKWARD 1 FROM c; }
step go_back { MOVE BACKWARD 6496 IN c; FETCH BACKWARD ALL FROM c; COMMIT; }
step lock_rows
{
	SELECT count(*), sum(id) FROM (SELECT id FROM t WHERE id < 4000 ORDER BY id FOR UPDATE) s;
}

session writer
step split { INSERT INTO t SELECT i * 10 + 1, '' FROM generate_series(1, 3000) i; }
step vacuum { VACUUM t; }
step move_row { BEGIN; UPDATE t SET id = 90000 WHERE id = 3000; }
step commit { COMMIT; }
step engaged { SELECT blocks_used > 10 AS engaged FROM furrow.stats; }
teardown { DROP TABLE t; }

permutation begin_scan vacuum split go_on go_back engaged
permutation move_row lock_rows commit engaged
