//! A constant that is read while running, in the forms that the CPU and a device need.

use axlane_ir::{Constant, Encoding};
use once_cell::sync::OnceCell;

use crate::{
    context::Context,
    device::{Device, Memory, Span},
    error::Result,
    kernels::Weights,
};

pub(crate) struct Literal {
    resident: OnceCell<Constant>,
    on_device: Weights<(), Memory>,
}

impl Literal {
    pub(crate) fn new(constant: &Constant) -> Self {
        Self { resident: OnceCell::new(), on_device: Weights::new(vec![constant.clone()]) }
    }

    /// The form that takes the host's memory now.
    pub(crate) fn held(&self) -> &Constant {
        self.resident.get().unwrap_or(&self.on_device.sources()[0])
    }

    /// Decoded, aligned and independent of any file.
    pub(crate) fn resident(&self) -> Result<&Constant> {
        Ok(self.resident.get_or_try_init(|| self.held().resident())?)
    }

    /// The encoding that it keeps on `device`, and its bytes there.
    pub(crate) fn form_on(&self, device: &dyn Device) -> (Option<Encoding>, usize) {
        let stored = &self.on_device.sources()[0];
        let is_read = |&encoding: &Encoding| encoding != Encoding::F32 && !encoding.is_bare() && device.reads(encoding);
        match stored.encoding().filter(is_read) {
            Some(encoding) => (Some(encoding), stored.stored_bytes().len()),
            None => (None, stored.element_count() * stored.dtype().size()),
        }
    }

    /// Uploaded once for all the sessions of a context.
    pub(crate) fn on(&self, device: &dyn Device, context: &Context) -> Result<Memory> {
        let uploaded = self.on_device.packed(&context.packings, (), |sources, ()| {
            let bytes = match self.form_on(device) {
                (None, _) if sources[0].encoding().is_some_and(|own| own != Encoding::F32) => {
                    sources[0].to_tensor()?.into()
                }
                _ => sources[0].stored_in_order(),
            };
            let (memory, mut batch) = (device.allocate(bytes.len())?, device.begin(false));
            batch.upload(&bytes, Span { memory: &memory, bytes: 0..bytes.len() })?;
            batch.submit(&mut |_| {}).map(|_| memory)
        })?;
        Ok(uploaded.weights.clone())
    }
}
