//! The tensors that a run holds from one stage to the next.

use axlane_ir::Value;
use axlane_tensor::{Tensor, TensorView};

pub(crate) enum Held<'a> {
    Lent(TensorView<'a>),
    Owned(Tensor),
}

pub(crate) struct Values<'a> {
    /// For each of the program's values, its place in `held`. A tensor is large, and a loop makes this often.
    places: Vec<u32>,
    held: Vec<Option<Held<'a>>>,
    pub(crate) owned_bytes: usize,
}

impl<'a> Values<'a> {
    pub(crate) fn new(count: usize) -> Self {
        Self { places: vec![u32::MAX; count], held: Vec::with_capacity(8), owned_bytes: 0 }
    }

    pub(crate) fn insert(&mut self, value: Value, tensor: Held<'a>) {
        if let Held::Owned(tensor) = &tensor {
            self.owned_bytes += tensor.bytes().len();
        }
        self.places[value.index()] = self.held.len() as u32;
        self.held.push(Some(tensor));
    }

    pub(crate) fn view(&self, value: Value) -> Option<TensorView<'_>> {
        Some(match self.held.get(self.places[value.index()] as usize)?.as_ref()? {
            Held::Lent(view) => *view,
            Held::Owned(tensor) => tensor.view(),
        })
    }

    /// Forgets the value, and gives its tensor if the run owns it.
    pub(crate) fn take(&mut self, value: Value) -> Option<Tensor> {
        let Held::Owned(tensor) = self.held.get_mut(self.places[value.index()] as usize)?.take()? else { return None };
        self.owned_bytes -= tensor.bytes().len();
        Some(tensor)
    }
}
