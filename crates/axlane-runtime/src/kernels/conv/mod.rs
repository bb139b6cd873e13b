//! Convolution and pooling in one or two dimensions. Both read and write channels last.

mod chain;
mod integer;
mod layer;
mod pooling;

use axlane_conv as kernel;
use axlane_ir::Window;
pub(super) use chain::chain;
pub(super) use integer::integer;
pub(super) use layer::convolution;
pub(super) use pooling::pooling;

use crate::{
    error::Result,
    plan::{Dims, Layout, Planning},
};

/// Asks for the first input and the output channels-last, and gives that order.
fn channels_last(planning: &mut Planning<'_, '_>) -> Result<Dims> {
    let order: Dims = [0].into_iter().chain(2..planning.output().rank()).chain([1]).collect();
    planning.write_in(&order);
    planning.require(0, &order).map(|()| order)
}

fn height_and_width(x: &Layout) -> [usize; 2] {
    [if x.rank() == 4 { x.shape[2] } else { 1 }, x.shape[x.rank() - 1]]
}

fn two_windows(windows: &[Window]) -> [kernel::Window; 2] {
    let convert = |window: &Window| kernel::Window {
        size: window.size.as_size().unwrap_or(0),
        stride: window.stride,
        dilation: window.dilation,
        pads: window.padding.each_ref().map(|pad| pad.as_size().unwrap_or(0)),
    };
    [if windows.len() == 2 { convert(&windows[0]) } else { kernel::Window::UNIT }, convert(&windows[windows.len() - 1])]
}
