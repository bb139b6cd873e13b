//! The memory of a LoRA step on a real language model. Run with `--nocapture` to see the figures.

use axlane::{
    Options, Program, Session, Tensor,
    grad::Gradient,
    train::{Adapter, Lora},
};

const SIZES: [(&str, usize); 2] = [("batch", 4), ("time", 128)];

/// The outputs, and the bytes of the intermediates and the kernels' scratch space.
fn run(program: Program) -> (Vec<Tensor>, usize) {
    let session = Session::new(program, Options::default().threads(2)).unwrap();
    let tokens = Tensor::from_slice(&[4, 128], &Vec::from_iter((0..512i64).map(|index| index * 61))).unwrap();
    let outputs = session.run(&[("tokens", tokens.view()), ("targets", tokens.view())]).unwrap();
    (outputs, session.execution_arena().stats().peak_leased_size)
}

#[test]
#[ignore = "downloads a model"]
fn recomputation_keeps_smollm2_within_half_again_its_forward_memory() {
    let model = axlane::llm::load("hf:HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let loss = model.loss_program().unwrap();
    let loss = Adapter::new(&loss, &Lora::new(&["q_proj", "v_proj"], 8)).unwrap().attach(&loss).unwrap();
    let names = loss.bindings().iter().map(|binding| binding.name.as_str());
    let request = Gradient::new(&loss, &Vec::from_iter(names.filter(|name| name.contains("lora_"))));
    let ((_, forward), (expected, plain)) = (run(loss.clone()), run(request.build().unwrap()));
    println!("weights {}, forward {forward}, gradient {plain}", model.weight_bytes());
    println!("{}", request.clone().memory_budget(0, &SIZES).build().unwrap_err());

    let allowed = (model.weight_bytes() + forward) * 3 / 2 - model.weight_bytes();
    for budget in [allowed, allowed / 3] {
        let (found, peak) = run(request.clone().memory_budget(budget, &SIZES).build().unwrap());
        println!("{peak} within a budget of {budget}");
        assert!(peak <= budget);
        for (expected, found) in expected.iter().zip(&found) {
            let [expected, found] = [expected, found].map(|tensor| tensor.as_slice::<f32>().unwrap());
            let largest = expected.iter().fold(0.0, |largest, x| x.abs().max(largest));
            assert!(expected.iter().zip(found).all(|(a, b)| (a - b).abs() <= 1e-4 * largest));
        }
    }
}
