//! Named variables, optimisers, LoRA and checkpoints.
//!
//! A [`Trainer`] lowers the scalar loss of any program by changing a store of [`Variables`]. Those are the program's
//! own banks, or the factors of an [`Adapter`], which fits beside any named product and is saved in PEFT's format.
//!
//! ```
//! use axlane_train::runtime::{Options, ir::{Builder, Reduction}, tensor::Tensor};
//! use axlane_train::{Adapter, Lora, Optimizer, Schedule, Trainer, Training};
//!
//! let b = Builder::new();
//! let x = b.input("x", "f32[batch, from=2]")?;
//! let weight = b.bank("dense.weight", &["to", "from"], Tensor::from_slice(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?)?;
//! let y = b.contract(x, weight, "from")?;
//! b.output("loss", b.reduce(Reduction::Sum, b.mul(y, y)?, ["batch", "to"])?)?;
//! let program = b.finish();
//!
//! let adapter = Adapter::new(&program, &Lora::new(&["dense"], 1))?;
//! let training = Training::new(Optimizer::adamw(), Schedule::constant(0.05));
//! let mut trainer = Trainer::new(&adapter.attach(&program)?, adapter.variables()?, &training, Options::default())?;
//! let batch = Tensor::from_slice(&[1, 2], &[1.0f32, 0.0])?;
//! for _ in 0..10 {
//!     trainer.step(&[("x", batch.view())])?;
//! }
//! assert!(trainer.evaluate(&[("x", batch.view())])? < 10.0);
//!
//! let merged = adapter.with_variables(trainer.variables())?.merge(&program)?;
//! assert_eq!(merged.bindings().len(), program.bindings().len());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

#[macro_use]
mod error;

mod copy;
mod lora;
mod optimizer;
mod schedule;
mod trainer;
mod variables;

pub use axlane_runtime as runtime;
pub use error::Error;
pub use lora::{Adapter, Lora};
pub use optimizer::Optimizer;
pub use schedule::Schedule;
pub use trainer::{Trainer, Training, Update};
pub use variables::{Snapshot, Variable, Variables};
