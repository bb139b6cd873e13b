//! Tensors as text.

use std::fmt;

use crate::{DType, Tensor, TensorView, TensorViewMut, shape::Sizes};

/// A tensor of more elements is shown by its edges.
const SHOWN_WHOLE: usize = 1000;
const EDGE: usize = 3;

/// Nested rows, as NumPy prints them. A precision, as in `{:.2}`, applies to each float.
impl fmt::Display for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shape.contains(&0) {
            true => f.write_str("[]"),
            false => write_rows(f, *self, 0, self.bytes.len() / self.dtype.size() > SHOWN_WHOLE),
        }
    }
}

fn write_rows(f: &mut fmt::Formatter<'_>, view: TensorView<'_>, depth: usize, shortened: bool) -> fmt::Result {
    let Some((&rows, inner)) = view.shape.split_first() else {
        return match view.dtype {
            DType::Bool => write!(f, "{}", view.bytes != [0]),
            DType::F64 => fmt::Debug::fmt(&view.to_f64_vec()[0], f),
            DType::U64 => write!(f, "{}", bytemuck::pod_read_unaligned::<u64>(view.bytes)),
            dtype if dtype.is_float() => fmt::Debug::fmt(&(view.to_f64_vec()[0] as f32), f),
            _ => write!(f, "{}", view.to_i64_vec()[0]),
        };
    };
    let gap = if inner.is_empty() { ", ".to_owned() } else { format!(",\n{:1$}", "", depth + 1) };
    let left_out = if shortened && rows > 2 * EDGE { EDGE..rows - EDGE } else { rows..rows };
    let row_bytes = view.bytes.len() / rows;
    f.write_str("[")?;
    for row in (0..left_out.start).chain(left_out.end..rows) {
        match row {
            0 => {}
            _ if row == left_out.end => write!(f, "{gap}...{gap}")?,
            _ => f.write_str(&gap)?,
        }
        let bytes = &view.bytes[row * row_bytes..][..row_bytes];
        write_rows(f, TensorView { shape: Sizes::Borrowed(inner), bytes, ..view }, depth + 1, shortened)?;
    }
    f.write_str("]")
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let head = TensorView { bytes: &self.bytes[..self.bytes.len().min(SHOWN * self.dtype.size())], ..*self };
        let more = if head.bytes.len() < self.bytes.len() { "..." } else { "" };
        match self.dtype.is_float() {
            true => write!(f, "{}{:?} {:?}{more}", self.dtype, self.shape(), head.to_f64_vec()),
            false => write!(f, "{}{:?} {:?}{more}", self.dtype, self.shape(), head.to_i64_vec()),
        }
    }
}

impl fmt::Debug for TensorViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TensorView { dtype: self.dtype, shape: Sizes::Borrowed(self.shape), bytes: self.bytes }.fmt(f)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
