//! Which of a model's inputs are fed what, and which output holds the vectors.

use serde_json::Value;

use super::TextError;
use super::files::Files;
use axlane_ir::{DType, Output, Program};

/// Outputs that are meant as a text's vector, unlike BERT's `pooler_output`.
const POOLED_OUTPUTS: [&str; 2] = ["sentence_embedding", "text_embeds"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Feed {
    Ids,
    Mask,
    TypeIds,
    Positions,
}

pub(super) type Inputs = Vec<(String, Feed, DType)>;

/// What each input is fed, and whether several texts may share a run.
pub(super) fn inputs_of(program: &Program) -> Result<(Inputs, bool), TextError> {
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

/// `must_pool` says that the user chose a pooling, and so wants whatever the model gives for each token.
pub(super) fn vectors_of(program: &Program, files: &Files<'_>, must_pool: bool) -> Result<String, TextError> {
    // A checkpoint names what its head reads. As in sentence-transformers, a language model's head is left off.
    const HIDDEN: &str = "last_hidden_state";
    let is_language_model = ["LM", "LMHeadModel"].iter().any(|end| files.architecture().ends_with(end));
    if program.find(HIDDEN).is_some() && (must_pool || is_language_model) {
        return Ok(HIDDEN.to_owned());
    }
    output_of(program, files, must_pool).map(|output| output.name.clone())
}

/// The output with a classifier's scores for each text.
pub(super) fn scores_of(program: &Program, files: &Files<'_>) -> Result<String, TextError> {
    let is_scores =
        |output: &&Output| program.type_of(output.value).rank() == 2 && holds_scores(program, output, files);
    let named =
        program.outputs().iter().find(|output| output.name == "logits" && program.type_of(output.value).rank() == 2);
    let problem = "it gives no scores for a whole text; expected a model with a head for sequence classification";
    named
        .or(program.outputs().iter().find(is_scores))
        .map(|output| output.name.clone())
        .ok_or(TextError::Model(problem.into()))
}

fn output_of<'a>(program: &'a Program, files: &Files<'_>, must_pool: bool) -> Result<&'a Output, TextError> {
    let of_rank = |rank| {
        program.outputs().iter().filter(move |output| {
            let ty = program.type_of(output.value);
            ty.rank() == rank && ty.dtype.is_float()
        })
    };
    let holds_vectors = |output: &&Output| !holds_scores(program, output, files);
    let tokens = of_rank(3).find(holds_vectors);
    if must_pool {
        let problem = || TextError::Model("no output has a vector for each token to pool".into());
        return tokens.or(of_rank(3).next()).ok_or_else(problem);
    }
    let named = of_rank(2).find(|output| POOLED_OUTPUTS.contains(&&*output.name));
    named.or(tokens).or(of_rank(2).find(holds_vectors)).ok_or_else(|| match of_rank(2).chain(of_rank(3)).next() {
        Some(output) => gives_scores(&output.name),
        None => TextError::Model("no output has a vector for each token or each text".into()),
    })
}

pub(super) fn gives_scores(output: &str) -> TextError {
    TextError::Model(format!(
        "its output {output:?} holds scores, not vectors; expected an embedding model, not a reranker, a classifier \
         or a language model's head"
    ))
}

/// Some exports call their hidden states `logits`, so the width decides first.
fn holds_scores(program: &Program, output: &Output, files: &Files<'_>) -> bool {
    let ty = program.type_of(output.value);
    let width = ty.size(ty.rank() - 1).as_size();
    let hidden = ["hidden_size", "dim", "d_model", "n_embd"].iter().find_map(|key| files.model.get(key));
    if width.is_some_and(|width| hidden.and_then(Value::as_u64) == Some(width as u64)) {
        return false;
    }
    let has_head = match ty.rank() {
        2 => files.architecture().ends_with("ForSequenceClassification"),
        _ => files.architecture().contains("For") && width.is_some() && hidden.is_some(),
    };
    has_head || output.name.ends_with("logits")
}
