//! The GEMM tile table: which register tiles are compiled for each SIMD level.

use std::fmt::Write;

use crate::Result;

/// Two FMA pipes of latency four need this many independent sums.
const ACCUMULATORS_IN_FLIGHT: usize = 8;

struct Level {
    name: &'static str,
    lanes: usize,
    registers: usize,
    /// Whether the level earns the compile time of wide tiles and of kernels for 16-bit weights.
    fast: bool,
}

const LEVELS: &[Level] = &[
    Level { name: "Scalar", lanes: 1, registers: 16, fast: false },
    Level { name: "Sse2", lanes: 4, registers: 16, fast: false },
    Level { name: "Avx", lanes: 8, registers: 16, fast: false },
    Level { name: "Avx2", lanes: 8, registers: 16, fast: true },
    Level { name: "Avx512", lanes: 16, registers: 32, fast: true },
    Level { name: "Neon", lanes: 4, registers: 32, fast: true },
    Level { name: "Wasm", lanes: 4, registers: 16, fast: false },
    Level { name: "StandIn16", lanes: 16, registers: 32, fast: false },
];

impl Level {
    /// Vectors in a panel. Spending more registers on width keeps the rows few, and each row needs an address register.
    fn vectors(&self) -> usize {
        (self.registers / 8).max(4 / self.lanes)
    }

    /// The most rows whose sums fit beside one row of the panel, one broadcast value and one temporary.
    fn rows(&self) -> usize {
        let fitting = (self.registers - self.vectors() - 2) / self.vectors();
        // The stand-in is there to test wide panels, and is slow to compile.
        if self.name == "StandIn16" { fitting.min(2) } else { fitting }
    }

    /// For each row count that has too few sums in one panel, the vectors of a tile that spans several panels.
    fn wide_tiles(&self) -> Vec<(usize, usize)> {
        let widest = |rows: usize| ACCUMULATORS_IN_FLIGHT / rows / self.vectors() * self.vectors();
        let tiles = (1..=self.rows()).map(|rows| (rows, widest(rows)));
        tiles.filter(|&(_, vectors)| self.fast && vectors > self.vectors()).collect()
    }
}

fn list(tiles: impl IntoIterator<Item = (usize, usize)>) -> String {
    tiles.into_iter().map(|(rows, vectors)| format!("{rows} x {vectors}")).collect::<Vec<_>>().join(", ")
}

pub(super) fn generate() -> Result<String> {
    let mut text = String::from(
        "//! The tiles compiled for each level, as rows x vectors. Written by `cargo xtask codegen`: do not edit.\n\n\
         tiles! {\n",
    );
    for level in LEVELS {
        let (rows, vectors) = (level.rows(), level.vectors());
        let full = (1..=rows).map(|rows| (rows, vectors));
        let whole_panels = list(full.chain(level.wide_tiles()));
        writeln!(text, "    {} {{", level.name)?;
        writeln!(text, "        mr: {rows},\n        nr: {},", vectors * level.lanes)?;
        writeln!(text, "        f32: [\n            {whole_panels},")?;
        for narrower in (1..vectors).rev() {
            writeln!(text, "            {},", list((1..=rows).map(|rows| (rows, narrower))))?;
        }
        writeln!(text, "        ],")?;
        writeln!(text, "        half: [{}],", if level.fast { &whole_panels } else { "" })?;
        writeln!(text, "    }}")?;
    }
    Ok(text + "}\n")
}
