#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod engine;
mod error;
mod export;
mod generate;
mod gguf;
mod message;
mod model;
mod recipe;
mod sample;
mod schema;
mod stream;
mod template;
// A tiny random model for this project's tests. It is no part of the public interface.
#[doc(hidden)]
pub mod testing;
mod tokenizer;
mod typed;

pub use axlane_models::{Config, Finder};
pub use axlane_runtime as runtime;
pub use engine::{Engine, Event, Limits, Listener, Stop, Token};
pub use error::Error;
pub use export::{Export, FileType};
pub use generate::{Generation, Generator, Stream};
pub use gguf::gguf_program;
pub use message::Message;
pub use model::Model;
pub use sample::Settings;
pub use tokenizer::{Example, Tokenizer};
