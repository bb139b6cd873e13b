//! A nest as pseudo-code.

use std::fmt::{self, Display, Formatter};

use axlane_contract::micro::Microkernels;

use crate::Nest;
use crate::leaves::{Kernel, Leaf, UNROLL};
use crate::loops::{Mark, Origin};

impl Display for Nest {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (formula, loops) = (&self.compute.formula, &self.loops);
        let mut lines = Vec::new();
        if !self.leaf.overwrites() {
            lines.push((0, format!("{}[...] = 0", formula.output)));
        }
        let mut target = formula.target();
        let mut known = vec![false; loops.variables.len()];
        for (depth, &variable) in loops.order.iter().enumerate() {
            lines.extend((0..2).filter_map(|factor| self.packing_line(factor, depth)).map(|line| (depth, line)));
            if let (Leaf::Tile(tile), true) = (&self.leaf, depth == self.leaf_depth) {
                let results: Vec<_> =
                    loops.order[depth..].iter().copied().filter(|&v| !loops.variables[v].summed).collect();
                let first = if tile.overwrites { "0".into() } else { formula.target() };
                let sums = self.indexed("sums", &results, true);
                lines.push((depth, format!("{sums} = {first}  # in registers: {}", self.kernel_name(tile.kernel))));
                target = self.indexed("sums", &results, false);
            }
            lines.push((depth, self.loop_line(depth)));
            known[variable] = true;
            lines.extend(self.definitions(&mut known).into_iter().map(|line| (depth + 1, line)));
        }
        let [a, b] = [0, 1].map(|factor| match &self.packings[factor] {
            Some(packing) => self.indexed(&self.packed_name(factor), &packing.axes, false),
            None => formula.factors[factor].to_string(),
        });
        lines.push((loops.order.len(), format!("{target} += {a} * {b}")));
        if let Leaf::Tile(_) = self.leaf {
            lines.push((self.leaf_depth, format!("{} = {target}", formula.target())));
        }
        let lines: Vec<_> = lines.iter().map(|(depth, line)| "  ".repeat(*depth) + line).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl Nest {
    /// An array with these loops as indices, or with their extents as its shape.
    fn indexed(&self, array: &str, variables: &[usize], as_shape: bool) -> String {
        let variables = variables.iter().map(|&variable| &self.loops.variables[variable]);
        let indices: Vec<_> = variables.map(|v| if as_shape { v.extent.to_string() } else { v.name.clone() }).collect();
        if indices.is_empty() { array.to_owned() } else { format!("{array}[{}]", indices.join(", ")) }
    }

    fn packed_name(&self, factor: usize) -> String {
        let [a, b] = &self.compute.formula.factors;
        format!("{}.packed{}", [a, b][factor].input, if factor == 1 && a.input == b.input { "2" } else { "" })
    }

    fn packing_line(&self, factor: usize, depth: usize) -> Option<String> {
        let packing = self.packings[factor].as_ref().filter(|packing| packing.depth == depth)?;
        let packed = self.indexed(&self.packed_name(factor), &packing.axes, false);
        Some(format!("pack {packed} = {}  # {} values", self.compute.formula.factors[factor], packing.len))
    }

    fn kernel_name(&self, kernel: Kernel) -> String {
        let (isa, kernels) = (self.isa, Microkernels::of(self.isa));
        match kernel {
            Kernel::Micro { .. } => format!("{isa} microkernels, up to {}x{} at a time", kernels.mr(), kernels.nr()),
            Kernel::Vectors => format!("{isa}, one vector of each row at a time"),
            Kernel::Scalars => "scalar".into(),
            Kernel::Dot => format!("{isa}, a partial sum in each lane"),
        }
    }

    fn loop_line(&self, depth: usize) -> String {
        let this = self.loops.at(depth);
        let mark = match (this.mark, &self.leaf) {
            (Some(Mark::Unrolled), Leaf::Strided(_)) => format!("unrolled({UNROLL}) "),
            (Some(Mark::Vectorized), _) => format!("vectorized({}) ", Microkernels::of(self.isa).lanes()),
            (mark, _) => mark.map_or(String::new(), |mark| format!("{} ", mark.word())),
        };
        format!("{mark}for {} in 0..{}:", this.name, this.extent)
    }

    /// Defines the variables that follow from those now known.
    fn definitions(&self, known: &mut [bool]) -> Vec<String> {
        let (variables, mut lines) = (&self.loops.variables, Vec::new());
        for (index, variable) in variables.iter().enumerate().rev() {
            match &variable.origin {
                &Origin::Outer { whole, factor } if known[index] && known[index + 1] && !known[whole] => {
                    known[whole] = true;
                    let (name, extent) = (&variables[whole].name, variables[whole].extent);
                    let guard =
                        if extent % factor == 0 { String::new() } else { format!("; skip if {name} >= {extent}") };
                    lines.push(format!("{name} = {factor} * {} + {}{guard}", variable.name, variables[index + 1].name));
                }
                Origin::Fused { parts } if known[index] && !known[parts[0]] => {
                    parts.iter().for_each(|&part| known[part] = true);
                    let [names, shape] = [false, true].map(|as_shape| self.indexed("", parts, as_shape));
                    lines.push(format!("{names} = unravel({}, {shape})", variable.name));
                }
                _ => {}
            }
        }
        lines
    }
}
