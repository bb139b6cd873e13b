//! Lines that slide a window along axes.

use super::{Builder, Var, axes};
use crate::{Assembler, Axis, Dim, Op, PoolKind, Value, Window, error::Result};

/// The axes that a convolution or a pool slides along, and its window on each.
#[derive(Clone, Debug)]
pub struct Sliding {
    windows: Vec<(String, Window)>,
    groups: usize,
}

impl Sliding {
    /// A window of `size` along each axis, which moves by one, without padding.
    pub fn over(axes: &[&str], size: usize) -> Self {
        let none = Self { windows: Vec::new(), groups: 1 };
        axes.iter().fold(none, |sliding, axis| sliding.and(axis, Window::new(size)))
    }

    /// One more axis, with a window of its own.
    #[must_use]
    pub fn and(mut self, axis: &str, window: Window) -> Self {
        self.windows.push((axis.to_owned(), window));
        self
    }

    /// The distance between windows, along each axis so far.
    #[must_use]
    pub fn stride(self, stride: usize) -> Self {
        self.each(&|window| window.stride = stride)
    }

    /// The padding at both ends of each axis so far.
    #[must_use]
    pub fn padding(self, padding: usize) -> Self {
        self.each(&|window| window.padding = [padding.into(), padding.into()])
    }

    /// The distance between taps, along each axis so far.
    #[must_use]
    pub fn dilation(self, dilation: usize) -> Self {
        self.each(&|window| window.dilation = dilation)
    }

    /// A convolution's independent groups of channels.
    #[must_use]
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    fn each(mut self, change: &dyn Fn(&mut Window)) -> Self {
        self.windows.iter_mut().for_each(|(_, window)| change(window));
        self
    }

    /// Applies `op` to `x` as `[batch, channels, sliding axes...]`, and restores its order of axes and their names.
    fn apply(&self, asm: &mut Assembler, op: Op, x: Value, convolved: Option<(&str, Value)>) -> Result<Value> {
        let ty = asm.type_of(x).clone();
        let names = convolved.iter().map(|pair| pair.0).chain(self.windows.iter().map(|pair| &*pair.0));
        let mut inner = axes::find_all(&ty, &names.collect::<Vec<_>>())?;
        let mut outer: Vec<_> = (0..ty.rank()).filter(|axis| !inner.contains(axis)).collect();
        // A pool treats all its other axes alike, so the last of them serves as the channels.
        let lacks_channels = convolved.is_none() && outer.is_empty();
        inner.splice(..0, convolved.is_none().then(|| outer.pop()).flatten());
        let order = [&outer[..], &inner].concat();
        let batch = outer.iter().map(|&axis| ty.size(axis)).product::<Dim>();
        let sizes = inner.iter().map(|&axis| ty.size(axis).clone());
        let x = asm.permute(x, &order)?;
        let x = asm.reshape(x, [batch].into_iter().chain(lacks_channels.then(|| 1.into())).chain(sizes))?;
        let y = asm.apply(op, &[x].into_iter().chain(convolved.map(|pair| pair.1)).collect::<Vec<_>>())?;
        let sizes = asm.type_of(y).sizes().skip(1 + usize::from(lacks_channels)).cloned();
        let resized = inner.iter().zip(sizes).map(|(&axis, size)| Axis { size, ..ty.axes[axis].clone() });
        let y = asm.reshape(y, outer.iter().map(|&axis| ty.axes[axis].clone()).chain(resized).collect::<Vec<_>>())?;
        asm.permute(y, &axes::inverse(&order))
    }

    fn windows(&self) -> Vec<Window> {
        self.windows.iter().map(|pair| pair.1.clone()).collect()
    }
}

/// The result has the axes of `x`, in their order, with new sizes. Those that are not named are batch axes.
impl Builder {
    /// Cross-correlation over the axis `channels`, with `filters` by position: `[outputs, inputs of a group, taps...]`.
    pub fn convolve(&self, x: Var, filters: Var, channels: &str, sliding: &Sliding) -> Result<Var> {
        let op = Op::Conv { windows: sliding.windows(), groups: sliding.groups };
        self.line("conv", [x, filters], |asm, [x, filters]| sliding.apply(asm, op, x, Some((channels, filters))))
    }

    /// A convolution with new filters, plus a new bias. `channels`, such as `C=32`, gives that axis its new size.
    pub fn conv(&self, name: &str, x: Var, channels: &str, sliding: &Sliding) -> Result<Var> {
        self.layer(name, |b| {
            let (channels, outputs) = axes::parse_new(channels)?;
            let inputs = Axis::named(&format!("{channels}_in"), b.size(x, &channels)?.floor_div(sliding.groups.max(1)));
            let taps = sliding.windows.iter().map(|(axis, window)| Axis::named(axis, &window.size));
            let [filters, bias] = b.weight_and_bias(name, &outputs, [inputs].into_iter().chain(taps).collect())?;
            b.add(b.convolve(x, filters, &channels, sliding)?, bias)
        })
    }

    /// The largest or the mean element of each window.
    pub fn pool(&self, kind: PoolKind, x: Var, sliding: &Sliding) -> Result<Var> {
        let op = Op::Pool { kind, windows: sliding.windows() };
        self.line(op.clone().name(), [x], |asm, [x]| sliding.apply(asm, op, x, None))
    }
}
