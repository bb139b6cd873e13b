//! Loading, reading, editing and saving programs.

use std::{path::PathBuf, sync::Arc};

use axlane::{
    Loader,
    arti::Formula,
    ir::{self, BindingKind, Metadata},
    onnx,
};
use pyo3::prelude::*;

use crate::{
    adapter::Adapter,
    array::to_tensor,
    builder::{Builder, Var},
    error::{call_back, error},
    gradient::GradientRequest,
    registry::Registry,
    source::{Source, detached},
    types::{Constant, Size, Type},
};

#[pyclass(frozen, eq, module = "axlane._native")]
#[derive(PartialEq)]
pub(crate) struct Program(pub(crate) Arc<ir::Program>);

impl From<ir::Program> for Program {
    fn from(program: ir::Program) -> Self {
        Self(Arc::new(program))
    }
}

#[derive(IntoPyObject)]
struct Binding {
    name: String,
    kind: &'static str,
    r#type: Type,
    provenance: Metadata,
    _stored: Option<Constant>,
}

#[derive(IntoPyObject)]
struct Instruction {
    operation: String,
    text: String,
    operands: Vec<String>,
    results: Vec<String>,
    types: Vec<Type>,
    node: Option<String>,
}

/// An input or an output: its name, its element type's name and its sizes.
type Port = (String, &'static str, Vec<Size>);

fn onnx_options(opset: Option<i64>, external_data: bool) -> onnx::SaveOptions {
    let mut options = onnx::SaveOptions::default();
    (options.opset, options.external_data) = (opset, external_data);
    options
}

#[pymethods]
impl Program {
    #[staticmethod]
    fn load(py: Python<'_>, source: &Source, registry: &Registry, adapter: Option<&Adapter>) -> PyResult<Self> {
        let loader = Loader::default().registry(&registry.0).adapter(adapter.map(|adapter| adapter.0.clone()));
        detached(py, || loader.read(&source.0)).map(Self::from)
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, data: &[u8], registry: &Registry) -> PyResult<Self> {
        py.detach(|| Loader::default().registry(&registry.0).read_bytes(data.to_vec())).map(Self::from).map_err(error)
    }

    #[staticmethod]
    fn lora(input_size: usize, output_size: usize, rank: usize) -> PyResult<Self> {
        ir::lora(input_size, output_size, rank).map(Self::from).map_err(error)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).map_err(error)
    }

    fn to_json(&self) -> PyResult<String> {
        self.0.to_json().map_err(error)
    }

    fn save_onnx(&self, py: Python<'_>, path: PathBuf, opset: Option<i64>, external_data: bool) -> PyResult<()> {
        py.detach(|| onnx::save(&self.0, &path, &onnx_options(opset, external_data))).map_err(error)
    }

    fn to_onnx(&self, py: Python<'_>, opset: Option<i64>) -> PyResult<Vec<u8>> {
        py.detach(|| onnx::to_bytes(&self.0, &onnx_options(opset, false))).map_err(error)
    }

    fn save_arti(&self, py: Python<'_>, path: PathBuf) -> PyResult<Vec<(String, String)>> {
        let formula = self.formula()?;
        py.detach(|| formula.save(path)).map_err(error)?;
        Ok(formula.renamed().to_vec())
    }

    fn to_arti_json(&self) -> PyResult<String> {
        Ok(self.formula()?.to_json())
    }

    fn arti_fingerprint(&self) -> PyResult<String> {
        Ok(self.formula()?.fingerprint())
    }

    fn text(&self) -> String {
        self.0.to_string()
    }

    fn metadata(&self) -> Metadata {
        self.0.metadata().clone()
    }

    fn inputs(&self) -> Vec<Port> {
        self.0.inputs().map(|input| self.port(&input.name, input.value)).collect()
    }

    fn outputs(&self) -> Vec<Port> {
        self.0.outputs().iter().map(|output| self.port(&output.name, output.value)).collect()
    }

    fn bindings(&self) -> Vec<Binding> {
        let describe = |binding: &ir::Binding| Binding {
            name: binding.name.clone(),
            kind: if binding.kind == BindingKind::Input { "input" } else { "bank" },
            r#type: self.type_at(&binding.value),
            provenance: binding.metadata.clone(),
            _stored: binding.stored().cloned().map(Constant),
        };
        self.0.bindings().iter().map(describe).collect()
    }

    fn instructions(&self) -> Vec<Instruction> {
        let labels = self.labeller();
        let describe = |instruction: &ir::Instruction| Instruction {
            operation: instruction.op.name().to_owned(),
            text: instruction.op.to_string(),
            operands: labels(&instruction.operands),
            results: labels(&instruction.results),
            types: instruction.results.iter().map(|value| self.type_at(value)).collect(),
            node: instruction.origin.as_ref().map(|origin| origin.name.clone()),
        };
        self.0.instructions().iter().map(describe).collect()
    }

    fn nodes(&self) -> Vec<(String, String)> {
        self.0.origins().map(|origin| (origin.name.clone(), origin.operator.clone())).collect()
    }

    fn node(&self, name: &str) -> PyResult<(String, String, Vec<String>, Vec<String>)> {
        let (node, labels) = (self.0.node(name).map_err(error)?, self.labeller());
        Ok((node.origin.name.clone(), node.origin.operator.clone(), labels(&node.inputs), labels(&node.outputs)))
    }

    fn type_of(&self, name: &str) -> PyResult<Type> {
        Ok(self.type_at(&self.0.locate(name).map_err(error)?))
    }

    fn same_bindings(&self, other: &Self) -> bool {
        self.0.same_bindings(&other.0)
    }

    fn diff(&self, other: &Self) -> String {
        Some(self.0.diff(&other.0)).filter(|diff| !diff.is_empty()).map(|diff| diff.to_string()).unwrap_or_default()
    }

    fn with_bank(&self, name: &str, array: Bound<'_, PyAny>) -> PyResult<Self> {
        self.0.with_bank(name, to_tensor(array)?).map(Self::from).map_err(error)
    }

    fn insert_after(&self, name: &str, rule: Py<PyAny>) -> PyResult<Self> {
        let edited = self.0.insert_after(name, |builder, value| only(apply(&rule, builder, &[value])?));
        edited.map(Self::from).map_err(error)
    }

    fn replace(&self, name: &str, rule: Py<PyAny>) -> PyResult<Self> {
        self.0.replace(name, |builder, inputs| only(apply(&rule, builder, inputs)?)).map(Self::from).map_err(error)
    }

    fn replace_node(&self, name: &str, rule: Py<PyAny>) -> PyResult<Self> {
        self.0.replace_node(name, |builder, inputs| apply(&rule, builder, inputs)).map(Self::from).map_err(error)
    }

    fn cut(&self, inputs: Vec<String>, outputs: Vec<String>) -> PyResult<Self> {
        self.0.cut(&borrowed(&inputs), &borrowed(&outputs)).map(Self::from).map_err(error)
    }

    fn grad(&self, py: Python<'_>, request: GradientRequest) -> PyResult<Self> {
        py.detach(|| request.apply(&self.0)).map(Self::from).map_err(error)
    }
}

impl Program {
    fn formula(&self) -> PyResult<Formula> {
        Formula::from_program(&self.0).map_err(error)
    }

    fn type_at(&self, value: &ir::Value) -> Type {
        Type(self.0.type_of(*value).clone())
    }

    fn port(&self, name: &str, value: ir::Value) -> Port {
        let ty = self.0.type_of(value);
        // A formula quotes names such as `past + 1`, and the file does not.
        let size =
            |size: &ir::Dim| size.as_symbol().map_or_else(|| size.into(), |own| Size::Formula(own.name().into()));
        (name.to_owned(), ty.dtype.name(), ty.sizes().map(size).collect())
    }

    /// Gives values their names, or `%` and a number where they have none.
    fn labeller(&self) -> impl Fn(&[ir::Value]) -> Vec<String> {
        let mut names = vec![None; self.0.value_count()];
        let bindings = self.0.bindings().iter().map(|binding| (binding.name.as_str(), binding.value));
        let outputs = self.0.outputs().iter().map(|output| (output.name.as_str(), output.value));
        for (name, value) in bindings.chain(self.0.names()).chain(outputs) {
            names[value.index()].get_or_insert(name);
        }
        move |values| {
            let label = |index: usize| names[index].map_or_else(|| format!("%{index}"), str::to_owned);
            values.iter().map(|value| label(value.index())).collect()
        }
    }
}

fn apply(rule: &Py<PyAny>, builder: &ir::Builder, inputs: &[ir::Var]) -> Result<Vec<ir::Var>, ir::Error> {
    let inputs: Vec<_> = inputs.iter().copied().map(Var).collect();
    let results: Vec<Var> = call_back(|py| rule.call1(py, (Builder(builder.clone()), inputs))?.extract(py))?;
    Ok(results.into_iter().map(|result| result.0).collect())
}

fn only(results: Vec<ir::Var>) -> Result<ir::Var, ir::Error> {
    match results[..] {
        [result] => Ok(result),
        _ => Err(ir::Error::new(format_args!("the rule must give one value, not {}", results.len()))),
    }
}

pub(crate) fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}
