//! A product of whole tensors in one call.

use axlane_simd::Isa;
use axlane_tensor::{DType, Tensor, TensorView};
use axlane_threads::Pool;

use crate::{Epilogue, Error, Gemm, GemmShape, Rhs, Strides, error::ensure};

/// The product of `a`, of shape `[.., k]`, and the matrix `b`, of shape `[k, n]`. Both are `f32`.
///
/// To multiply by the same `b` many times, pack it once and plan a [`Gemm`].
///
/// # Errors
/// If the types or the shapes are not those.
pub fn matmul<'a>(a: impl Into<TensorView<'a>>, b: impl Into<TensorView<'a>>, pool: &Pool) -> Result<Tensor, Error> {
    let (a, b) = (a.into(), b.into());
    let (outer, k, n) = match (a.shape(), b.shape()) {
        ([outer @ .., k], [depth, n]) if k == depth => (outer, *k, *n),
        (a, b) => return Err(Error::Invalid(format!("expected the shapes [.., k] and [k, n], not {a:?} and {b:?}"))),
    };
    let types = [a.dtype(), b.dtype()];
    ensure!(types == [DType::F32; 2], "expected f32 operands, not {} and {}", types[0], types[1]);
    let invalid = |error: axlane_tensor::Error| Error::Invalid(error.to_string());
    let shape = GemmShape::dense(outer.iter().product(), n, k);
    let plan = Gemm::strided(Isa::best(), shape, Strides::row_major(n), pool.threads())?;
    let mut output = Tensor::zeros(DType::F32, &[outer, &[n]].concat()).map_err(invalid)?;
    let (a, b) = (a.as_slice().map_err(invalid)?, Rhs::Strided(b.as_slice().map_err(invalid)?));
    plan.run(pool, a, b, &Epilogue::new(), output.as_mut_slice().map_err(invalid)?, &mut vec![0.0; plan.scratch_len()]);
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outer_axes_are_rows() {
        let ones = |shape: &[usize]| Tensor::from_vec(shape, vec![1.0f32; shape.iter().product()]).unwrap();
        let product = |a, b| matmul(&ones(a), &ones(b), Pool::serial());
        assert_eq!(product(&[2, 3, 7], &[7, 5]), Ok(Tensor::from_vec(&[2, 3, 5], vec![7.0f32; 30]).unwrap()));
        assert_eq!(product(&[0], &[0, 2]), Ok(Tensor::from_vec(&[2], vec![0.0f32; 2]).unwrap()));
        assert!(product(&[2, 3], &[2, 3]).unwrap_err().to_string().ends_with("not [2, 3] and [2, 3]"));
    }
}
