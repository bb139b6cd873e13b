use axlane_ir::{Builder, DType, Program, Reduction};
use axlane_runtime::Options;
use axlane_tensor::{Tensor, TensorView};
use axlane_train::{Error, Optimizer, Schedule, Trainer, Training, Variables};

use crate::{assert_close, assert_fails, floats, values, wavy};

const ROWS: [f32; 6] = [1.0, 2.0, -3.0, 0.5, 0.25, 4.0];

/// `sum((x w - target)^2)`.
fn regression() -> Program {
    let b = Builder::new();
    let x = b.input("x", "f32[batch, feature=2]").unwrap();
    let w = b.bank("w", &["feature"], floats(&[0.5, -1.5])).unwrap();
    let target = b.bank("target", &[], Tensor::from_slice(&[], &[1f32]).unwrap()).unwrap();
    let miss = b.sub(b.contract(x, w, "feature").unwrap(), target).unwrap();
    b.output("loss", b.reduce(Reduction::Sum, b.mul(miss, miss).unwrap(), "batch").unwrap()).unwrap();
    b.finish()
}

fn batch() -> [(&'static str, TensorView<'static>); 1] {
    [("x", TensorView::from_slice(&[3, 2], &ROWS).unwrap())]
}

fn constant(optimizer: Optimizer, rate: f64) -> Training {
    Training::new(optimizer, Schedule::constant(rate))
}

fn trainer_on(variables: Variables, training: &Training) -> Result<Trainer, Error> {
    Trainer::new(&regression(), variables, training, Options::default().threads(1))
}

fn trainer(training: &Training) -> Trainer {
    trainer_on(Variables::from_banks(&regression(), &["w"]).unwrap(), training).unwrap()
}

/// The weights after more steps.
fn train(trainer: &mut Trainer, steps: usize) -> Vec<f64> {
    (0..steps).try_for_each(|_| trainer.step(&batch()).map(drop)).unwrap();
    values(&trainer.variables().get("w").unwrap().tensor)
}

/// The expected weights are from `torch.optim` and `clip_grad_norm_` of PyTorch 2.16.
#[test]
fn four_steps_end_where_pytorchs_do() {
    for (training, expected) in [
        (constant(Optimizer::sgd(0.0), 0.01), [0.1490188, 0.0728045]),
        (constant(Optimizer::sgd(0.9).weight_decay(0.1), 0.01), [-0.3125503, 1.7685254]),
        (constant(Optimizer::adamw(), 0.1), [0.1102064, -1.0962187]),
        (constant(Optimizer::adamw_with([0.5, 0.8], 1.0).weight_decay(0.3), 0.1), [0.1268594, -0.9589217]),
        (constant(Optimizer::sgd(0.0), 0.01).clip_norm(45.0), [0.1939372, -0.0234726]),
    ] {
        assert_close(&train(&mut trainer(&training), 4), &expected, 1e-6);
    }
}

#[test]
fn the_schedule_sets_each_steps_rate() {
    let mut trainer = trainer(&Training::new(Optimizer::sgd(0.0), Schedule::cosine(0.02, 5).warm_up(2)));
    let rates = [(); 7].map(|()| trainer.accumulate(&batch()).and_then(|_| trainer.apply(1.0)).unwrap().rate);
    assert_close(&rates, &[0.0, 0.01, 0.02, 0.015, 0.005, 0.0, 0.0], 1e-12);
    assert_eq!(trainer.steps().unwrap(), 7);
}

#[test]
fn micro_batches_add_up() {
    let [mut whole, mut parts] = [0.01, 0.02].map(|rate| trainer(&constant(Optimizer::sgd(0.9), rate)));
    for _ in 0..2 {
        let losses = ROWS.chunks(2).map(|row| parts.accumulate(&[("x", TensorView::from_slice(&[1, 2], row)?)]));
        let loss = losses.sum::<Result<f64, _>>().unwrap();
        parts.apply(0.5).unwrap();
        assert_close(&[whole.evaluate(&batch()).unwrap(), whole.step(&batch()).unwrap()], &[loss; 2], 1e-4);
    }
    assert_close(&train(&mut parts, 0), &train(&mut whole, 0), 1e-6);
    assert_fails(parts.apply(1.0), &["no gradient"]);
}

#[test]
fn a_loaded_store_goes_on_bit_for_bit() {
    let training = Training::new(Optimizer::adamw(), Schedule::linear(0.1, 6));
    let (mut first, folder) = (trainer(&training), tempfile::tempdir().unwrap());
    train(&mut first, 2);
    first.variables().save(&folder.path().join("state"), "").unwrap();
    let mut second = trainer_on(Variables::load(&folder.path().join("state")).unwrap().0, &training).unwrap();
    assert_eq!(train(&mut second, 3), train(&mut first, 3));
    assert_eq!(second.variables().snapshot(), first.variables().snapshot());
}

#[test]
fn frozen_variables_are_read_and_left_alone() {
    let variables = Variables::from_banks(&regression(), &["w", "target"]).unwrap();
    let mut trainer = trainer_on(variables.clone(), &constant(Optimizer::adamw(), 0.1)).unwrap();
    variables.insert("w", floats(&[0.0, 0.0]), false).unwrap();
    assert_eq!(trainer.step(&batch()).unwrap(), 3.0);
    assert_eq!(train(&mut trainer, 1), [0.0, 0.0]);
    assert!(trainer.evaluate(&batch()).unwrap() < 2.0);

    let mut later = trainer_on(variables.clone(), &constant(Optimizer::adamw(), 0.1)).unwrap();
    variables.update(&mut |all| all.set_trainable("w", true)).unwrap();
    assert_fails(later.step(&batch()), &["became trainable"]);
}

#[test]
fn what_is_not_finite_changes_nothing() {
    let training = constant(Optimizer::adamw(), 0.1);
    let mut hurt = trainer(&training);
    assert_fails(hurt.step(&[("x", TensorView::from_slice(&[1, 2], &[f32::NAN, 1.0]).unwrap())]), &["the loss"]);
    hurt.accumulate(&batch()).unwrap();
    assert_fails(hurt.apply(1e30), &["the update of \"w\" is not finite"]);
    assert_eq!(train(&mut hurt, 2), train(&mut trainer(&training), 2));
}

#[test]
fn mistakes_are_named() {
    let with = |name: &str, dtype, trainable, training: Training| {
        let variables = Variables::new();
        variables.insert(name, wavy(dtype, &[2], 0), trainable).unwrap();
        trainer_on(variables, &training)
    };
    let good = || constant(Optimizer::adamw(), 0.1);
    assert_fails(with("x", DType::F32, true, good()), &["\"x\"", "no such bank"]);
    assert_fails(with("w", DType::BF16, true, good()), &["bf16", "only f32"]);
    assert_fails(with("w", DType::F32, false, good()), &["no variable is trainable"]);
    assert_fails(with("w", DType::F32, true, good().clip_norm(f64::NAN)), &["clip"]);
    assert_fails(with("w", DType::F32, true, good().memory_budget(1, &[("batch", 100)])), &["budget"]);
    assert_fails(with("w", DType::F32, true, constant(Optimizer::sgd(1.0), 0.1)), &["momentum"]);
    assert_fails(with("w", DType::F32, true, constant(Optimizer::adamw(), -1.0)), &["learning rate"]);
}
