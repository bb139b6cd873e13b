//! Reading and writing elements. In registers they are all `f32`, but for the `u32` of tables.

use axlane_ir::{DType, Encoding};
use axlane_runtime::device::Operand;

use crate::{adapter::Abilities, shader::Binding};

pub(crate) const ENCODINGS: [Encoding; 4] = [Encoding::F16, Encoding::Bf16, Encoding::Q8_0, Encoding::Q4_0];

/// One buffer of a shader.
pub(crate) struct Storage {
    /// What its functions' names end in.
    pub(crate) name: usize,
    pub(crate) bytes: usize,
    pub(crate) is_written: bool,
    is_weights: bool,
    dtype: DType,
    blocks: Option<Encoding>,
}

impl Storage {
    pub(crate) fn new(x: &Operand, name: usize) -> Self {
        let (dtype, blocks) = match x.encoding {
            Some(Encoding::F16) => (DType::F16, None),
            Some(Encoding::Bf16) => (DType::BF16, None),
            blocks => (x.dtype, blocks),
        };
        Self { name, bytes: 0, is_written: false, is_weights: x.is_weights, dtype, blocks }
    }

    pub(crate) fn is_native_half(&self, abilities: Abilities) -> bool {
        self.dtype == DType::F16 && abilities.has_halves
    }

    /// Binds it, in as many windows as its size needs, and defines its `load` and `store`.
    pub(crate) fn declare(&self, buffer: usize, abilities: Abilities, bindings: &mut Vec<Binding>) -> String {
        let (name, is_half) = (self.name, self.is_native_half(abilities));
        // Threads that write parts of one word must not undo each other's.
        let is_atomic = self.is_written && !is_half && self.dtype.size() < 4;
        let (unit, unit_bytes) = if is_half { ("f16", 2) } else { ("u32", 4) };
        let (element, units) = (if is_atomic { "atomic<u32>" } else { unit }, abilities.binding_bytes / unit_bytes);
        let access = if self.is_weights { "read" } else { "read_write" };
        let (mut text, mut places) = (String::new(), Vec::new());
        for (window, start) in (0..self.bytes).step_by(abilities.binding_bytes).enumerate() {
            let bytes = start..self.bytes.min(start + abilities.binding_bytes);
            bindings.push(Binding { buffer, bytes, is_weights: self.is_weights });
            let binding = bindings.len();
            text += &format!(
                "@group(0) @binding({binding}) var<storage, {access}> data{name}_{window}: array<{element}>;\n"
            );
            places.push(format!("data{name}_{window}[i - {}u]", window * units));
        }
        let in_window = |statement: &dyn Fn(&str) -> String| {
            let last = places.len().saturating_sub(1);
            let branch = |(window, place): (usize, &String)| match window == last {
                true => format!("{{ {} }}", statement(place)),
                false => format!("if i < {}u {{ {} }} else ", (window + 1) * units, statement(place)),
            };
            places.iter().enumerate().map(branch).collect::<String>()
        };
        let read =
            in_window(&|place| if is_atomic { format!("x = atomicLoad(&{place});") } else { format!("x = {place};") });
        text +=
            &format!("fn unit{name}(i: u32) -> {unit} {{ var x: {unit}; {read} return x; }}\n{}\n", self.load(is_half));
        if !self.is_written {
            return text;
        }
        let (prepare, write) = if is_atomic {
            let (bits, code) = (8 * self.dtype.size(), self.code());
            let prepare =
                format!("let i = at / {0}u; let shift = at % {0}u * {bits}u; let code = {code} << shift;", 32 / bits);
            let mask = (1 << bits) - 1;
            (
                prepare,
                in_window(&|place| format!("atomicAnd(&{place}, ~({mask}u << shift)); atomicOr(&{place}, code);")),
            )
        } else {
            let code = if is_half { "f16(x)" } else { "bitcast<u32>(x)" };
            ("let i = at;".into(), in_window(&|place| format!("{place} = {code};")))
        };
        text + &format!("fn store{name}(at: u32, x: f32) {{ {prepare} {write} }}\n")
    }

    /// The bits of `x`, in a type of less than a word.
    fn code(&self) -> &'static str {
        match self.dtype {
            DType::F16 => "to_half(x)",
            DType::BF16 => "(bitcast<u32>(x) >> 16u)",
            _ => "(bitcast<u32>(i32(x)) & 255u)",
        }
    }

    fn load(&self, is_half: bool) -> String {
        let name = self.name;
        let half = |at: &str| format!("((unit{name}(({at}) / 2u) >> (({at}) % 2u * 16u)) & 65535u)");
        let byte = |at: &str| format!("((unit{name}(({at}) / 4u) >> (({at}) % 4u * 8u)) & 255u)");
        let signed = |byte: String| format!("f32(bitcast<i32>({byte} << 24u) >> 24u)");
        let value = match (self.blocks, self.dtype) {
            // A block of 32 starts with its scale, an f16. Q4_0 then has the first 16 codes in the low halves of bytes.
            (Some(Encoding::Q8_0), _) => {
                format!("from_half({}) * {}", half("i / 32u * 17u"), signed(byte("i / 32u * 34u + 2u + i % 32u")))
            }
            (Some(_), _) => {
                let (scale, both) = (half("i / 32u * 9u"), byte("i / 32u * 18u + 2u + i % 16u"));
                format!("from_half({scale}) * (f32(({both} >> ((i & 16u) / 4u)) & 15u) - 8.0)")
            }
            (_, DType::U32) => return format!("fn load{name}(i: u32) -> u32 {{ return unit{name}(i); }}"),
            (_, DType::F32) => format!("bitcast<f32>(unit{name}(i))"),
            _ if is_half => format!("f32(unit{name}(i))"),
            (_, DType::F16) => format!("from_half({})", half("i")),
            (_, DType::BF16) => format!("bitcast<f32>({} << 16u)", half("i")),
            (_, DType::I8) => signed(byte("i")),
            (_, DType::Bool) => format!("f32({} != 0u)", byte("i")),
            _ => format!("f32({})", byte("i")),
        };
        format!("fn load{name}(i: u32) -> f32 {{ return {value}; }}")
    }
}
