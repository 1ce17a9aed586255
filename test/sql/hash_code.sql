-- Values that YugabyteDB has published.
SELECT furrow.hash_code('pending'::text) AS text, furrow.hash_code(1) AS one,
	furrow.hash_code('-2147483648'::int4) AS least, furrow.hash_code(1::float4) AS float,
	furrow.yb_hash_code(2) AS alias;

-- Arguments are joined with nothing between them, and a null adds nothing.
SELECT furrow.hash_code(NULL::int) AS nothing,
	furrow.hash_code('ab', 'c') = furrow.hash_code('a'::varchar, 'bc'::name) AS joined,
	furrow.hash_code(NULL::int, 1) = furrow.hash_code(1) AS skips_null,
	bool_and(furrow.hash_code(left(long, n), substr(long, n + 1)) = furrow.hash_code(long)) AS any_cut
FROM repeat('0123456789', 8) long, generate_series(0, 80) n;

-- Each of these is empty: the bytes of a value, which bytea passes on as they are.
SELECT * FROM (VALUES (0, '80'), (1, 'e114'), (1.00, 'e114'), (-1, '1eeb'), (100, 'e314'), (0.5, 'e064'),
	(0.05, 'de64'), (123.45, 'e3194564'), (-123.45, '1ce6ba9b'), (1e15, 'f01014'), (1e-17, 'cfef14'),
	(1e2047, 'f8080014'), ('NaN', '50'), ('Infinity', '4e'), ('-Infinity', '41')) v (number, bytes)
WHERE furrow.hash_code(number) <> furrow.hash_code(decode(bytes, 'hex'));

CREATE DOMAIN small AS int2;
CREATE TYPE mood AS ENUM ('low');
SELECT * FROM (VALUES
	(furrow.hash_code(true), '01'), (furrow.hash_code('A'::"char"), '41'),
	(furrow.hash_code((-2)::small), 'fffe'), (furrow.hash_code(258::int8), '0000000000000102'),
	(furrow.hash_code('pg_class'::regclass), '000004eb'), (furrow.hash_code('1/2'::pg_lsn), '0000000100000002'),
	(furrow.hash_code('-0'::float8), '0000000000000000'), (furrow.hash_code('-0'::float4), '00000000'),
	(furrow.hash_code(-'NaN'::float4), '7fc00000'), (furrow.hash_code(-'NaN'::float8), '7ff8000000000000'),
	(furrow.hash_code(E' a\t \n'::char(9)), '2061'), (furrow.hash_code('a '::varchar), '6120'),
	(furrow.hash_code(date '2000-01-03'), '00000002'), (furrow.hash_code(time '00:00:01'), '00000000000f4240'),
	(furrow.hash_code(timestamptz '2000-01-01 01:00:01+01'), '00000000000f4240'),
	(furrow.hash_code(uuid '00010203-0405-0607-0809-0a0b0c0d0e0f'), '000102030405060708090a0b0c0d0e0f'),
	(furrow.hash_code('low'::mood),
		(SELECT lpad(to_hex(oid::int8), 8, '0') FROM pg_enum WHERE enumlabel = 'low')),
	(furrow.hash_code(interval '1 day'), lpad(to_hex(interval_hash_extended('24 hours', 0)), 16, '0'))
) v (code, bytes)
WHERE code <> furrow.hash_code(decode(bytes, 'hex'));

SELECT furrow.hash_code(point '1,2');

SELECT * FROM furrow.slices(6);
SELECT count(*), min(end_hash_code - start_hash_code), max(end_hash_code) FROM furrow.slices(65535);
SELECT * FROM furrow.slices(0);
SELECT * FROM furrow.slices(65537);
SELECT * FROM furrow.slices(NULL);
