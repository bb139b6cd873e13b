//! Language models.

use std::sync::{Mutex, MutexGuard, PoisonError};

use axlane::llm::{self, Message, Model, Settings};
use pyo3::prelude::*;

use crate::{
    adapter::Adapter,
    compute::Compute,
    error::error,
    program::Program,
    source::{Source, detached},
};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Sampling {
    max_tokens: usize,
    temperature: Option<f64>,
    top_k: Option<usize>,
    top_p: Option<f64>,
    seed: Option<u64>,
    repetition_penalty: Option<f64>,
    min_p: Option<f64>,
    presence_penalty: f64,
    frequency_penalty: f64,
    stop: Vec<String>,
    /// As JSON.
    schema: Option<String>,
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Generator(Model, llm::Generator);

#[pymethods]
impl Generator {
    /// An `edited` program takes the place of the weights of `source`.
    #[new]
    fn new(
        py: Python<'_>,
        source: &Source,
        edited: Option<&Program>,
        adapter: Option<&Adapter>,
        compute: Compute,
    ) -> PyResult<Self> {
        detached(py, || {
            let mut model = match edited {
                Some(program) => llm::of_program(axlane::Program::clone(&program.0), &source.0)?,
                None => llm::read(&source.0)?,
            };
            if let Some(adapter) = adapter {
                model = model.with_adapter(adapter.0.clone());
            }
            let generator = llm::Generator::new(&model, compute.options()?)?;
            Ok(Self(model, generator))
        })
    }

    fn has_chat_template(&self) -> bool {
        self.0.tokenizer().has_chat_template()
    }

    fn encode(&self, text: &str) -> PyResult<Vec<u32>> {
        self.0.tokenizer().encode(text).map_err(error)
    }

    /// The messages and the tools, as a JSON array of two.
    fn encode_chat(&self, conversation: &str) -> PyResult<Vec<u32>> {
        let [turns, tools]: [Vec<serde_json::Value>; 2] = serde_json::from_str(conversation).map_err(error)?;
        let read =
            |(index, turn)| Message::from_json(turn).map_err(|cause| error(format_args!("message {index}: {cause}")));
        let messages = turns.iter().enumerate().map(read).collect::<PyResult<Vec<_>>>()?;
        self.0.tokenizer().encode_prompt_with_tools(&messages, &tools).map_err(error)
    }

    fn decode(&self, tokens: Vec<u32>) -> PyResult<String> {
        self.0.tokenizer().decode(&tokens).map_err(error)
    }

    fn stream(&self, prompt: Vec<u32>, sampling: Sampling) -> PyResult<Stream> {
        let Sampling { max_tokens, temperature, top_k, top_p, min_p, seed, repetition_penalty, .. } = sampling;
        let settings = Settings::default().sample(top_k.is_some() || top_p.or(min_p).is_some() || seed.is_some());
        let settings = settings.temperature(temperature).top_k(top_k).top_p(top_p).min_p(min_p).seed(seed);
        let settings =
            settings.presence_penalty(sampling.presence_penalty).frequency_penalty(sampling.frequency_penalty);
        let schema = sampling.schema.map(|text| text.parse::<serde_json::Value>()).transpose().map_err(error)?;
        let settings = settings.repetition_penalty(repetition_penalty).stop_strings(sampling.stop).schema(schema);
        let stream = self.1.stream(&prompt, &settings.max_tokens(max_tokens));
        Ok(Stream(stream.map_err(error)?.into()))
    }
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Stream(Mutex<llm::Stream>);

#[pymethods]
impl Stream {
    /// The text of one step, which may be none.
    fn advance(&self, py: Python<'_>) -> PyResult<Option<String>> {
        detached(py, || Ok(self.lock().advance().transpose()?))
    }

    /// The text, its tokens, and why there are no more.
    fn finish(&self, py: Python<'_>) -> PyResult<(String, Vec<u32>, &'static str)> {
        let generation = detached(py, || Ok(self.lock().finish()))?;
        Ok((generation.text, generation.tokens, generation.stop.name()))
    }
}

impl Stream {
    fn lock(&self) -> MutexGuard<'_, llm::Stream> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
