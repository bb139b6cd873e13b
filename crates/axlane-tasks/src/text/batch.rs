use std::cmp::Reverse;

/// Tokenized texts, padded on the right. `ids`, `mask` and `type_ids` have the shape `[indices.len(), length]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// For each row, its text's position among those given.
    pub indices: Vec<usize>,
    /// Tokens in a row, padding included; at least 1.
    pub length: usize,
    /// The model's `input_ids`.
    pub ids: Vec<i64>,
    /// The model's `attention_mask`: 1 for a token, 0 for padding.
    pub mask: Vec<i64>,
    /// The model's `token_type_ids`.
    pub type_ids: Vec<i64>,
    /// How many of the texts were cut to the maximum length.
    pub truncated: usize,
    /// How many tokens at the start of each row are the prompt's, with any special tokens before it.
    pub prompt_length: usize,
}

/// One tokenized text.
pub(crate) struct Row {
    pub(super) index: usize,
    pub(crate) ids: Vec<u32>,
    pub(crate) type_ids: Vec<u32>,
    pub(crate) truncated: bool,
}

pub(super) fn pad(rows: &[Row], pad_id: u32, prompt_length: usize) -> Batch {
    let length = rows.iter().map(|row| row.ids.len()).fold(1, usize::max);
    let mut batch = Batch { length, prompt_length, ..Batch::default() };
    for row in rows {
        batch.indices.push(row.index);
        batch.truncated += usize::from(row.truncated);
        batch.ids.extend(row.ids.iter().map(|&id| i64::from(id)));
        batch.type_ids.extend(row.type_ids.iter().map(|&id| i64::from(id)));
        batch.mask.resize(batch.ids.len(), 1);
        let end = batch.indices.len() * length;
        batch.ids.resize(end, pad_id.into());
        batch.type_ids.resize(end, 0);
        batch.mask.resize(end, 0);
    }
    batch
}

/// `is_packed` says that the model will skip the padding, so that texts of any lengths may share a batch.
pub(super) fn group_by_length(
    mut rows: Vec<Row>,
    (max_tokens, is_packed): (usize, bool),
    pad_id: u32,
    prompt_length: usize,
) -> Vec<Batch> {
    /// Even then, the inputs and the result are padded.
    const MOST_PADDING: usize = 8;
    // Longest first, so that the first run sizes the arenas for the rest.
    rows.sort_by_key(|row| Reverse(row.ids.len()));
    let mut batches = Vec::new();
    let mut rest = &rows[..];
    while let Some(longest) = rest.first().map(|row| row.ids.len().max(1)) {
        // Otherwise padding costs as much as text, so a much shorter text starts a new batch.
        let (shortest, mut tokens) = (longest.saturating_sub((longest / 8).max(4)), 0);
        let fits = |row: &&Row| {
            tokens += if is_packed { row.ids.len().max(longest.div_ceil(MOST_PADDING)) } else { longest };
            tokens <= max_tokens && (is_packed || row.ids.len() >= shortest)
        };
        let count = rest.iter().take_while(fits).count().max(1);
        batches.push(pad(&rest[..count], pad_id, prompt_length));
        rest = &rest[count..];
    }
    batches
}
