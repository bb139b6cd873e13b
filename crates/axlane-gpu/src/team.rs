//! Combining one value from each thread of a workgroup.

use crate::shader::Shader;

/// The threads of a workgroup that has no reason for another number.
pub(crate) const THREADS: usize = 64;

pub(crate) const LOWEST: &str = "of_bits(0xff800000u)";

/// An operation with an identity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fold {
    Sum,
    Product,
    Max,
    Min,
    /// The largest of values that are not NaN.
    Peak,
}

impl Fold {
    pub(crate) fn identity(self) -> &'static str {
        match self {
            Self::Sum => "0.0",
            Self::Product => "1.0",
            Self::Max | Self::Peak => LOWEST,
            Self::Min => "infinity()",
        }
    }

    pub(crate) fn of(self, a: &str, b: &str) -> String {
        match self {
            Self::Sum => format!("({a} + {b})"),
            Self::Product => format!("({a} * {b})"),
            Self::Max => format!("larger({a}, {b})"),
            Self::Min => format!("smaller({a}, {b})"),
            Self::Peak => format!("max({a}, {b})"),
        }
    }
}

/// The threads that share one line of elements: a whole workgroup, or one alone.
#[derive(Clone, Copy)]
pub(crate) struct Team(pub(crate) usize);

impl Team {
    /// Neighbouring threads should read neighbouring elements, unless there are too few lines to keep the GPU busy.
    pub(crate) fn for_lines(lines: usize, len: usize, is_contiguous: bool) -> Self {
        Self(match len {
            4096.. => 256,
            64..4096 if is_contiguous || lines < 1024 => THREADS,
            _ => 1,
        })
    }

    pub(crate) fn threads(self) -> usize {
        self.0.max(THREADS)
    }

    pub(crate) fn groups(self, lines: usize) -> usize {
        lines.div_ceil(self.threads() / self.0)
    }

    /// Statements that give `line`, and `first`, the thread's first position in it.
    pub(crate) fn start(self, s: &mut Shader, lines: usize) -> String {
        match self.0 {
            1 => format!(
                "let line = group * {THREADS}u + lane; let first = 0u; if line >= {} {{ return; }}",
                s.number(lines)
            ),
            _ => "let line = group; let first = lane;".into(),
        }
    }

    /// The turns of one walk along a line, and of combining what it found.
    pub(crate) fn turns(self, len: usize) -> usize {
        len.div_ceil(self.0) + self.0 / 4 + 2
    }

    /// Defines a function that every thread must call, and that gives each the result for all. Only sums and peaks
    /// may be of `vec4f`.
    pub(crate) fn define(self, s: &mut Shader, name: &str, fold: Fold, ty: &str) {
        if self.0 == 1 {
            return s.declare(&format!("fn {name}(x: {ty}) -> {ty} {{ return x; }}"));
        }
        s.share(&format!("{name}_parts"), ty, self.0);
        let part = |at: &str| format!("{name}_parts[{at}]");
        let built_in = [(Fold::Sum, "subgroupAdd"), (Fold::Peak, "subgroupMax")].into_iter().find(|own| own.0 == fold);
        let gather = match built_in.filter(|_| s.abilities.has_subgroups) {
            Some((_, built_in)) => {
                if !std::mem::replace(&mut s.uses_subgroups, true) {
                    s.declare(
                        "var<private> subgroup: u32; var<private> subgroups: u32; var<private> subgroup_lane: u32;",
                    );
                }
                format!(
                    "let own = {built_in}(x);
                    if subgroup_lane == 0u {{ {} = own; }}
                    workgroupBarrier();
                    var all = {};
                    for (var other = 1u; other < subgroups; other++) {{ all = {}; }}",
                    part("subgroup"),
                    part("0"),
                    fold.of("all", &part("other")),
                )
            }
            None => {
                let halve = |level: u32| {
                    let both = fold.of(&part("lane"), &part(&format!("lane + {}u", 1 << level)));
                    format!("if lane < {}u {{ {} = {both}; }} workgroupBarrier();\n", 1 << level, part("lane"))
                };
                let tree: String = (0..self.0.ilog2()).rev().map(halve).collect();
                format!("{} = x; workgroupBarrier();\n{tree}let all = {};", part("lane"), part("0"))
            }
        };
        // The barrier brings a subgroup's threads together again, and waits for the last call's readers.
        s.declare(&format!("fn {name}(x: {ty}) -> {ty} {{ workgroupBarrier(); {gather} return all; }}"));
    }
}
