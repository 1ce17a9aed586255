-- A wholesaler's database with the shape, the ratios and the distributions of TPC-H's, for reports.sql.
-- Seeded, so every load has the same rows.  Each table is filled in the order of its key.
\set scale 0.1
SELECT (10000 * :scale)::int AS suppliers, (200000 * :scale)::int AS parts, (150000 * :scale)::int AS customers,
       (1500000 * :scale)::int AS orders, (1000 * :scale)::int AS clerks \gset
SELECT setseed(0.22);

CREATE TABLE region (id int NOT NULL, name char(25) NOT NULL, remark varchar(152) NOT NULL);
CREATE TABLE nation (id int NOT NULL, name char(25) NOT NULL, region_id int NOT NULL, remark varchar(152) NOT NULL);
CREATE TABLE supplier (
    id int NOT NULL, name char(25) NOT NULL, address varchar(40) NOT NULL, nation_id int NOT NULL,
    phone char(15) NOT NULL, balance numeric(15, 2) NOT NULL, remark varchar(101) NOT NULL);
CREATE TABLE customer (
    id int NOT NULL, name varchar(25) NOT NULL, address varchar(40) NOT NULL, nation_id int NOT NULL,
    phone char(15) NOT NULL, balance numeric(15, 2) NOT NULL, segment char(10) NOT NULL, remark varchar(117) NOT NULL);
CREATE TABLE part (
    id int NOT NULL, name varchar(55) NOT NULL, maker char(25) NOT NULL, brand char(10) NOT NULL, type varchar(25) NOT NULL,
    size int NOT NULL, container char(10) NOT NULL, price numeric(15, 2) NOT NULL, remark varchar(23) NOT NULL);
CREATE TABLE partsupp (
    part_id int NOT NULL, supplier_id int NOT NULL, available int NOT NULL, cost numeric(15, 2) NOT NULL,
    remark varchar(199) NOT NULL);
CREATE TABLE orders (
    id int NOT NULL, customer_id int NOT NULL, status char(1) NOT NULL, total numeric(15, 2) NOT NULL, placed date NOT NULL,
    priority char(15) NOT NULL, clerk char(15) NOT NULL, ship_priority int NOT NULL, remark varchar(79) NOT NULL);
CREATE TABLE lineitem (
    order_id int NOT NULL, part_id int NOT NULL, supplier_id int NOT NULL, line_no int NOT NULL,
    quantity numeric(15, 2) NOT NULL, amount numeric(15, 2) NOT NULL, discount numeric(15, 2) NOT NULL, tax numeric(15, 2) NOT NULL,
    return_flag char(1) NOT NULL, status char(1) NOT NULL, shipped date NOT NULL, promised date NOT NULL, received date NOT NULL,
    instruction char(25) NOT NULL, mode char(10) NOT NULL, remark varchar(44) NOT NULL);

-- Every random choice is uniform, and includes both bounds.
CREATE FUNCTION pg_temp.draw(low int, high int) RETURNS int LANGUAGE sql
RETURN low + floor(random() * (high - low + 1))::int;

CREATE FUNCTION pg_temp.one_of(VARIADIC choices text[]) RETURNS text LANGUAGE sql
RETURN choices[pg_temp.draw(1, cardinality(choices))];

-- Free text is cut out of one long string of words, which is a bytea because that needs no counting of characters.
SELECT convert_to(string_agg(pg_temp.one_of(
    'crate', 'arrives', 'before', 'noon', 'driver', 'signs', 'for', 'the', 'pallet', 'at', 'gate', 'seven', 'invoice',
    'follows', 'by', 'post', 'keep', 'dry', 'and', 'upright', 'spare', 'labels', 'inside', 'call', 'reception'), ' '), 'UTF8') AS words
FROM generate_series(1, 20000) \gset
CREATE FUNCTION pg_temp.filler(shortest int, longest int) RETURNS text LANGUAGE sql
RETURN encode(substr(:'words'::bytea, pg_temp.draw(1, 100000), pg_temp.draw(shortest, longest)), 'escape');

-- The country code is the nation's number plus 10.
CREATE FUNCTION pg_temp.phone(nation int) RETURNS text LANGUAGE sql
RETURN concat_ws('-', nation + 10, pg_temp.draw(100, 999), pg_temp.draw(100, 999), pg_temp.draw(1000, 9999));

CREATE FUNCTION pg_temp.price_of(part int) RETURNS numeric LANGUAGE sql IMMUTABLE
RETURN 900 + part % 1000 + part / 10 % 20001 * 0.01;

-- A part has four suppliers, numbered from 0, whose keys lie about a quarter of the range apart.
CREATE FUNCTION pg_temp.supplier_of(part int, nth int) RETURNS int LANGUAGE sql IMMUTABLE
RETURN 1 + (part + nth * (:suppliers / 4 + (part - 1) / :suppliers)) % :suppliers;

INSERT INTO region
SELECT n - 1, name, pg_temp.filler(31, 115)
FROM unnest(ARRAY['AFRICA', 'AMERICA', 'ASIA', 'EUROPE', 'MIDDLE EAST']) WITH ORDINALITY r (name, n);

INSERT INTO nation
SELECT n - 1, name, region, pg_temp.filler(31, 114)
FROM unnest(
    ARRAY['ALGERIA', 'ARGENTINA', 'BRAZIL', 'CANADA', 'EGYPT', 'ETHIOPIA', 'FRANCE', 'GERMANY', 'INDIA', 'INDONESIA',
          'IRAN', 'IRAQ', 'JAPAN', 'JORDAN', 'KENYA', 'MOROCCO', 'MOZAMBIQUE', 'PERU', 'CHINA', 'ROMANIA',
          'SAUDI ARABIA', 'VIETNAM', 'RUSSIA', 'UNITED KINGDOM', 'UNITED STATES'],
    ARRAY[0, 1, 1, 1, 4, 0, 3, 3, 2, 2, 4, 4, 2, 4, 0, 0, 0, 1, 2, 3, 4, 2, 3, 3, 1]) WITH ORDINALITY r (name, region, n);

-- Customers have complained of one supplier in 2,000.
INSERT INTO supplier
SELECT id, 'Supplier#' || lpad(id::text, 9, '0'), pg_temp.filler(10, 40), nation, pg_temp.phone(nation),
       pg_temp.draw(-99999, 999999) * 0.01,
       CASE WHEN id % 2000 = 500 THEN 'Customer ' || pg_temp.filler(5, 80) || ' Complaints' ELSE pg_temp.filler(25, 100) END
FROM (SELECT id, pg_temp.draw(0, 24) AS nation FROM generate_series(1, :suppliers) id) s;

INSERT INTO customer
SELECT id, 'Customer#' || lpad(id::text, 9, '0'), pg_temp.filler(10, 40), nation, pg_temp.phone(nation),
       pg_temp.draw(-99999, 999999) * 0.01,
       pg_temp.one_of('AUTOMOBILE', 'BUILDING', 'FURNITURE', 'HOUSEHOLD', 'MACHINERY'), pg_temp.filler(29, 116)
FROM (SELECT id, pg_temp.draw(0, 24) AS nation FROM generate_series(1, :customers) id) c;

-- A part's name is five different words out of 92.  The reports look for only two of them.
CREATE FUNCTION pg_temp.part_name() RETURNS text LANGUAGE sql
RETURN array_to_string(ARRAY(
    SELECT word FROM unnest(ARRAY['green', 'forest'] || ARRAY(SELECT left(md5(n::text), 4 + n % 5) FROM generate_series(1, 90) n)) word
    ORDER BY random() LIMIT 5), ' ');

INSERT INTO part
SELECT id, pg_temp.part_name(), 'Manufacturer#' || maker, 'Brand#' || maker || pg_temp.draw(1, 5),
       concat_ws(' ', pg_temp.one_of('ECONOMY', 'LARGE', 'MEDIUM', 'PROMO', 'SMALL', 'STANDARD'),
                      pg_temp.one_of('ANODIZED', 'BRUSHED', 'BURNISHED', 'PLATED', 'POLISHED'),
                      pg_temp.one_of('BRASS', 'COPPER', 'NICKEL', 'STEEL', 'TIN')),
       pg_temp.draw(1, 50),
       concat_ws(' ', pg_temp.one_of('JUMBO', 'LG', 'MED', 'SM', 'WRAP'),
                      pg_temp.one_of('BAG', 'BOX', 'CAN', 'CASE', 'DRUM', 'JAR', 'PACK', 'PKG')),
       pg_temp.price_of(id), pg_temp.filler(5, 22)
FROM (SELECT id, pg_temp.draw(1, 5) AS maker FROM generate_series(1, :parts) id) p;

INSERT INTO partsupp
SELECT part, pg_temp.supplier_of(part, nth), pg_temp.draw(1, 9999), pg_temp.draw(100, 100000) * 0.01, pg_temp.filler(49, 198)
FROM (SELECT 1 + n / 4 AS part, n % 4 AS nth FROM generate_series(0, 4 * :parts - 1) n) ps;

-- Orders use 8 keys of every 32, and their dates have nothing to do with their keys.
CREATE TEMP TABLE drafts AS
SELECT n / 8 * 32 + n % 8 AS id, date '1992-01-01' + pg_temp.draw(0, date '1998-08-02' - date '1992-01-01') AS placed,
       pg_temp.draw(1, 7) AS lines
FROM generate_series(1, :orders) n;

-- The data is as it stood on this day.
\set today 1995-06-17

INSERT INTO lineitem
SELECT id, part, pg_temp.supplier_of(part, pg_temp.draw(0, 3)), line_no, quantity, quantity * pg_temp.price_of(part),
       pg_temp.draw(0, 10) * 0.01, pg_temp.draw(0, 8) * 0.01,
       CASE WHEN shipped + transit > :'today' THEN 'N' ELSE pg_temp.one_of('A', 'R') END,
       CASE WHEN shipped > :'today' THEN 'O' ELSE 'F' END,
       shipped, placed + pg_temp.draw(30, 90), shipped + transit,
       pg_temp.one_of('COLLECT COD', 'DELIVER IN PERSON', 'NONE', 'TAKE BACK RETURN'),
       pg_temp.one_of('AIR', 'FOB', 'MAIL', 'RAIL', 'REG AIR', 'SHIP', 'TRUCK'), pg_temp.filler(10, 43)
FROM (SELECT id, placed, line_no, pg_temp.draw(1, :parts) AS part, pg_temp.draw(1, 50) AS quantity,
             placed + pg_temp.draw(1, 121) AS shipped, pg_temp.draw(1, 30) AS transit
      FROM drafts, generate_series(1, lines) line_no ORDER BY id, line_no) l;

-- A customer whose key is a multiple of 3 never orders.  One order in 100 mentions special requests.
INSERT INTO orders
SELECT id, 3 * pg_temp.draw(0, :customers / 3 - 1) + pg_temp.draw(1, 2), status, total, placed,
       pg_temp.one_of('1-URGENT', '2-HIGH', '3-MEDIUM', '4-NOT SPECIFIED', '5-LOW'),
       'Clerk#' || lpad(pg_temp.draw(1, :clerks)::text, 9, '0'), 0,
       CASE WHEN random() < 0.01 THEN pg_temp.filler(1, 30) || ' special requests ' || pg_temp.filler(1, 30) ELSE pg_temp.filler(19, 78) END
FROM drafts
JOIN (SELECT order_id AS id, CASE WHEN min(status) = max(status) THEN min(status) ELSE 'P' END AS status,
             sum(amount * (1 - discount) * (1 + tax)) AS total
      FROM lineitem GROUP BY order_id) l USING (id)
ORDER BY id;
DROP TABLE drafts;

ALTER TABLE region ADD PRIMARY KEY (id);
ALTER TABLE nation ADD PRIMARY KEY (id), ADD FOREIGN KEY (region_id) REFERENCES region;
ALTER TABLE supplier ADD PRIMARY KEY (id), ADD FOREIGN KEY (nation_id) REFERENCES nation;
ALTER TABLE customer ADD PRIMARY KEY (id), ADD FOREIGN KEY (nation_id) REFERENCES nation;
ALTER TABLE part ADD PRIMARY KEY (id);
ALTER TABLE partsupp ADD PRIMARY KEY (part_id, supplier_id),
    ADD FOREIGN KEY (part_id) REFERENCES part, ADD FOREIGN KEY (supplier_id) REFERENCES supplier;
ALTER TABLE orders ADD PRIMARY KEY (id), ADD FOREIGN KEY (customer_id) REFERENCES customer;
ALTER TABLE lineitem ADD PRIMARY KEY (order_id, line_no), ADD FOREIGN KEY (order_id) REFERENCES orders,
    ADD FOREIGN KEY (part_id) REFERENCES part, ADD FOREIGN KEY (supplier_id) REFERENCES supplier,
    ADD FOREIGN KEY (part_id, supplier_id) REFERENCES partsupp;

-- One index for each foreign key, even where another index begins with the same column.
CREATE INDEX ON nation (region_id);
CREATE INDEX ON supplier (nation_id);
CREATE INDEX ON customer (nation_id);
CREATE INDEX ON partsupp (part_id);
CREATE INDEX ON partsupp (supplier_id);
CREATE INDEX ON orders (customer_id);
CREATE INDEX ON lineitem (order_id);
CREATE INDEX ON lineitem (part_id);
CREATE INDEX ON lineitem (supplier_id);
CREATE INDEX ON lineitem (part_id, supplier_id);

VACUUM (FREEZE, ANALYZE);
