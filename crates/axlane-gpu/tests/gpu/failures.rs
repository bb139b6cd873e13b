use axlane_runtime::{Donated, Kept, device::Device};

use super::{plans::two_layers, *};

#[test]
fn a_lost_device_is_an_error_after_which_another_works() {
    let (gpu, case) = (Gpu::open(Restrictions::default()).unwrap(), two_layers(8, UnaryFn::Relu));
    let session = Session::new(case.program.clone(), on(gpu.clone())).unwrap();
    session.run(&case.views()).unwrap();
    let (adder, mut kept) = (session.sibling(state::adder(false)).unwrap(), Kept::zeros(DType::F32, &[1, 2]).unwrap());
    state::add(&adder, 0, Donated::kept("state", "next", &mut kept)).unwrap();

    gpu.close();
    let fresh = Session::new(case.program.clone(), on(gpu)).unwrap();
    for error in
        [session.run(&case.views()).unwrap_err(), fresh.run(&case.views()).unwrap_err(), kept.tensor().unwrap_err()]
    {
        assert!(error.to_string().contains("is lost"), "{error}");
    }
    case.check_on(Gpu::open(Restrictions::default()).unwrap());
}

#[test]
fn a_buffer_that_cannot_be_had_is_an_error_after_which_the_device_works() {
    let gpu = adapter(false);
    let error = gpu.allocate(gpu.largest_buffer().saturating_add(1)).unwrap_err();
    assert!(error.to_string().contains("has no buffer of"), "{error}");
    two_layers(8, UnaryFn::Relu).check_on(gpu);
}

#[test]
fn a_target_past_the_classes_is_named() {
    let tensors = [noise(&[1, 2], 1), noise(&[3, 2], 2), Tensor::from_slice(&[1], &[3i64]).unwrap()];
    let case = Case::of_several(tensors, |asm, x| asm.push(Op::ProjectedCrossEntropy, x));
    let error = Session::new(case.program.clone(), on(adapter(false))).unwrap().run(&case.views()).unwrap_err();
    assert!(error.to_string().contains("the target 3 is not below the number of classes, 3"), "{error}");
}
