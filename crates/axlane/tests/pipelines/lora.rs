//! An adapter on an imported model, from training to merging.

use std::path::Path;

use axlane::{
    DType, Options, Program, Session, Tensor,
    ir::{Builder, Op, Reduction},
    train::{Adapter, Lora, Optimizer, Schedule, Trainer, Training},
};

/// `program` with the sum of the squares of `y` as one more output.
fn with_loss(program: &Program) -> Program {
    let add_loss = |b: &Builder, y| {
        let sum = Op::Reduce { reduction: Reduction::Sum, axes: vec![0, 1], keep: false };
        b.name(b.apply(sum, &[b.mul(y, y)?])?[0], "loss").and_then(|loss| b.output("loss", loss)).map(|()| y)
    };
    program.insert_after("y", add_loss).unwrap()
}

#[test]
fn an_onnx_model_is_trained_saved_and_merged() {
    // The first has two MatMuls, and the second a Gemm with a transposed weight.
    for (case, targets) in [("external_weights", &["w1", "w2"][..]), ("initializers_listed_as_inputs", &["w"])] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../axlane-onnx/tests/cases").join(case);
        let (model, options) = (axlane::load(path.join("model.onnx")).unwrap(), || Options::default().threads(1));
        let filled = |shape: Vec<usize>| {
            let values: Vec<_> = (0..shape.iter().product()).map(|index: usize| (index as f64).cos()).collect();
            Tensor::from_f64(DType::F32, &shape, &values).unwrap()
        };
        let tensors: Vec<_> = model.inputs().map(|input| filled(model.type_of(input.value).shape().unwrap())).collect();
        let inputs: Vec<_> =
            model.inputs().zip(&tensors).map(|(input, tensor)| (&*input.name, tensor.view())).collect();

        let adapter = Adapter::new(&model, &Lora::new(targets, 2)).unwrap();
        let program = adapter.attach(&with_loss(&model)).unwrap();
        let training = Training::new(Optimizer::adamw(), Schedule::constant(0.02)).loss("loss");
        let mut trainer = Trainer::new(&program, adapter.variables().unwrap(), &training, options()).unwrap();
        let losses = [(); 30].map(|()| trainer.step(&inputs).unwrap());
        let (trained, folder) = (trainer.evaluate(&inputs).unwrap(), tempfile::tempdir().unwrap());
        assert!(trained < losses[0] / 2.0, "{losses:?}");

        adapter.with_variables(trainer.variables()).unwrap().save(folder.path()).unwrap();
        let merged = Adapter::load(folder.path()).unwrap().merge(&model).unwrap();
        assert_eq!(merged.instructions().len(), model.instructions().len());
        let y = Session::new(merged, options()).unwrap().run(&inputs).unwrap()[0].view().to_f64_vec();
        assert!((y.iter().map(|y| y * y).sum::<f64>() - trained).abs() < 1e-5 * losses[0]);
    }
}
