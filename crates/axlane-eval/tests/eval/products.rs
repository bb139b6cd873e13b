use axlane_ir::{Contraction, Op, PoolKind, Window};
use proptest::prelude::*;

use crate::{check, counting, floats, integers};

fn contract(lhs: &str, rhs: &str, out: &str) -> Op {
    Op::Contract(Contraction::new(lhs, rhs, out))
}

#[test]
fn contractions() {
    let (a, b) = (counting(&[2, 3]), counting(&[3, 2]));
    check(contract("mk", "kn", "mn"), &[&a, &b], floats(&[2, 2], &[10, 13, 28, 40]));
    check(contract("mk", "kn", "nm"), &[&a, &b], floats(&[2, 2], &[10, 28, 13, 40]));
    check(contract("ij", "ji", ""), &[&a, &b], floats(&[], &[50]));
    check(contract("bk", "bk", "b"), &[&a, &counting(&[1, 3])], floats(&[2], &[5, 14]));
    check(contract("i", "j", "ij"), &[&integers(&[2], &[1, 2]), &integers(&[1], &[3])], integers(&[2, 1], &[3, 6]));
    check(contract("mk", "kn", "mn"), &[&counting(&[2, 0]), &counting(&[0, 1])], floats(&[2, 1], &[0, 0]));
    check(contract("k", "k", ""), &[&counting(&[301]), &counting(&[301])], floats(&[], &[9_045_050]));
}

#[test]
fn pools_leave_out_what_is_not_data() {
    let window = Window { stride: 2, padding: [1.into(), 0.into()], round_up: true, ..Window::new(3) };
    let pool = |kind| Op::Pool { kind, windows: vec![window.clone()] };
    let x = floats(&[1, 1, 5], &[-1, -2, -3, -4, -5]);
    check(pool(PoolKind::Max), &[&x], floats(&[1, 1, 3], &[-1, -2, -4]));
    check(pool(PoolKind::Average), &[&x], floats(&[1, 1, 3], &[-1.5, -3.0, -4.5]));
    check(pool(PoolKind::AverageWithPadding), &[&x], floats(&[1, 1, 3], &[-1.0, -3.0, -4.5]));
    let square = Op::Pool { kind: PoolKind::Average, windows: vec![Window::new(2); 2] };
    check(square, &[&counting(&[2, 1, 2, 3])], floats(&[2, 1, 1, 2], &[2, 3, 8, 9]));
}

proptest! {
    #[test]
    fn convolution_is_its_definition(
        axes in [(1..4usize, 1..4usize, 1..3usize, 0..4usize, 0..4usize), (1..4, 1..4, 1..3, 0..4, 0..4)],
        (groups, depth, per_group) in (1..3usize, 0..3usize, 1..3usize),
        (height, width) in (5..7usize, prop_oneof![15 => 5..9usize, 1 => Just(260)]),
    ) {
        let window = |&(size, stride, dilation, before, after): &(usize, _, _, usize, usize)| {
            Window { stride, dilation, padding: [before.into(), after.into()], ..Window::new(size) }
        };
        let windows: Vec<_> = axes.iter().map(window).collect();
        let [rows, columns] = [(0, height), (1, width)].map(|(i, n)| windows[i].positions(&n.into()).as_size().unwrap());
        let place = |axis: usize, window: usize, tap: usize, length: usize| {
            (window * axes[axis].1 + tap * axes[axis].2).checked_sub(axes[axis].3).filter(|&place| place < length)
        };
        let (filters, tall, wide) = (groups * per_group, axes[0].0, axes[1].0);
        let element = |index: usize| {
            let (filter, row, column) = (index / (rows * columns), index / columns % rows, index % columns);
            let term = |tap: usize| {
                let channel = filter / per_group * depth + tap / (tall * wide);
                let (y, x) = (place(0, row, tap / wide % tall, height)?, place(1, column, tap % wide, width)?);
                Some(((channel * height + y) * width + x) * (filter * depth * tall * wide + tap))
            };
            (0..depth * tall * wide).filter_map(term).sum::<usize>() as f64
        };
        let expected: Vec<_> = (0..filters * rows * columns).map(element).collect();
        let operands = [&counting(&[1, groups * depth, height, width]), &counting(&[filters, depth, tall, wide])];
        check(Op::Conv { windows, groups }, &operands, floats(&[1, filters, rows, columns], &expected));
    }
}
