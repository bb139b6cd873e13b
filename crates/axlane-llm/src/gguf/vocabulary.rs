//! The tokenizer in a file's metadata. Where the format leaves a choice, it is llama.cpp's.

use std::collections::{BTreeMap, HashMap};

use axlane_gguf::{Array, File, Texts};
use axlane_tokenizer::tokenizers::{
    self, AddedToken, DecoderWrapper, NormalizerWrapper, PreTokenizerWrapper, SplitDelimiterBehavior, Tokenizer,
    decoders::{self, byte_fallback::ByteFallback, fuse::Fuse, strip::Strip},
    models::bpe::{BPE, Vocab},
    normalizers::{self, Prepend, Replace},
    pre_tokenizers::{
        self,
        byte_level::ByteLevel,
        split::{Split, SplitPattern},
    },
    processors::template::{SpecialToken, TemplateProcessing},
};

use super::{array, fields, merging::Merging};
use crate::{
    error::{Error, Result},
    template::Template,
};
use axlane_models::Fields;

pub(crate) const TOKENS: &str = "tokenizer.ggml.tokens";
pub(crate) const TYPES: &str = "tokenizer.ggml.token_type";
pub(crate) const SCORES: &str = "tokenizer.ggml.scores";
pub(crate) const MERGES: &str = "tokenizer.ggml.merges";

pub(crate) const NORMAL: i32 = 1;
pub(crate) const UNKNOWN: i32 = 2;
pub(crate) const CONTROL: i32 = 3;
pub(crate) const USER_DEFINED: i32 = 4;
pub(crate) const UNUSED: i32 = 5;

/// A file has room for few end tokens, so these are known by their text.
pub(crate) const END_TEXTS: [&str; 15] = [
    "</s>",
    "<EOT>",
    "<end_of_turn>",
    "<eos>",
    "<fim_pad>",
    "<reponame>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|end|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|file_sep|>",
    "<|fim_pad|>",
    "<|im_end|>",
    "<|repo_name|>",
];

const DIGIT: &str = r"\p{N}";
const GPT2: &str = r"'(?:[stmd]|[rv]e|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

/// How a byte-level tokenizer cuts a text into words.
struct Splitter {
    /// Each cuts the words of the one before.
    patterns: Vec<String>,
    /// Llama 3 and Tekken take a word that is a token as it is, and start a text with a token by default.
    is_tiktoken: bool,
}

impl Splitter {
    const KNOWN: &str = "llama-bpe, qwen2, smollm, tekken, gpt-2, deepseek-coder, smaug-bpe and their other names";

    fn named(name: &str) -> Option<Self> {
        let words = |letters: &str, digits: u8, line_ends: &str| {
            vec![format!(
                r"{letters}|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[{line_ends}]*|\s*[\r\n]+|\s+(?!\S)|\s+"
            )]
        };
        let lead = r"[^\r\n\p{L}\p{N}]?";
        let english = &format!(r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|{lead}\p{{L}}+");
        let (upper, lower) = (r"[^\P{L}a-z]", r"[^\P{L}A-Z]");
        let listed = |patterns: &[&str]| patterns.iter().map(|&pattern| pattern.to_owned()).collect();
        let (patterns, is_tiktoken) = match name {
            "llama-bpe" | "llama3" | "llama-v3" | "falcon3" | "pixtral" => (words(english, 3, r"\r\n"), true),
            "smaug-bpe" | "dbrx" => (words(english, 3, r"\r\n"), false),
            "qwen2" | "deepseek-r1-qwen" | "megrez" | "stablelm2" => (words(english, 1, r"\r\n"), false),
            "tekken" => (words(&format!("{lead}{upper}*{lower}+|{lead}{upper}+{lower}*"), 1, r"\r\n/"), true),
            "smollm" | "starcoder" | "refact" | "command-r" | "minerva-7b" => (listed(&[DIGIT, GPT2]), false),
            "gpt-2" | "mpt" | "olmo" | "mellum" => (listed(&[GPT2]), false),
            "deepseek-coder" => {
                let eastern = "[\u{800}-\u{9fa5}\u{ac00}-\u{d7ff}]+";
                (listed(&[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", eastern, DIGIT]), false)
            }
            _ => return None,
        };
        Some(Self { patterns, is_tiktoken })
    }

    fn install(&self, tokenizer: &mut Tokenizer) -> tokenizers::Result<()> {
        let (bytes, mut steps) = (ByteLevel::new(false, false, false), Vec::<PreTokenizerWrapper>::new());
        for pattern in &self.patterns {
            steps.push(
                Split::new(SplitPattern::Regex(pattern.clone()), SplitDelimiterBehavior::Isolated, false)?.into(),
            );
        }
        steps.push(bytes.into());
        tokenizer.with_pre_tokenizer(Some(pre_tokenizers::sequence::Sequence::new(steps))).with_decoder(Some(bytes));
        Ok(())
    }
}

/// SentencePiece has a mark for a space, and may put one before a text and after each special token.
fn mark_spaces(tokenizer: &mut Tokenizer, adds_space: bool) -> tokenizers::Result<()> {
    let mut marking = Vec::<NormalizerWrapper>::from_iter(adds_space.then(|| Prepend::new("▁".to_owned()).into()));
    marking.push(Replace::new(" ", "▁")?.into());
    let mut back: Vec<DecoderWrapper> =
        vec![Replace::new("▁", " ")?.into(), ByteFallback::new().into(), Fuse::new().into()];
    back.extend(adds_space.then(|| Strip::new(' ', 1, 0).into()));
    tokenizer.with_decoder(Some(decoders::sequence::Sequence::new(back)));
    tokenizer.with_normalizer(Some(normalizers::Sequence::new(marking))).map(drop)
}

/// A file's tokenizer, in parts.
pub(crate) struct Vocabulary {
    /// It has no merges, so it can decode but not encode.
    pub(crate) tokenizer: Tokenizer,
    pub(crate) merging: Merging,
    pub(crate) template: Option<Template>,
    pub(crate) eos_token: Option<u32>,
    pub(crate) end_tokens: Vec<u32>,
}

impl Vocabulary {
    pub(crate) fn read(file: &File) -> Result<Self> {
        let own = &fields(file);
        let failed = |cause: tokenizers::Error| Error::file(file.path(), format!("its tokenizer is damaged: {cause}"));
        let splitter = splitter(own)?;
        let Some(Array::Text(texts)) = array(file, TOKENS) else {
            return Err(own.refuse(TOKENS, "expected strings").into());
        };
        let mut types = match array(file, TYPES) {
            Some(Array::I32(types)) if types.len() == texts.len() => types.clone(),
            _ if own.value(TYPES).is_none() => vec![NORMAL; texts.len()],
            _ => return Err(own.refuse(TYPES, "expected an i32 for each token").into()),
        };
        let flag = |name: &str, default: bool| -> Result<bool> {
            Ok(own.get(&format!("tokenizer.ggml.{name}"), "true or false")?.unwrap_or(default))
        };
        let token = |name: &str, in_sentencepiece: Option<u32>| {
            let key = format!("tokenizer.ggml.{name}_token_id");
            match own.get::<u32>(&key, "a token's number")?.or(in_sentencepiece.filter(|_| splitter.is_none())) {
                Some(id) => match texts.get(id as usize) {
                    Some(text) => Ok(Some((id, text))),
                    None => Err(Error::from(own.refuse(&key, &format!("there are only {} tokens", texts.len())))),
                },
                None => Ok(None),
            }
        };
        let (unknown, bos, eos) = (token("unknown", Some(0))?, token("bos", Some(1))?, token("eos", Some(2))?);
        let adds_bos = flag("add_bos_token", splitter.as_ref().is_none_or(|splitter| splitter.is_tiktoken))?;
        let frame = [bos.filter(|_| adds_bos), if flag("add_eos_token", false)? { eos } else { None }];

        let mut end_tokens = Vec::from_iter(eos.map(|eos| eos.0));
        for name in ["eot", "eom", "fim_pad", "fim_rep", "fim_sep"] {
            end_tokens.extend(token(name, None)?.map(|token| token.0));
        }
        for (id, _) in (0..).zip(texts.iter()).filter(|(_, text)| END_TEXTS.contains(text)) {
            types[id as usize] = CONTROL;
            end_tokens.push(id);
        }
        end_tokens.sort_unstable();
        end_tokens.dedup();

        let vocab = numbered(own, texts, &types)?;
        let merging = match (&splitter, array(file, SCORES)) {
            (Some(splitter), _) => {
                Merging::Pairs { ranks: ranks(file, own, &vocab)?, takes_whole_words: splitter.is_tiktoken }
            }
            (None, Some(Array::F32(scores))) if scores.len() == texts.len() => {
                Merging::by_scores(scores, unknown.map(|unknown| unknown.0))
            }
            (None, _) => return Err(own.refuse(SCORES, "expected an f32 for each token").into()),
        };
        let model = BPE::builder().vocab_and_merges(vocab, Vec::new()).cache_capacity(0).build();
        let mut tokenizer = Tokenizer::new(model.map_err(failed)?);
        match &splitter {
            Some(splitter) => splitter.install(&mut tokenizer).map_err(failed)?,
            None => mark_spaces(&mut tokenizer, flag("add_space_prefix", true)?).map_err(failed)?,
        }
        let added = texts.iter().zip(types).filter(|(_, kind)| [UNKNOWN, CONTROL, USER_DEFINED].contains(kind));
        let added = added.map(|(text, kind)| AddedToken::from(text, kind != USER_DEFINED).normalized(false));
        tokenizer.add_tokens(added).map_err(failed)?;
        tokenizer.with_post_processor(Some(framing(frame).map_err(failed)?));

        let named = [("bos_token", bos), ("eos_token", eos), ("unk_token", unknown)].into_iter();
        let named = BTreeMap::from_iter(named.filter_map(|(name, token)| Some((name.to_owned(), token?.1.to_owned()))));
        let template = own.text("tokenizer.chat_template")?.map(|source| {
            Template::new(file.path().to_owned(), &source, named).starting_with(frame[0].map_or("", |bos| bos.1))
        });
        Ok(Self { tokenizer, merging, template, eos_token: eos.map(|eos| eos.0), end_tokens })
    }
}

/// `None` for SentencePiece.
fn splitter(own: &Fields) -> Result<Option<Splitter>> {
    let (model, pre) = ("tokenizer.ggml.model", "tokenizer.ggml.pre");
    match own.text(model)?.as_deref() {
        Some("llama") => Ok(None),
        Some("gpt2") => match own.text(pre)?.as_deref().and_then(Splitter::named) {
            None => Err(own.refuse(pre, &format!("only {} are implemented", Splitter::KNOWN)).into()),
            splitter => Ok(splitter),
        },
        _ => Err(own.refuse(model, "only gpt2 and llama are implemented").into()),
    }
}

/// Without the tokens that only pad the list, which have no text.
fn numbered(own: &Fields, texts: &Texts, types: &[i32]) -> Result<Vocab> {
    let mut vocab = Vocab::with_capacity(texts.len());
    for (id, text) in (0..).zip(texts.iter()).filter(|&(id, text)| !text.is_empty() && types[id as usize] != UNUSED) {
        if let Some(earlier) = vocab.insert(text.to_owned(), id) {
            return Err(own.refuse(TOKENS, &format!("tokens {earlier} and {id} have the same text")).into());
        }
    }
    Ok(vocab)
}

/// A merge is two tokens with a space between them. One of anything else can never apply.
fn ranks(file: &File, own: &Fields, vocab: &Vocab) -> Result<HashMap<[u32; 2], u32>> {
    let Some(Array::Text(merges)) = array(file, MERGES) else {
        return Err(own.refuse(MERGES, "expected strings").into());
    };
    let mut ranks = HashMap::with_capacity(merges.len());
    for (rank, (left, right)) in (0..).zip(merges.iter().filter_map(|merge| merge.split_once(' '))) {
        if let (Some(&left), Some(&right)) = (vocab.get(left), vocab.get(right)) {
            ranks.entry([left, right]).or_insert(rank);
        }
    }
    Ok(ranks)
}

/// Puts these tokens before and after a text.
fn framing([before, after]: [Option<(u32, &str)>; 2]) -> tokenizers::Result<TemplateProcessing> {
    let mut tokens = Vec::new();
    for (name, (id, text)) in [("before", before), ("after", after)].into_iter().filter_map(|end| Some((end.0, end.1?)))
    {
        tokens.push(SpecialToken::new(name.to_owned(), vec![id], vec![text.to_owned()])?);
    }
    let pieces = Vec::from_iter([before.map(|_| "before"), Some("$A"), after.map(|_| "after")].into_iter().flatten());
    Ok(TemplateProcessing::builder().try_single(pieces)?.special_tokens(tokens).build()?)
}
