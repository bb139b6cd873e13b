//! Byte-pair encoding by a GGUF file's merges or scores.
//!
//! The tokenizers crate has no scores, and a list of merges cannot stand in for them: of two pairs with equal scores,
//! such as those in a run of spaces, the first in the text must win.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    ops::Range,
};

use axlane_tokenizer::tokenizers::Token;

/// Which neighbouring pieces of a word join, and which of them first.
pub(crate) enum Merging {
    /// Each pair of tokens that joins has a rank.
    Pairs {
        ranks: HashMap<[u32; 2], u32>,
        /// Whether a word that is a token is taken as it is.
        takes_whole_words: bool,
    },
    /// SentencePiece: any two join that spell a token, and each token has a rank. What is left over becomes bytes.
    Pieces { ranks: Vec<u32>, unknown: Option<u32> },
}

impl Merging {
    /// Equal scores get equal ranks, and the highest comes first.
    pub(super) fn by_scores(scores: &[f32], unknown: Option<u32>) -> Self {
        let mut sorted = scores.to_vec();
        sorted.sort_unstable_by(|a, b| b.total_cmp(a));
        let rank = |score: &f32| sorted.partition_point(|other| other > score) as u32;
        Self::Pieces { ranks: scores.iter().map(rank).collect(), unknown }
    }

    pub(crate) fn tokens(&self, word: &str, id_of: &dyn Fn(&str) -> Option<u32>) -> Vec<Token> {
        let pieces = match self {
            Self::Pairs { takes_whole_words: true, .. } if id_of(word).is_some() => Vec::from_iter(Some(0..word.len())),
            Self::Pairs { ranks, .. } => join(word, &|start, middle, end| {
                ranks.get(&[id_of(&word[start..middle])?, id_of(&word[middle..end])?]).copied()
            }),
            Self::Pieces { ranks, .. } => join(word, &|start, _, end| Some(ranks[id_of(&word[start..end])? as usize])),
        };
        let mut tokens = Vec::new();
        for Range { start, end } in pieces {
            let piece = &word[start..end];
            let mut push = |id| tokens.push(Token::new(id, piece.to_owned(), (start, end)));
            match (id_of(piece), self) {
                (Some(id), _) => push(id),
                (None, Self::Pieces { unknown, .. }) => {
                    piece.bytes().filter_map(|byte| id_of(&format!("<{byte:#04X}>")).or(*unknown)).for_each(push);
                }
                // A byte-level vocabulary may lack the bytes that its training text lacked.
                (None, Self::Pairs { .. }) => {}
            }
        }
        tokens
    }
}

/// Starts from characters, and joins the neighbours of the lowest rank, from the left, until none have a rank.
/// `rank` gets where the first starts, where they meet and where the second ends.
fn join(word: &str, rank: &dyn Fn(usize, usize, usize) -> Option<u32>) -> Vec<Range<usize>> {
    let cuts = Vec::from_iter(word.char_indices().map(|(at, _)| at).chain([word.len()]));
    let last = cuts.len() - 1;
    // The cuts on either side of each inner cut that is left.
    let mut around = Vec::from_iter((0..=last).map(|cut| (0 < cut && cut < last).then(|| [cut - 1, cut + 1])));
    let offer =
        |cut: usize, sides: [usize; 2]| Some(Reverse((rank(cuts[sides[0]], cuts[cut], cuts[sides[1]])?, cut, sides)));
    let mut queue = BinaryHeap::from_iter((0..last).filter_map(|cut| offer(cut, around[cut]?)));
    while let Some(Reverse((_, cut, sides))) = queue.pop() {
        if around[cut].take_if(|now| *now == sides).is_none() {
            continue;
        }
        for (neighbour, side) in [(sides[0], 1), (sides[1], 0)] {
            if let Some(its_sides) = &mut around[neighbour] {
                its_sides[side] = sides[side];
                queue.extend(offer(neighbour, *its_sides));
            }
        }
    }
    let left = Vec::from_iter((0..=last).filter(|&cut| cut == 0 || cut == last || around[cut].is_some()));
    left.windows(2).map(|ends| cuts[ends[0]]..cuts[ends[1]]).collect()
}
