//! What runs where, and what moves.

use super::*;

/// `tanh(x W)`, through `between`, times `W` again.
pub(super) fn two_layers(rows: usize, between: UnaryFn) -> Case {
    Case::new([noise(&[rows, 64], 1)], |asm, x| {
        let weights = asm.literal(noise(&[64, 64], 2))?;
        let hidden = matmul(asm, x[0], weights).and_then(|product| asm.unary(UnaryFn::Tanh, product))?;
        let hidden = asm.unary(between, hidden)?;
        matmul(asm, hidden, weights)
    })
}

#[test]
fn only_inputs_and_outputs_move() {
    let kernels = two_layers(8, UnaryFn::Relu).check_on(adapter(false));
    assert_eq!(kernels, ["upload_gpu", "contract_f32_gpu", "contract_f32_gpu", "download_gpu"]);
}

#[test]
fn an_operation_without_a_kernel_runs_on_the_cpu_between_its_transfers() {
    let kernels = two_layers(8, UnaryFn::Sin).check_on(adapter(false));
    let on_device = Vec::from_iter(kernels.iter().map(|name| name.strip_suffix("_gpu").unwrap_or("cpu")));
    assert_eq!(on_device, ["upload", "contract_f32", "download", "cpu", "upload", "contract_f32", "download"]);
}

#[test]
fn a_table_of_angles_is_made_on_the_cpu_without_waiting_for_the_device() {
    let case = Case::new([noise(&[3], 1), Tensor::from_slice(&[3], &[1i64, 20, 300]).unwrap()], |asm, x| {
        let angles =
            asm.cast(x[1], DType::F32).and_then(|positions| asm.with_scalar(BinaryFn::Mul, positions, 0.25))?;
        asm.unary(UnaryFn::Cos, angles).and_then(|table| asm.binary(BinaryFn::Mul, x[0], table))
    });
    let kernels = case.check_on(adapter(false));
    assert_eq!(kernels.iter().position(|name| name == "download_gpu"), Some(kernels.len() - 1), "{kernels:?}");
}

#[test]
fn tensors_larger_than_a_binding_stay_on_the_device() {
    two_layers(1000, UnaryFn::Relu).check_all_on_device(true);
}

#[test]
fn intermediates_are_spread_over_buffers_and_what_fits_in_none_runs_on_the_cpu() {
    let gpu = Gpu::open(Restrictions { buffer_bytes: Some(32 << 10), ..Restrictions::default() }).unwrap();
    let [fitting, too_large] = [100, 200].map(|rows| two_layers(rows, UnaryFn::Relu).check_on(gpu.clone()));
    assert!(fitting.iter().all(|name| name.ends_with("_gpu")), "{fitting:?}");
    assert!(too_large.iter().all(|name| !name.ends_with("_gpu") && !name.ends_with("_portable")), "{too_large:?}");
}

#[test]
fn a_profile_has_the_device_times_and_limits() {
    for is_lesser in [false, true] {
        let case = two_layers(200, UnaryFn::Sin);
        let session = Session::new(case.program.clone(), on(adapter(is_lesser))).unwrap();
        session.record_profile(true);
        session.run(&case.views()).unwrap();
        let profile = session.profiles("layers").unwrap().remove(0);
        for (step, timing) in profile.steps().iter().zip(profile.timings()) {
            assert_eq!(step.simd == "gpu", step.kernel.ends_with("_gpu"));
            assert!(
                step.operator != "contract" || (step.flops >= 2 * 200 * 64 * 64 && !timing.duration.is_zero()),
                "{step:?}"
            );
        }
        assert!(profile.limits().gflops_per_second() > 0.0);
    }
}

#[test]
fn threads_share_a_session() {
    let case = two_layers(20, UnaryFn::Sin);
    let session = Session::new(case.program.clone(), on(adapter(false))).unwrap();
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (session, x) = (&session, noise(&[20, 64], seed));
            scope.spawn(move || {
                let expected = axlane_eval::evaluate(session.program(), &[("x0", x.view())]).unwrap();
                (0..10).for_each(|_| compare(&expected, &session.run(&[("x0", x.view())]).unwrap(), 1e-4).unwrap());
            });
        }
    });
}
