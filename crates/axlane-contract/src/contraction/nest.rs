//! Loops over several operands at once.

use smallvec::SmallVec;

/// Indices into a [`Loop`]'s strides.
pub(super) const A: usize = 0;
pub(super) const B: usize = 1;
pub(super) const OUT: usize = 2;

/// An axis, with its stride in each operand and in the output. A summed axis has stride 0 in the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Loop {
    pub size: usize,
    pub strides: [usize; 3],
}

impl Loop {
    pub(super) const ONCE: Self = Self { size: 1, strides: [0; 3] };

    /// `offsets`, moved along by `index` steps.
    #[inline(always)]
    pub(super) fn step(&self, offsets: [usize; 3], index: usize) -> [usize; 3] {
        [A, B, OUT].map(|operand| offsets[operand] + index * self.strides[operand])
    }
}

/// Loops, outermost first.
pub(super) type Nest = SmallVec<[Loop; 6]>;

/// Drops loops of one step, and merges neighbours that walk every operand as one loop would.
pub(super) fn fold(loops: impl IntoIterator<Item = Loop>) -> Nest {
    let mut nest = Nest::new();
    for inner in loops.into_iter().filter(|each| each.size != 1) {
        match nest.last_mut() {
            Some(outer) if outer.strides == inner.strides.map(|stride| stride * inner.size) => {
                *outer = Loop { size: outer.size * inner.size, strides: inner.strides };
            }
            _ => nest.push(inner),
        }
    }
    nest
}

pub(super) fn steps(nest: &[Loop]) -> usize {
    nest.iter().fold(1, |steps, each| steps.saturating_mul(each.size))
}

/// Where the nest is after `index` steps.
#[inline]
pub(super) fn offsets(nest: &[Loop], mut index: usize) -> [usize; 3] {
    let Some((outermost, rest)) = nest.split_first() else { return [0; 3] };
    let mut offsets = [0; 3];
    for each in rest.iter().rev() {
        offsets = each.step(offsets, index % each.size);
        index /= each.size;
    }
    outermost.step(offsets, index)
}

/// Takes the longest loop that `fits` out of the nest.
pub(super) fn take_longest(nest: &mut Nest, fits: impl Fn(&Loop) -> bool) -> Loop {
    let longest = (0..nest.len()).filter(|&index| fits(&nest[index])).max_by_key(|&index| nest[index].size);
    longest.map_or(Loop::ONCE, |index| nest.remove(index))
}
