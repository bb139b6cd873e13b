//! Plain loops that sum in `f64`: what every kernel of this crate must agree with.

use crate::error::{Error, check_len};
use crate::geometry::{Shape, Window};
use crate::{Epilogue, Geometry, PoolingGeometry, Reduction, epilogue};

/// The position of each tap of `output` in the input; negative in the padding before it.
fn positions(window: Window, output: usize) -> impl Iterator<Item = isize> + Clone {
    (0..window.size).map(move |tap| (output * window.stride + tap * window.dilation) as isize - window.pads[0] as isize)
}

/// For each tap of output pixel number `pixel`, in row-major order, the input pixel under it, if any.
fn sources(pixel: usize, input: [usize; 2], output: [usize; 2], window: [Window; 2]) -> Vec<Option<usize>> {
    let (image, y, x) = (pixel / output[1] / output[0], pixel / output[1] % output[0], pixel % output[1]);
    let inside = |position: isize, len: usize| usize::try_from(position).ok().filter(|&position| position < len);
    let source = |y, x| Some((image * input[0] + inside(y, input[0])?) * input[1] + inside(x, input[1])?);
    positions(window[0], y).flat_map(|y| positions(window[1], x).map(move |x| source(y, x))).collect()
}

/// Convolves a channels-last `input` with an OIHW `filter`.
///
/// # Errors
/// If the geometry is invalid or a slice has the wrong length.
pub fn conv(geometry: &Geometry, input: &[f32], filter: &[f32], epilogue: Epilogue<'_>) -> Result<Vec<f32>, Error> {
    let shape = Shape::new(geometry)?;
    let (taps, depth) = (shape.taps(), shape.group_inputs());
    check_len("input", shape.input_len(), input.len())?;
    check_len("filter", shape.out_channels * depth * taps, filter.len())?;
    epilogue.check(&shape)?;
    let mut output = Vec::with_capacity(shape.output_len());
    for pixel in 0..shape.pixels() {
        let sources = sources(pixel, shape.input, shape.output, shape.window);
        for channel in 0..shape.out_channels {
            let first_input = channel / shape.group_outputs() * depth;
            let mut sum = f64::from(epilogue.bias.map_or(0.0, |bias| bias[channel]));
            sum += f64::from(epilogue.residual.map_or(0.0, |residual| residual[output.len()]));
            for (tap, source) in sources.iter().enumerate() {
                let Some(source) = source else { continue };
                for (index, &value) in input[source * shape.in_channels + first_input..][..depth].iter().enumerate() {
                    sum += f64::from(value) * f64::from(filter[(channel * depth + index) * taps + tap]);
                }
            }
            output.push(sum as f32);
        }
    }
    epilogue::activate(axlane_simd::Isa::SCALAR, epilogue.activation, &mut output);
    Ok(output)
}

/// Pools a channels-last `input`.
///
/// # Errors
/// If the geometry is invalid or the input has the wrong length.
pub fn pooling(geometry: &PoolingGeometry, reduction: Reduction, input: &[f32]) -> Result<Vec<f32>, Error> {
    let [input_len, output_len] = geometry.check()?;
    check_len("input", input_len, input.len())?;
    let PoolingGeometry { input: size, output, channels, window, .. } = *geometry;
    let padded_taps = |axis: usize, output: usize| {
        positions(window[axis], output).filter(|&at| at < (size[axis] + window[axis].pads[1]) as isize).count()
    };
    let value = |index: usize| {
        let (pixel, channel) = (index / channels, index % channels);
        let sources = sources(pixel, size, output, window);
        let values = sources.iter().flatten().map(|source| f64::from(input[source * channels + channel]));
        let count = match reduction {
            Reduction::Max => return values.fold(f64::NEG_INFINITY, |a, b| if a < b || b.is_nan() { b } else { a }),
            Reduction::Average => values.clone().count(),
            Reduction::AverageWithPadding => {
                padded_taps(0, pixel / output[1] % output[0]) * padded_taps(1, pixel % output[1])
            }
        };
        values.sum::<f64>() / count as f64
    };
    Ok((0..output_len).map(|index| value(index) as f32).collect())
}
