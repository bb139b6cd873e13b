//! The native half of the Python package. `python/axlane` is its public face, and `_native.pyi` there describes it.
//!
//! Only `Session.run` is called by users directly. The Python half turns whatever the rest raises into `axlane.Error`.

#![deny(unsafe_code)]

mod adapter;
#[expect(unsafe_code, reason = "NumPy's memory is reached through its C interface")]
mod array;
mod builder;
mod compute;
mod error;
mod feeds;
mod finetune;
mod generation;
mod gradient;
mod groups;
mod interrupt;
mod profile;
mod program;
mod registry;
mod schedule;
mod session;
mod source;
mod tasks;
mod trainer;
mod tuning;
mod types;

#[pyo3::pymodule]
mod _native {
    use axlane::simd::Isa;
    use pyo3::{panic::PanicException, prelude::*};

    #[pymodule_export]
    use crate::{
        adapter::Adapter,
        builder::{Builder, Var},
        error::Error,
        finetune::{evaluate, finetune, merge, quantize},
        generation::{Generator, Stream},
        profile::Profile,
        program::Program,
        registry::Registry,
        schedule::{Compute, Nest, Schedule},
        session::{Arena, Session},
        source::Source,
        tasks::{Embedder, ImageClassifier, Reranker, TextClassifier, Tokenizer},
        trainer::Trainer,
        tuning::{convolutions, tune, tuning_warning},
        types::{Constant, Type},
    };

    /// The best SIMD level of this CPU, such as "avx2".
    #[pyfunction]
    fn detect_simd_level() -> &'static str {
        Isa::best().level().name()
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
        module.add("DEFAULT_CLASSIFIER", axlane::image::DEFAULT_MODEL)?;
        module.add("DEFAULT_EMBEDDER", axlane::text::DEFAULT_MODEL)?;
        module.add("DEFAULT_RERANKER", axlane::text::DEFAULT_RERANKER)?;
        module.add("Panic", module.py().get_type::<PanicException>())
    }
}
