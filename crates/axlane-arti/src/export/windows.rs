//! Convolutions and pools, as windows that are then contracted or reduced.

use axlane_ir::{DType, Dim, PoolKind, Value, Window};

use super::{Lowering, graph::Id};
use crate::{
    Result,
    types::{Axes, Size},
};

/// `prefix0`, `prefix1`, ... for the spatial axes.
fn numbered(prefix: &str, windows: &[Window]) -> Vec<String> {
    (0..windows.len()).map(|axis| format!("{prefix}{axis}")).collect()
}

fn names(leading: &[&str], rest: Vec<String>) -> Vec<String> {
    leading.iter().map(|&name| name.to_owned()).chain(rest).collect()
}

impl Lowering<'_> {
    /// `node`, which has the spatial axes of `x` as `S0`, `S1`, ..., with positions `P` and taps `K` in their place.
    fn unfolded(&mut self, mut node: Id, x: Value, windows: &[Window]) -> Result<Id> {
        for (axis, (window, length)) in windows.iter().zip(self.program.type_of(x).sizes().skip(2)).enumerate() {
            let (count, [before, mut after]) = (window.positions(length), window.padding.clone());
            if window.round_up {
                after = ((&count - 1) * window.stride + window.span() - length - &before).at_least(0);
            }
            let Some(&[taps, before, after]) =
                [&window.size, &before, &after].map(Dim::as_fixed).into_iter().collect::<Option<Vec<_>>>().as_deref()
            else {
                bail!("ARTI's windows have a fixed size and padding, unlike ({window:?})");
            };
            node = atom!(
                self.graph,
                Window[node],
                axis = format!("S{axis}"),
                output_axis = format!("P{axis}"),
                window_axis = format!("K{axis}"),
                output_size = self.define(&count, "Positions")?,
                kernel_size = taps,
                stride = window.stride as i64,
                dilation = window.dilation as i64,
                padding = vec![before, after]
            )?;
        }
        Ok(node)
    }

    /// `node` under these names, with the axis at `split` divided into a new axis `G` and the rest.
    fn grouped(&mut self, node: Id, names: Vec<String>, split: usize, groups: usize) -> Result<Id> {
        let mut axes: Axes = names.into_iter().zip(self.graph.axes(node).into_iter().map(|(_, size)| size)).collect();
        if groups > 1 {
            let Some(channels) = axes[split].1.fixed() else { bail!("groups need a fixed number of channels") };
            axes[split].1 = Size::Fixed(channels / groups as i64);
            axes.insert(split, ("G".into(), Size::Fixed(groups as i64)));
        }
        self.graph.reshape(node, axes)
    }

    pub(super) fn conv(&mut self, operands: &[Value], windows: &[Window], groups: usize) -> Result<Id> {
        let (x, filters) = (self.node_beside(operands[0], operands)?, self.node_beside(operands[1], operands)?);
        let channels = ("C".to_owned(), self.graph.axes(filters).swap_remove(0).1);
        let x = self.grouped(x, names(&["N", "C"], numbered("S", windows)), 1, groups)?;
        let filters = self.grouped(filters, names(&["O", "C"], numbered("K", windows)), 0, groups)?;
        let patches = self.unfolded(x, operands[0], windows)?;
        let out = names(if groups > 1 { &["N", "G", "O"] } else { &["N", "O"] }, numbered("P", windows));
        let result = self.graph.contract(patches, filters, &names(&["C"], numbered("K", windows)), out)?;
        let mut axes = self.graph.axes(result);
        axes.splice(1..axes.len() - windows.len(), [channels]);
        self.graph.reshape(result, axes)
    }

    pub(super) fn pool(&mut self, x: Value, kind: PoolKind, windows: &[Window]) -> Result<Id> {
        let (dtype, taps) = (self.program.type_of(x).dtype, numbered("K", windows));
        let data =
            self.node(x).and_then(|node| self.graph.rename(node, &names(&["N", "C"], numbered("S", windows))))?;
        let (patches, image) = (self.unfolded(data, x, windows)?, self.graph.axes(data).split_off(2));
        let overhangs = windows.iter().any(|window| window.round_up);
        let is_padded = overhangs || windows.iter().flat_map(|window| &window.padding).any(|margin| !margin.is(0));
        // Windows over ones tell the data from the padding.
        let mut inside = |dtype| {
            let ones = self.graph.number(dtype, 1.0, Some(data)).and_then(|one| self.graph.broadcast(one, &image))?;
            self.unfolded(ones, x, windows)
        };
        match kind {
            PoolKind::Max if is_padded => {
                let mask = inside(DType::Bool)?;
                let lowest = match dtype {
                    DType::F16 => axlane_tensor::f16::MIN.into(),
                    DType::BF16 => axlane_tensor::bf16::MIN.into(),
                    DType::F32 => f32::MIN.into(),
                    _ => f64::MIN,
                };
                let lowest = self.graph.number(dtype, lowest, Some(data))?;
                let shown =
                    atom!(self.graph, Select[mask, patches, self.graph.broadcast(lowest, &self.graph.axes(patches))?])?;
                self.graph.reduce(shown, "amax", &taps)
            }
            PoolKind::Max => self.graph.reduce(patches, "amax", &taps),
            PoolKind::Average if is_padded => {
                let share = inside(dtype).and_then(|ones| self.graph.reduce(ones, "mean", &taps))?;
                let factor = atom!(self.graph, Map2[share], accumulation_dtype = "float32", mode = "reciprocal")?;
                self.graph.reduce(patches, "mean", &taps).and_then(|mean| self.graph.scale(mean, factor))
            }
            PoolKind::Average | PoolKind::AverageWithPadding if !overhangs => self.graph.reduce(patches, "mean", &taps),
            _ => bail!("ARTI has no atom for an average that counts padding but not an overhang"),
        }
    }
}
