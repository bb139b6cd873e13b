//! Writing WGSL. Sizes, strides and literals go in a uniform buffer, so that one pipeline serves many shapes.

use std::{collections::BTreeMap, ops::Range};

use axlane_ir::DType;
use axlane_runtime::device::Operand;

use crate::{adapter::Abilities, storage::Storage};

/// Positions are `u32`, and have room for a tile's overhang.
pub(crate) const MOST_ELEMENTS: usize = (1 << 31) - 1;

const MOST_GROUPS_ACROSS: usize = 65_535;

/// The dispatches of one kernel.
pub(crate) struct Passes {
    pub(crate) abilities: Abilities,
    shaders: Vec<(Shader, Launch)>,
    scratch_buffer: usize,
    scratch_len: usize,
}

/// How a shader's `main` is run. It sees `group`, its workgroup's number, and `lane`, its own within that.
pub(crate) struct Launch {
    pub(crate) groups: usize,
    pub(crate) threads: usize,
    /// An upper bound on the turns of loops that one thread takes.
    pub(crate) turns: usize,
    pub(crate) body: String,
}

/// One window of one of a call's buffers.
pub(crate) struct Binding {
    pub(crate) buffer: usize,
    pub(crate) bytes: Range<usize>,
    pub(crate) is_weights: bool,
}

pub(crate) struct Source {
    pub(crate) text: String,
    pub(crate) numbers: Vec<u32>,
    pub(crate) bindings: Vec<Binding>,
    pub(crate) grid: [u32; 2],
}

/// Its methods give WGSL expressions, and note what those need.
pub(crate) struct Shader {
    pub(crate) abilities: Abilities,
    numbers: Vec<usize>,
    buffers: BTreeMap<usize, Storage>,
    declarations: String,
    shared_bytes: usize,
    pub(crate) uses_subgroups: bool,
}

impl Passes {
    /// The scratch is the buffer with this number.
    pub(crate) fn new(abilities: Abilities, scratch_buffer: usize) -> Self {
        Self { abilities, shaders: Vec::new(), scratch_buffer, scratch_len: 0 }
    }

    pub(crate) fn add(&mut self, write: impl FnOnce(&mut Shader) -> Launch) {
        let (numbers, buffers, declarations) = Default::default();
        let abilities = self.abilities;
        let mut shader = Shader { abilities, numbers, buffers, declarations, shared_bytes: 0, uses_subgroups: false };
        let launch = write(&mut shader);
        self.shaders.push((shader, launch));
    }

    /// Row-major `f32`s that one pass leaves for another.
    pub(crate) fn scratch(&mut self, shape: &[usize]) -> Operand {
        let (offset, count) =
            (self.scratch_len, shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size)));
        self.scratch_len = offset.saturating_add(count);
        let strides = (1..=shape.len()).map(|inner| shape[inner..].iter().product()).collect();
        let (buffer, shape, bytes) = (self.scratch_buffer, shape.to_vec(), self.scratch_bytes());
        Operand { buffer, bytes, is_weights: false, dtype: DType::F32, encoding: None, offset, shape, strides }
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.scratch_len.saturating_mul(size_of::<f32>())
    }

    /// `None` if any is beyond the adapter.
    pub(crate) fn finish(self) -> Option<Vec<Source>> {
        let shaders = self.shaders.into_iter().filter(|(_, launch)| launch.groups > 0);
        (self.scratch_len <= MOST_ELEMENTS).then(|| shaders.map(|(shader, launch)| shader.finish(launch)).collect())?
    }
}

impl Shader {
    /// A `u32`.
    pub(crate) fn number(&mut self, value: usize) -> String {
        self.numbers.push(value);
        format!("given.n{}", self.numbers.len() - 1)
    }

    pub(crate) fn float(&mut self, value: f32) -> String {
        format!("bitcast<f32>({})", self.number(value.to_bits() as usize))
    }

    /// The same `f32`, of which the driver knows nothing. Its compiler takes `x - x` for 0 and `(x + y) - y` for `x`.
    pub(crate) fn opaque(&mut self, value: &str) -> String {
        format!("bitcast<f32>(bitcast<u32>({value}) ^ {})", self.number(0))
    }

    /// Adds functions.
    pub(crate) fn declare(&mut self, text: &str) {
        self.declarations.push_str(text);
        self.declarations.push('\n');
    }

    /// Declares an array of `vec4f` or of `f32` for the workgroup.
    pub(crate) fn share(&mut self, name: &str, ty: &str, len: usize) {
        self.shared_bytes += (len * if ty == "vec4f" { 16 } else { 4 }).next_multiple_of(16);
        self.declare(&format!("var<workgroup> {name}: array<{ty}, {len}>;"));
    }

    /// How far from the first element lies the one that is number `index`, in row-major order, on some axes.
    pub(crate) fn walk(&mut self, index: &str, axes: impl IntoIterator<Item = (usize, usize)>) -> String {
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for (size, stride) in axes.into_iter().filter(|&(size, _)| size > 1) {
            match runs.last_mut() {
                Some(outer) if outer.1 == size * stride => *outer = (outer.0 * size, stride),
                _ => runs.push((size, stride)),
            }
        }
        let sizes: Vec<_> = runs.iter().map(|run| run.0).collect();
        let term = |(axis, &(_, stride)): (usize, &(usize, usize))| {
            let position = self.position(index, &sizes, axis);
            if stride == 1 { position } else { format!("{position} * {}", self.number(stride)) }
        };
        let terms: Vec<_> = runs.iter().enumerate().filter(|(_, run)| run.1 > 0).map(term).collect();
        if terms.is_empty() { "0u".into() } else { terms.join(" + ") }
    }

    /// The same on these axes of `x`, which may broadcast to `shape`.
    pub(crate) fn along(&mut self, index: &str, x: &Operand, shape: &[usize], axes: &[usize]) -> String {
        self.walk(index, axes.iter().map(|&axis| (shape[axis], stride(x, axis))))
    }

    /// The position on one axis of the element that is number `index` in row-major order.
    pub(crate) fn position(&mut self, index: &str, shape: &[usize], axis: usize) -> String {
        let mut position = format!("({index})");
        if axis + 1 < shape.len() {
            position = format!("({position} / {})", self.number(shape[axis + 1..].iter().product()));
        }
        if axis > 0 {
            position = format!("({position} % {})", self.number(shape[axis]));
        }
        position
    }

    /// Where the element at these positions lies.
    pub(crate) fn at(&mut self, x: &Operand, positions: &[&str]) -> String {
        let term = |(axis, position): (usize, &&str)| match stride(x, axis) {
            1 if axis + 1 == x.shape.len() => format!("({position})"),
            stride => format!("({position}) * {}", self.number(stride)),
        };
        positions.iter().enumerate().map(term).collect::<Vec<_>>().join(" + ")
    }

    /// An element as `f32`, or as `u32` if it is one. `true` is 1.
    pub(crate) fn load(&mut self, x: &Operand, at: &str) -> String {
        format!("load{}({} + {at})", self.bind(x, false), self.number(x.offset))
    }

    /// A statement. The value must be one that the type holds.
    pub(crate) fn store(&mut self, x: &Operand, at: &str, value: &str) -> String {
        format!("store{}({} + {at}, {value});", self.bind(x, true), self.number(x.offset))
    }

    fn bind(&mut self, x: &Operand, writes: bool) -> usize {
        let count = self.buffers.len();
        let storage = self.buffers.entry(x.buffer).or_insert_with(|| Storage::new(x, count));
        (storage.bytes, storage.is_written) = (storage.bytes.max(x.bytes), storage.is_written || writes);
        storage.name
    }

    fn finish(mut self, Launch { groups, threads, turns, body }: Launch) -> Option<Source> {
        let down = groups.div_ceil(MOST_GROUPS_ACROSS);
        let across = groups.div_ceil(down);
        let (width, count, abilities) = (self.number(across), self.number(groups), self.abilities);
        let mut buffers = Vec::from_iter(&self.buffers);
        buffers.sort_by_key(|(_, storage)| storage.name);
        let (mut bindings, mut text) = (Vec::new(), String::new());
        if buffers.iter().any(|(_, storage)| storage.is_native_half(abilities)) {
            text.push_str("enable f16;\n");
        }
        for (&buffer, storage) in buffers {
            text += &storage.declare(buffer, abilities, &mut bindings);
        }
        let fits = bindings.len() <= abilities.bindings && self.shared_bytes <= abilities.shared_bytes;
        if !fits || threads > abilities.threads || turns > abilities.turns || down > MOST_GROUPS_ACROSS {
            return None;
        }
        let fields: String = (0..self.numbers.len()).map(|number| format!("n{number}: u32, ")).collect();
        let (subgroup_inputs, subgroup_start) = if self.uses_subgroups {
            let inputs = ", @builtin(subgroup_id) subgroup_in: u32, @builtin(num_subgroups) subgroups_in: u32, \
                @builtin(subgroup_invocation_id) subgroup_lane_in: u32";
            (inputs, "subgroup = subgroup_in; subgroups = subgroups_in; subgroup_lane = subgroup_lane_in;")
        } else {
            ("", "")
        };
        text += &format!(
            "struct Given {{ {fields}}}
            @group(0) @binding(0) var<uniform> given: Given;
            var<private> lane: u32;
            {declarations}
            @compute @workgroup_size({threads})
            fn main(@builtin(workgroup_id) place: vec3u, @builtin(local_invocation_index) thread: u32{subgroup_inputs}) {{
                let group = place.y * {width} + place.x;
                if group >= {count} {{ return; }}
                lane = thread; {subgroup_start}
                {body}
            }}\n",
            declarations = self.declarations,
        );
        let numbers = self.numbers.iter().map(|&number| u32::try_from(number).ok()).collect::<Option<_>>()?;
        Some(Source { text: with_library(text), numbers, bindings, grid: [across as u32, down as u32] })
    }
}

/// 0 where `x` broadcasts.
pub(crate) fn stride(x: &Operand, axis: usize) -> usize {
    if x.shape.get(axis).is_some_and(|&size| size != 1) { x.strides[axis] } else { 0 }
}

/// Adds the functions of `math.wgsl` that `text` calls. Each of those calls only ones above it.
fn with_library(mut text: String) -> String {
    for function in include_str!("math.wgsl").rsplit("\n\n") {
        let name = function.split_once("fn ").and_then(|(_, rest)| rest.split_inclusive('(').next());
        if name.is_some_and(|name| text.contains(name)) {
            text.push_str(function);
            text.push('\n');
        }
    }
    text
}
