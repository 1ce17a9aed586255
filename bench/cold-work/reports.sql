/* Reports with the shapes of TPC-H's 22 queries and their validation parameters.  They run on reports-schema.sql. */

-- q01-pricing-summary
SELECT return_flag, status, sum(quantity), sum(amount), sum(amount * (1 - discount)), sum(amount * (1 - discount) * (1 + tax)),
       avg(quantity), avg(amount), avg(discount), count(*)
FROM lineitem
WHERE shipped <= date '1998-12-01' - 90
GROUP BY return_flag, status ORDER BY return_flag, status;

-- q02-cheapest-supplier
SELECT s.balance, s.name, n.name, p.id, p.maker, s.address, s.phone, s.remark
FROM part p
JOIN partsupp ps ON ps.part_id = p.id
JOIN supplier s ON s.id = ps.supplier_id
JOIN nation n ON n.id = s.nation_id
JOIN region r ON r.id = n.region_id
WHERE p.size = 15 AND p.type LIKE '%BRASS' AND r.name = 'EUROPE'
  AND ps.cost = (SELECT min(offer.cost)
                 FROM partsupp offer
                 JOIN supplier rival ON rival.id = offer.supplier_id
                 JOIN nation rn ON rn.id = rival.nation_id
                 JOIN region rr ON rr.id = rn.region_id
                 WHERE offer.part_id = p.id AND rr.name = 'EUROPE')
ORDER BY s.balance DESC, n.name, s.name, p.id LIMIT 100;

-- q03-unshipped-orders
SELECT l.order_id, sum(l.amount * (1 - l.discount)) AS revenue, o.placed, o.ship_priority
FROM customer c
JOIN orders o ON o.customer_id = c.id
JOIN lineitem l ON l.order_id = o.id
WHERE c.segment = 'BUILDING' AND o.placed < '1995-03-15' AND l.shipped > '1995-03-15'
GROUP BY l.order_id, o.placed, o.ship_priority ORDER BY revenue DESC, o.placed LIMIT 10;

-- q04-late-orders-by-priority
SELECT o.priority, count(*)
FROM orders o
WHERE o.placed >= '1993-07-01' AND o.placed < '1993-10-01'
  AND EXISTS (SELECT FROM lineitem l WHERE l.order_id = o.id AND l.received > l.promised)
GROUP BY o.priority ORDER BY o.priority;

-- q05-domestic-revenue
SELECT n.name, sum(l.amount * (1 - l.discount)) AS revenue
FROM customer c
JOIN orders o ON o.customer_id = c.id
JOIN lineitem l ON l.order_id = o.id
JOIN supplier s ON s.id = l.supplier_id AND s.nation_id = c.nation_id
JOIN nation n ON n.id = s.nation_id
JOIN region r ON r.id = n.region_id
WHERE r.name = 'ASIA' AND o.placed >= '1994-01-01' AND o.placed < '1995-01-01'
GROUP BY n.name ORDER BY revenue DESC;

-- q06-cost-of-discounts
SELECT sum(amount * discount)
FROM lineitem
WHERE shipped >= '1994-01-01' AND shipped < '1995-01-01' AND discount BETWEEN 0.05 AND 0.07 AND quantity < 24;

-- q07-trade-between-nations
SELECT seller.name, buyer.name, extract(year FROM l.shipped) AS year, sum(l.amount * (1 - l.discount))
FROM supplier s
JOIN lineitem l ON l.supplier_id = s.id
JOIN orders o ON o.id = l.order_id
JOIN customer c ON c.id = o.customer_id
JOIN nation seller ON seller.id = s.nation_id
JOIN nation buyer ON buyer.id = c.nation_id
WHERE (seller.name = 'FRANCE' AND buyer.name = 'GERMANY' OR seller.name = 'GERMANY' AND buyer.name = 'FRANCE')
  AND l.shipped BETWEEN '1995-01-01' AND '1996-12-31'
GROUP BY 1, 2, 3 ORDER BY 1, 2, 3;

-- q08-market-share
SELECT extract(year FROM o.placed) AS year,
       sum(CASE WHEN seller.name = 'BRAZIL' THEN l.amount * (1 - l.discount) ELSE 0 END) / sum(l.amount * (1 - l.discount))
FROM part p
JOIN lineitem l ON l.part_id = p.id
JOIN supplier s ON s.id = l.supplier_id
JOIN orders o ON o.id = l.order_id
JOIN customer c ON c.id = o.customer_id
JOIN nation buyer ON buyer.id = c.nation_id
JOIN nation seller ON seller.id = s.nation_id
JOIN region r ON r.id = buyer.region_id
WHERE r.name = 'AMERICA' AND p.type = 'ECONOMY ANODIZED STEEL' AND o.placed BETWEEN '1995-01-01' AND '1996-12-31'
GROUP BY year ORDER BY year;

-- q09-profit-by-nation
SELECT n.name, extract(year FROM o.placed) AS year, sum(l.amount * (1 - l.discount) - ps.cost * l.quantity)
FROM part p
JOIN lineitem l ON l.part_id = p.id
JOIN supplier s ON s.id = l.supplier_id
JOIN partsupp ps ON ps.part_id = l.part_id AND ps.supplier_id = l.supplier_id
JOIN orders o ON o.id = l.order_id
JOIN nation n ON n.id = s.nation_id
WHERE p.name LIKE '%green%'
GROUP BY n.name, year ORDER BY n.name, year DESC;

-- q10-returns-by-customer
SELECT c.id, c.name, sum(l.amount * (1 - l.discount)) AS lost, c.balance, n.name, c.address, c.phone, c.remark
FROM customer c
JOIN orders o ON o.customer_id = c.id
JOIN lineitem l ON l.order_id = o.id
JOIN nation n ON n.id = c.nation_id
WHERE o.placed >= '1993-10-01' AND o.placed < '1994-01-01' AND l.return_flag = 'R'
GROUP BY c.id, n.name ORDER BY lost DESC LIMIT 20;

-- q11-valuable-stock
/* The share is 0.0001 divided by the scale factor. */
SELECT ps.part_id, sum(ps.cost * ps.available) AS worth
FROM partsupp ps
JOIN supplier s ON s.id = ps.supplier_id
JOIN nation n ON n.id = s.nation_id
WHERE n.name = 'GERMANY'
GROUP BY ps.part_id
HAVING sum(ps.cost * ps.available) > (SELECT 0.001 * sum(stock.cost * stock.available)
                                      FROM partsupp stock
                                      JOIN supplier holder ON holder.id = stock.supplier_id
                                      JOIN nation home ON home.id = holder.nation_id
                                      WHERE home.name = 'GERMANY')
ORDER BY worth DESC;

-- q12-late-lines-by-mode
SELECT l.mode, count(*) FILTER (WHERE o.priority IN ('1-URGENT', '2-HIGH')),
       count(*) FILTER (WHERE o.priority NOT IN ('1-URGENT', '2-HIGH'))
FROM orders o
JOIN lineitem l ON l.order_id = o.id
WHERE l.mode IN ('MAIL', 'SHIP') AND l.shipped < l.promised AND l.promised < l.received
  AND l.received >= '1994-01-01' AND l.received < '1995-01-01'
GROUP BY l.mode ORDER BY l.mode;

-- q13-orders-per-customer
SELECT order_count, count(*) AS customers
FROM (SELECT count(o.id) AS order_count
      FROM customer c
      LEFT JOIN orders o ON o.customer_id = c.id AND o.remark NOT LIKE '%special%requests%'
      GROUP BY c.id) per_customer
GROUP BY order_count ORDER BY customers DESC, order_count DESC;

-- q14-promotion-share
SELECT 100 * sum(l.amount * (1 - l.discount)) FILTER (WHERE p.type LIKE 'PROMO%') / sum(l.amount * (1 - l.discount))
FROM lineitem l
JOIN part p ON p.id = l.part_id
WHERE l.shipped >= '1995-09-01' AND l.shipped < '1995-10-01';

-- q15-best-supplier
WITH sales AS (SELECT supplier_id, sum(amount * (1 - discount)) AS revenue
               FROM lineitem
               WHERE shipped >= '1996-01-01' AND shipped < '1996-04-01'
               GROUP BY supplier_id)
SELECT s.id, s.name, s.address, s.phone, sales.revenue
FROM supplier s
JOIN sales ON sales.supplier_id = s.id
WHERE sales.revenue = (SELECT max(revenue) FROM sales)
ORDER BY s.id;

-- q16-suppliers-per-kind-of-part
SELECT p.brand, p.type, p.size, count(DISTINCT ps.supplier_id) AS suppliers
FROM partsupp ps
JOIN part p ON p.id = ps.part_id
WHERE p.brand <> 'Brand#45' AND p.type NOT LIKE 'MEDIUM POLISHED%' AND p.size IN (3, 9, 14, 19, 23, 36, 45, 49)
  AND ps.supplier_id NOT IN (SELECT id FROM supplier WHERE remark LIKE '%Customer%Complaints%')
GROUP BY p.brand, p.type, p.size ORDER BY suppliers DESC, p.brand, p.type, p.size;

-- q17-small-quantities
SELECT sum(l.amount) / 7 AS per_year
FROM lineitem l
JOIN part p ON p.id = l.part_id
WHERE p.brand = 'Brand#23' AND p.container = 'MED BOX'
  AND l.quantity < (SELECT 0.2 * avg(usual.quantity) FROM lineitem usual WHERE usual.part_id = p.id);

-- q18-large-orders
SELECT c.name, c.id, o.id, o.placed, o.total, sum(l.quantity)
FROM customer c
JOIN orders o ON o.customer_id = c.id
JOIN lineitem l ON l.order_id = o.id
WHERE o.id IN (SELECT order_id FROM lineitem GROUP BY order_id HAVING sum(quantity) > 300)
GROUP BY c.id, o.id ORDER BY o.total DESC, o.placed LIMIT 100;

-- q19-three-kinds-of-sale
/* As in TPC-H, no line has the mode AIR REG.  The planner has to find what the three branches have in common. */
SELECT sum(l.amount * (1 - l.discount))
FROM lineitem l, part p
WHERE (p.id = l.part_id AND l.mode IN ('AIR', 'AIR REG') AND l.instruction = 'DELIVER IN PERSON'
       AND p.brand = 'Brand#12' AND p.size BETWEEN 1 AND 5 AND l.quantity BETWEEN 1 AND 11
       AND p.container IN ('SM BOX', 'SM CASE', 'SM PACK', 'SM PKG'))
   OR (p.id = l.part_id AND l.mode IN ('AIR', 'AIR REG') AND l.instruction = 'DELIVER IN PERSON'
       AND p.brand = 'Brand#23' AND p.size BETWEEN 1 AND 10 AND l.quantity BETWEEN 10 AND 20
       AND p.container IN ('MED BAG', 'MED BOX', 'MED PACK', 'MED PKG'))
   OR (p.id = l.part_id AND l.mode IN ('AIR', 'AIR REG') AND l.instruction = 'DELIVER IN PERSON'
       AND p.brand = 'Brand#34' AND p.size BETWEEN 1 AND 15 AND l.quantity BETWEEN 20 AND 30
       AND p.container IN ('LG BOX', 'LG CASE', 'LG PACK', 'LG PKG'));

-- q20-overstocked-suppliers
SELECT s.name, s.address
FROM supplier s
JOIN nation n ON n.id = s.nation_id
WHERE n.name = 'CANADA'
  AND s.id IN (SELECT ps.supplier_id
               FROM partsupp ps
               WHERE ps.part_id IN (SELECT id FROM part WHERE name LIKE 'forest%')
                 AND ps.available > (SELECT 0.5 * sum(l.quantity)
                                     FROM lineitem l
                                     WHERE l.part_id = ps.part_id AND l.supplier_id = ps.supplier_id
                                       AND l.shipped >= '1994-01-01' AND l.shipped < '1995-01-01'))
ORDER BY s.name;

-- q21-only-late-supplier
SELECT s.name, count(*) AS delays
FROM supplier s
JOIN lineitem l ON l.supplier_id = s.id
JOIN orders o ON o.id = l.order_id
JOIN nation n ON n.id = s.nation_id
WHERE n.name = 'SAUDI ARABIA' AND o.status = 'F' AND l.received > l.promised
  AND EXISTS (SELECT FROM lineitem other WHERE other.order_id = l.order_id AND other.supplier_id <> l.supplier_id)
  AND NOT EXISTS (SELECT FROM lineitem late
                  WHERE late.order_id = l.order_id AND late.supplier_id <> l.supplier_id AND late.received > late.promised)
GROUP BY s.name ORDER BY delays DESC, s.name LIMIT 100;

-- q22-idle-customers
SELECT substr(c.phone, 1, 2) AS country, count(*), sum(c.balance)
FROM customer c
WHERE substr(c.phone, 1, 2) IN ('13', '17', '18', '23', '29', '30', '31')
  AND c.balance > (SELECT avg(balance) FROM customer
                   WHERE balance > 0 AND substr(phone, 1, 2) IN ('13', '17', '18', '23', '29', '30', '31'))
  AND NOT EXISTS (SELECT FROM orders o WHERE o.customer_id = c.id)
GROUP BY country ORDER BY country;
