use axlane_contract::{
    PackedWeights, Strides, WeightSource,
    micro::{Microkernels, Tile, pack_columns},
};
use axlane_threads::Pool;
use proptest::prelude::*;

use crate::support::*;

proptest! {
    #[test]
    fn runs_become_columns(isa in isa(), (rows, cols, spare, gap) in (size(), 0..20usize, 1..4usize, 0..3usize)) {
        let (stride, width) = (rows + gap, cols + spare);
        let runs = values(extent([(rows, 1), (cols, stride)]), 1);
        let (bytes, mut panel) = ([&[0], bytemuck::cast_slice::<_, u8>(&runs)].concat(), stale(rows * width));
        pack_columns(isa, &bytes[1..], [cols, stride], &mut panel, width);
        let value = |row, col| if col < cols { f64::from(runs[col * stride + row]) } else { f64::NAN };
        assert_close(&panel, &(0..rows * width).map(|at| value(at / width, at % width)).collect::<Vec<_>>(), 0.0);
    }

    /// `Gemm` covers a single tap.
    #[test]
    fn taps_are_summed(
        isa in isa(),
        (rows, cols, taps, depth) in (0..6usize, size(), 0..4usize, 0..11usize),
        (indirect, accumulate) in any::<(bool, bool)>(),
    ) {
        let kernels = Microkernels::of(isa);
        let rows = 1 + rows % kernels.mr();
        let (a, b, mut c) = (values(200, 1), values(taps * depth * cols, 2), values(rows * cols, 3));
        let source = WeightSource::f32(&b, cols, Strides::row_major(cols));
        let weights = PackedWeights::pack(isa, taps * depth, &[source], Pool::serial()).unwrap();
        let start =
            |row: usize, tap: usize| if indirect { (row * 37 + tap * 91) % 150 + 2 } else { row * 7 + tap * 40 };
        let pointers: Vec<_> =
            (0..taps * rows).map(|at| a.as_ptr().wrapping_add(start(at % rows, at / rows)).wrapping_sub(2)).collect();
        let expected: Vec<f64> = (0..rows * cols)
            .map(|at| {
                let term = |k: usize| {
                    f64::from(a[start(at / cols, k / depth) + k % depth]) * f64::from(b[k * cols + at % cols])
                };
                (0..taps * depth).map(term).sum::<f64>() + if accumulate { f64::from(c[at]) } else { 0.0 }
            })
            .collect();

        let mut tile = Tile::new();
        (tile.rows, tile.cols, tile.taps, tile.depth, tile.b) = (rows, cols, taps, depth, weights.panels(0, 0));
        (tile.c, tile.c_row_stride, tile.accumulate) = (c.as_mut_ptr(), cols, accumulate);
        if indirect {
            (tile.a_pointers, tile.a_tap_stride, tile.a_offset) = (pointers.as_ptr(), rows, 2);
        } else {
            (tile.a, tile.a_row_stride, tile.a_tap_stride) = (a.as_ptr(), 7, 40);
        }
        // SAFETY: the reference has just indexed the same elements.
        unsafe { kernels.run(&tile) };
        assert_close(&c, &expected, 1e-5);
    }
}
