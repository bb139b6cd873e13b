//! The sizes of a convolution, and the arithmetic of a sliding window.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::{Error, volume};

const MAX_CHANNELS: usize = 1 << 24;

/// How a window slides along one spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    /// The number of taps.
    pub size: usize,
    /// The distance between the windows of adjacent outputs.
    pub stride: usize,
    /// The distance between adjacent taps.
    pub dilation: usize,
    /// The padding before and after the input.
    pub pads: [usize; 2],
}

impl Window {
    /// The window that leaves an axis as it is: the height of a 1-D operation.
    pub const UNIT: Self = Self::new(1, 1, 0);

    /// An undilated window with the same padding at both ends.
    pub const fn new(size: usize, stride: usize, pad: usize) -> Self {
        Self { size, stride, dilation: 1, pads: [pad; 2] }
    }

    /// The distance from the first tap to just past the last.
    pub(crate) fn extent(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// Checks that positions up to the end of window number `outputs` can be computed without overflow.
    pub(crate) fn check(&self, input: usize, outputs: usize) -> Result<(), Error> {
        for (name, count) in [("window size", self.size), ("stride", self.stride), ("dilation", self.dilation)] {
            if count == 0 {
                return Err(Error::Zero(name));
            }
        }
        volume("window", &[self.size, self.dilation])?;
        volume("stride", &[self.stride, outputs])?;
        volume("padded input", &[input.saturating_add(self.pads[0]).saturating_add(self.pads[1])]).map(drop)
    }

    /// Where the first tap of `output` falls. Negative in the padding before the input.
    #[inline(always)]
    pub(crate) fn start(&self, output: usize) -> isize {
        (output * self.stride) as isize - self.pads[0] as isize
    }

    /// The taps of `output` that fall inside an input of `len` values.
    #[inline(always)]
    pub(crate) fn taps(&self, output: usize, len: usize) -> Range<usize> {
        let start = self.start(output);
        let taps_before = |limit: isize| {
            let distance = (limit - start).max(0) as usize;
            if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation) }.min(self.size)
        };
        taps_before(0)..taps_before(len as isize)
    }

    /// Where tap number `tap` of `output` falls. In the padding before the input it wraps to a huge value.
    #[inline(always)]
    pub(crate) fn position(&self, output: usize, tap: usize) -> usize {
        (self.start(output) as usize).wrapping_add(tap * self.dilation)
    }
}

/// The sizes of a 2-D convolution. Pairs are `[height, width]`; a 1-D convolution has height 1 and [`Window::UNIT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Geometry {
    /// The number of images.
    pub batch: usize,
    /// The size of an input image, without padding.
    pub input: [usize; 2],
    /// The channels of the input, in all groups together.
    pub in_channels: usize,
    /// The channels of the output, in all groups together.
    pub out_channels: usize,
    /// The number of independent convolutions that the channels are divided among.
    pub groups: usize,
    /// The filter's window on each axis.
    pub window: [Window; 2],
}

impl Geometry {
    /// The size of an output image.
    ///
    /// # Errors
    /// If the sizes do not describe a convolution.
    pub fn output(&self) -> Result<[usize; 2], Error> {
        let Self { batch, input, in_channels, out_channels, groups, window } = *self;
        if groups == 0 {
            return Err(Error::Zero("number of groups"));
        }
        if in_channels % groups != 0 || out_channels % groups != 0 {
            return Err(Error::Groups { groups, in_channels, out_channels });
        }
        let mut output = [0; 2];
        for (index, axis) in ["height", "width"].into_iter().enumerate() {
            let window = window[index];
            window.check(input[index], 1)?;
            let (padded, extent) = (input[index] + window.pads[0] + window.pads[1], window.extent());
            let reach = (padded + window.stride).checked_sub(extent);
            output[index] = reach.ok_or(Error::WindowTooLarge { axis, extent, padded })? / window.stride;
        }
        // A plan holds a pixel of zeros.
        if in_channels.max(out_channels) > MAX_CHANNELS {
            return Err(Error::TooLarge("number of channels"));
        }
        volume("input", &[batch, input[0], input[1], in_channels])?;
        volume("output", &[batch, output[0], output[1], out_channels])?;
        volume("filter", &[out_channels, in_channels / groups, window[0].size, window[1].size])?;
        Ok(output)
    }
}

/// A geometry that has been checked, with the sizes that follow from it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    geometry: Geometry,
    pub(crate) output: [usize; 2],
}

impl std::ops::Deref for Shape {
    type Target = Geometry;

    #[inline(always)]
    fn deref(&self) -> &Geometry {
        &self.geometry
    }
}

impl Shape {
    pub(crate) fn new(geometry: &Geometry) -> Result<Self, Error> {
        Ok(Self { geometry: *geometry, output: geometry.output()? })
    }

    /// The output pixels of the whole batch.
    pub(crate) fn pixels(&self) -> usize {
        self.batch * self.output[0] * self.output[1]
    }

    pub(crate) fn input_len(&self) -> usize {
        self.batch * self.input[0] * self.input[1] * self.in_channels
    }

    pub(crate) fn output_len(&self) -> usize {
        self.pixels() * self.out_channels
    }

    pub(crate) fn filter_len(&self) -> usize {
        self.out_channels * self.group_inputs() * self.taps()
    }

    pub(crate) fn group_inputs(&self) -> usize {
        self.in_channels / self.groups
    }

    pub(crate) fn group_outputs(&self) -> usize {
        self.out_channels / self.groups
    }

    pub(crate) fn taps(&self) -> usize {
        self.window[0].size * self.window[1].size
    }
}

/// Adjacent pixels of one row of one image.
pub(crate) struct Segment {
    pub(crate) image: usize,
    pub(crate) y: usize,
    pub(crate) xs: Range<usize>,
}

/// Cuts a range of pixels, numbered through a batch of images of `size`, at the ends of rows.
#[inline(always)]
pub(crate) fn segments(pixels: Range<usize>, size: [usize; 2]) -> impl Iterator<Item = Segment> {
    let [height, width] = size;
    let (row, mut x, mut left) = (pixels.start / width, pixels.start % width, pixels.len());
    let (mut image, mut y) = (row / height, row % height);
    std::iter::from_fn(move || {
        let len = left.min(width - x);
        let segment = (len > 0).then_some(Segment { image, y, xs: x..x + len });
        (left, x) = (left - len, 0);
        (image, y) = if y + 1 == height { (image + 1, 0) } else { (image, y + 1) };
        segment
    })
}

/// A block of about `target` pixels that holds whole rows of `width`, unless rows are much longer than that.
pub(crate) fn whole_rows(target: usize, width: usize) -> usize {
    if width > 4 * target { target.max(1) } else { target.max(1).next_multiple_of(width.max(1)) }
}
