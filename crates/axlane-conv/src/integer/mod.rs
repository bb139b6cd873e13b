//! Exact convolutions of channels-last bytes.

mod depthwise;
mod patches;
mod winograd;

use axlane_contract::{ByteType, IntGemm, IntOutput, IntResults, IntStrip, PackedIntWeights};
use axlane_simd::Isa;
use axlane_threads::Pool;

use crate::error::{Error, check_len};
use crate::geometry::Shape;
use crate::{Algorithm, Geometry, Winograd};

/// Channels-last images of bytes.
#[derive(Clone, Copy, Debug)]
pub struct IntImages<'a> {
    /// The values.
    pub bytes: &'a [u8],
    /// How they and the zero point are read.
    pub element: ByteType,
    /// The byte that stands for zero, and so for padding.
    pub zero_point: u8,
}

/// Filters of bytes, as `[outputs, inputs of a group, height, width]`.
#[derive(Clone, Copy, Debug)]
pub struct IntFilter<'a> {
    /// The weights.
    pub bytes: &'a [u8],
    /// How they and the zero points are read.
    pub element: ByteType,
    /// One for all the filters, or one for each.
    pub zero_points: &'a [u8],
}

impl IntFilter<'_> {
    /// The `len` weights of one output channel, less their zero point.
    #[inline(always)]
    fn centred(&self, output: usize, len: usize) -> impl Fn(usize) -> i32 {
        let (flip, weights) = (self.element.flip(), &self.bytes[output * len..][..len]);
        let zero = i32::from(self.zero_points[output % self.zero_points.len()] ^ flip);
        move |index| i32::from(weights[index] ^ flip) - zero
    }
}

impl Algorithm {
    /// The algorithms that can compute `geometry` on bytes, fastest first by an estimate. Never empty.
    ///
    /// # Errors
    /// If the geometry is invalid.
    pub fn integer_candidates(geometry: &Geometry, isa: Isa, winograd: Winograd) -> Result<Vec<Self>, Error> {
        let shape = Shape::new(geometry)?;
        let mut legal = vec![Self::Depthwise, Self::Grouped, Self::Direct, Self::Winograd23];
        if !IntStrip::prefers_bytes(isa) && winograd::saves_work(&shape) {
            legal.swap(2, 3);
        }
        legal.retain(|algorithm| {
            algorithm.check_integer(&shape).is_ok() && (winograd == Winograd::On || !algorithm.is_winograd())
        });
        Ok(legal)
    }

    fn check_integer(self, shape: &Shape) -> Result<(), Error> {
        let (legal, needs) = match self {
            Self::Direct => return Ok(()),
            Self::Depthwise => (
                shape.group_inputs() == 1 && depthwise::fits(shape),
                "several groups of one input channel, and a small window",
            ),
            Self::Grouped => (
                shape.in_channels == shape.out_channels
                    && matches!(shape.group_inputs(), 2 | 4 | 8 | 16)
                    && depthwise::fits(shape),
                "several groups of 2, 4, 8 or 16 channels of bytes in and out, and a small window",
            ),
            Self::Winograd23 => (
                winograd::computes(shape),
                "one group of 1 to 917 channels of bytes, and an undilated 3x3 filter of stride 1",
            ),
            _ => (false, "floats: bytes have direct, depthwise, grouped and winograd23"),
        };
        if legal { Ok(()) } else { Err(Error::Algorithm { algorithm: self, needs }) }
    }
}

#[derive(Debug)]
enum Weights {
    Direct(Vec<PackedIntWeights>),
    Depthwise(depthwise::Weights),
    Winograd(winograd::Weights),
}

/// What a packing depends on: groups, channels and taps.
fn filter_sizes(geometry: &Geometry) -> [usize; 5] {
    let [rows, columns] = geometry.window;
    [geometry.groups, geometry.in_channels, geometry.out_channels, rows.size, columns.size]
}

/// Filters of bytes, laid out for one algorithm and level. They serve any batch, image size and thread count.
#[derive(Debug)]
pub struct PackedIntFilter {
    algorithm: Algorithm,
    isa: Isa,
    sizes: [usize; 5],
    weights: Weights,
}

impl PackedIntFilter {
    /// Packs `filter`.
    ///
    /// # Errors
    /// If the algorithm cannot compute the geometry, a slice has another length, or memory runs out.
    pub fn new(
        geometry: &Geometry,
        algorithm: Algorithm,
        isa: Isa,
        filter: IntFilter<'_>,
        pool: &Pool,
    ) -> Result<Self, Error> {
        let shape = Shape::new(geometry)?;
        algorithm.check_integer(&shape)?;
        check_len("filter", shape.filter_len(), filter.bytes.len())?;
        if filter.zero_points.len() != 1 {
            check_len("list of zero points", shape.out_channels, filter.zero_points.len())?;
        }
        let weights = match algorithm {
            Algorithm::Depthwise | Algorithm::Grouped => {
                Weights::Depthwise(depthwise::Weights::new(&shape, isa, filter)?)
            }
            Algorithm::Winograd23 => Weights::Winograd(winograd::Weights::new(&shape, isa, filter, pool)?),
            _ => Weights::Direct(patches::pack(&shape, isa, filter, pool)?),
        };
        Ok(Self { algorithm, isa, sizes: filter_sizes(geometry), weights })
    }

    /// The memory that the weights take.
    pub fn size_in_bytes(&self) -> usize {
        match &self.weights {
            Weights::Direct(groups) => groups.iter().map(PackedIntWeights::size_in_bytes).sum(),
            Weights::Depthwise(weights) => weights.size_in_bytes(),
            Weights::Winograd(weights) => weights.size_in_bytes(),
        }
    }
}

#[derive(Clone, Debug)]
enum Tasks {
    Direct(Vec<IntGemm>),
    Depthwise(depthwise::Tasks),
    Winograd(winograd::Tasks),
}

/// A planned convolution of bytes, each less its zero point. Its sums are exact, whatever the algorithm.
///
/// ```
/// use axlane_contract::{ByteType, IntOutput};
/// use axlane_conv::{Algorithm, Geometry, IntConvPlan, IntFilter, IntImages, PackedIntFilter, Window};
/// use axlane_conv::{simd::Isa, threads::Pool};
///
/// let (pool, window) = (Pool::serial(), [Window::UNIT, Window::new(2, 1, 0)]);
/// let geometry = Geometry { batch: 1, input: [1, 3], in_channels: 1, out_channels: 1, groups: 1, window };
/// let filter = IntFilter { bytes: &[9, 11], element: ByteType::U8, zero_points: &[10] };
/// let filter = PackedIntFilter::new(&geometry, Algorithm::Direct, Isa::best(), filter, pool)?;
/// let plan = IntConvPlan::new(&geometry, &filter, 1)?;
///
/// let (mut sums, mut scratch) = ([0; 2], vec![0.0; plan.scratch_len()]);
/// let images = IntImages { bytes: &[1, 4, 255], element: ByteType::U8, zero_point: 0 };
/// plan.run(pool, images, &filter, IntOutput::I32(&mut sums), &mut scratch)?;
/// assert_eq!(sums, [3, 251]);
/// # Ok::<(), axlane_conv::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct IntConvPlan {
    shape: Shape,
    isa: Isa,
    tasks: Tasks,
    scratch_len: usize,
    name: String,
}

impl IntConvPlan {
    /// Plans for the filter's algorithm and level, and a pool of `threads`.
    ///
    /// # Errors
    /// If the filter was packed for other channels or taps, or its algorithm cannot compute the geometry.
    pub fn new(geometry: &Geometry, filter: &PackedIntFilter, threads: usize) -> Result<Self, Error> {
        let (shape, isa, threads) = (Shape::new(geometry)?, filter.isa, threads.max(1));
        filter.algorithm.check_integer(&shape)?;
        if filter.sizes != filter_sizes(geometry) {
            return Err(Error::FilterMismatch);
        }
        let tasks = match &filter.weights {
            Weights::Direct(groups) => Tasks::Direct(patches::plan(&shape, groups, threads)?),
            Weights::Depthwise(_) => Tasks::Depthwise(depthwise::Tasks::new(&shape, threads)),
            Weights::Winograd(_) => Tasks::Winograd(winograd::Tasks::new(&shape, threads)),
        };
        let scratch_len = match &tasks {
            Tasks::Direct(products) => products.iter().map(IntGemm::scratch_len).max().unwrap_or(0),
            Tasks::Depthwise(tasks) => threads * tasks.scratch_len(),
            Tasks::Winograd(tasks) => threads * tasks.scratch_len(),
        };
        Ok(Self { shape, isa, tasks, scratch_len, name: format!("conv_{}_u8i8_{isa}", filter.algorithm) })
    }

    /// The number of values that [`run`](Self::run) needs as scratch.
    pub fn scratch_len(&self) -> usize {
        self.scratch_len
    }

    /// The operation, algorithm, types and level, such as `conv_winograd23_u8i8_avx2`.
    pub fn kernel_name(&self) -> &str {
        &self.name
    }

    /// Convolves `images`. The output has a row for each pixel and a column for each channel. Allocates nothing.
    ///
    /// # Errors
    /// If the images do not have the geometry's length, or the filter has other sizes or another algorithm.
    ///
    /// # Panics
    /// If the output, its operands or the scratch are too short, or the pool has more threads than were planned for.
    pub fn run(
        &self,
        pool: &Pool,
        images: IntImages<'_>,
        filter: &PackedIntFilter,
        output: IntOutput<'_>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let (shape, isa) = (&self.shape, self.isa);
        check_len("input", shape.input_len(), images.bytes.len())?;
        if (filter.isa, filter.sizes) != (isa, filter_sizes(shape)) {
            return Err(Error::FilterMismatch);
        }
        let results = &mut IntResults::new(output, [shape.pixels(), shape.out_channels], shape.out_channels);
        match (&self.tasks, &filter.weights) {
            _ if shape.output_len() == 0 => {}
            (Tasks::Direct(products), Weights::Direct(groups)) => {
                patches::run(shape, pool, images, products.iter().zip(groups), results, scratch);
            }
            (Tasks::Depthwise(tasks), Weights::Depthwise(weights)) => {
                tasks.run(Job { shape, isa, images, weights, results }, pool, scratch);
            }
            (Tasks::Winograd(tasks), Weights::Winograd(weights)) => {
                tasks.run(Job { shape, isa, images, weights, results }, pool, scratch);
            }
            _ => return Err(Error::FilterMismatch),
        }
        Ok(())
    }
}

/// What the tasks of one run share.
struct Job<'a, W> {
    shape: &'a Shape,
    isa: Isa,
    images: IntImages<'a>,
    weights: &'a W,
    results: &'a IntResults<'a>,
}
