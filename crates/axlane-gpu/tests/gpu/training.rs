use axlane_ir::Reduction;
use axlane_train::{Optimizer, Schedule, Trainer, Training, Variables};

use super::*;

fn trainer(optimizer: Optimizer, rate: f64, options: Options) -> Trainer {
    let case = Case::new([noise(&[6, 20], 1)], |asm, x| {
        let (weights, bias) =
            (asm.bank("weights", noise(&[9, 20], 2).into())?, asm.bank("bias", noise(&[1, 9], 3).into())?);
        let sum = matmul(asm, x[0], weights).and_then(|product| asm.binary(BinaryFn::Add, product, bias))?;
        let surprise = asm.unary(UnaryFn::Softplus, sum)?;
        asm.apply(Op::Reduce { reduction: Reduction::Mean, axes: vec![0, 1], keep: false }, &[surprise])
    });
    let variables = Variables::from_banks(&case.program, &["weights", "bias"]).unwrap();
    let training = Training::new(optimizer, Schedule::constant(rate)).clip_norm(0.5);
    Trainer::new(&case.program, variables, &training, options).unwrap()
}

fn stored(trainer: &Trainer) -> Vec<Tensor> {
    trainer.variables().snapshot().iter().map(|(_, variable)| variable.tensor.to_tensor().unwrap()).collect()
}

#[test]
fn each_optimiser_follows_the_cpu_through_reads_and_changes_of_the_store() {
    for optimizer in [Optimizer::adamw(), Optimizer::sgd(0.9).weight_decay(0.1), Optimizer::sgd(0.0)] {
        let [cpu, gpu] = [Options::default(), on(adapter(false))].map(|options| {
            let (mut trainer, mut seen) = (trainer(optimizer, 0.05, options), Vec::new());
            for step in 0..8 {
                let x = noise(&[6, 20], step);
                let losses = [(); 2].map(|()| trainer.accumulate(&[("x0", x.view())]).unwrap());
                match step {
                    1 => seen.extend(trainer.gradients().unwrap().iter().map(|(_, sum)| sum.to_tensor().unwrap())),
                    3 => seen.extend(stored(&trainer)),
                    4 => trainer.variables().insert("bias", noise(&[1, 9], 9).into(), true).unwrap(),
                    6 => trainer.variables().update(&mut |all| all.set_trainable("bias", false)).unwrap(),
                    _ => {}
                }
                let (norm, after) =
                    (trainer.apply(0.5).unwrap().gradient_norm, trainer.evaluate(&[("x0", x.view())]).unwrap());
                seen.push(
                    Tensor::from_slice(&[5], &[losses[0], losses[1], norm, after, trainer.steps().unwrap() as f64])
                        .unwrap(),
                );
            }
            seen.into_iter().chain(stored(&trainer)).collect::<Vec<_>>()
        });
        compare(&cpu, &gpu, 1e-5).unwrap();
    }
}

#[test]
fn an_update_that_is_not_finite_changes_nothing() {
    let (mut trainer, x) = (trainer(Optimizer::adamw(), 1e38, on(adapter(false))), noise(&[6, 20], 1));
    let before = (stored(&trainer), trainer.evaluate(&[("x0", x.view())]).unwrap());
    let error = trainer.step(&[("x0", x.view())]).unwrap_err();
    assert!(error.to_string().contains("the update of \"bias\" is not finite"), "{error}");
    assert_eq!((stored(&trainer), trainer.evaluate(&[("x0", x.view())]).unwrap()), before);
}

#[test]
fn variables_stay_on_the_device_and_no_old_value_passes_for_one_that_is_lost() {
    let gpu = Gpu::open(Restrictions::default()).unwrap();
    let mut trainer = trainer(Optimizer::adamw(), 0.05, on(gpu.clone()));
    trainer.step(&[("x0", noise(&[6, 20], 1).view())]).unwrap();
    gpu.close();
    assert_eq!(trainer.variables().get("weights"), None);
    let error = trainer.variables().write(&mut Vec::new(), "").unwrap_err();
    assert!(error.to_string().contains("is lost"), "{error}");
}
