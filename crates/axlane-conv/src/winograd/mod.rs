//! Winograd convolution of 3x3 filters: transform a block of tiles, multiply each position's plane, transform back.

mod matrices;
mod pack;
mod transform;

use std::ops::Range;

use axlane_contract::micro::Tile;
use axlane_threads::{Pool, SharedMut};

pub(crate) use self::pack::{pack, packed_sizes};
use self::transform::{Inputs, Outputs, Planes};
use crate::error::{Error, volume};
use crate::geometry::Shape;
use crate::panels::{Blocks, Columns};
use crate::plan::{Operands, Scratch};
use crate::tiling::{Axis, Block, Parallel, Tiling, piece, piece_size};
use crate::{Algorithm, FilterKey};

/// The transforms work on whole vectors of channels, at every level.
pub(crate) const MIN_CHANNELS: usize = 16;

/// The side of an input tile.
pub(crate) fn side(algorithm: Algorithm) -> usize {
    if algorithm == Algorithm::Winograd23 { 4 } else { 6 }
}

/// The tiles of the whole batch.
pub(crate) fn tiles(shape: &Shape, algorithm: Algorithm) -> usize {
    shape.batch * transform::grid(shape, side(algorithm)).iter().product::<usize>()
}

pub(crate) fn default_tiling(shape: &Shape, key: &FilterKey, threads: usize) -> Tiling {
    let (columns, tiles) = (Columns::new(key), tiles(shape, key.algorithm));
    let (mr, positions) = (columns.kernels.mr(), side(key.algorithm).pow(2));
    let weights = (positions * shape.group_inputs()).saturating_mul(shape.out_channels);
    let target = if weights <= 300 << 10 {
        18
    } else if weights <= 1 << 20 {
        30
    } else {
        54
    };
    let down = tiles.div_ceil(target).max(1);
    if threads == 1 || tiles >= 12 * threads && (down >= threads || weights <= 300 << 10) {
        let pixels = piece_size(tiles, down.next_multiple_of(threads), if down > 2 * threads { mr } else { 1 });
        return Tiling::new(pixels, 64, Axis::Pixels, Parallel::Outer);
    }
    let across = shape.out_channels.div_ceil(64).max(threads.div_ceil(down)).next_multiple_of(threads);
    let channels = piece_size(shape.out_channels, across, columns.nr);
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
}

impl Transformed {
    pub(crate) fn new(shape: &Shape, key: &FilterKey, tiling: Tiling) -> Result<Self, Error> {
        let (columns, side, tiles) = (Columns::new(key), side(key.algorithm), tiles(shape, key.algorithm));
        volume("transformed input", &[4 * side * side, tiles, shape.in_channels.max(shape.out_channels)])?;
        let blocks = columns.blocks(tiling.channels);
        let widest = [0, blocks.count - 1].map(|block| columns.channels(blocks.panels(block)).len());
        let inputs = Planes::new(tiling.pixels, shape.in_channels);
        let products = Planes::new(tiling.pixels, widest[0].max(widest[1]));
        let zeros = vec![0.0; shape.in_channels];
        Ok(Self { shape: *shape, key: *key, tiling, side, tiles, columns, blocks, inputs, products, zeros })
    }

    /// Whether the whole input is transformed first, for all threads to read.
    fn shares_inputs(&self) -> bool {
        self.tiling.outer == Axis::Channels || self.tiling.parallel == Parallel::Both
    }

    fn block_len(&self, planes: Planes) -> usize {
        self.side * self.side * planes.plane
    }

    pub(crate) fn scratch(&self) -> Scratch {
        let (inputs, products) = (self.block_len(self.inputs), self.block_len(self.products));
        if self.shares_inputs() {
            Scratch { shared: self.tiles.div_ceil(self.tiling.pixels) * inputs, per_thread: products }
        } else {
            Scratch { shared: 0, per_thread: inputs + products }
        }
    }

    pub(crate) fn run(&self, pool: &Pool, operands: &Operands<'_>, scratch: &mut [f32]) {
        let (size, inputs_len) = (self.tiling.pixels, self.block_len(self.inputs));
        let Scratch { shared, per_thread } = self.scratch();
        let (shared, scratch) = scratch.split_at_mut(shared);
        if self.shares_inputs() {
            let shared = SharedMut::new(shared);
            self.tiling.pool(pool).for_each(self.tiles, |tile| {
                let first = tile / size * inputs_len + tile % size * self.inputs.row;
                self.transform_inputs(operands.input, tile..tile + 1, shared, first);
            });
        }
        let grid = [self.tiles.div_ceil(size), self.blocks.count];
        self.tiling.for_each_block(grid, pool, scratch, per_thread, &|block, scratch| {
            let tiles = piece(block.pixels, size, self.tiles);
            let (products, own) = scratch.split_at_mut(self.block_len(self.products));
            let inputs = if self.shares_inputs() {
                &shared[block.pixels * inputs_len..][..inputs_len]
            } else {
                if block.channels == 0 {
                    self.transform_inputs(operands.input, tiles.clone(), SharedMut::new(own), 0);
                }
                own
            };
            self.multiply(inputs, operands.weights, tiles.len(), block, products);
            let (shape, planes, isa) = (&self.shape, self.products, self.key.isa);
            let channels = self.columns.channels(self.blocks.panels(block.channels));
            match self.side {
                4 => isa.dispatch(Outputs::<4> { shape, products, planes, tiles, channels, operands, isa }),
                _ => isa.dispatch(Outputs::<6> { shape, products, planes, tiles, channels, operands, isa }),
            }
        });
    }

    fn transform_inputs(&self, input: &[f32], tiles: Range<usize>, block: SharedMut<'_, f32>, first: usize) {
        let (shape, zeros, planes) = (&self.shape, &self.zeros[..], self.inputs);
        match self.side {
            4 => self.key.isa.dispatch(Inputs::<4> { shape, input, zeros, tiles, first, block, planes }),
            _ => self.key.isa.dispatch(Inputs::<6> { shape, input, zeros, tiles, first, block, planes }),
        }
    }

    fn multiply(&self, inputs: &[f32], weights: &[f32], tiles: usize, block: Block, products: &mut [f32]) {
        let (columns, depth, positions) = (&self.columns, self.key.group_inputs, self.side * self.side);
        assert!(tiles <= self.tiling.pixels && inputs.len() == self.block_len(self.inputs));
        assert!(products.len() == self.block_len(self.products));
        let panels = self.blocks.panels(block.channels);
        let slab = |position: usize, panels| columns.weights(weights, position * depth..(position + 1) * depth, panels);
        let next_panels = block.next_channels.map(|next| self.blocks.panels(next));
        for position in 0..positions {
            let next = match &next_panels {
                _ if position + 1 < positions => slab(position + 1, &panels),
                Some(panels) => slab(0, panels),
                None => &[],
            };
            let mut sweep = columns.sweep(&panels, tiles, slab(position, &panels), next);
            for rows in columns.kernels.row_tiles(0..tiles) {
                let corner = |planes: Planes| position * planes.plane + rows.start * planes.row;
                let mut tile = Tile::new();
                (tile.rows, tile.depth) = (rows.len(), depth);
                (tile.a, tile.a_row_stride) = (inputs[corner(self.inputs)..].as_ptr(), self.inputs.row);
                (tile.c, tile.c_row_stride) = (products[corner(self.products)..].as_mut_ptr(), self.products.row);
                // SAFETY: each plane has a row for every tile, as wide as the input or the widest block.
                unsafe { sweep.run(tile) };
            }
        }
    }
}
