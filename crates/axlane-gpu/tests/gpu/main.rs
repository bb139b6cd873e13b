//! The back end through sessions, on whatever adapter there is. Debian's `mesa-vulkan-drivers` is enough.

mod attention;
mod elementwise;
mod failures;
mod kernels;
mod plans;
mod random;
mod state;
mod training;

use std::sync::{Arc, LazyLock};

use axlane_eval::testing::compare;
use axlane_gpu::{Gpu, Restrictions};
use axlane_ir::{Assembler, BinaryFn, Contraction, DType, Error, Op, Program, Type, UnaryFn, Value, random_word};
use axlane_runtime::{Options, Session};
use axlane_tensor::{Tensor, TensorView};
use proptest::{prelude::*, sample::select};

type Built = Result<Value, Error>;

/// Without subgroups, `f16` or timestamps, and with bindings that many of these tensors exceed.
static LESSER: LazyLock<Arc<Gpu>> = LazyLock::new(|| {
    Gpu::open(Restrictions { no_optional_features: true, binding_bytes: Some(64 << 10), buffer_bytes: None }).unwrap()
});

fn adapter(is_lesser: bool) -> Arc<Gpu> {
    if is_lesser { LESSER.clone() } else { Gpu::shared().unwrap() }
}

fn on(gpu: Arc<Gpu>) -> Options {
    Options::default().threads(1).device(gpu)
}

/// Most cases compile shaders, so there are fewer than elsewhere. `PROPTEST_CASES` overrides the count.
fn few(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, max_shrink_iters: 64, ..ProptestConfig::default() }
}

/// Values in `-1..1`, with zeros, whole numbers and outliers among them.
fn noise(shape: &[usize], seed: u64) -> Tensor {
    let value = |at: usize| match random_word(seed, at as u64) % 4096 {
        ..256 => 0.0,
        word @ ..384 => (word % 5) as f32 - 2.0,
        384 => 12.0,
        word => (word as f32 - 2240.0) / 1856.0,
    };
    Tensor::from_vec(shape, (0..shape.iter().product()).map(value).collect()).unwrap()
}

fn matmul(asm: &mut Assembler, a: Value, b: Value) -> Built {
    asm.apply(Op::Contract(Contraction::new("mk", "nk", "mn")), &[a, b])
}

/// A program whose inputs are these tensors.
struct Case {
    program: Program,
    inputs: Vec<(String, Tensor)>,
}

impl Case {
    fn new(tensors: impl IntoIterator<Item = Tensor>, build: impl FnOnce(&mut Assembler, &[Value]) -> Built) -> Self {
        Self::of_several(tensors, |asm, inputs| Ok(vec![build(asm, inputs)?]))
    }

    fn of_several(
        tensors: impl IntoIterator<Item = Tensor>,
        build: impl FnOnce(&mut Assembler, &[Value]) -> Result<Vec<Value>, Error>,
    ) -> Self {
        let inputs = Vec::from_iter(tensors.into_iter().zip(0..).map(|(x, number)| (format!("x{number}"), x)));
        let mut asm = Assembler::new();
        let values =
            Vec::from_iter(inputs.iter().map(|(name, x)| asm.input(name, Type::fixed(x.dtype(), x.shape())).unwrap()));
        for (result, number) in build(&mut asm, &values).unwrap().into_iter().zip(0..) {
            asm.output(&format!("y{number}"), result).unwrap();
        }
        Self { program: asm.finish(), inputs }
    }

    fn views(&self) -> Vec<(&str, TensorView<'_>)> {
        self.inputs.iter().map(|(name, x)| (name.as_str(), x.view())).collect()
    }

    /// Compares with the evaluator, and gives the kernels of a run in order.
    #[track_caller]
    fn check_on(&self, gpu: Arc<Gpu>) -> Vec<String> {
        let session = Session::new(self.program.clone(), on(gpu)).unwrap();
        let expected = axlane_eval::evaluate(&self.program, &self.views()).unwrap();
        let kernels = session.steps(&self.views()).unwrap().into_iter().map(|step| step.kernel.replace("axlane::", ""));
        // This run finds stale data on the device.
        compare(&expected, &session.run(&self.views()).unwrap(), 1e-4).unwrap();
        kernels.collect()
    }

    /// Also asserts that the CPU only prepared integers, unless there was nothing to compute with.
    #[track_caller]
    fn check_all_on_device(&self, is_lesser: bool) -> Vec<String> {
        let kernels = self.check_on(adapter(is_lesser));
        let is_allowed = |name: &String| ["_gpu", "_u32_", "_i64_"].iter().any(|part| name.contains(part));
        assert!(kernels.iter().all(is_allowed) || self.inputs.iter().any(|(_, x)| x.bytes().is_empty()), "{kernels:?}");
        kernels
    }
}
