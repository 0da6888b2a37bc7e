CREATE EXTENSION pg_stat_statements;

CREATE TABLE products (
    id       bigint PRIMARY KEY,
    name     text   NOT NULL,
    price    bigint NOT NULL,
    category text
);

INSERT INTO products VALUES (1, 'Kettle', 2900), (2, 'Teapot', 1800);
INSERT INTO products SELECT id, 'Cup ' || id, 500, 'cups' FROM generate_series(101, 300) AS id;

-- Stands for an expensive query: reading from here takes 200 ms.
CREATE VIEW product_pages AS
SELECT id, name, price, (extract(epoch FROM statement_timestamp()) * 1000)::bigint AS read_at_ms
FROM products, pg_sleep(0.2);

CREATE TABLE sales (
    product bigint PRIMARY KEY,
    sold    bigint NOT NULL
);
