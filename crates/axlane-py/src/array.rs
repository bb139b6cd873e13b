//! NumPy arrays as tensors and tensors as arrays, without copies.

use std::{ptr, slice};

use axlane::{DType, Tensor, TensorView};
use numpy::{
    PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods,
    npyffi::{self, NPY_ARRAY_WRITEABLE, NPY_TYPES, NpyTypes},
};
use pyo3::{intern, prelude::*, sync::PyOnceLock};
use smallvec::SmallVec;

use crate::error::{at, error, expected};

/// The NumPy type of `dtype`.
#[inline]
pub(crate) fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    const COUNT: usize = DType::ALL.len() + DType::NARROW.len();
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; COUNT] = [const { PyOnceLock::new() }; COUNT];
    Ok(KNOWN[dtype as usize].get_or_try_init(py, || look_up(py, dtype).map(Bound::unbind))?.bind(py))
}

#[cold]
fn look_up(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    match ML_DTYPES.iter().find(|pair| pair.0 == dtype) {
        Some((_, name)) => {
            let class = py.import("ml_dtypes").and_then(|module| module.getattr(name));
            let advice = format!("{dtype} needs `pip install ml_dtypes`");
            PyArrayDescr::new(py, class.map_err(|cause| at(py, advice, cause))?)
        }
        None if dtype == DType::Bool => PyArrayDescr::new(py, "bool"),
        None => PyArrayDescr::new(py, format!("{}{}", &dtype.name()[..1], dtype.size())),
    }
}

/// The types that NumPy lacks, and their names in the `ml_dtypes` package.
const ML_DTYPES: [(DType, &str); 13] = [
    (DType::BF16, "bfloat16"),
    (DType::F8E4M3FN, "float8_e4m3fn"),
    (DType::F8E4M3FNUZ, "float8_e4m3fnuz"),
    (DType::F8E5M2, "float8_e5m2"),
    (DType::F8E5M2FNUZ, "float8_e5m2fnuz"),
    (DType::F8E8M0, "float8_e8m0fnu"),
    (DType::F6E2M3, "float6_e2m3fn"),
    (DType::F6E3M2, "float6_e3m2fn"),
    (DType::F4E2M1, "float4_e2m1fn"),
    (DType::I4, "int4"),
    (DType::U4, "uint4"),
    (DType::I2, "int2"),
    (DType::U2, "uint2"),
];

/// The element type of a NumPy type, in either byte order.
#[inline]
pub(crate) fn element_type(descriptor: &Bound<'_, PyArrayDescr>) -> PyResult<DType> {
    let is_built_in = descriptor.num() < NPY_TYPES::NPY_USERDEF as i32;
    Ok(match (is_built_in, descriptor.kind(), descriptor.itemsize()) {
        (true, b'f', 4) => DType::F32,
        (true, b'f', 8) => DType::F64,
        (true, b'f', 2) => DType::F16,
        (true, b'i', 1) => DType::I8,
        (true, b'i', 2) => DType::I16,
        (true, b'i', 4) => DType::I32,
        (true, b'i', 8) => DType::I64,
        (true, b'u', 1) => DType::U8,
        (true, b'u', 2) => DType::U16,
        (true, b'u', 4) => DType::U32,
        (true, b'u', 8) => DType::U64,
        (true, b'b', 1) => DType::Bool,
        (_, _, size) => {
            let name = descriptor.typeobj().name()?;
            let found = ML_DTYPES.iter().find(|pair| !is_built_in && name == pair.1 && size == pair.0.size());
            found.ok_or_else(|| error(format_args!("the element type {descriptor} is not supported")))?.0
        }
    })
}

/// A dense, aligned array in the machine's byte order, kept alive for as long as it is viewed.
pub(crate) struct Dense<'py> {
    array: Bound<'py, PyUntypedArray>,
    dtype: DType,
    /// A copy, because another thread may reshape the array in place once the GIL is released.
    shape: SmallVec<[usize; 6]>,
    length: usize,
}

impl<'py> Dense<'py> {
    /// Borrows an array, a NumPy scalar or anything with `__array__`. Copies it only if its layout is another.
    #[inline]
    pub(crate) fn new(object: Bound<'py, PyAny>) -> PyResult<Self> {
        let array = object.cast_into::<PyUntypedArray>().or_else(|other| as_array(other.into_inner()))?;
        let descriptor = array.dtype();
        let dtype = element_type(&descriptor)?;
        let is_dense = array.is_c_contiguous() && array.is_aligned() && descriptor.is_native_byteorder() != Some(false);
        let dense = Self::of(if is_dense { array } else { copied(&array, dtype)? }, dtype);
        // To NumPy, every byte but zero is true.
        if dtype == DType::Bool && dense.view()?.as_slice::<bool>().is_err() {
            let bytes = dense.array.call_method1("view", ("u1",))?;
            return Ok(Self::of(copied(&bytes, dtype)?, dtype));
        }
        Ok(dense)
    }

    #[inline]
    fn of(array: Bound<'py, PyUntypedArray>, dtype: DType) -> Self {
        Self { shape: SmallVec::from_slice(array.shape()), length: array.len() * dtype.size(), array, dtype }
    }

    /// The elements. As with NumPy's own functions, other threads must not write to them meanwhile.
    #[inline]
    pub(crate) fn view(&self) -> PyResult<TensorView<'_>> {
        let bytes = match self.length {
            0 => &[],
            // SAFETY: the array is contiguous and had `length` bytes when it was checked. It lives as long as `self`,
            // and NumPy refuses to resize an array that has another reference.
            length => unsafe {
                slice::from_raw_parts((*npyffi::_PyArray_GET_ITEM_DATA(self.array.as_array_ptr())).data.cast(), length)
            },
        };
        TensorView::new(self.dtype, &self.shape, bytes).map_err(error)
    }
}

#[cold]
fn as_array(object: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyUntypedArray>> {
    static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = object.py();
    if !object.hasattr(intern!(py, "__array__"))? {
        return Err(expected("a NumPy array", &object));
    }
    Ok(AS_ARRAY.import(py, "numpy", "asarray")?.call1((object,))?.cast_into()?)
}

/// A new row-major array of `dtype`.
#[cold]
fn copied<'py>(array: &Bound<'py, PyAny>, dtype: DType) -> PyResult<Bound<'py, PyUntypedArray>> {
    let py = array.py();
    // The base class's method, since a subclass's may return anything.
    let astype = py.get_type::<PyUntypedArray>().getattr(intern!(py, "astype"))?;
    Ok(astype.call1((array, descriptor(py, dtype)?, intern!(py, "C")))?.cast_into()?)
}

/// The `base` of an output. Its storage returns to the arena when the last view of it dies.
#[pyclass(frozen, module = "axlane._native")]
struct Lease(Tensor);

/// A writable array over the tensor's own storage.
#[inline]
pub(crate) fn into_array(py: Python<'_>, mut tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let (descriptor, data) = (descriptor(py, tensor.dtype())?, tensor.bytes_mut().as_mut_ptr());
    let owner = Bound::new(py, Lease(tensor))?;
    let shape = owner.get().0.shape();
    // SAFETY: `data` is the tensor's heap storage, which holds `shape` elements of this type, does not move, and is
    // not touched from Rust again. The array keeps `owner`, and so the storage, alive. NumPy only reads the shape,
    // whose sizes have the layout of its own, and each call takes over the reference that it is given.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.clone().into_dtype_ptr(),
            shape.len() as _,
            shape.as_ptr().cast_mut().cast(),
            ptr::null_mut(),
            data.cast(),
            NPY_ARRAY_WRITEABLE,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// An owned copy of an array.
pub(crate) fn to_tensor(object: Bound<'_, PyAny>) -> PyResult<Tensor> {
    Dense::new(object)?.view()?.to_tensor().map_err(error)
}
