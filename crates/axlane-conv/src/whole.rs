//! A convolution of whole tensors in one call.

use axlane_simd::{Activation, Isa};
use axlane_tensor::{DType, Tensor, TensorView};
use axlane_threads::Pool;

use crate::{Algorithm, ConvPlan, Epilogue, Error, Filter, Geometry, PackedFilter, Window, Winograd};

/// Convolves `images`, of shape `[batch, height, width, channels]`, with `filter`, of shape
/// `[output channels, channels of a group, rows, columns]`. Both are `f32`, and the result is laid out as the images are.
///
/// To use a filter many times, or for dilation and uneven padding, pack it once and make a [`ConvPlan`].
///
/// # Errors
/// If the types or the shapes are not those, or the filter is larger than a padded image.
pub fn convolve<'a>(
    images: impl Into<TensorView<'a>>,
    filter: impl Into<TensorView<'a>>,
    stride: usize,
    padding: usize,
    pool: &Pool,
) -> Result<Tensor, Error> {
    let (images, filter, isa) = (images.into(), filter.into(), Isa::best());
    let described = |view: TensorView<'_>| format!("{}{:?}", view.dtype(), view.shape());
    let refused = || Error::Operands { images: described(images), filter: described(filter) };
    let (&[batch, height, width, in_channels], &[out_channels, per_group, rows, columns], Ok(input), Ok(weights)) =
        (images.shape(), filter.shape(), images.as_slice(), filter.as_slice())
    else {
        return Err(refused());
    };
    let groups = in_channels.checked_div(per_group).filter(|groups| groups * per_group == in_channels);
    let window = [rows, columns].map(|size| Window::new(size, stride, padding));
    let groups = groups.ok_or_else(refused)?;
    let geometry = Geometry { batch, input: [height, width], in_channels, out_channels, groups, window };
    let [height, width] = geometry.output()?;
    let plan = ConvPlan::new(&geometry, Algorithm::choose(&geometry, isa, Winograd::On)?, isa, pool.threads())?;
    let packed = PackedFilter::new(plan.filter_key(), Filter::new(weights), pool)?;
    let mut output =
        Tensor::zeros(DType::F32, &[batch, height, width, out_channels]).map_err(|_| Error::TooLarge("output"))?;
    let (epilogue, mut scratch) = (Epilogue::new(None, None, Activation::Identity), vec![0.0; plan.scratch_len()]);
    plan.run(pool, input, &packed, epilogue, bytemuck::cast_slice_mut(output.bytes_mut()), &mut scratch)?;
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_gives_the_groups() {
        let ones = |shape: &[usize]| Tensor::from_vec(shape, vec![1.0f32; shape.iter().product()]).unwrap();
        let run = |filter| convolve(&ones(&[1, 3, 3, 4]), &ones(filter), 2, 1, Pool::serial());
        assert_eq!(run(&[6, 2, 3, 3]), Ok(Tensor::from_vec(&[1, 2, 2, 6], vec![8.0f32; 24]).unwrap()));
        for wrong in [&[6, 3, 3, 3][..], &[6, 0, 3, 3], &[6, 4, 3]] {
            assert!(matches!(run(wrong), Err(Error::Operands { .. })), "{wrong:?}");
        }
    }
}
