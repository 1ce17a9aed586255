\echo Use "CREATE EXTENSION pg_furrow" to load this file. \quit

CREATE SCHEMA furrow;
GRANT USAGE ON SCHEMA furrow TO PUBLIC;
