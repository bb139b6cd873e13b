//! Visiting strided elements in row-major order.

/// Evenly spaced elements.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) start: isize,
    pub(crate) step: isize,
}

impl Run {
    pub(crate) fn new(start: usize, step: usize) -> Self {
        Self { start: start as isize, step: step as isize }
    }

    pub(crate) fn shifted(self, by: isize) -> Self {
        Self { start: self.start + by, ..self }
    }

    #[inline]
    pub(crate) fn at(self, index: usize) -> usize {
        (self.start + self.step * index as isize) as usize
    }
}

struct Loop {
    size: usize,
    stride: isize,
    position: usize,
}

/// A cursor over a strided box of elements. After the last element it is back at the first.
pub(crate) struct Walk {
    /// Innermost first, and never empty.
    loops: Vec<Loop>,
    offset: isize,
}

impl Walk {
    /// From the size and the stride of each axis, outermost first.
    pub(crate) fn new(start: isize, axes: impl DoubleEndedIterator<Item = (usize, isize)>) -> Self {
        let mut loops = Vec::<Loop>::new();
        for (size, stride) in axes.rev().filter(|&(size, _)| size != 1) {
            match loops.last_mut() {
                Some(inner) if inner.stride.checked_mul(inner.size as isize) == Some(stride) => inner.size *= size,
                _ => loops.push(Loop { size, stride, position: 0 }),
            }
        }
        if loops.is_empty() {
            loops.push(Loop { size: 1, stride: 1, position: 0 });
        }
        Self { loops, offset: start }
    }

    /// Over a dense tensor of `shape` that is repeated to `target`.
    pub(crate) fn broadcast(shape: &[usize], target: &[usize]) -> Self {
        let mut strides = strides(shape);
        strides.resize(target.len(), 0);
        Self::new(0, target.iter().copied().zip(strides))
    }

    /// How many evenly spaced elements come next.
    #[inline]
    pub(crate) fn run_length(&self) -> usize {
        self.loops[0].size - self.loops[0].position
    }

    /// The distance between them.
    pub(crate) fn step(&self) -> isize {
        self.loops[0].stride
    }

    /// Takes `count` elements, at most [`run_length`](Self::run_length).
    #[inline]
    pub(crate) fn take(&mut self, mut count: usize) -> Run {
        let run = Run { start: self.offset, step: self.step() };
        for level in &mut self.loops {
            if level.position + count < level.size {
                level.position += count;
                self.offset += level.stride * count as isize;
                break;
            }
            self.offset -= level.stride * level.position as isize;
            (level.position, count) = (0, 1);
        }
        run
    }

    /// Splits `items` among the next runs.
    #[inline]
    pub(crate) fn for_each_run<T>(&mut self, mut items: &mut [T], mut visit: impl FnMut(Run, &mut [T])) {
        while !items.is_empty() {
            let (now, later) = items.split_at_mut(self.run_length().min(items.len()));
            visit(self.take(now.len()), now);
            items = later;
        }
    }
}

/// The strides of a dense tensor, with 0 for axes of size 1 so that they broadcast.
pub(crate) fn strides(shape: &[usize]) -> Vec<isize> {
    (0..shape.len()).map(|axis| if shape[axis] == 1 { 0 } else { count(&shape[axis + 1..]) as isize }).collect()
}

/// The number of elements along some of a tensor's axes, which cannot overflow.
pub(crate) fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}
