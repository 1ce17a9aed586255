# A scout takes no predicate lock.  Two transactions conflict over rows that a
# scan has read, and not over those that only its scout has passed.

setup { SET allow_in_place_tablespaces = on; }
setup { CREATE TABLESPACE regress_furrow_space LOCATION ''; }
setup
{
	CREATE TABLE t (id int, filler char(100)) WITH (autovacuum_enabled = off);
	INSERT INTO t SELECT i, '' FROM generate_series(1, 20000) i;
	CREATE INDEX ON t (id);
	CREATE TABLE other (n int);
}
# This leaves none of the table in the buffer pool.
setup { ALTER TABLE t SET TABLESPACE regress_furrow_space; SELECT furrow.reset_stats(); }
teardown { DROP TABLESPACE regress_furrow_space; }

session a
setup
{
	SET furrow.debug_force_prefetch = on;
	SET enable_seqscan = off;
	SET enable_bitmapscan = off;
	BEGIN ISOLATION LEVEL SERIALIZABLE;
}
step a_read { DECLARE c CURSOR FOR SELECT * FROM t ORDER BY id; MOVE 1000 IN c; CLOSE c; }
step a_write { INSERT INTO other VALUES (1); COMMIT; }

session b
setup { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_read { SELECT count(*) FROM other; }
step b_write_read_part { INSERT INTO t VALUES (500, ''); }
step b_write_scouted_part { INSERT INTO t VALUES (2000, ''); }
step b_commit { COMMIT; }
step scouted { SELECT blocks_wasted > 30 AS scout_passed_row_2000 FROM furrow.stats; }
teardown { DROP TABLE t, other; }

permutation a_read b_read b_write_read_part a_write b_commit scouted
permutation a_read b_read b_write_scouted_part a_write b_commit scouted
