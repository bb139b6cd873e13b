//! The cross-entropy behind a projection. The logits of a few rows at a time are held, and become their own gradient.

use axlane_ir::Contraction;
use axlane_runtime::device::{Head, Operand};

use super::{
    fold::define_line,
    part,
    product::{contract, contract_then},
    rows::Rows,
};
use crate::{finish::Finish, shader::Passes};

const MOST_LOGITS: usize = 16 << 20;

pub(super) fn cross_entropy(passes: &mut Passes, operands: &[Operand], results: &[Operand]) {
    let (weights, rows, classes, none) = (&operands[1], operands[0].shape[0], operands[1].shape[0], Head::NONE);
    let at_once = (MOST_LOGITS.min(passes.abilities.buffer_bytes / 16) / classes).clamp(1, rows);
    let room = passes.scratch(&[at_once, classes]);
    for start in (0..rows).step_by(at_once) {
        let len = at_once.min(rows - start);
        let [hidden, targets, loss, gradient] =
            [&operands[0], &operands[2], &results[0], &results[1]].map(|x| part(x, 0, start, len));
        let logits = part(&room, 0, 0, len);
        contract(passes, &Contraction::new("nd", "vd", "nv"), [&hidden, weights], Finish::plain(&logits));
        passes.add(|s| {
            define_line(s, "x", &logits, &logits.shape, [&[0], &[1]]);
            Finish::plain(&logits).define(s, &[&[0], &[1]]);
            Rows::launch(s, [len, classes], true, |s, rows| {
                rows.exponentials(s);
                let (class, ignored) = (s.load(&targets, "line"), s.store(&loss, "line", "0.0"));
                rows.then(&format!("let shift = logarithm(total); let wanted = {class};"));
                rows.then(&format!("if wanted == {none}u && first == 0u {{ {ignored} }}"));
                rows.each(&format!(
                    "let own = x(line, k) - peak - shift;
                    if k == wanted {{ {} }}
                    finish(line, k, exponential(own) - f32(k == wanted));",
                    s.store(&loss, "line", "-own"),
                ));
            })
        });
        let labels = Contraction::new("nv", "vd", "nd");
        contract_then(passes, &labels, [&logits, weights], Finish::plain(&gradient), &|s| {
            format!("select(value, 0.0, {} == {none}u)", s.load(&targets, "m"))
        });
    }
}
