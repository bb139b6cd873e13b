//! The rewrite rules, in the order they are tried.

mod activation;
mod attention;
mod codes;
mod elementwise;
mod lowering;
mod norm;
mod precision;
mod products;
mod quantized_conv;
mod rotary;
mod views;
mod volumes;

pub(crate) use precision::would_round;

use crate::rewriter::Rule;

pub(crate) const ALL: &[Rule] = &[
    precision::resolve_cast_like,
    precision::keep_weights_narrow,
    precision::compute_16_bit_in_f32,
    views::drop_identity,
    views::merge_repeated,
    views::split_before_permuting,
    views::index_by_slicing,
    codes::view_before_dequantizing,
    codes::quantize_before_moving,
    elementwise::constants_as_scalars,
    elementwise::broadcast_last,
    elementwise::constant_on_the_right,
    elementwise::simplify,
    elementwise::scatter_into_sum,
    precision::gather_before_widening,
    precision::cast_without_f64,
    products::absorb_permutes,
    products::weights_on_the_right,
    products::restore_row_axes,
    quantized_conv::convolve_as_integers,
    volumes::convolve_planes,
    volumes::pool_by_taps,
    volumes::pool_planes,
    precision::multiply_quantized_as_integers,
    activation::recognize,
    norm::recognize,
    norm::absorb_scale_and_bias,
    norm::recognize_softmax,
    norm::absorb_nan_guard,
    rotary::recognize,
    attention::recognize,
];

/// Tried second, because moving constants would take activations apart before they were recognised.
pub(crate) const COLLECTING: &[Rule] = &[products::collect_scale_and_bias, precision::round_at_last];

/// Tried last, once nothing more can be recognised.
pub(crate) const LOWERING: &[Rule] =
    &[views::drop_identity, lowering::expand_quantization, lowering::masks_for_every_key];
