//! Traces and profiles as text, JSON and HTML.
//!
//! Names come from users' files. Those that people read pass through [`text::printable`], and all JSON is written by
//! [`text::inert_json`].

mod advice;
mod chrome;
mod file;
mod html;
mod json;
mod summary;
mod table;
mod terminal;
mod text;
mod units;
