use axlane_ir::{EmptyRows, Op, UnaryFn};
use axlane_profile::{CountingAllocator, Profiler};
use axlane_runtime::{Options, Session};
use axlane_tensor::Tensor;

use crate::{abs, layers, noise, program, session};

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator::new();

/// The bytes that this thread allocates in a second run.
fn allocated_by_a_repeated_run(layer_count: usize, rows: usize) -> u64 {
    let session = Session::new(layers(layer_count), Options::default().threads(1)).unwrap();
    let x = noise(&[rows, 64], 0);
    session.run(&[("x", x.view())]).unwrap();
    let arenas = || [session.io_arena(), session.execution_arena()].map(|arena| arena.stats().allocated_count);
    let (before, profiler) = (arenas(), Profiler::new().with_allocator(&HEAP));
    profiler.record("run", || session.run(&[("x", x.view())]).unwrap());
    assert_eq!(arenas(), before);
    profiler.take_trace().events()[0].allocated
}

#[test]
fn a_repeated_run_allocates_only_its_list_of_outputs() {
    let list = size_of::<axlane_tensor::Tensor>() as u64;
    assert_eq!([allocated_by_a_repeated_run(2, 3), allocated_by_a_repeated_run(40, 300)], [list; 2]);
}

#[test]
fn a_single_step_writes_straight_into_a_reused_output() {
    let (session, x) = (session(abs()), noise(&[1000], 0));
    let first = session.run(&[("x", x.view())]).unwrap();
    assert_eq!((session.io_arena().stats().leased_count, session.execution_arena().stats().allocated_count), (1, 0));
    let address = first[0].bytes().as_ptr();
    drop(first);
    assert_eq!(session.run(&[("x", x.view())]).unwrap()[0].bytes().as_ptr(), address);
}

#[test]
fn intermediates_share_memory_by_lifetime() {
    let session = session(layers(20));
    session.run(&[("x", noise(&[64, 64], 0).view())]).unwrap();
    assert_eq!(session.execution_arena().stats().peak_leased_size, 2 * 64 * 64 * size_of::<f32>());
}

#[test]
fn memory_is_flat_over_ten_thousand_calls_of_mixed_sizes() {
    const PLANS: usize = 16;
    let program = program(&[], |asm, x| {
        let waves = asm.unary(UnaryFn::Cos, x)?;
        asm.apply(Op::Softmax { axis: 0, empty_rows: EmptyRows::Nan }, &[waves])
    });
    let session = Session::new(program, Options::default().threads(1).plan_cache(PLANS)).unwrap();
    let inputs: Vec<_> = (0..250).map(|index| noise(&[1 + index * 77 % 250], 0)).collect();
    let profiler = Profiler::new().with_allocator(&HEAP);
    // What this thread's heap keeps of some calls, and what the arenas have ever allocated.
    let run = |inputs: &[Tensor], calls| {
        let calls = inputs.iter().cycle().take(calls);
        profiler.record("calls", || calls.for_each(|x| drop(session.run(&[("x", x.view())]).unwrap())));
        let kept = profiler.take_trace().events().iter().map(|e| e.allocated as i64 - e.freed as i64).sum::<i64>();
        (kept, [session.io_arena(), session.execution_arena()].map(|arena| arena.stats().allocated_size))
    };
    run(&[noise(&[250], 0)], 1);
    let (full_cache, _) = run(&inputs, PLANS);
    let (other_sizes, _) = run(&inputs[PLANS..], inputs.len() - PLANS);
    assert!(other_sizes < full_cache, "{PLANS} plans took {full_cache} bytes, and the others {other_sizes} more");
    let (_, arenas) = run(&inputs, inputs.len());
    assert_eq!(run(&inputs, 10_000), (0, arenas));
}

#[test]
fn mixed_sizes_stop_allocating() {
    let session = Session::new(layers(3), Options::default().plan_cache(4)).unwrap();
    let round = || {
        (1..50).for_each(|rows| drop(session.run(&[("x", noise(&[rows, 64], 0).view())]).unwrap()));
        [session.io_arena().stats().allocated_size, session.execution_arena().stats().allocated_size]
    };
    assert_eq!(round(), round());
}

#[test]
fn another_list_of_outputs_shares_the_packing_of_a_computed_weight() {
    let program = program(&[200], |asm, x| {
        let stored = asm.bank("w", noise(&[200, 200], 0).into())?;
        let computed = asm.unary(UnaryFn::Abs, stored)?;
        let product = crate::matmul(asm, x, computed)?;
        asm.name(product, "product").map(|()| product)
    });
    let (session, x) = (Session::new(program, Options::default().threads(1)).unwrap(), noise(&[1, 200], 0));
    let profiler = Profiler::new().with_allocator(&HEAP);
    let kept = |name: &str| {
        profiler.record("run", || drop(session.run_for(&[name], &[("x", x.view())]).unwrap()));
        profiler.take_trace().events().iter().map(|e| e.allocated as i64 - e.freed as i64).sum::<i64>()
    };
    let (first, second) = (kept("y"), kept("product"));
    assert!(first - second > 150_000, "the first request kept {first} bytes, and the second {second}");
}

#[test]
fn an_output_of_an_early_stage_is_not_copied_and_its_memory_is_kept() {
    let mut asm = axlane_ir::Assembler::new();
    let [x, flags] =
        [("x", "f32[N]"), ("flags", "bool[2]")].map(|(name, ty)| asm.input(name, ty.parse().unwrap()).unwrap());
    let early = asm.unary(UnaryFn::Abs, x).unwrap();
    let late = asm.apply(Op::NonZero(axlane_ir::Symbol::size("count")), &[flags]).unwrap();
    [("late", late), ("early", early)].into_iter().for_each(|(name, value)| asm.output(name, value).unwrap());
    let (session, x, flags) =
        (session(asm.finish()), noise(&[1 << 16], 0), Tensor::from_slice(&[2], &[false, true]).unwrap());
    session.io_arena().set_retention(axlane_tensor::Retention::LastRunOr(0));
    for _ in 0..3 {
        let outputs = session.run(&[("x", x.view()), ("flags", flags.view())]).unwrap();
        assert_eq!((outputs[0].view().to_i64_vec(), outputs[1].view().to_f64_vec()[0]), (vec![1], 1.0));
    }
    assert_eq!(session.io_arena().stats().allocated_size, x.bytes().len());
}
