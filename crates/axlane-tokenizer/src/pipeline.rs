//! The settings that change how a text is cut up, and the tokens that go around it.
//!
//! transformers builds every step anew from the class. Here a step changes only where a setting speaks of it, so a
//! rule that only the file has, such as one that sets digits apart, stays as the model was trained with it.

use std::collections::BTreeMap;

use tokenizers::{
    DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessor, PreTokenizerWrapper, Tokenizer,
    decoders::{self, byte_fallback::ByteFallback, fuse::Fuse, strip::Strip},
    normalizers::Replace,
    pre_tokenizers::{
        self,
        metaspace::{Metaspace, PrependScheme},
        whitespace::WhitespaceSplit,
    },
    processors::template::{SpecialToken, TemplateProcessing},
};

use crate::{
    Result,
    class::{Class, Kind},
    settings::Settings,
};

/// How SentencePiece writes a space.
const SPACE: char = '▁';

pub(crate) fn configure(
    tokenizer: &mut Tokenizer,
    settings: &Settings,
    class: &Class,
    named: &BTreeMap<String, String>,
) -> Result<()> {
    let prefix_space = settings.flag("add_prefix_space")?;
    let scheme = |scheme| if prefix_space == Some(false) { PrependScheme::Never } else { scheme };
    // Many models name a class of another kind than their file, which is then right as it is.
    let changed = match (class.kind, tokenizer.get_model(), tokenizer.get_normalizer()) {
        (Kind::Llama | Kind::CodeLlama, ModelWrapper::BPE(_), _) if !is_byte_level(tokenizer) => {
            // A legacy tokenizer puts a space after every special token too.
            let is_legacy = class.kind == Kind::Llama && settings.flag("legacy")? == Some(true);
            mark_spaces(tokenizer, scheme(if is_legacy { PrependScheme::Always } else { PrependScheme::First }))
        }
        (Kind::Unigram, ModelWrapper::Unigram(_), _) => mark_words(tokenizer, scheme(PrependScheme::Always)),
        (Kind::WordPiece, _, Some(&NormalizerWrapper::BertNormalizer(mut normalizer))) => {
            normalizer.lowercase = settings.flag("do_lower_case")?.unwrap_or(true);
            normalizer.strip_accents = settings.flag("strip_accents")?;
            normalizer.handle_chinese_chars = settings.flag("tokenize_chinese_chars")?.unwrap_or(true);
            tokenizer.with_normalizer(Some(normalizer)).map(drop)
        }
        (Kind::ByteLevel, ..) => {
            let mut step = tokenizer.get_pre_tokenizer().cloned();
            step.iter_mut().for_each(|step| set_prefix_space(step, prefix_space.unwrap_or(false)));
            tokenizer.with_pre_tokenizer(step);
            Ok(())
        }
        _ => Ok(()),
    };
    let framed = changed.and_then(|()| class.frames.map_or(Ok(()), |frames| frame(tokenizer, frames, named)));
    framed.map_err(|cause| settings.error(format!("cannot apply it to the tokenizer: {cause}")))
}

fn is_byte_level(tokenizer: &Tokenizer) -> bool {
    fn has_bytes(step: &PreTokenizerWrapper) -> bool {
        match step {
            PreTokenizerWrapper::Sequence(steps) => steps.as_ref().iter().any(has_bytes),
            _ => matches!(step, PreTokenizerWrapper::ByteLevel(_)),
        }
    }
    tokenizer.get_pre_tokenizer().is_some_and(has_bytes)
}

fn set_prefix_space(step: &mut PreTokenizerWrapper, is_on: bool) {
    match step {
        PreTokenizerWrapper::ByteLevel(bytes) => bytes.add_prefix_space = is_on,
        PreTokenizerWrapper::Sequence(steps) => {
            steps.as_mut().iter_mut().for_each(|step| set_prefix_space(step, is_on))
        }
        _ => {}
    }
}

/// Older files add the first space in their normalizer, which cannot tell the start of a text from that of a part.
fn mark_spaces(tokenizer: &mut Tokenizer, scheme: PrependScheme) -> tokenizers::Result<()> {
    let mut steps: Vec<DecoderWrapper> =
        vec![Replace::new(SPACE.to_string(), " ")?.into(), ByteFallback::new().into(), Fuse::new().into()];
    steps.extend((scheme != PrependScheme::Never).then(|| Strip::new(' ', 1, 0).into()));
    tokenizer
        .with_normalizer(None::<NormalizerWrapper>)?
        .with_pre_tokenizer(Some(Metaspace::new(SPACE, scheme, false)))
        .with_decoder(Some(decoders::sequence::Sequence::new(steps)));
    Ok(())
}

/// As in SentencePiece, white space only sets words apart, and makes no token at either end.
fn mark_words(tokenizer: &mut Tokenizer, scheme: PrependScheme) -> tokenizers::Result<()> {
    if let Some(NormalizerWrapper::Sequence(steps)) = tokenizer.get_normalizer() {
        let character_map =
            steps.as_ref().iter().find(|step| matches!(step, NormalizerWrapper::Precompiled(_))).cloned();
        tokenizer.with_normalizer(character_map)?;
    }
    let marks = Metaspace::new(SPACE, scheme, true);
    let steps = pre_tokenizers::sequence::Sequence::new(vec![WhitespaceSplit.into(), marks.clone().into()]);
    tokenizer.with_pre_tokenizer(Some(steps)).with_decoder(Some(marks));
    Ok(())
}

/// Puts the class's tokens around each text, if the file puts none there and the model has them.
fn frame(
    tokenizer: &mut Tokenizer,
    [single, pair]: [&str; 2],
    named: &BTreeMap<String, String>,
) -> tokenizers::Result<()> {
    if tokenizer.get_post_processor().is_some_and(|processor| processor.added_tokens(false) > 0) {
        return Ok(());
    }
    let mut tokens = Vec::new();
    for name in single.split(' ').filter(|&piece| piece != "$A") {
        let Some((text, id)) = named.get(name).and_then(|text| Some((text, tokenizer.token_to_id(text)?))) else {
            return Ok(());
        };
        tokens.push(SpecialToken::new(name.to_owned(), vec![id], vec![text.clone()])?);
    }
    let processor = TemplateProcessing::builder().try_single(single)?.try_pair(pair)?.special_tokens(tokens).build()?;
    tokenizer.with_post_processor(Some(processor));
    Ok(())
}
