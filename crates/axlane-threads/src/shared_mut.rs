//! A mutable slice that tasks divide among themselves.

use std::marker::PhantomData;
use std::ops::Range;

/// A `&mut [T]` that several tasks may hold at once, for kernels that write disjoint strided tiles.
///
/// Where each task writes one contiguous run, [`Pool::for_each_chunk`](crate::Pool::for_each_chunk) needs no `unsafe`.
///
/// ```
/// use axlane_threads::{Pool, SharedMut};
///
/// let mut matrix = [0; 6];
/// let shared = SharedMut::new(&mut matrix);
/// Pool::new(2)?.for_each(3, |column| {
///     for at in [column, 3 + column] {
///         // SAFETY: no other task touches this column.
///         unsafe { shared.slice(at..at + 1) }.fill(column);
///     }
/// });
/// assert_eq!(matrix, [0, 1, 2, 0, 1, 2]);
/// # Ok::<(), axlane_threads::Error>(())
/// ```
#[derive(Debug)]
pub struct SharedMut<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: elements are reached only through `unsafe` code that promises exclusive access, which amounts to sending a
// `&mut [T]`.
unsafe impl<T: Send> Send for SharedMut<'_, T> {}
// SAFETY: the type is `Copy`, so sharing it is the same as sending it.
unsafe impl<T: Send> Sync for SharedMut<'_, T> {}

impl<T> Clone for SharedMut<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for SharedMut<'_, T> {}

impl<'a, T> SharedMut<'a, T> {
    /// Borrows `data` for as long as any copy of the result is in use.
    #[inline]
    pub fn new(data: &'a mut [T]) -> Self {
        Self { start: data.as_mut_ptr(), len: data.len(), borrow: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// The elements in `range`.
    ///
    /// # Safety
    /// While the result is in use, nothing else may read or write those elements.
    ///
    /// # Panics
    /// If `range` is reversed or reaches past the end.
    #[inline]
    #[track_caller]
    pub unsafe fn slice(&self, range: Range<usize>) -> &'a mut [T] {
        if range.start > range.end || range.end > self.len {
            out_of_bounds(range, self.len);
        }
        // SAFETY: the range lies in the borrowed slice, and the caller promises exclusive access to it.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.end - range.start) }
    }
}

#[cold]
#[track_caller]
fn out_of_bounds(range: Range<usize>, len: usize) -> ! {
    panic!("range {range:?} is outside a shared slice of {len} elements")
}
