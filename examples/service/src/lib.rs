//! A product catalogue on axum and PostgreSQL, with its reads cached by stampede.

pub mod categories;
pub mod database;
pub mod products;
pub mod routes;
pub mod sales;
pub mod unprotected;
