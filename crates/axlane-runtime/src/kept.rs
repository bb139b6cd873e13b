//! State that stays on a device between runs.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use axlane_ir::DType;
use axlane_tensor::{Tensor, TensorView};
use once_cell::sync::OnceCell;

use crate::{
    Donated, Error,
    context::Context,
    device::{Device, Memory, Span},
    error::Result,
    plan::Plan,
};

/// A tensor that is [donated](Donated::kept) to run after run, such as a cache or an optimiser's moments.
///
/// On the CPU it is just a tensor. With a [device](crate::Options::device) it stays there, until it is read.
#[derive(Debug)]
pub struct Kept {
    pub(crate) tensor: Tensor,
    pub(crate) twin: Twin,
}

/// What a device has of a tensor.
#[derive(Debug, Default)]
pub(crate) enum Twin {
    #[default]
    None,
    /// Nothing, but it need not be sent.
    Zeros,
    Same(Remote),
    /// The tensor itself has only the right type and shape. The elements are downloaded when they are first read.
    Newer(Remote, OnceCell<Tensor>),
}

#[derive(Clone, Debug)]
pub(crate) struct Remote {
    device: Arc<dyn Device>,
    memory: Memory,
}

/// What one plan finds on its device, and leaves there.
#[derive(Default)]
pub(crate) struct Residents {
    /// The kept ones, by position. The run fills in those that it uploads.
    pub(crate) inputs: BTreeMap<usize, Option<Memory>>,
    /// Those that need not be downloaded, and where the run has left them.
    pub(crate) outputs: BTreeMap<usize, Option<Memory>>,
}

impl Remote {
    fn span(&self, bytes: Range<usize>) -> Span<'_> {
        Span { memory: &self.memory, bytes }
    }

    fn beside(&self, bytes: usize) -> Result<Self> {
        Ok(Self { device: self.device.clone(), memory: self.device.allocate(bytes)? })
    }

    fn download(&self, like: &Tensor) -> Result<Tensor> {
        let (mut tensor, mut batch) = (Tensor::zeros(like.dtype(), like.shape())?, self.device.begin(false));
        batch.download(self.span(0..like.bytes().len()))?;
        batch.submit(&mut |bytes| tensor.bytes_mut().copy_from_slice(bytes))?;
        Ok(tensor)
    }
}

impl Twin {
    /// Gives `tensor` its elements.
    pub(crate) fn bring_home(&mut self, tensor: &mut Tensor) -> Result<()> {
        if let Self::Newer(remote, fetched) = self {
            *tensor = fetched.take().map_or_else(|| remote.download(tensor), Ok)?;
            *self = Self::Same(remote.clone());
        }
        Ok(())
    }
}

impl From<Tensor> for Kept {
    fn from(tensor: Tensor) -> Self {
        Self { tensor, twin: Twin::None }
    }
}

impl Kept {
    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> std::result::Result<Self, axlane_tensor::Error> {
        Ok(Self { tensor: Tensor::zeros(dtype, shape)?, twin: Twin::Zeros })
    }

    /// Its type and shape, without a download. The elements may be any.
    pub fn outline(&self) -> TensorView<'_> {
        self.tensor.view()
    }

    /// The tensor. Fails if the device that has it is lost.
    pub fn tensor(&self) -> std::result::Result<&Tensor, Error> {
        let Twin::Newer(remote, fetched) = &self.twin else { return Ok(&self.tensor) };
        Ok(fetched.get_or_try_init(|| remote.download(&self.tensor))?)
    }

    /// The tensor, which leaves the device.
    pub fn tensor_mut(&mut self) -> std::result::Result<&mut Tensor, Error> {
        self.twin.bring_home(&mut self.tensor)?;
        self.twin = Twin::None;
        Ok(&mut self.tensor)
    }

    /// Makes every element zero.
    pub fn clear(&mut self) {
        // Fresh pages are zeros already, and take no memory while the device has the tensor.
        let fresh =
            matches!(self.twin, Twin::Newer(..)).then(|| Tensor::zeros(self.tensor.dtype(), self.tensor.shape()));
        match fresh {
            Some(Ok(zeros)) => self.tensor = zeros,
            _ => self.tensor.bytes_mut().fill(0),
        }
        self.twin = Twin::Zeros;
    }

    /// Lengthens the first axis to `rows`, with zeros.
    ///
    /// # Panics
    /// If it has no axis, or more rows.
    pub fn grow(&mut self, rows: usize) -> std::result::Result<(), Error> {
        let (shape, len) = ([&[rows], &self.tensor.shape()[1..]].concat(), self.tensor.bytes().len());
        let mut larger = Self::zeros(self.tensor.dtype(), &shape).map_err(axlane_ir::Error::from)?;
        let bytes = larger.tensor.bytes().len();
        assert!(len <= bytes, "expected no fewer rows than before");
        match &self.twin {
            Twin::Zeros => {}
            Twin::Newer(old, _) if len.is_multiple_of(4) && bytes <= old.device.largest_buffer() => {
                let (new, mut batch) = (old.beside(bytes)?, old.device.begin(false));
                batch.copy(old.span(0..len), new.span(0..len))?;
                batch.submit(&mut |_| {})?;
                larger.twin = Twin::Newer(new, OnceCell::new());
            }
            _ => larger.tensor_mut()?.bytes_mut()[..len].copy_from_slice(self.tensor()?.bytes()),
        }
        *self = larger;
        Ok(())
    }

    /// Copies one position of the first axis over another.
    ///
    /// # Panics
    /// If either does not exist.
    pub fn copy_row(&mut self, from: usize, to: usize) -> std::result::Result<(), Error> {
        let rows = self.tensor.shape()[0];
        assert!(from.max(to) < rows, "expected two of the {rows} rows");
        let len = self.tensor.bytes().len() / rows;
        let [from, to] = [from, to].map(|row| row * len..(row + 1) * len);
        match &mut self.twin {
            Twin::Newer(own, fetched) if len.is_multiple_of(4) => {
                let (between, mut batch) = (own.beside(len)?, own.device.begin(false));
                batch.copy(own.span(from), between.span(0..len))?;
                batch.copy(between.span(0..len), own.span(to))?;
                fetched.take();
                batch.submit(&mut |_| {})?;
            }
            _ => self.tensor_mut()?.bytes_mut().copy_within(from, to.start),
        }
        Ok(())
    }
}

impl Donated<'_> {
    pub(crate) fn bring_home(&mut self) -> Result<()> {
        self.twin.as_mut().map_or(Ok(()), |twin| twin.bring_home(self.tensor))
    }

    /// Puts it where `plan` reads it. `ports` are its positions among the inputs and the outputs.
    pub(crate) fn offer(
        &mut self,
        context: &Context,
        plan: Option<&Plan>,
        [input, output]: [usize; 2],
        residents: &mut Residents,
    ) -> Result<()> {
        let Some((plan, device)) = plan.zip(context.options.device.as_ref()) else { return self.bring_home() };
        let is_here = |remote: &Remote| Arc::ptr_eq(&remote.device, device);
        if plan.reads_on_host(input) || matches!(self.twin.as_deref(), Some(Twin::Newer(at, _)) if !is_here(at)) {
            self.bring_home()?;
        }
        let Some(twin) = self.twin.as_deref() else { return Ok(()) };
        let memory = match twin {
            Twin::Same(remote) | Twin::Newer(remote, _) if is_here(remote) => Some(remote.memory.clone()),
            Twin::Zeros if plan.reads_on_device(input) => Some(device.allocate(self.tensor.bytes().len())?),
            _ => None,
        };
        residents.inputs.insert(input, memory);
        residents.outputs.insert(output, None);
        Ok(())
    }

    /// Notes where a run that has succeeded left it.
    pub(crate) fn settle(
        &mut self,
        context: &Context,
        is_unchanged: bool,
        [input, output]: [usize; 2],
        residents: &mut Residents,
    ) {
        let Some(twin) = self.twin.as_deref_mut() else { return };
        let remote = |memory| Some(Remote { device: context.options.device.clone()?, memory });
        if !is_unchanged {
            let left = residents.outputs.remove(&output).flatten().and_then(remote);
            *twin = left.map_or(Twin::None, |remote| Twin::Newer(remote, OnceCell::new()));
        } else if let Some(remote) = residents.inputs.remove(&input).flatten().and_then(remote)
            && !matches!(twin, Twin::Newer(..))
        {
            *twin = Twin::Same(remote);
        }
    }
}
