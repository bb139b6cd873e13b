//! Transposed convolutions against the definition: each input is spread over its own window, and nowhere else.

use axlane_ir::Window;
use proptest::{prelude::*, sample::select};

use super::*;

/// The size of the input, the taps, the stride, the dilation and the positions that are cut off at the start.
fn axis() -> impl Strategy<Value = [usize; 5]> {
    (1..5usize, 1..6usize, 1..5usize, select(&[1usize, 1, 2]), 0..4usize).prop_map(Into::into)
}

proptest! {
    #[test]
    fn a_nan_reaches_only_what_its_taps_touch(
        axes in [axis(), axis()],
        (groups, inputs, outputs) in (1..3usize, 1..3usize, 1..3usize),
        (lengths, spoiled) in ([0..14usize, 1..14usize], any::<prop::sample::Index>()),
    ) {
        let [[height, rows, ..], [width, columns, ..]] = axes;
        let (mut x, filters) = (noise(&[1, groups * inputs, height, width], 1), noise(&[groups * inputs, outputs, rows, columns], 2));
        *spoiled.get_mut(x.as_mut_slice::<f32>().unwrap()) = f32::NAN;
        let windows = axes.map(|[_, taps, stride, dilation, start]| {
            Window { stride, dilation, padding: [start.into(), 0.into()], ..Window::new(taps) }
        });
        let program = program(&x.shape()[1..], |asm, x| {
            let (filters, zero) = (asm.bank("w", filters.view().to_tensor()?.into())?, asm.scalar(DType::F32, 0.0)?);
            asm.transposed_conv([x, filters, zero], &windows, groups, &lengths.map(Dim::from))
        });

        let mut expected = vec![0.0; groups * outputs * lengths[0] * lengths[1]];
        let place = |axis: usize, input: usize, tap: usize| {
            let [_, _, stride, dilation, start] = axes[axis];
            (input * stride + tap * dilation).checked_sub(start).filter(|&place| place < lengths[axis])
        };
        for (at, value) in x.as_slice::<f32>().unwrap().iter().enumerate() {
            let (channel, len) = (at / (height * width), outputs * rows * columns);
            for (tap, weight) in filters.as_slice::<f32>().unwrap()[channel * len..][..len].iter().enumerate() {
                let output = channel / inputs * outputs + tap / (rows * columns);
                if let Some((y, x)) = place(0, at / width % height, tap / columns % rows).zip(place(1, at % width, tap % columns)) {
                    expected[(output * lengths[0] + y) * lengths[1] + x] += value * weight;
                }
            }
        }
        let expected = Tensor::from_slice(&[1, groups * outputs, lengths[0], lengths[1]], &expected).unwrap();
        compare(&[expected], &session(program).run(&[("x", x.view())]).unwrap(), 1e-5).unwrap();
    }
}
