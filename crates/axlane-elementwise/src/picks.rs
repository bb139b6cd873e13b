//! Gathers and scatters, along any number of axes at once.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_threads::{Pool, SharedMut};
use bytemuck::cast_slice;

use crate::tasks::{BYTE_NANOS, task_count};
use crate::walk::{Walk, element_count};

/// Picks whose places are worked out together. Each block is a pass over the planes.
const BLOCK: usize = if cfg!(test) { 16 } else { 2048 };
/// The updates of one row that are added up in `f32`, before their sum is set aside in `f64`.
const MAX_CHAIN: u32 = 1024;
const PICK_NANOS: f32 = 1.0;

/// An index that names no position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("index {index} is out of range for axis {axis} of size {size}")]
pub struct OutOfRange {
    index: i64,
    axis: usize,
    size: usize,
}

type Checked<T = ()> = Result<T, OutOfRange>;

/// Takes some planes, the number of a first pick, and the rows of the picks from there on.
type Visit<'a> = dyn Fn(Range<usize>, usize, &[usize]) + Sync + 'a;

/// One indexed axis.
#[derive(Clone, Debug)]
struct Indexed {
    axis: usize,
    size: usize,
    /// The rows from one position to the next.
    rows: usize,
    indices: Walk,
}

/// How tensors of `i64` indices, given as their bytes, pick rows from dense data `[planes, indexed axes..., row]`.
///
/// A negative index counts from the end. The methods panic if a slice does not fit the sizes.
#[derive(Clone, Debug)]
pub struct Picks {
    indexed: Vec<Indexed>,
    planes: usize,
    choices: usize,
    row_len: usize,
    count: usize,
    isa: Isa,
}

impl Picks {
    /// The indices pick along `data`'s axes from `axis` on. They broadcast to `shape`, each with its own `strides`.
    ///
    /// # Errors
    /// If the sizes are too large to address.
    pub fn new(
        data: &[usize],
        axis: usize,
        shape: &[usize],
        strides: &[&[usize]],
        isa: Isa,
    ) -> Result<Self, crate::Error> {
        let (sizes, trailing) = data[axis..].split_at(strides.len());
        let (planes, choices, row_len) =
            (element_count(&data[..axis])?, element_count(sizes)?, element_count(trailing)?);
        let count = element_count(shape)?;
        element_count(&[planes, count.max(choices), row_len])?;
        let indexed = strides.iter().enumerate().map(|(at, strides)| Indexed {
            axis: axis + at,
            size: sizes[at],
            rows: sizes[at + 1..].iter().product(),
            indices: Walk::of(shape, strides),
        });
        Ok(Self { indexed: indexed.collect(), planes, choices, row_len, count, isa })
    }

    /// The position that an index names.
    ///
    /// # Errors
    /// If it is outside the axis.
    #[inline(always)]
    pub fn position(index: i64, axis: usize, size: usize) -> Checked<usize> {
        Some(wrapped(index, size)).filter(|&position| position < size).ok_or(OutOfRange { index, axis, size })
    }

    /// The planes, the rows that a pick chooses among in each, and the elements of a row.
    pub fn data_shape(&self) -> [usize; 3] {
        [self.planes, self.choices, self.row_len]
    }

    /// Which row of a plane each pick from number `first` on takes.
    ///
    /// # Errors
    /// If an index is outside its axis, here and in the methods below.
    pub fn locate(&self, indices: &[&[u8]], first: usize, places: &mut [usize]) -> Checked {
        self.isa.dispatch(Locate { picks: self, indices, first, places })
    }

    /// Looks at every index.
    pub fn check(&self, indices: &[&[u8]]) -> Checked {
        self.for_blocks(indices, 0..self.count, &mut |_, _| {})
    }

    /// Copies the picked rows, whose elements have `size` bytes, to `out[planes, picks, row]`.
    pub fn gather(&self, indices: &[&[u8]], size: usize, data: &[u8], out: &mut [u8], pool: &Pool) -> Checked {
        self.copy::<true>(indices, self.row_len * size, data, out, pool)
    }

    /// Puts `updates[planes, picks, row]` in the picked rows. The last update of a row wins.
    pub fn scatter(&self, indices: &[&[u8]], size: usize, updates: &[u8], data: &mut [u8], pool: &Pool) -> Checked {
        self.copy::<false>(indices, self.row_len * size, updates, data, pool)
    }

    /// The counters that [`add`](Self::add) needs.
    pub fn counters(&self) -> usize {
        if self.count > MAX_CHAIN as usize { self.choices } else { 0 }
    }

    /// Adds `updates[planes, picks, row]` to the picked rows, in order.
    pub fn add(&self, indices: &[&[u8]], updates: &[f32], sums: &mut [f32], hits: &mut [u32], pool: &Pool) -> Checked {
        let (len, hits, mut busiest) = (self.row_len, &mut hits[..self.counters()], 0);
        assert!(sums.len() == self.planes * self.choices * len);
        // Every plane has the same picks, so one of them shows whether any row is busy.
        if !hits.is_empty() {
            hits.fill(0);
            self.for_blocks(indices, 0..self.count, &mut |_, places| {
                for &place in places {
                    hits[place] = hits[place].saturating_add(1);
                    busiest = hits[place].max(busiest);
                }
            })?;
        }
        if busiest > MAX_CHAIN {
            return (0..self.planes).try_for_each(|plane| {
                let sums = &mut sums[plane * self.choices * len..][..self.choices * len];
                self.add_busy(indices, &updates[plane * self.count * len..], sums, hits)
            });
        }
        let sums = SharedMut::new(sums);
        self.for_tasks(indices, 4 * len, false, pool, &|planes, first, places| {
            // SAFETY: the planes are the task's.
            let sums = unsafe { sums.slice(planes.start * self.choices * len..planes.end * self.choices * len) };
            let updates = &updates[((planes.start * self.count + first) * len).min(updates.len())..];
            self.isa.dispatch(AddRows { picks: self, planes: planes.len(), places, updates, sums });
        })
    }

    fn add_busy(&self, indices: &[&[u8]], updates: &[f32], sums: &mut [f32], hits: &mut [u32]) -> Checked {
        let (len, mut totals) = (self.row_len, HashMap::<usize, Vec<f64>>::new());
        hits.fill(0);
        self.for_blocks(indices, 0..self.count, &mut |first, places| {
            for (pick, &place) in (first..).zip(places) {
                let row = &mut sums[place * len..][..len];
                if hits[place] == MAX_CHAIN {
                    let totals = totals.entry(place).or_insert_with(|| vec![0.0; len]);
                    totals.iter_mut().zip(&mut *row).for_each(|(total, sum)| *total += f64::from(std::mem::take(sum)));
                    hits[place] = 0;
                }
                hits[place] += 1;
                row.iter_mut().zip(&updates[pick * len..][..len]).for_each(|(sum, update)| *sum += update);
            }
        })?;
        for (place, totals) in totals {
            sums[place * len..].iter_mut().zip(totals).for_each(|(sum, total)| *sum = (f64::from(*sum) + total) as f32);
        }
        Ok(())
    }

    fn copy<const GATHERS: bool>(
        &self,
        indices: &[&[u8]],
        bytes: usize,
        source: &[u8],
        target: &mut [u8],
        pool: &Pool,
    ) -> Checked {
        let [from, to] = if GATHERS { [self.choices, self.count] } else { [self.count, self.choices] };
        let covers = |len: usize, rows: usize| len >= (self.planes * rows).saturating_mul(bytes);
        assert!(covers(source.len(), from) && covers(target.len(), to), "the slices do not fit the sizes");
        let target = SharedMut::new(target);
        self.for_tasks(indices, bytes, GATHERS, pool, &|planes, first, places| {
            for plane in planes {
                let (source, target) =
                    (source[plane * from * bytes..].as_ptr(), target.as_ptr().wrapping_add(plane * to * bytes));
                macro_rules! rows_of {
                    ($bytes:expr) => {
                        for (pick, &place) in (first..).zip(places) {
                            let [from, to] = if GATHERS { [place, pick] } else { [pick, place] };
                            // SAFETY: both rows are in the plane, and no other task writes this one.
                            unsafe {
                                target.add(to * $bytes).copy_from_nonoverlapping(source.add(from * $bytes), $bytes)
                            }
                        }
                    };
                }
                // With its length known, a short row is copied without a call. Twelve bytes are a colour pixel.
                match bytes {
                    1 => rows_of!(1),
                    4 => rows_of!(4),
                    8 => rows_of!(8),
                    12 => rows_of!(12),
                    _ => rows_of!(bytes),
                }
            }
        })
    }

    /// Shares out the planes, or the picks if they may come in any order. `visit` gets planes and a block.
    fn for_tasks(
        &self,
        indices: &[&[u8]],
        row_bytes: usize,
        any_order: bool,
        pool: &Pool,
        visit: &Visit<'_>,
    ) -> Checked {
        let by_picks = any_order && (self.count > self.planes);
        let nanos = (self.planes * self.count) as f32 * (PICK_NANOS + 2.0 * BYTE_NANOS * row_bytes as f32);
        // Tasks with other planes locate the same picks again, so they are few.
        let (units, most) = if by_picks { (self.count, 4 * pool.threads()) } else { (self.planes, pool.threads()) };
        let tasks = if pool.threads() == 1 { 1 } else { task_count(nanos).min(most).min(units).max(1) };
        let has_failed = AtomicBool::new(false);
        pool.for_each(tasks, |task| {
            let share = (units.div_ceil(tasks) * task).min(units)..(units.div_ceil(tasks) * (task + 1)).min(units);
            let (planes, picks) = if by_picks { (0..self.planes, share) } else { (share, 0..self.count) };
            if self.for_blocks(indices, picks, &mut |first, places| visit(planes.clone(), first, places)).is_err() {
                has_failed.store(true, Relaxed);
            }
        });
        // The index that is reported must not depend on which task was first.
        if has_failed.into_inner() { self.check(indices) } else { Ok(()) }
    }

    fn for_blocks(&self, indices: &[&[u8]], picks: Range<usize>, visit: &mut dyn FnMut(usize, &[usize])) -> Checked {
        // A cache's update has one pick, and should not pay for clearing the whole block.
        let mut room = [MaybeUninit::uninit(); BLOCK];
        let room = &mut room[..BLOCK.min(picks.len())];
        room.fill(MaybeUninit::new(0usize));
        // SAFETY: it was just filled.
        let block = unsafe { room.assume_init_mut() };
        for first in picks.clone().step_by(BLOCK) {
            let places = &mut block[..BLOCK.min(picks.end - first)];
            self.locate(indices, first, places)?;
            visit(first, places);
        }
        Ok(())
    }
}

/// At least `size` if the index is out of range.
#[inline(always)]
fn wrapped(index: i64, size: usize) -> usize {
    usize::try_from(index.wrapping_add(index >> 63 & size as i64) as u64).unwrap_or(usize::MAX)
}

/// The compiler turns its loops into vector code.
struct Locate<'a> {
    picks: &'a Picks,
    indices: &'a [&'a [u8]],
    first: usize,
    places: &'a mut [usize],
}

impl SimdOp for Locate<'_> {
    type Output = Checked;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> Checked {
        let Self { picks, indices, first, places } = self;
        places.fill(0);
        for (number, &Indexed { axis, size, rows, indices: ref walk }) in picks.indexed.iter().enumerate() {
            let (wanted, mut later) = (first..first + places.len(), &mut *places);
            for run in walk.runs(wanted, usize::MAX) {
                let places = later.split_off_mut(..run.len).expect("the runs cover the places");
                let (indices, step) = (&cast_slice::<_, i64>(indices[number])[run.offset..], walk.inner.stride);
                let mut are_inside = true;
                let mut add = |place: &mut usize, index: i64, rows: usize| {
                    are_inside &= wrapped(index, size) < size;
                    *place = place.wrapping_add(wrapped(index, size).wrapping_mul(rows));
                };
                match (step, rows, indices[0]) {
                    (0, _, only) => places.iter_mut().for_each(|place| add(place, only, rows)),
                    (1, 1, _) => places.iter_mut().zip(&indices[..run.len]).for_each(|(place, &at)| add(place, at, 1)),
                    _ => places.iter_mut().enumerate().for_each(|(at, place)| add(place, indices[at * step], rows)),
                }
                if !are_inside {
                    (0..run.len).try_for_each(|at| Picks::position(indices[at * step], axis, size).map(drop))?;
                }
            }
        }
        Ok(())
    }
}

/// One block of picks in each of some planes. `updates` starts at the block, and `sums` at the plane.
struct AddRows<'a> {
    picks: &'a Picks,
    planes: usize,
    places: &'a [usize],
    updates: &'a [f32],
    sums: &'a mut [f32],
}

impl SimdOp for AddRows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { picks: &Picks { choices, count, row_len, .. }, planes, places, updates, sums } = self;
        // Picks of adjacent rows are added as one.
        let (mut lens, mut runs) = ([0u16; BLOCK], 0);
        for (len, run) in lens.iter_mut().zip(places.chunk_by(|place, next| place + 1 == *next)) {
            (*len, runs) = (run.len() as u16, runs + 1);
        }
        for plane in 0..planes {
            let (sums, updates) = (&mut sums[plane * choices * row_len..], &updates[plane * count * row_len..]);
            let mut pick = 0;
            for &rows in &lens[..runs] {
                let len = usize::from(rows) * row_len;
                add_run(simd, &mut sums[places[pick] * row_len..][..len], &updates[pick * row_len..][..len]);
                pick += usize::from(rows);
            }
        }
    }
}

#[inline(always)]
fn add_run<S: Simd>(simd: S, sums: &mut [f32], updates: &[f32]) {
    if let ([sum], [update]) = (&mut *sums, updates) {
        return *sum += update;
    }
    let (mut sums, mut updates) = (sums.chunks_exact_mut(S::LANES), updates.chunks_exact(S::LANES));
    for (sums, updates) in (&mut sums).zip(&mut updates) {
        (simd.load(sums) + simd.load(updates)).store(sums);
    }
    sums.into_remainder().iter_mut().zip(updates.remainder()).for_each(|(sum, update)| *sum += update);
}
