//! What transformers' tokenizer classes assume, and which of them a model gets.

use crate::{Result, settings::Files};

/// Which settings a class reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// `add_prefix_space` and `legacy`.
    Llama,
    /// `add_prefix_space`, as for a Llama that is not `legacy`.
    CodeLlama,
    /// `add_prefix_space`, which is on by default.
    Unigram,
    /// `add_prefix_space`, which is off by default.
    ByteLevel,
    /// `do_lower_case`, `strip_accents` and `tokenize_chinese_chars`.
    WordPiece,
    /// None.
    Fixed,
}

pub(crate) struct Class {
    /// As in `tokenizer_class`, less `Tokenizer` and `Fast`.
    names: &'static [&'static str],
    /// Those that get this class unless they name another.
    model_types: &'static [&'static str],
    pub(crate) kind: Kind,
    /// The named tokens that the settings need not give.
    pub(crate) tokens: &'static [(&'static str, &'static str)],
    /// The named tokens that go around one text and around two, if the class does not leave that to the file.
    pub(crate) frames: Option<[&'static str; 2]>,
}

const LLAMA_TOKENS: &[(&str, &str)] = &[("bos_token", "<s>"), ("eos_token", "</s>"), ("unk_token", "<unk>")];

const ROBERTA_TOKENS: &[(&str, &str)] = &[
    ("bos_token", "<s>"),
    ("eos_token", "</s>"),
    ("unk_token", "<unk>"),
    ("sep_token", "</s>"),
    ("pad_token", "<pad>"),
    ("cls_token", "<s>"),
    ("mask_token", "<mask>"),
];

const ROBERTA_FRAMES: [&str; 2] = ["cls_token $A sep_token", "cls_token $A sep_token sep_token $B sep_token"];

const END_OF_TEXT: &str = "<|endoftext|>";

const CLASSES: &[Class] = &[
    Class { names: &["Llama"], model_types: &[], kind: Kind::Llama, tokens: LLAMA_TOKENS, frames: None },
    Class {
        names: &["CodeLlama"],
        model_types: &[],
        kind: Kind::CodeLlama,
        tokens: LLAMA_TOKENS,
        frames: Some(["bos_token $A", "bos_token $A bos_token:1 $B:1"]),
    },
    Class {
        names: &["Qwen2"],
        model_types: &["qwen2", "qwen2_moe", "qwen3", "qwen3_moe"],
        kind: Kind::ByteLevel,
        tokens: &[("eos_token", END_OF_TEXT), ("unk_token", END_OF_TEXT), ("pad_token", END_OF_TEXT)],
        frames: None,
    },
    Class {
        names: &["GPT2"],
        model_types: &["gpt2", "gpt_neo", "gptj", "opt", "phi", "starcoder2"],
        kind: Kind::ByteLevel,
        tokens: &[("bos_token", END_OF_TEXT), ("eos_token", END_OF_TEXT), ("unk_token", END_OF_TEXT)],
        frames: None,
    },
    Class {
        names: &["Gemma"],
        model_types: &["gemma", "gemma2", "gemma3", "gemma3_text"],
        kind: Kind::Fixed,
        tokens: &[
            ("bos_token", "<bos>"),
            ("eos_token", "<eos>"),
            ("unk_token", "<unk>"),
            ("pad_token", "<pad>"),
            ("mask_token", "<mask>"),
        ],
        frames: None,
    },
    Class {
        names: &["Bert", "DistilBert", "Electra"],
        model_types: &["bert", "distilbert", "electra", "nomic_bert"],
        kind: Kind::WordPiece,
        tokens: &[
            ("unk_token", "[UNK]"),
            ("sep_token", "[SEP]"),
            ("pad_token", "[PAD]"),
            ("cls_token", "[CLS]"),
            ("mask_token", "[MASK]"),
        ],
        frames: Some(["cls_token $A sep_token", "cls_token $A sep_token $B:1 sep_token:1"]),
    },
    Class {
        names: &["MPNet"],
        model_types: &["mpnet"],
        kind: Kind::WordPiece,
        tokens: &[
            ("bos_token", "<s>"),
            ("eos_token", "</s>"),
            ("unk_token", "[UNK]"),
            ("sep_token", "</s>"),
            ("pad_token", "<pad>"),
            ("cls_token", "<s>"),
            ("mask_token", "<mask>"),
        ],
        frames: Some(ROBERTA_FRAMES),
    },
    Class {
        names: &["Roberta"],
        model_types: &["bart", "longformer", "roberta"],
        kind: Kind::ByteLevel,
        tokens: ROBERTA_TOKENS,
        frames: Some(ROBERTA_FRAMES),
    },
    Class {
        names: &["XLMRoberta"],
        model_types: &["xlm-roberta"],
        kind: Kind::Unigram,
        tokens: ROBERTA_TOKENS,
        frames: Some(["bos_token $A eos_token", "bos_token $A eos_token eos_token $B eos_token"]),
    },
];

/// So many of these name the wrong class that transformers goes by the model type alone.
const TYPE_DECIDES: &[&str] =
    &["granite", "ministral", "mistral", "mixtral", "modernbert", "olmo2", "phi3", "qwen2", "stablelm"];

impl Class {
    /// As `AutoTokenizer` chooses. `None` stands for the plain class, which has no defaults and changes no step.
    pub(crate) fn of(files: &Files) -> Result<Option<&'static Self>> {
        let model_type = files.model.text("model_type")?.unwrap_or_default();
        let declared = files.settings.text("tokenizer_class")?.or(files.model.text("tokenizer_class")?);
        Ok(match declared.filter(|_| !TYPE_DECIDES.contains(&model_type)) {
            Some(name) => {
                let name = name.trim_end_matches("Fast").trim_end_matches("Tokenizer");
                CLASSES.iter().find(|class| class.names.contains(&name))
            }
            None => CLASSES.iter().find(|class| class.model_types.contains(&model_type)),
        })
    }
}
