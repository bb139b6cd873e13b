//! From rows of data to tokens.

use axlane_data::{Data, Format, Row};
use axlane_llm::{Model, Tokenizer};

use super::{
    Learner, Result,
    labelled::{self, Labelled},
    learner::{Encoder, Kind},
    record::{COLUMNS, Checked, FORMS, Fields, Record},
};

/// How many bad lines an error describes.
const SHOWN: usize = 10;
/// The tokens in a window of plain text, unless a length is given.
const WINDOW: usize = 512;

/// One row's tokens.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Example {
    pub(super) tokens: Vec<u32>,
    /// For each token, whether a language model's loss counts its prediction. That of the first never does.
    pub(super) is_learned: Vec<bool>,
    /// For a classifier, which text of a pair each token is from, and the class.
    pub(super) types: Vec<u32>,
    pub(super) class: Option<usize>,
}

/// The examples of a file, checked and tokenized.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dataset {
    pub(super) examples: Vec<Example>,
    /// How many of the last are from a file for validation.
    pub(super) held_out: usize,
    labels: Vec<String>,
    length: usize,
    cut: Vec<usize>,
    left_out: Vec<usize>,
    has_conversations: bool,
    is_text: bool,
}

impl Dataset {
    /// As [`read`](Self::read), for text that errors call `name`.
    pub fn parse(name: &str, text: &str, model: impl Into<Learner>, length: usize) -> Result<Self> {
        Self::read(&Data::new(name, text), model, Some(length))
    }

    /// Reads examples. Unless its name or its first line says otherwise, the data is JSON.
    ///
    /// A classifier's rows have `text` and `label`, and perhaps `text_pair`. A language model's have `text`; `prompt`
    /// and `completion`; Alpaca's `instruction`, `input` and `output`; OpenAI's `messages`; or ShareGPT's
    /// `conversations`. `system`, `tools` and a turn's `weight` are honoured. Other keys that would change what is
    /// learnt are refused, and the rest are ignored. Plain text is cut into [windows](Self::from_text).
    ///
    /// An example keeps its first `length` tokens, or as many as the model's context holds. One that then has nothing
    /// to learn is left out. The error for bad lines lists them by number.
    pub fn read(data: &Data, model: impl Into<Learner>, length: Option<usize>) -> Result<Self> {
        match &model.into().0 {
            Kind::Decoder(model) => Self::of_texts(data, model, length),
            Kind::Encoder(encoder) => Self::of_labels(data, encoder, length, None),
        }
    }

    /// The same, but any labels must be among the classes that the model has now.
    pub fn read_to_evaluate(data: &Data, model: impl Into<Learner>, length: Option<usize>) -> Result<Self> {
        match &model.into().0 {
            Kind::Decoder(model) => Self::of_texts(data, model, length),
            Kind::Encoder(encoder) => match encoder.labels()? {
                labels if labels.len() < 2 => {
                    bail!("the model is an encoder without classes; give it an adapter from `finetune`")
                }
                labels => Self::of_labels(data, encoder, length, Some(labels)),
            },
        }
    }

    /// Adds the examples of `data`, to be held out for validation. Gives them by themselves too.
    pub fn hold_out(&mut self, data: &Data, model: impl Into<Learner>, length: Option<usize>) -> Result<Self> {
        let added = match &model.into().0 {
            Kind::Decoder(model) => Self::of_texts(data, model, length),
            Kind::Encoder(encoder) => Self::of_labels(data, encoder, length, Some(self.labels.clone())),
        }?;
        self.held_out += added.examples.len();
        self.examples.extend_from_slice(&added.examples);
        Ok(added)
    }

    fn of_texts(data: &Data, model: &Model, length: Option<usize>) -> Result<Self> {
        let (name, format) = (data.name(), data.format(COLUMNS, Format::Json));
        if format == Format::Text {
            return Self::from_text(name, data.text(), model, length.unwrap_or(WINDOW));
        }
        let mut dataset = Self::empty(model, length.unwrap_or(usize::MAX))?;
        let rows = data.rows(format, COLUMNS)?;
        match each_row(name, rows, &mut |line, fields| dataset.add(line, fields, model.tokenizer())) {
            Err(error) if format == Format::Json && !data.text().trim_start().starts_with(['{', '[']) => {
                bail!("{error}\nIf it is plain text or a table, say so with --format text or --format csv")
            }
            added => added?,
        }
        match (&dataset.examples[..], &dataset.left_out[..]) {
            ([], []) => bail!("{name} has no examples: on each line, {FORMS}"),
            ([], _) => bail!("no answer in {name} starts within the first {} tokens; raise the length", dataset.length),
            _ => Ok(dataset),
        }
    }

    fn of_labels(data: &Data, encoder: &Encoder, length: Option<usize>, classes: Option<Vec<String>>) -> Result<Self> {
        let format = Some(data.format(labelled::FORMS, Format::Json)).filter(|&format| format != Format::Text);
        let (name, mut rows) = (data.name(), Vec::new());
        each_row(name, data.rows(format.unwrap_or(Format::Table), labelled::FORMS)?, &mut |line, fields| {
            let row = Labelled::read(fields)?;
            classes.as_ref().map(|classes| labelled::class_of(classes, &row.label)).transpose()?;
            rows.push((line, row));
            Ok(())
        })?;
        if rows.is_empty() {
            bail!(r#"{name} has no examples: in each row, expected "text" and "label""#);
        }
        let in_file = |problem| crate::Error::Finetune(format!("{name}: {problem}"));
        let labels = match classes {
            Some(classes) => classes,
            None => labelled::classes(encoder.labels()?, rows.iter().map(|(line, row)| (*line, &*row.label)))
                .map_err(in_file)?,
        };
        let tokenizer = encoder.tokenizer(length.unwrap_or(usize::MAX))?;
        let mut dataset = Self { length: tokenizer.max_length(), ..Self::default() };
        for (line, row) in &rows {
            let tokens = tokenizer.encode(&[(&row.text, row.pair.as_deref())])?.remove(0);
            let class = Some(labelled::class_of(&labels, &row.label).map_err(in_file)?);
            dataset.examples.push(Example {
                tokens: tokens.ids,
                types: tokens.type_ids,
                class,
                is_learned: Vec::new(),
            });
            dataset.cut.extend(tokens.truncated.then_some(line));
        }
        Ok(Self { labels, ..dataset })
    }

    /// Cuts a text into windows of `length` tokens, or as many as the model's context holds. They do not overlap.
    ///
    /// Each starts with the tokenizer's start token, if it adds one to texts. All tokens but a window's first count.
    pub fn from_text(name: &str, text: &str, model: &Model, length: usize) -> Result<Self> {
        let (mut data, tokenizer) = (Self::empty(model, length)?, model.tokenizer());
        let [start, _] = tokenizer.frame()?;
        if data.length <= start.len() {
            bail!("the length must be above the {} tokens that start each text", start.len());
        }
        let windows = tokenizer.encode_bare(text)?;
        let windows = windows.chunks(data.length - start.len()).map(|window| [&start, window].concat());
        data.examples.extend(windows.filter(|tokens| tokens.len() > 1).map(|tokens| {
            let is_learned = (0..tokens.len()).map(|at| at >= start.len().max(1)).collect();
            Example { tokens, is_learned, ..Example::default() }
        }));
        if data.examples.is_empty() {
            bail!("{name} is too short: it has no token to predict");
        }
        Ok(Self { is_text: true, ..data })
    }

    fn empty(model: &Model, length: usize) -> Result<Self> {
        let length = length.min(model.config().context_length);
        if length < 2 {
            bail!("the length must be at least 2 tokens, one to read and one to predict");
        }
        Ok(Self { length, ..Self::default() })
    }

    pub(super) fn part(&self, positions: &[usize]) -> Self {
        let examples = positions.iter().map(|&position| self.examples[position].clone()).collect();
        Self { examples, labels: self.labels.clone(), length: self.length, ..Self::default() }
    }

    /// The names of a classifier's classes, in the order of its scores.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// Whether the examples are windows of one text.
    pub fn is_text(&self) -> bool {
        self.is_text
    }

    /// The number of examples.
    pub fn example_count(&self) -> usize {
        self.examples.len()
    }

    /// The number of tokens in them.
    pub fn token_count(&self) -> usize {
        self.examples.iter().map(|example| example.tokens.len()).sum()
    }

    /// The most tokens that an example keeps.
    pub fn length(&self) -> usize {
        self.length
    }

    /// The numbers of the lines that lost their ends to the length.
    pub fn cut_lines(&self) -> &[usize] {
        &self.cut
    }

    /// The numbers of the lines that are left out, because their answers start beyond the length.
    pub fn left_out_lines(&self) -> &[usize] {
        &self.left_out
    }

    /// What to tell a user about those two kinds of line.
    pub fn warnings(&self) -> Vec<String> {
        let length = self.length;
        let fates = [
            (&self.cut, format!("cut to {length} tokens")),
            (&self.left_out, format!("left out, with no answer in the first {length} tokens")),
        ];
        let warning = |(lines, fate): (&Vec<usize>, String)| {
            let shown = Vec::from_iter(lines.iter().take(8).map(usize::to_string)).join(", ");
            let (plural, more) = (if lines.len() > 1 { "s" } else { "" }, if lines.len() > 8 { ", ..." } else { "" });
            format!("{} example{plural} {fate} (line {shown}{more})", lines.len())
        };
        fates.into_iter().filter(|(lines, _)| !lines.is_empty()).map(warning).collect()
    }

    /// Whether any line went through the chat template.
    pub fn has_conversations(&self) -> bool {
        self.has_conversations
    }

    fn add(&mut self, number: usize, fields: &Fields, tokenizer: &Tokenizer) -> Checked<()> {
        let record = Record::read(fields, tokenizer.has_chat_template())?;
        self.has_conversations |= matches!(record, Record::Conversation(..));
        let Example { mut tokens, mut is_learned, .. } = record.encode(tokenizer).map_err(|cause| cause.to_string())?;
        is_learned.iter_mut().take(1).for_each(|first| *first = false);
        let Some(last) = is_learned.iter().rposition(|&is_learned| is_learned) else {
            return Err("it has no token to learn".into());
        };
        match is_learned.iter().take(self.length).rposition(|&is_learned| is_learned) {
            Some(last_kept) => {
                // What follows the last answer cannot affect the loss.
                tokens.truncate(last_kept + 1);
                is_learned.truncate(last_kept + 1);
                self.examples.push(Example { tokens, is_learned, ..Example::default() });
                self.cut.extend((last_kept < last).then_some(number));
            }
            None => self.left_out.push(number),
        }
        Ok(())
    }
}

/// Goes through all the rows, so that one error can list all that are bad.
fn each_row(name: &str, rows: Vec<Row>, take: &mut dyn FnMut(usize, &Fields) -> Checked<()>) -> Result<()> {
    let problem = |Row { line, fields, .. }| {
        let problem = fields.and_then(|fields| take(line, &fields)).err()?;
        Some(format!("line {line}: {}", axlane_ir::printable(&problem)))
    };
    match &rows.into_iter().filter_map(problem).collect::<Vec<_>>()[..] {
        [] => Ok(()),
        [only] => bail!("{name}, {only}"),
        all => {
            let more = if all.len() > SHOWN { format!("\n  and {} more", all.len() - SHOWN) } else { String::new() };
            bail!("{name} has {} bad lines:\n  {}{more}", all.len(), all[..all.len().min(SHOWN)].join("\n  "))
        }
    }
}
