use std::ffi::OsStr;
use std::fmt;

use super::{Batch, Pooler, Pooling, TextError, TextOptions, Tokenizer, normalize};
use crate::hub::ModelSource;
use crate::ir::Output;
use crate::{DType, Error, Loader, Options, Program, Session, Tensor};

/// Enough rows to keep matrix products at full speed, and few enough to stay in cache.
const BATCH_TOKENS: usize = 1024;

/// Texts are tokenized and sorted this many at a time, which bounds memory and keeps progress moving.
const WINDOW: usize = 4096;

/// Outputs that are meant as a text's vector, unlike BERT's `pooler_output`.
const POOLED_OUTPUTS: [&str; 2] = ["sentence_embedding", "text_embeds"];

/// Turns texts into vectors. `Display` gives the pooling and the maximum length, and where they came from.
#[derive(Debug)]
pub struct Embedder {
    session: Session,
    tokenizer: Tokenizer,
    pooler: Pooler,
    inputs: Vec<(String, Feed, DType)>,
    output: String,
    /// Whether the output has one vector a text, not one a token.
    is_pooled: bool,
    batch_tokens: usize,
}

/// The result of [`Embedder::embed`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Embeddings {
    /// One for each text, in order, all of one length.
    pub vectors: Vec<Vec<f32>>,
    /// How many texts were cut to the maximum length.
    pub truncated: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Feed {
    Ids,
    Mask,
    TypeIds,
    Positions,
}

impl Embedder {
    /// Loads a model by path or by `hf:OWNER/NAME[/FILE]`, and follows its own files.
    pub fn open(model: impl AsRef<OsStr>, options: Options) -> Result<Self, Error> {
        let (source, session) = Loader::default().session(model.as_ref(), options)?;
        Self::new(session, &source, &TextOptions::default())
    }

    /// Joins a session to the tokenizer and pooling that belong with `source`.
    pub fn new(session: Session, source: &ModelSource, options: &TextOptions) -> Result<Self, Error> {
        let program = session.program();
        let (inputs, can_batch) = inputs_of(program)?;
        let output = output_of(program, options.pooling.is_some())?;
        let is_pooled = program.type_of(output.value).rank() == 2;
        // A model that pools has also taken any further steps that its files list.
        let pooling = if is_pooled { Some(Pooling::Cls) } else { options.pooling };
        Ok(Self {
            tokenizer: Tokenizer::load(source, options)?,
            pooler: Pooler::load(source, &TextOptions { pooling, ..options.clone() })?,
            inputs,
            output: output.name.clone(),
            is_pooled,
            batch_tokens: if can_batch { BATCH_TOKENS } else { 1 },
            session,
        })
    }

    /// Embeds the texts, in batches of similar length.
    pub fn embed(&self, texts: &[&str]) -> Result<Embeddings, Error> {
        self.embed_with_progress(texts, &mut |_| {})
    }

    /// As [`embed`](Self::embed), and calls `progress` after each batch with the number of texts done so far.
    pub fn embed_with_progress(&self, texts: &[&str], progress: &mut dyn FnMut(usize)) -> Result<Embeddings, Error> {
        let (mut vectors, mut truncated, mut done) = (vec![Vec::new(); texts.len()], 0, 0);
        for (texts, vectors) in texts.chunks(WINDOW).zip(vectors.chunks_mut(WINDOW)) {
            let batches = self.tokenizer.batches(texts, self.batch_tokens).map_err(|error| match error {
                TextError::Tokenize { index, reason } => TextError::Tokenize { index: done + index, reason },
                other => other,
            })?;
            for batch in batches {
                batch.indices.iter().zip(self.run(&batch)?).for_each(|(&index, vector)| vectors[index] = vector);
                truncated += batch.truncated;
                done += batch.indices.len();
                progress(done);
            }
        }
        if vectors.iter().any(|vector| vector.len() != vectors[0].len()) {
            return Err(TextError::Model(format!("the width of {:?} depends on the text", self.output)).into());
        }
        Ok(Embeddings { vectors, truncated })
    }

    /// The session that runs the model.
    pub fn session(&self) -> &Session {
        &self.session
    }

    fn run(&self, batch: &Batch) -> Result<Vec<Vec<f32>>, Error> {
        let shape = [batch.indices.len(), batch.length];
        let positions: Vec<_> = (0..batch.ids.len()).map(|index| (index % batch.length) as i64).collect();
        let tensor = |(_, feed, dtype): &(String, Feed, DType)| {
            let values = match feed {
                Feed::Ids => &batch.ids,
                Feed::Mask => &batch.mask,
                Feed::TypeIds => &batch.type_ids,
                Feed::Positions => &positions,
            };
            Tensor::from_i64(*dtype, &shape, values)
        };
        let tensors = self.inputs.iter().map(tensor).collect::<Result<Vec<_>, _>>()?;
        let inputs: Vec<_> = self.inputs.iter().zip(&tensors).map(|(input, x)| (&*input.0, x.view())).collect();
        let output = self.session.run_for(&[&self.output], &inputs)?.remove(0);

        let leading = &shape[..if self.is_pooled { 1 } else { 2 }];
        let Some(&[width @ (1..)]) = output.shape().strip_prefix(leading) else {
            let problem = format!("{:?} has shape {:?} for tokens of shape {shape:?}", self.output, output.shape());
            return Err(TextError::Model(problem).into());
        };
        let values: Vec<_> = output.view().to_f64_vec().into_iter().map(|value| value as f32).collect();
        if !self.is_pooled {
            return Ok(self.pooler.pool(batch, &values)?);
        }
        let mut vectors: Vec<_> = values.chunks(width).map(<[f32]>::to_vec).collect();
        if self.pooler.normalizes() {
            vectors.iter_mut().for_each(|vector| normalize(vector));
        }
        Ok(vectors)
    }
}

impl fmt::Display for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_pooled {
            write!(f, "the model's own pooling (output {:?}), {}", self.output, self.pooler.normalization())?;
        } else {
            self.pooler.fmt(f)?;
        }
        write!(f, ", {}", self.tokenizer)
    }
}

type Inputs = Vec<(String, Feed, DType)>;

/// What each input is fed, and whether several texts may share a run.
fn inputs_of(program: &Program) -> Result<(Inputs, bool), TextError> {
    let (mut inputs, mut is_single) = (Vec::new(), false);
    for input in program.inputs() {
        let (name, ty) = (&input.name, program.type_of(input.value));
        let feed = match name.as_str() {
            "input_ids" => Feed::Ids,
            "attention_mask" | "input_mask" => Feed::Mask,
            "token_type_ids" | "segment_ids" => Feed::TypeIds,
            "position_ids" => Feed::Positions,
            _ => {
                let known = "input_ids, attention_mask, token_type_ids or position_ids";
                return Err(TextError::Model(format!("its input {name:?} is not {known}")));
            }
        };
        if ty.rank() != 2 || ty.size(0).as_size().is_some_and(|rows| rows != 1) || ty.size(1).as_size().is_some() {
            return Err(TextError::Model(format!("{name:?} is {ty}; expected [batch, length], with sizes left open")));
        }
        if feed == Feed::Ids && !(ty.dtype.is_integer() && ty.dtype.size() >= 4) {
            return Err(TextError::Model(format!("{name:?} is {ty}; expected integers of 32 or 64 bits")));
        }
        is_single |= ty.size(0).is(1);
        inputs.push((name.clone(), feed, ty.dtype));
    }
    let takes = |feed| inputs.iter().any(|input| input.1 == feed);
    if !takes(Feed::Ids) {
        return Err(TextError::Model("it has no input named input_ids".into()));
    }
    // Without a mask, padding would change the vectors.
    let can_batch = takes(Feed::Mask) && !is_single;
    Ok((inputs, can_batch))
}

fn output_of(program: &Program, must_pool: bool) -> Result<&Output, TextError> {
    let of_rank = |rank| {
        program.outputs().iter().filter(move |output| {
            let ty = program.type_of(output.value);
            ty.rank() == rank && ty.dtype.is_float()
        })
    };
    let tokens = of_rank(3).next();
    if must_pool {
        return tokens.ok_or_else(|| TextError::Model("no output has a vector for each token to pool".into()));
    }
    let named = of_rank(2).find(|output| POOLED_OUTPUTS.contains(&&*output.name));
    (named.or(tokens).or(of_rank(2).next()))
        .ok_or_else(|| TextError::Model("no output has a vector for each token or each text".into()))
}
