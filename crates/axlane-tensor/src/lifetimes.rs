//! Places buffers in one block so that those alive together never overlap.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
};

use crate::{ALIGNMENT, Error};

/// A buffer's size, and the steps during which it holds data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    /// The size in bytes.
    pub bytes: usize,
    /// The step that writes it.
    pub first: usize,
    /// The last step that reads it.
    pub last: usize,
}

/// Gives each buffer's aligned offset, and the size of the block.
///
/// Buffers are placed in the order they are born, each in the lowest gap that fits, which reuses memory that is still
/// in cache. The time for each grows with the logarithm of their number.
pub fn lay_out(buffers: &[Lifetime]) -> Result<(Vec<usize>, usize), Error> {
    let mut order: Vec<usize> = (0..buffers.len()).filter(|&index| buffers[index].bytes > 0).collect();
    order.sort_by_key(|&index| (buffers[index].first, usize::MAX - buffers[index].last));
    let mut offsets = vec![0; buffers.len()];
    // Last step, start and end, with the first to die on top.
    let mut alive = BinaryHeap::<Reverse<(usize, usize, usize)>>::new();
    let (mut space, mut total) = (Space::default(), 0);
    for index in order {
        let Lifetime { bytes, first, last } = buffers[index];
        while let Some(&Reverse((_, start, end))) = alive.peek().filter(|dying| dying.0.0 < first) {
            alive.pop();
            space.release(start, end);
        }
        let place = bytes.checked_next_multiple_of(ALIGNMENT).and_then(|bytes| space.take(bytes));
        let (start, end) = place.ok_or(Error::OutOfMemory(usize::MAX))?;
        alive.push(Reverse((last, start, end)));
        offsets[index] = start;
        total = total.max(end);
    }
    Ok((offsets, total))
}

/// How many gaps of about the right size are tried, before one that is sure to fit is taken.
const TRIED_GAPS: usize = 32;

/// The free parts of the block: everything from `top` on, and the gaps below it, of which no two touch.
#[derive(Default)]
struct Space {
    top: usize,
    /// Each gap's end, by its start.
    ends: BTreeMap<usize, usize>,
    /// The logarithm of each gap's size, and its start.
    by_size: BTreeSet<(u32, usize)>,
}

impl Space {
    fn take(&mut self, bytes: usize) -> Option<(usize, usize)> {
        let class = bytes.ilog2();
        let similar = self.by_size.range((class, 0)..(class + 1, 0)).take(TRIED_GAPS);
        let fitting = similar.copied().find(|(_, start)| self.ends[start] - start >= bytes);
        let lowest_above = |class: u32| self.by_size.range((class + 1, 0)..).next().copied();
        let larger = std::iter::successors(lowest_above(class), |&(class, _)| lowest_above(class));

        let Some(start) = larger.chain(fitting).map(|(_, start)| start).min() else {
            let end = self.top.checked_add(bytes)?;
            return Some((std::mem::replace(&mut self.top, end), end));
        };
        let end = self.close_gap(start)?;
        self.open_gap(start + bytes, end);
        Some((start, start + bytes))
    }

    fn release(&mut self, mut start: usize, end: usize) {
        if let Some((&below, _)) = self.ends.range(..start).next_back().filter(|&(_, &end)| end == start) {
            self.close_gap(below);
            start = below;
        }
        match self.close_gap(end).unwrap_or(end) {
            end if end == self.top => self.top = start,
            end => self.open_gap(start, end),
        }
    }

    fn open_gap(&mut self, start: usize, end: usize) {
        if start < end {
            self.ends.insert(start, end);
            self.by_size.insert(((end - start).ilog2(), start));
        }
    }

    /// Gives the end of the gap that starts here, if there is one.
    fn close_gap(&mut self, start: usize) -> Option<usize> {
        let end = self.ends.remove(&start)?;
        self.by_size.remove(&((end - start).ilog2(), start));
        Some(end)
    }
}
