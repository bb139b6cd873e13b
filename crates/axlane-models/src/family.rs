//! What a family of models says about itself.

use axlane_ir::Var;

use crate::{
    Fields,
    error::Result,
    gguf::Architecture,
    layers::{self, Module, Sequence},
};

/// One `model_type` of transformers.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    /// Its `model_type`.
    pub model_type: &'static str,
    /// How the names of its classes start, such as `Qwen3`.
    pub class: &'static str,
    /// The module that holds all but the head, such as `model`. A bare checkpoint's names lack it.
    pub base: &'static str,
    /// Fills in the settings that `config.json` may leave out, and refuses those that are not implemented.
    pub prepare: fn(&mut Fields) -> Result<()>,
    /// Writes its layers.
    pub body: Body,
    /// The output layer, and within the base the table whose weights it shares if `tie_word_embeddings` is true.
    pub tied: [&'static str; 2],
    /// Parts of the names of tensors that may be stored and not used, such as buffers and other heads.
    pub unused: &'static [&'static str],
    /// How a GGUF file holds it, if one can.
    pub gguf: Option<Architecture>,
}

/// The layers of a [`Family`].
#[derive(Clone, Copy, Debug)]
pub enum Body {
    /// In the base module, from `tokens[batch, time]` to `[batch, time, embed]` after the last norm.
    Decoder(fn(&Module<'_>, &mut Sequence<'_>, Var) -> layers::Result<Var>),
    /// The heads that it has, and the whole model with one of them, from its inputs to its outputs.
    Encoder(&'static [Head], fn(&Module<'_>, Head) -> layers::Result<()>),
}

/// What a model makes of its last hidden states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Head {
    /// Nothing: it gives them.
    Bare,
    /// Scores for the token after each.
    NextToken,
    /// Scores for the token in each place.
    MaskedToken,
    /// Scores for the classes of the whole text.
    Sequence,
    /// Scores for the classes of each token.
    Token,
    /// Scores for the classes of a picture.
    Image,
}

impl Head {
    /// The heads of most encoders of text.
    pub const OF_TEXT: &[Self] = &[Self::Bare, Self::MaskedToken, Self::Sequence, Self::Token];

    /// How the names of transformers' classes with this head end.
    pub(crate) fn endings(self) -> &'static [&'static str] {
        match self {
            Self::Bare => &["Model", "TextModel"],
            Self::NextToken => &["ForCausalLM", "LMHeadModel"],
            Self::MaskedToken => &["ForMaskedLM"],
            Self::Sequence => &["ForSequenceClassification"],
            Self::Token => &["ForTokenClassification"],
            Self::Image => &["ForImageClassification"],
        }
    }
}

impl Family {
    pub(crate) fn find(families: &'static [Self], settings: &Fields) -> Result<&'static Self> {
        let model_type = settings.text("model_type")?.unwrap_or_default();
        families.iter().find(|family| family.model_type == model_type).ok_or_else(|| {
            let known = Vec::from_iter(families.iter().map(|family| family.model_type)).join(", ");
            settings.refuse("model_type", &format!("only these are implemented: {known}"))
        })
    }

    /// The first is the one that a checkpoint has if it names no class.
    pub(crate) fn heads(&self) -> &'static [Head] {
        match self.body {
            Body::Decoder(_) => &[Head::NextToken, Head::Bare],
            Body::Encoder(heads, _) => heads,
        }
    }

    /// The head of the class in `architectures`.
    pub(crate) fn stated_head(&self, settings: &Fields) -> Result<Head> {
        let classes: Vec<String> = settings.get("architectures", "a list of names")?.unwrap_or_default();
        // Early conversions wrote LLaMAForCausalLM.
        let names = |head: &Head, class: &String| {
            head.endings().iter().any(|end| class.eq_ignore_ascii_case(&format!("{}{end}", self.class)))
        };
        self.heads().iter().copied().find(|head| classes.iter().all(|class| names(head, class))).ok_or_else(|| {
            let known = Vec::from_iter(self.heads().iter().map(|head| format!("{}{}", self.class, head.endings()[0])));
            settings.refuse("architectures", &format!("only these are implemented: {}", known.join(", ")))
        })
    }
}
