//! Winograd convolution of 3x3 filters: transform a block of tiles, multiply each position's plane, transform back.

mod guard;
mod matrices;
mod pack;
mod screen;
mod transform;

use std::ops::Range;

use axlane_contract::micro::Tile;
use axlane_threads::{Pool, SharedMut, is_interrupted};

use self::guard::Guard;
pub(crate) use self::pack::{pack, packed_sizes};
pub(crate) use self::screen::Screened;
pub(crate) use self::transform::grid;
use self::transform::{Inputs, Outputs, Planes};
use crate::error::{Error, volume};
use crate::geometry::Shape;
use crate::panels::{Blocks, Columns};
use crate::plan::{Operands, Scratch};
use crate::tiling::{Axis, LINE, Parallel, Tiling, piece, piece_size};
use crate::{Algorithm, FilterKey, PackedFilter};

/// The transforms work on whole vectors of channels, at every level.
pub(crate) const MIN_CHANNELS: usize = 16;
/// In a narrower group, a ReLU so often leaves a pixel at zero that most tiles have to be computed again.
pub(crate) const STEADY_GROUP: usize = 32;
/// Up to this many transformed weights stay in L2 or just beyond it; and up to this many in L3.
const NEAR_WEIGHTS: usize = 300 << 10;
const L3_WEIGHTS: usize = 1 << 20;
/// The output channels that meet one plane of inputs while it is in L1.
const BLOCK_CHANNELS: usize = 64;

/// The side of an input tile.
pub(crate) fn side(algorithm: Algorithm) -> usize {
    if algorithm == Algorithm::Winograd23 { 4 } else { 6 }
}

/// The tiles of the whole batch.
pub(crate) fn tiles(shape: &Shape, algorithm: Algorithm) -> usize {
    shape.batch * grid(shape, side(algorithm)).iter().product::<usize>()
}

pub(crate) fn default_tiling(shape: &Shape, key: &FilterKey, threads: usize) -> Tiling {
    let (columns, tiles) = (Columns::new(key), tiles(shape, key.algorithm));
    let (mr, positions) = (columns.kernels.mr(), side(key.algorithm).pow(2));
    let weights = (positions * shape.group_inputs()).saturating_mul(shape.out_channels);
    // Each block of tiles reads all the weights, so the farther away they are, the more tiles must share the reading.
    let target = match weights {
        ..=NEAR_WEIGHTS => 18,
        _ if weights <= L3_WEIGHTS => 30,
        _ => 54,
    };
    // Wider vectors use weights up sooner, and come with a larger L2.
    let down = tiles.div_ceil(target * columns.kernels.lanes().div_ceil(8)).max(1);
    if threads == 1 || tiles >= 2 * mr * threads && (down >= threads || weights <= NEAR_WEIGHTS) {
        let pixels = piece_size(tiles, down.next_multiple_of(threads), if down > 2 * threads { mr } else { 1 });
        return Tiling::new(pixels, BLOCK_CHANNELS, Axis::Pixels, Parallel::Outer);
    }
    // With few tiles, threads divide the weights instead.
    let across = shape.out_channels.div_ceil(BLOCK_CHANNELS).max(threads.div_ceil(down)).next_multiple_of(threads);
    let channels = piece_size(shape.out_channels, across, columns.nr);
    let down = down.max(threads.div_ceil(shape.out_channels.div_ceil(channels)).min(tiles / mr));
    Tiling::new(piece_size(tiles, down, 1), channels, Axis::Channels, Parallel::Both)
}

/// A planned Winograd convolution.
#[derive(Clone, Debug)]
pub(crate) struct Transformed {
    shape: Shape,
    key: FilterKey,
    tiling: Tiling,
    side: usize,
    tiles: usize,
    columns: Columns,
    blocks: Blocks,
    inputs: Planes,
    products: Planes,
    zeros: Vec<f32>,
    guard: Guard,
}

/// Whether the whole input is transformed first, for all threads to read.
fn shares_inputs(tiling: &Tiling) -> bool {
    tiling.outer == Axis::Channels || tiling.parallel == Parallel::Both
}

impl Transformed {
    pub(crate) fn new(shape: &Shape, key: &FilterKey, [tiling, plain_tiling]: [Tiling; 2]) -> Result<Self, Error> {
        let (columns, side, tiles) = (Columns::new(key), side(key.algorithm), tiles(shape, key.algorithm));
        let (blocks, channels) = (columns.blocks(tiling.channels), shape.in_channels.max(shape.out_channels));
        volume("transformed input", &[4 * side * side, tiles, channels])?;
        let widths = if shares_inputs(&tiling) {
            let [first, last] = [0, blocks.count - 1].map(|block| columns.channels(blocks.panels(block)).len());
            [shape.in_channels, first.max(last)]
        } else {
            [channels; 2]
        };
        let ([inputs, products], zeros) = (widths.map(|width| Planes::new(tiling.pixels, width)), vec![0.0; channels]);
        let guard = Guard::new(shape, key, side, plain_tiling);
        Ok(Self { shape: *shape, key: *key, tiling, side, tiles, columns, blocks, inputs, products, zeros, guard })
    }

    fn block_len(&self, planes: Planes) -> usize {
        self.side * self.side * planes.plane
    }

    pub(crate) fn scratch(&self) -> Scratch {
        let (own, guard) = (self.planes_scratch(), self.guard.scratch());
        Scratch { shared: own.shared.max(guard.shared), per_thread: own.per_thread.max(guard.per_thread) }
    }

    fn planes_scratch(&self) -> Scratch {
        let (inputs, products) = (self.block_len(self.inputs), self.block_len(self.products));
        if shares_inputs(&self.tiling) {
            Scratch { shared: self.tiles.div_ceil(self.tiling.pixels) * inputs, per_thread: products }
        } else {
            Scratch { shared: 0, per_thread: self.products.plane + inputs }
        }
    }

    /// The operands' weights must be the values of `filter`.
    pub(crate) fn run(
        &self,
        pool: &Pool,
        operands: &Operands<'_>,
        filter: &PackedFilter,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let Some(screened) = filter.screened() else {
            self.guard.plain.run(pool, &Operands { weights: filter.plain_values(pool)?, ..*operands }, scratch);
            return Ok(());
        };
        self.run_all_tiles(pool, operands, scratch);
        if is_interrupted(0) { Ok(()) } else { self.guard.mend(pool, operands, (filter, screened), scratch) }
    }

    /// The multiply-adds of some tiles and output channels.
    fn work(&self, tiles: usize, channels: usize) -> usize {
        self.side * self.side * tiles * self.key.group_inputs * channels
    }

    fn run_all_tiles(&self, pool: &Pool, operands: &Operands<'_>, scratch: &mut [f32]) {
        if shares_inputs(&self.tiling) {
            return self.run_with_shared_inputs(pool, operands, scratch);
        }
        let (size, plane) = (self.tiling.pixels, self.inputs.plane);
        pool.for_each_with(self.tiles.div_ceil(size), scratch, self.planes_scratch().per_thread, |block, planes| {
            let tiles = piece(block, size, self.tiles);
            if is_interrupted(self.work(tiles.len(), self.shape.out_channels)) {
                return;
            }
            self.transform_inputs(operands.input, tiles.clone(), SharedMut::new(planes), plane);
            // Each position's products replace the inputs of the one before, which halves what the cache must hold.
            for position in 0..self.side * self.side {
                let (products, inputs) = planes[position * plane..].split_at_mut(plane);
                for block in 0..self.blocks.count {
                    let next = if block + 1 < self.blocks.count { (position, block + 1) } else { (position + 1, 0) };
                    let first = self.columns.channels(self.blocks.panels(block)).start;
                    let weights = [(position, block), (next.0 % (self.side * self.side), next.1)];
                    self.multiply(inputs, operands.weights, weights, tiles.len(), &mut products[first..]);
                }
            }
            self.transform_outputs(planes, tiles, 0..self.shape.out_channels, operands);
        });
    }

    fn run_with_shared_inputs(&self, pool: &Pool, operands: &Operands<'_>, scratch: &mut [f32]) {
        let (size, inputs_len, positions) = (self.tiling.pixels, self.block_len(self.inputs), self.side * self.side);
        let Scratch { shared, per_thread } = self.planes_scratch();
        let (inputs, scratch) = scratch.split_at_mut(shared);
        let shared = SharedMut::new(inputs);
        pool.for_each(self.tiles, |tile| {
            let first = tile / size * inputs_len + tile % size * self.inputs.row;
            if !is_interrupted(LINE * positions * self.shape.in_channels) {
                self.transform_inputs(operands.input, tile..tile + 1, shared, first);
            }
        });
        let grid = [self.tiles.div_ceil(size), self.blocks.count];
        self.tiling.for_each_block(grid, pool, scratch, per_thread, &|block, products| {
            let (tiles, inputs) = (piece(block.pixels, size, self.tiles), &inputs[block.pixels * inputs_len..]);
            if is_interrupted(self.work(tiles.len(), self.tiling.channels)) {
                return;
            }
            for position in 0..positions {
                let next = match block.next_channels {
                    Some(next) if position + 1 == positions => (0, next),
                    _ => ((position + 1).min(positions - 1), block.channels),
                };
                let (inputs, products) =
                    (&inputs[position * self.inputs.plane..], &mut products[position * self.products.plane..]);
                self.multiply(inputs, operands.weights, [(position, block.channels), next], tiles.len(), products);
            }
            self.transform_outputs(
                products,
                tiles,
                self.columns.channels(self.blocks.panels(block.channels)),
                operands,
            );
        });
    }

    fn transform_inputs(&self, input: &[f32], tiles: Range<usize>, block: SharedMut<'_, f32>, first: usize) {
        let (shape, zeros, planes) = (&self.shape, &self.zeros[..], self.inputs);
        match self.side {
            4 => self.key.isa.dispatch(Inputs::<4> { shape, input, zeros, tiles, first, block, planes }),
            _ => self.key.isa.dispatch(Inputs::<6> { shape, input, zeros, tiles, first, block, planes }),
        }
    }

    fn transform_outputs(
        &self,
        products: &[f32],
        tiles: Range<usize>,
        channels: Range<usize>,
        operands: &Operands<'_>,
    ) {
        let (shape, zeros, planes, isa) = (&self.shape, &self.zeros[..], self.products, self.key.isa);
        match self.side {
            4 => isa.dispatch(Outputs::<4> { shape, products, planes, tiles, channels, zeros, operands, isa }),
            _ => isa.dispatch(Outputs::<6> { shape, products, planes, tiles, channels, zeros, operands, isa }),
        }
    }

    /// Multiplies a plane of inputs by the weights of one position and block of channels, while fetching another's.
    fn multiply(&self, inputs: &[f32], packed: &[f32], which: [(usize, usize); 2], tiles: usize, products: &mut [f32]) {
        let (columns, depth, panels) = (&self.columns, self.key.group_inputs, self.blocks.panels(which[0].1));
        let [weights, next] = which.map(|(position, block)| {
            columns.weights(packed, position * depth..(position + 1) * depth, &self.blocks.panels(block))
        });
        assert!(tiles * self.inputs.row <= inputs.len());
        assert!((tiles - 1) * self.products.row + columns.channels(panels.clone()).len() <= products.len());
        let mut sweep = columns.sweep(&panels, tiles, weights, next);
        for rows in columns.kernels.row_tiles(0..tiles) {
            let mut tile = Tile::new();
            (tile.rows, tile.depth) = (rows.len(), depth);
            (tile.a, tile.a_row_stride) = (inputs[rows.start * self.inputs.row..].as_ptr(), self.inputs.row);
            (tile.c, tile.c_row_stride) = (products[rows.start * self.products.row..].as_mut_ptr(), self.products.row);
            // SAFETY: the assertions cover the last tile's inputs and products.
            unsafe { sweep.run(tile) };
        }
    }
}
