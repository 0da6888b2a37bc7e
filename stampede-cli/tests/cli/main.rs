//! The `stampede` program as a process, against real servers and a service in processes of its own.

mod audit;
mod doctor;
mod keys;
mod origins;
mod overrides;
mod pages;
mod recipe;
mod service;
mod settings;
mod support;
mod top;
