//! Embedding, reranking and classifying.

use std::path::PathBuf;

use axlane::{
    Session, Tensor,
    classes::{Labels, Prediction},
    image::{self, ImageOptions, Picture},
    text::{self, TextOptions},
};
use pyo3::{prelude::*, pybacked::PyBackedBytes};

use crate::{
    array::into_array,
    compute::Compute,
    error::error,
    program::{Program, borrowed},
    source::{Source, check_signals, detached},
};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Overrides {
    max_length: Option<usize>,
    #[pyo3(default)]
    pooling: Option<String>,
    #[pyo3(default)]
    normalize: Option<bool>,
    #[pyo3(default)]
    prompt: Option<String>,
    #[pyo3(default)]
    prompt_name: Option<String>,
    #[pyo3(default)]
    dimensions: Option<usize>,
}

impl Overrides {
    fn parse(self) -> PyResult<TextOptions> {
        let mut options = TextOptions::default();
        options.pooling = self.pooling.map(|name| name.parse()).transpose().map_err(error)?;
        (options.max_length, options.normalize, options.dimensions) =
            (self.max_length, self.normalize, self.dimensions);
        (options.prompt, options.prompt_name) = (self.prompt, self.prompt_name);
        Ok(options)
    }
}

fn session(program: &Program, compute: &Compute) -> Result<Session, axlane::Error> {
    Ok(Session::new(program.0.clone(), compute.options()?)?)
}

/// Results, and how many of their texts were cut.
type Counted<T> = (T, usize);

/// Each class's number, name and probability.
type Classes = Vec<(usize, String, f32)>;

fn named(best: &[Prediction], labels: &Labels) -> Classes {
    best.iter().map(|best| (best.class, labels.name(best.class), best.probability)).collect()
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Tokenizer(text::Tokenizer);

#[pymethods]
impl Tokenizer {
    #[new]
    fn new(py: Python<'_>, source: &Source, overrides: Overrides) -> PyResult<Self> {
        let options = overrides.parse()?;
        detached(py, || Ok(text::Tokenizer::load(&source.0, &options)?)).map(Self)
    }

    /// The ids, the mask and the types, as one array.
    fn batch<'py>(&self, py: Python<'py>, texts: Vec<String>) -> PyResult<Counted<Bound<'py, PyAny>>> {
        let batch = detached(py, || Ok(self.0.batch(&borrowed(&texts))?))?;
        let all =
            Tensor::from_slice(&[3, texts.len(), batch.length], &[batch.ids, batch.mask, batch.type_ids].concat());
        Ok((into_array(py, all.map_err(error)?)?, batch.truncated))
    }
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Embedder(text::Embedder);

#[pymethods]
impl Embedder {
    #[new]
    fn new(
        py: Python<'_>,
        program: &Program,
        source: &Source,
        compute: Compute,
        overrides: Overrides,
    ) -> PyResult<Self> {
        let options = overrides.parse()?;
        detached(py, || text::Embedder::new(session(program, &compute)?, &source.0, &options)).map(Self)
    }

    fn embed<'py>(&self, py: Python<'py>, texts: Vec<String>) -> PyResult<Counted<Bound<'py, PyAny>>> {
        let embedded = detached(py, || self.0.embed_with_progress(&borrowed(&texts), &mut |_| check_signals()))?;
        let shape = [texts.len(), embedded.vectors.first().map_or(0, Vec::len)];
        Ok((
            into_array(py, Tensor::from_slice(&shape, &embedded.vectors.concat()).map_err(error)?)?,
            embedded.truncated,
        ))
    }

    fn describe(&self) -> String {
        self.0.to_string()
    }
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Reranker(text::Reranker);

#[pymethods]
impl Reranker {
    #[new]
    fn new(
        py: Python<'_>,
        program: &Program,
        source: &Source,
        compute: Compute,
        overrides: Overrides,
    ) -> PyResult<Self> {
        let options = overrides.parse()?;
        detached(py, || text::Reranker::new(session(program, &compute)?, &source.0, &options)).map(Self)
    }

    fn score(&self, py: Python<'_>, query: &str, texts: Vec<String>) -> PyResult<Counted<Vec<f32>>> {
        let scored = detached(py, || self.0.score(query, &borrowed(&texts), &mut |_| check_signals()))?;
        Ok((scored.results, scored.truncated))
    }
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct TextClassifier(text::Classifier);

#[pymethods]
impl TextClassifier {
    #[new]
    fn new(
        py: Python<'_>,
        program: &Program,
        source: &Source,
        compute: Compute,
        overrides: Overrides,
    ) -> PyResult<Self> {
        let options = overrides.parse()?;
        detached(py, || text::Classifier::new(session(program, &compute)?, &source.0, &options, None)).map(Self)
    }

    fn classify(&self, py: Python<'_>, texts: Vec<String>, count: usize) -> PyResult<Counted<Vec<Classes>>> {
        let scored = detached(py, || self.0.classify(&borrowed(&texts), count, &mut |_| check_signals()))?;
        Ok((scored.results.iter().map(|best| named(best, self.0.labels())).collect(), scored.truncated))
    }
}

#[derive(FromPyObject)]
enum GivenPicture {
    Encoded(PyBackedBytes),
    /// The width, the height and the bytes of the pixels.
    Pixels(usize, usize, PyBackedBytes),
    File(PathBuf),
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct ImageClassifier(image::Classifier);

#[pymethods]
impl ImageClassifier {
    #[new]
    fn new(py: Python<'_>, program: &Program, source: &Source, compute: Compute) -> PyResult<Self> {
        detached(py, || image::Classifier::new(session(program, &compute)?, &source.0, &ImageOptions::default(), None))
            .map(Self)
    }

    fn classify(&self, py: Python<'_>, picture: GivenPicture, count: usize) -> PyResult<Classes> {
        detached(py, || {
            let picture = match &picture {
                GivenPicture::Encoded(bytes) => Picture::decode(bytes),
                GivenPicture::Pixels(width, height, rgb) => Picture::from_rgb(*width, *height, rgb.to_vec()),
                GivenPicture::File(path) => Picture::open(path),
            };
            Ok(named(&self.0.classify(&picture?, count)?, self.0.labels()))
        })
    }
}
