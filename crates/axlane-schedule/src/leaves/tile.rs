//! A register tile: gathers its rows and the runs of its sum, and hands them to a kernel.

use axlane_contract::micro::{MAX_MR, Microkernels, Panels, Tile};
use axlane_simd::Isa;

use super::registers::{Dot, Operands};
use super::{Arrays, Reach};
use crate::compute::{OUTPUT, Offsets, advance};
use crate::walk::{BOX_LOOPS, LoopBox, Values, Walk};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kernel {
    /// The shared microkernels. The factor `panel` is their B: contiguous along columns, and the same for each row.
    Micro { panel: usize },
    /// One vector for each row, for any other strides.
    Vectors,
    /// One value for each row.
    Scalars,
    /// One vector of partial sums.
    Dot,
}

#[derive(Clone, Debug)]
pub(crate) struct RegisterTile {
    pub(crate) sum: Walk,
    /// The rows and columns, either of which may be absent.
    pub(crate) results: Walk,
    pub(crate) kernel: Kernel,
    /// Whether the tile holds the whole sum.
    pub(crate) overwrites: bool,
    /// The extent and strides of the loop around the tile, if the microkernels run that too.
    pub(crate) panels: Option<(usize, Offsets)>,
}

/// Successive terms of the sum, one stride apart.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub(super) start: Offsets,
    pub(super) len: usize,
}

/// The terms of a tile's sum. They stay the same until a loop of the sum outside the tile advances.
#[derive(Default)]
pub(crate) struct Terms {
    runs: Vec<Run>,
    reach: Reach,
    /// Room for the microkernel's table of pointers.
    table: Table,
}

#[derive(Default)]
struct Table(Vec<*const f32>);

// SAFETY: the pointers are written and read within one call, on one thread.
unsafe impl Send for Table {}

impl Terms {
    pub(crate) fn forget(&mut self) {
        self.runs.clear();
    }

    fn gather(&mut self, sum: &Walk, values: &mut Values) {
        let [outer, middle, inner] = sum.strides;
        sum.cover(values, &mut |LoopBox { start, counts }| {
            for (i, j) in (0..counts[0]).flat_map(|i| (0..counts[1]).map(move |j| (i, j))) {
                let start = advance(advance(start, outer, i), middle, j);
                match self.runs.last_mut() {
                    Some(last) if advance(last.start, inner, last.len) == start => last.len += counts[2],
                    _ => self.runs.push(Run { start, len: counts[2] }),
                }
            }
        });
        let union = |a: Reach, b: Reach| Reach {
            low: [0, 1, 2].map(|array| a.low[array].min(b.low[array])),
            high: [0, 1, 2].map(|array| a.high[array].max(b.high[array])),
        };
        let reaches = self.runs.iter().map(|run| Reach::of(run.start).repeated(inner, run.len));
        self.reach = reaches.reduce(union).unwrap_or_default();
    }

    /// What a row reads and writes.
    fn reach_of(&self, row: Offsets, lanes: Offsets, columns: usize) -> Reach {
        Reach { low: advance(row, self.reach.low, 1), high: advance(row, self.reach.high, 1) }.repeated(lanes, columns)
    }
}

impl RegisterTile {
    /// # Safety
    /// No other thread may use the tile's results.
    pub(super) unsafe fn run(&self, isa: Isa, arrays: Arrays<'_>, values: &mut Values, terms: &mut Terms) {
        if terms.runs.is_empty() {
            terms.gather(&self.sum, values);
        }
        if terms.runs.is_empty() {
            return;
        }
        let (mut rows, mut count, mut columns) = ([[0; 3]; MAX_MR], 0, 0);
        let row_loop = BOX_LOOPS - if self.kernel == Kernel::Scalars { 1 } else { 2 };
        // Rows of several boxes share a call, so that a tile may cross from one row of an image to the next.
        self.results.cover(values, &mut |LoopBox { start, counts }| {
            let len = counts[row_loop + 1..].iter().product();
            for row in (0..counts[row_loop]).map(|row| advance(start, self.results.strides[row_loop], row)) {
                if count > 0 && (count == MAX_MR || len != columns || !self.continues(&rows[..count], row)) {
                    // SAFETY: the caller vouches for the results.
                    unsafe { self.compute(isa, arrays, &rows[..count], columns, terms) };
                    count = 0;
                }
                (rows[count], columns) = (row, len);
                count += 1;
            }
        });
        if count > 0 {
            // SAFETY: the caller vouches for the results.
            unsafe { self.compute(isa, arrays, &rows[..count], columns, terms) };
        }
    }

    /// Whether the kernel can take `next` together with `rows`.
    fn continues(&self, rows: &[Offsets], next: Offsets) -> bool {
        let Kernel::Micro { panel } = self.kernel else { return true };
        let (first, step) = (rows[0], next[OUTPUT] - rows[rows.len() - 1][OUTPUT]);
        next[panel] == first[panel]
            && step > 0
            && rows.get(1).is_none_or(|second| second[OUTPUT] - first[OUTPUT] == step)
    }

    /// # Safety
    /// No other thread may use the rows' results.
    unsafe fn compute(&self, isa: Isa, arrays: Arrays<'_>, rows: &[Offsets], columns: usize, terms: &mut Terms) {
        let (lanes, step) = (self.results.strides[BOX_LOOPS - 1], self.sum.strides[BOX_LOOPS - 1]);
        let (panels, across) = self.panels.unwrap_or((1, [0; 3]));
        let reach_of = |row: Offsets| terms.reach_of(row, lanes, columns).repeated(across, panels);
        assert!(rows.iter().all(|&row| arrays.hold(reach_of(row))), "a tile leaves its arrays");
        if let Kernel::Micro { panel } = self.kernel {
            let kernels = Microkernels::of(isa);
            // The microkernels read whole vectors, which the very end of an unpacked array lacks.
            let mut reach = reach_of(rows[0]);
            reach.high[panel] += (columns.wrapping_neg() & (kernels.lanes() - 1)) as isize;
            if arrays.hold(reach) {
                // SAFETY: the reach was checked, and the caller vouches for the results.
                return unsafe { self.multiply(kernels, panel, arrays, rows, panels * columns, terms) };
            }
        }
        let operands = Operands {
            origin: arrays.at([0; 3]),
            rows,
            columns,
            lanes,
            runs: &terms.runs,
            step,
            overwrites: self.overwrites,
        };
        // SAFETY: the reach was checked, lowering checked the strides, and the caller vouches for the results.
        unsafe {
            match self.kernel {
                Kernel::Micro { .. } | Kernel::Vectors => operands.accumulate(isa),
                Kernel::Scalars => operands.accumulate(Isa::SCALAR),
                Kernel::Dot => isa.dispatch(Dot::new(operands)),
            }
        }
    }

    /// # Safety
    /// The arrays must hold the rows, with the panel's to whole vectors, and no other thread may use the results.
    unsafe fn multiply(
        &self,
        kernels: &Microkernels,
        panel: usize,
        arrays: Arrays<'_>,
        rows: &[Offsets],
        columns: usize,
        terms: &mut Terms,
    ) {
        let (mut step, other, table) = (self.sum.strides[BOX_LOOPS - 1], 1 - panel, &mut terms.table.0);
        // Runs of one term have no step of their own. With that from one to the next, they still make one chain.
        if let [first, second, ..] = &terms.runs[..]
            && terms.runs.iter().all(|run| run.len == 1)
        {
            step[panel] = (second.start[panel] - first.start[panel]).max(0);
        }
        let follows = |a: &Run, b: &Run| a.len == b.len && advance(a.start, step, a.len)[panel] == b.start[panel];
        let panel_stride = self.panels.map_or(kernels.nr(), |(_, across)| across[panel] as usize);
        for rows in rows.chunks(kernels.mr()) {
            // One call takes all the runs, unless a split of the sum leaves some of them short.
            for (call, runs) in terms.runs.chunk_by(follows).enumerate() {
                table.clear();
                for run in runs {
                    table.extend(rows.iter().map(|&row| arrays.at(advance(row, run.start, 1)).factors[other]));
                }
                let corner = arrays.at(advance(rows[0], runs[0].start, 1));
                let mut tile = Tile::new();
                (tile.rows, tile.cols, tile.taps, tile.depth) = (rows.len(), columns, runs.len(), runs[0].len);
                (tile.a_pointers, tile.a_tap_stride, tile.a_depth_stride) =
                    (table.as_ptr(), rows.len(), step[other] as usize);
                tile.b = Panels::f32(corner.factors[panel], panel_stride, step[panel] as usize);
                (tile.c, tile.accumulate) = (corner.output, call > 0 || !self.overwrites);
                tile.c_row_stride = rows.get(1).map_or(0, |second| (second[OUTPUT] - rows[0][OUTPUT]) as usize);
                // SAFETY: the tile describes these rows and runs, which the caller vouches for.
                unsafe { kernels.run(&tile) };
            }
        }
    }
}
