//! Batches of matrix products. Operands are read through functions, so convolutions and quantised weights use it too.

use axlane_ir::Contraction;
use axlane_runtime::device::Operand;

use super::{
    count_on,
    fold::{Define, Lines, fold, fold_parts},
    runs_along,
};
use crate::{
    finish::Finish,
    shader::{Launch, Passes, Shader, stride},
    team::Fold,
};

/// The depth that a workgroup holds at a time.
const STEP: usize = 16;
/// With no more rows or columns, a tile would be mostly padding.
const FEW: usize = 3;
/// With fewer workgroups, the depth is shared out as well.
const ENOUGH_GROUPS: usize = 128;
const DEPTH_OF_A_PART: std::ops::RangeInclusive<usize> = 512..=32_768;

#[derive(Clone, Copy)]
pub(super) struct Product {
    pub(super) batch: usize,
    /// The rows and the columns.
    pub(super) sides: [usize; 2],
    pub(super) depth: usize,
    /// For each operand, whether the depth runs along its memory.
    pub(super) along_depth: [bool; 2],
}

/// A workgroup has `threads[0]` by `threads[1]` threads, and each of them `quads` by `quads` blocks of 4 by 4 results.
#[derive(Clone, Copy)]
struct Tile {
    threads: [usize; 2],
    quads: usize,
}

impl Tile {
    fn choose(product: Product, shared_bytes: usize) -> Self {
        let large = Self { threads: [16, 16], quads: 2 };
        match product.sides.into() {
            (..=8, 128..) => Self { threads: [2, 32], quads: 1 },
            (..=16, _) => Self { threads: [4, 16], quads: 1 },
            (_, ..=16) => Self { threads: [16, 4], quads: 1 },
            (96.., 96..) if large.count(product) >= ENOUGH_GROUPS / 2 && shared_bytes >= 2 * STEP * 33 * 16 => large,
            _ => Self { quads: 1, ..large },
        }
    }

    /// The vectors along one side.
    fn vectors(self, side: usize) -> usize {
        self.threads[side] * self.quads
    }

    fn across(self, product: Product) -> [usize; 2] {
        [0, 1].map(|side| product.sides[side].div_ceil(4 * self.vectors(side)))
    }

    fn count(self, product: Product) -> usize {
        product.batch * self.across(product).iter().product::<usize>()
    }
}

/// `operands` defines `lhs(b, m, k)` and `rhs(b, n, k)`, and `done` defines `sum_is(b, m, n, value)`.
pub(super) fn multiply(passes: &mut Passes, product: Product, operands: Define<'_>, done: Define<'_>) {
    let Product { batch, sides: [rows, columns], depth, along_depth } = product;
    let sizes = [batch, rows, columns];
    let positions = |s: &mut Shader| [0, 1, 2].map(|axis| s.position("line", &sizes, axis));
    let by_line = |s: &mut Shader| {
        done(s);
        let positions = positions(s).join(", ");
        s.declare(&format!("fn done(line: u32, total: f32) {{ sum_is({positions}, total); }}"));
    };
    if rows.min(columns) <= FEW {
        let term = |s: &mut Shader| {
            operands(s);
            let [b, m, n] = positions(s);
            s.declare(&format!("fn term(line: u32, k: u32) -> f32 {{ return lhs({b}, {m}, k) * rhs({b}, {n}, k); }}"));
        };
        let is_contiguous = along_depth[usize::from(columns >= rows)];
        return fold(
            passes,
            Lines { fold: Fold::Sum, count: batch * rows * columns, len: depth, is_contiguous },
            &term,
            &by_line,
        );
    }
    let tile = Tile::choose(product, passes.abilities.shared_bytes);
    let wanted = ENOUGH_GROUPS.div_ceil(tile.count(product));
    let piece = depth.div_ceil(wanted).clamp(*DEPTH_OF_A_PART.start(), *DEPTH_OF_A_PART.end()).next_multiple_of(STEP);
    let parts = depth.div_ceil(piece);
    let partial = (parts > 1).then(|| passes.scratch(&[parts, batch, rows, columns]));
    passes.add(|s| {
        operands(s);
        let end = match &partial {
            Some(partial) => {
                let at = s.at(partial, &["part", "b", "m", "n"]);
                s.store(partial, &at, "value")
            }
            None => {
                done(s);
                "sum_is(b, m, n, value);".into()
            }
        };
        tiled(s, product, tile, [parts, piece], &end)
    });
    if let Some(partial) = partial {
        let count = batch * rows * columns;
        fold_parts(
            passes,
            Fold::Sum,
            &Operand { shape: vec![count, parts], strides: vec![1, count], ..partial },
            &by_line,
        );
    }
}

/// Each step's operands are read into registers while the last step's are multiplied from the workgroup's memory.
fn tiled(s: &mut Shader, product: Product, tile: Tile, [parts, piece]: [usize; 2], end: &str) -> Launch {
    let (threads, quads, [down, across]) = (tile.threads[0] * tile.threads[1], tile.quads, tile.across(product));
    let [rows, columns, depth, piece_len] =
        [product.sides[0], product.sides[1], product.depth, piece].map(|x| s.number(x));
    let [part, b, tile_row, tile_column] =
        [0, 1, 2, 3].map(|axis| s.position("group", &[parts, product.batch, down, across], axis));
    let [mut start, mut fetch, mut publish, mut multiply] = [const { String::new() }; 4];
    // One vector of padding keeps the threads of a column on different banks.
    let pitch = [0, 1].map(|side| tile.vectors(side) + 1);
    for (side, (name, size)) in [("lhs", &rows), ("rhs", &columns)].into_iter().enumerate() {
        s.share(&format!("{name}_tile"), "vec4f", STEP * pitch[side]);
        s.declare(&format!(
            "fn {name}_quad(b: u32, first: u32, k: u32, end: u32) -> vec4f {{
                let at = min(first + vec4u(0u, 1u, 2u, 3u), vec4u({size} - 1u));
                let near = min(k, end - 1u);
                let quad = vec4f({name}(b, at.x, near), {name}(b, at.y, near), {name}(b, at.z, near), {name}(b, at.w, near));
                return select(vec4f(), quad, k < end);
            }}"
        ));
        let vectors = tile.vectors(side);
        for turn in 0..(vectors * STEP).div_ceil(threads) {
            let slot = format!("(lane + {}u)", turn * threads);
            let (k, vector) = match product.along_depth[side] {
                true => (format!("{slot} % {STEP}u"), format!("{slot} / {STEP}u")),
                false => (format!("{slot} / {vectors}u"), format!("{slot} % {vectors}u")),
            };
            start += &format!("var {name}{turn}: vec4f;");
            fetch += &format!("{name}{turn} = {name}_quad(b, corner[{side}] + {vector} * 4u, next + {k}, end);\n");
            let (slots, place) = (vectors * STEP, format!("{name}_tile[{k} * {}u + {vector}]", pitch[side]));
            let guard = if slots < threads { format!("if lane < {slots}u") } else { String::new() };
            publish += &format!("{guard} {{ {place} = {name}{turn}; }}\n");
        }
    }
    let sums = Vec::from_iter((0..4 * quads * quads).map(|sum| format!("sum{sum}")));
    start += &String::from_iter(sums.iter().map(|sum| format!("var {sum} = vec4f();")));
    for k in 0..STEP {
        multiply += "{";
        for quad in 0..quads {
            multiply += &format!("let a{quad} = lhs_tile[{}u + own.x];", k * pitch[0] + quad * tile.threads[0]);
            multiply += &format!("let b{quad} = rhs_tile[{}u + own.y];", k * pitch[1] + quad * tile.threads[1]);
        }
        for (number, sum) in sums.iter().enumerate() {
            let (row, column) = (number / quads, number % quads);
            multiply += &format!("{sum} = fma(vec4f(a{}[{}]), b{column}, {sum});", row / 4, row % 4);
        }
        multiply += "}\n";
    }
    let ([high, wide], results) = (tile.threads, 4 * sums.len());
    let body = format!(
        "let part = {part}; let b = {b};
        let corner = vec2u({tile_row} * {height}u, {tile_column} * {width}u);
        let own = vec2u(lane / {wide}u, lane % {wide}u);
        var next = part * {piece_len};
        let end = min(next + {piece_len}, {depth});
        {start}
        {fetch}
        while next < end {{
            {publish}
            workgroupBarrier();
            next += {STEP}u;
            {fetch}
            {multiply}
            workgroupBarrier();
        }}
        var sums = array({sums});
        for (var result = 0u; result < {results}u; result++) {{
            let row = result / {row_len}u; let column = result % {row_len}u;
            let m = corner.x + (row / 4u * {high}u + own.x) * 4u + row % 4u;
            let n = corner.y + (column / 4u * {wide}u + own.y) * 4u + column % 4u;
            let value = sums[result / 4u][result % 4u];
            if m < {rows} && n < {columns} {{ {end} }}
        }}",
        height = 4 * tile.vectors(0),
        width = 4 * tile.vectors(1),
        row_len = 4 * quads,
        sums = sums.join(", "),
    );
    Launch { groups: parts * tile.count(product), threads, turns: piece / STEP + results + 2, body }
}

pub(super) fn contract(passes: &mut Passes, labels: &Contraction, operands: [&Operand; 2], finish: Finish<'_>) {
    contract_then(passes, labels, operands, finish, &|_| "value".into());
}

/// `adjust` gives what is finished in place of the sum `value`, whose row is `m`.
pub(super) fn contract_then(
    passes: &mut Passes,
    labels: &Contraction,
    operands: [&Operand; 2],
    finish: Finish<'_>,
    adjust: &dyn Fn(&mut Shader) -> String,
) {
    let (own, result) = ([&labels.lhs, &labels.rhs], finish.result);
    let kept = |wanted: [bool; 2]| -> Vec<usize> {
        (0..labels.out.len()).filter(|&axis| own.map(|own| own.contains(&labels.out[axis])) == wanted).collect()
    };
    let (batch, sides) = (kept([true, true]), [kept([true, false]), kept([false, true])]);
    let axis_of = |side: usize, label: u8| own[side].iter().position(|&own| own == label).expect("the operand has it");
    let summed = [0, 1].map(|side| Vec::from_iter(labels.summed().map(|label| axis_of(side, label))));
    let product = Product {
        batch: count_on(result, &batch),
        sides: sides.each_ref().map(|axes| count_on(result, axes)),
        depth: count_on(operands[0], &summed[0]),
        along_depth: [0, 1].map(|side| runs_along(operands[side], &summed[side])),
    };
    let define = |s: &mut Shader| {
        for (side, (name, x)) in ["lhs", "rhs"].into_iter().zip(operands).enumerate() {
            let step = |&axis: &usize| (result.shape[axis], stride(x, axis_of(side, labels.out[axis])));
            let (b, i) = (s.walk("b", batch.iter().map(step)), s.walk("i", sides[side].iter().map(step)));
            let at = format!("{b} + {i} + {}", s.along("k", x, &x.shape, &summed[side]));
            let value = s.load(x, &at);
            s.declare(&format!("fn {name}(b: u32, i: u32, k: u32) -> f32 {{ return {value}; }}"));
        }
    };
    let done = |s: &mut Shader| {
        finish.define(s, &[&batch, &sides[0], &sides[1]]);
        let value = adjust(s);
        s.declare(&format!("fn sum_is(b: u32, m: u32, n: u32, value: f32) {{ finish(b, m, n, {value}); }}"));
    };
    multiply(passes, product, &define, &done);
}
