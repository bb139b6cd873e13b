//! Text generation with the decoders of `axlane-models`.
//!
//! A [`Model`] is a folder of `config.json`, safetensors and `tokenizer.json`, or a GGUF file. It gives three programs
//! from one source: [logits](Model::logits_program), a [loss](Model::loss_program) to train on, and a [step](Model::step_program) with a
//! key-value cache. An [`Engine`] continues many prompts at once, and a [`Generator`] is the simple way to use one.
//!
//! ```
//! use std::ops::ControlFlow;
//!
//! use axlane_llm::{Generator, Message, Model, Settings, runtime::Options};
//!
//! // A model with random weights stands in for one that you have downloaded.
//! let folder = &std::env::temp_dir().join(format!("tiny-model-{}", std::process::id()));
//! std::fs::create_dir_all(folder)?;
//! axlane_llm::testing::TinyModel::new().write(folder)?;
//!
//! let model = Model::open(folder)?;
//! let prompt = model.tokenizer().encode_prompt(&[Message::new("user", "Hello")])?;
//!
//! let generator = Generator::new(&model, Options::default())?;
//! let answer = generator.generate(&prompt, &Settings::default().max_tokens(8), &mut |text| {
//!     print!("{text}");
//!     ControlFlow::Continue(())
//! })?;
//! assert!(answer.tokens.len() <= 8);
//! # std::fs::remove_dir_all(folder)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
