//! Small networks with made-up weights, for a machine that has no zoo.

use axlane::{
    Program,
    ir::{BinaryFn, Builder, NormKind, UnaryFn, Var},
};

use super::{Layer, dims, function, noise};
use crate::Result;

pub(super) const IMAGE: [usize; 4] = [1, 3, 64, 64];
pub(super) const TOKENS: [usize; 2] = [16, 256];

/// Two stages of a residual network.
pub(super) fn convnet() -> Result<Program> {
    function(dims(&IMAGE), |asm, mut x| {
        for (side, channels, filters) in [(64, 3, 32), (32, 32, 64)] {
            let narrowed = Layer::new([side, channels, filters, 3, 2, 1, 1]).apply(asm, &format!("down{side}"), x)?;
            let skip = asm.unary(UnaryFn::Relu, narrowed)?;
            let inner = Layer::new([side / 2, filters, filters, 3, 1, 1, 1]);
            x = inner.apply(asm, &format!("first{side}"), skip)?;
            x = asm.unary(UnaryFn::Relu, x)?;
            x = inner.apply(asm, &format!("second{side}"), x)?;
            x = asm.binary(BinaryFn::Add, x, skip)?;
            x = asm.unary(UnaryFn::Relu, x)?;
        }
        Ok(x)
    })
}

/// Two transformer layers with four heads.
pub(super) fn encoder() -> Result<Program> {
    let [length, width] = TOKENS;
    let b = Builder::new();
    let mut x = b.input("x", &format!("f32[S={length}, D={width}]"))?;
    let mut seed = 0;
    let mut weights = |axes: &[&str], shape: &[usize]| -> Result<Var> {
        seed += 1;
        Ok(b.bank(&format!("w{seed}"), axes, noise(shape, seed, 0.1)?)?)
    };
    for _ in 0..2 {
        let mut per_head = || weights(&["D", "H", "E"], &[width, 4, width / 4]);
        let context = b.rename(x, "S", "K")?;
        let queries = b.contract(x, per_head()?, "D")?;
        let (keys, values) = (b.contract(context, per_head()?, "D")?, b.contract(context, per_head()?, "D")?);
        let attention = b.softmax(b.scale(b.contract(queries, keys, "E")?, 0.125)?, "K")?;
        let mixed = b.contract(b.contract(attention, values, "K")?, per_head()?, ["H", "E"])?;
        x = b.norm(NormKind::Layer, b.add(x, mixed)?, "D", 1e-5)?;

        let hidden = b.map(UnaryFn::Gelu, b.contract(x, weights(&["D", "F"], &[width, 4 * width])?, "D")?)?;
        let change = b.contract(hidden, weights(&["F", "D"], &[4 * width, width])?, "F")?;
        x = b.norm(NormKind::Layer, b.add(x, change)?, "D", 1e-5)?;
    }
    b.output("y", x)?;
    Ok(b.finish())
}
