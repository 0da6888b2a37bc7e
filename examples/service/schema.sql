CREATE EXTENSION pg_stat_statements;

CREATE TABLE products (
    id    bigint PRIMARY KEY,
    name  text   NOT NULL,
    price bigint NOT NULL
);

INSERT INTO products VALUES (1, 'Kettle', 2900), (2, 'Teapot', 1800);

-- Stands for an expensive query: reading a row from here takes 200 ms.
CREATE VIEW product_pages AS
SELECT id, name, price, (extract(epoch FROM statement_timestamp()) * 1000)::bigint AS read_at_ms
FROM products, pg_sleep(0.2);
