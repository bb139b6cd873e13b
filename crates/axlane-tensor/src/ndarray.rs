//! Conversions to and from `ndarray`.

use ndarray::{ArrayBase, ArrayD, ArrayViewD, Data, Dimension};

use crate::{Element, Error, Tensor, TensorView};

/// Copies an array of any layout.
impl<T: Element, S: Data<Elem = T>, D: Dimension> TryFrom<&ArrayBase<S, D>> for Tensor {
    type Error = Error;

    fn try_from(array: &ArrayBase<S, D>) -> Result<Self, Error> {
        let mut tensor = Self::zeros(T::DTYPE, array.shape())?;
        tensor.as_mut_slice()?.iter_mut().zip(array).for_each(|(place, value)| *place = *value);
        Ok(tensor)
    }
}

impl<'a, T: Element> TryFrom<TensorView<'a>> for ArrayViewD<'a, T> {
    type Error = Error;

    fn try_from(view: TensorView<'a>) -> Result<Self, Error> {
        Self::from_shape(view.shape(), view.as_slice()?).map_err(|_| Error::TooLarge(view.shape().to_vec()))
    }
}

impl<T: Element> TryFrom<&Tensor> for ArrayD<T> {
    type Error = Error;

    fn try_from(tensor: &Tensor) -> Result<Self, Error> {
        ArrayViewD::try_from(tensor.view()).map(|view| view.to_owned())
    }
}
