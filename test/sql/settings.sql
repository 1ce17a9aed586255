-- Settings, and who may read and reset the statistics.
SELECT name, boot_val, min_val, max_val, context
FROM pg_settings WHERE name ~ '^furrow\..*prefetch' ORDER BY name COLLATE "C";

\set VERBOSITY sqlstate
SET furrow.prefetch_depth = -1;
SET furrow.prefetch_depth = 1025;
SET furrow.prefetch = sometimes;
SET furrow.prefetsh = on;
\set VERBOSITY default

CREATE ROLE regress_furrow_reader;
SET ROLE regress_furrow_reader;
SET furrow.prefetch = off;
SELECT blocks_requested >= 0 AS readable FROM furrow.stats;
SELECT furrow.reset_stats();
RESET ROLE;
DROP ROLE regress_furrow_reader;

SELECT stats_reset AS before FROM furrow.stats \gset
SELECT furrow.reset_stats();
SELECT scans_helped, blocks_requested, blocks_used, blocks_wasted, stats_reset > :'before' AS moved
FROM furrow.stats;

-- The extension does not adopt a schema that someone else has made.
\set VERBOSITY terse
BEGIN;
DROP EXTENSION pg_furrow;
CREATE SCHEMA furrow;
CREATE EXTENSION pg_furrow;
ROLLBACK;
