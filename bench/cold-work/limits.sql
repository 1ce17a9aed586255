/* Joins and subqueries that a LIMIT stops early, so that reading too far ahead is wasted. */

-- limit-100-join
SELECT * FROM orders o JOIN customers c ON c.id = o.customer_id WHERE o.placed_at >= '2026-03-01' ORDER BY o.placed_at LIMIT 100;

-- limit-100-join-filter
/* The filter needs both tables, and rejects half of the pairs. */
SELECT * FROM orders o JOIN customers c ON c.id = o.customer_id AND (o.shop_id + c.region) % 2 = 0 WHERE o.placed_at >= '2026-03-01' ORDER BY o.placed_at LIMIT 100;

-- limit-50-scalar-subquery
SELECT n, (SELECT email FROM customers c WHERE c.id = b.customer_id) FROM batch b LIMIT 50;

-- limit-200-lateral
SELECT * FROM batch b, LATERAL (SELECT * FROM orders o WHERE o.customer_id = b.customer_id ORDER BY placed_at DESC LIMIT 1) o LIMIT 200;
