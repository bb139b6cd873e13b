use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    ffi::OsString,
    sync::Arc,
};

use axlane::{
    Program,
    ir::{Op, Source, Value},
    profile::Step,
    tensor::{Constant, Encoding},
};
use indicatif::{DecimalBytes, HumanCount};
use serde_json::json;

use crate::{
    Result,
    inputs::SampleInputs,
    model::{self, ComputeFlags},
    terminal::{self, plural, table},
};

#[derive(clap::Args)]
pub(crate) struct Inspect {
    #[arg(help = model::HELP)]
    model: OsString,
    /// Also list each weight
    #[arg(long)]
    weights: bool,
    /// Print the program as it was loaded
    #[arg(long)]
    program: bool,
    /// Print the program after folding and fusion
    #[arg(long)]
    optimized: bool,
    /// Run once, and print the kernel calls
    #[arg(long)]
    plan: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: SampleInputs,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Inspect {
    pub(crate) fn execute(self) -> Result {
        let (source, session) = model::open(&self.model, self.compute.options()?)?;
        let program = session.program();
        let (mut sections, mut report) = (Vec::new(), overview_json(program));
        if self.weights || !(self.program || self.optimized || self.plan) {
            sections.push(overview(program, self.weights));
        }
        // An edited program may no longer be one that ARTI can express.
        if axlane::arti::is_imported(program)
            && let Ok(formula) = axlane::arti::Formula::from_program(program)
        {
            if let Some(overview) = sections.first_mut() {
                *overview += &format!("ARTI fingerprint\n  {}\n", formula.fingerprint());
            }
            report["fingerprint"] = json!(formula.fingerprint());
        }
        if self.program {
            sections.push(program.to_string());
            report["program"] = json!(sections.last());
        }
        if self.optimized {
            sections.push(session.optimized_program()?.to_string());
            report["optimized"] = json!(sections.last());
        }
        if self.plan {
            let steps = session.steps(&self.inputs.gather(&source, program)?.views())?;
            sections.push(plan(&steps));
            report["plan"] = json!(steps);
        }
        if self.json { terminal::print_json(&report) } else { terminal::print(&sections.join("\n")) }
    }
}

type Named<'a> = Vec<(&'a str, Value)>;

/// The inputs, the outputs and the stored weights.
fn interface(program: &Program) -> [Named<'_>; 3] {
    let banks = program.bindings().iter().filter(|binding| binding.stored().is_some());
    [
        program.inputs().map(|input| (&*input.name, input.value)).collect(),
        program.outputs().iter().map(|output| (&*output.name, output.value)).collect(),
        banks.map(|bank| (&*bank.name, bank.value)).collect(),
    ]
}

fn stored_as(weight: &Constant) -> &'static str {
    weight.encoding().map_or(weight.dtype().name(), Encoding::name)
}

/// A weight's encoding, if it has other bytes than its type says.
fn encoding(program: &Program, value: Value) -> Option<&'static str> {
    let Source::Binding(index) = program.source(value) else { return None };
    let weight = program.bindings()[index].stored()?;
    weight.encoding().filter(|&encoding| encoding != Encoding::F32).map(Encoding::name)
}

/// The elements and bytes of the weights of each type or encoding.
fn weight_totals(program: &Program) -> BTreeMap<&'static str, [u64; 2]> {
    let mut totals = BTreeMap::<_, [u64; 2]>::new();
    for weight in program.bindings().iter().filter_map(|binding| binding.stored()) {
        let [elements, bytes] = totals.entry(stored_as(weight)).or_default();
        *elements += weight.element_count() as u64;
        *bytes += weight.stored_bytes().len() as u64;
    }
    totals
}

/// Counts source nodes where instructions have them, and instructions otherwise.
fn operator_counts(program: &Program) -> BTreeMap<&str, usize> {
    let (mut counts, mut seen) = (BTreeMap::new(), HashSet::new());
    for instruction in program.instructions() {
        let operator = match instruction.origin.as_ref().filter(|origin| !origin.operator.is_empty()) {
            Some(origin) if seen.insert(Arc::as_ptr(origin)) => &origin.operator,
            None if !matches!(instruction.op, Op::Constant(_)) => instruction.op.name(),
            _ => continue,
        };
        *counts.entry(operator).or_default() += 1;
    }
    counts
}

fn overview(program: &Program, list_weights: bool) -> String {
    let typed = |named: &Named<'_>| {
        let row = |&(name, value): &(&str, Value)| {
            let stored = encoding(program, value).map(|encoding| format!(" as {encoding}")).unwrap_or_default();
            vec![name.into(), format!("{}{stored}", program.type_of(value))]
        };
        table("  ", "<<", named.iter().map(row))
    };
    let [inputs, outputs, weights] = interface(program);
    let mut counts = Vec::from_iter(operator_counts(program));
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let totals = weight_totals(program).into_iter().map(|(dtype, [elements, bytes])| {
        vec![dtype.into(), format!("{} values", HumanCount(elements)), DecimalBytes(bytes).to_string()]
    });
    format!(
        "Inputs\n{}Outputs\n{}Operators ({})\n{}Weights ({})\n{}{}",
        typed(&inputs),
        typed(&outputs),
        plural(counts.iter().map(|count| count.1).sum(), "node"),
        table("  ", "<>", counts.iter().map(|&(operator, count)| vec![operator.into(), count.to_string()])),
        plural(weights.len(), "tensor"),
        table("  ", "<>>", totals),
        if list_weights { format!("\n{}", typed(&weights)) } else { String::new() },
    )
}

fn overview_json(program: &Program) -> serde_json::Value {
    let describe = |(name, value): (&str, Value)| {
        let ty = program.type_of(value);
        let shape = ty.sizes().map(|size| match (size.as_size(), size.as_symbol()) {
            (Some(fixed), _) => json!(fixed),
            (_, Some(symbol)) => json!(symbol.name()),
            _ => json!(size.to_string()),
        });
        let axes = Vec::from_iter(ty.axes.iter().map(|axis| axis.name.as_deref()));
        let mut described =
            json!({"name": name, "dtype": ty.dtype.name(), "shape": Vec::from_iter(shape), "axes": axes});
        if let Some(encoding) = encoding(program, value) {
            described["encoding"] = json!(encoding);
        }
        described
    };
    let [inputs, outputs, weights] = interface(program).map(|named| Vec::from_iter(named.into_iter().map(describe)));
    let [parameters, bytes] = [0, 1].map(|part| weight_totals(program).values().map(|total| total[part]).sum::<u64>());
    json!({
        "inputs": inputs, "outputs": outputs, "operators": operator_counts(program),
        "weights": weights, "parameters": parameters, "weight_bytes": bytes,
    })
}

fn plan(steps: &[Step]) -> String {
    let shapes = |shapes: &[Vec<usize>]| Vec::from_iter(shapes.iter().map(|shape| format!("{shape:?}"))).join(" ");
    let heading = ["step", "operator", "kernel", "outputs", "nodes"].map(String::from).to_vec();
    // A loop repeats its steps. Those without a node cannot be told from other, equal steps.
    let mut repeats = HashMap::<&Step, usize>::new();
    steps.iter().filter(|step| !step.nodes.is_empty()).for_each(|step| *repeats.entry(step).or_default() += 1);
    let rows = steps.iter().enumerate().filter_map(|(index, step)| {
        let times = match if step.nodes.is_empty() { 1 } else { repeats.remove(step)? } {
            1 => String::new(),
            count => format!(" ({count} times)"),
        };
        let nodes = match &step.nodes[..] {
            [first, rest @ ..] if rest.len() > 2 => format!("{first} and {} more", rest.len()),
            nodes => nodes.join(", "),
        };
        Some(vec![index.to_string(), step.operator.clone(), step.kernel.clone(), shapes(&step.outputs), nodes + &times])
    });
    format!(
        "{}{}, {} FLOPs, at most {} in use besides the weights\n",
        table("", "><<<<", [heading].into_iter().chain(rows)),
        plural(steps.len(), "step"),
        HumanCount(steps.iter().map(|step| step.flops).sum()),
        DecimalBytes(steps.iter().map(|step| step.live_bytes).max().unwrap_or(0)),
    )
}
