-- What users build on the extension's objects, which an update must leave standing: a view and a
-- BEGIN ATOMIC function on each function and view, a column of each row type, and privileges that
-- differ from the script's wherever they can.

SET client_min_messages = warning;

CREATE SCHEMA dependents;
CREATE ROLE dependent;

DO $$
DECLARE
	member record;
BEGIN
	FOR member IN
		SELECT row_number() OVER () AS number, object.type, object.identity, relname,
			CASE
				WHEN relkind = 'v' THEN 'SELECT * FROM ' || object.identity
				WHEN prorettype <> 'trigger'::regtype AND 'internal'::regtype <> ALL (proargtypes) THEN
					format(
						CASE prorettype
							WHEN 'void'::regtype THEN 'SELECT FROM furrow.%I(%s)'
							ELSE 'SELECT * FROM furrow.%I(%s)'
						END,
						proname,
						(SELECT string_agg('NULL::' || replace(t::regtype::text, '"any"', 'integer'), ', ')
						 FROM unnest(proargtypes) t))
			END AS query
		FROM pg_depend d
			JOIN pg_extension e ON (e.tableoid, e.oid) = (refclassid, refobjid)
			CROSS JOIN pg_identify_object(classid, objid, 0) object
			LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)
			LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid)
		WHERE extname = 'pg_furrow' AND deptype = 'e'
	LOOP
		IF member.query IS NOT NULL THEN
			EXECUTE format('CREATE VIEW dependents.%I AS %s',
				member.number || ' ' || left(member.identity, 40), member.query);
			EXECUTE format('CREATE FUNCTION dependents.%I() RETURNS void BEGIN ATOMIC %s; END',
				member.number || ' ' || left(member.identity, 40), member.query);
		END IF;

		IF member.type = 'type' THEN
			EXECUTE format('CREATE TABLE dependents.%I (value %s)',
				member.number || ' ' || member.identity, member.identity);
		END IF;

		-- An array has the privileges of its elements.
		IF member.type IN ('function', 'schema', 'type', 'view') AND member.identity NOT LIKE '%]' THEN
			EXECUTE format('REVOKE ALL ON %1$s %2$s FROM PUBLIC; GRANT ALL ON %1$s %2$s TO dependent',
				replace(member.type, 'view', 'table'), member.identity);
		END IF;
	END LOOP;
END
$$;

GRANT SELECT (scans_helped) ON furrow.stats TO pg_monitor;
