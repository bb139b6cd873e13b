use axlane_arti::{Formula, is_json};
use axlane_ir::Program;

use crate::{Case, assert_close, fingerprint, run};

#[test]
fn values_match() {
    for case in Case::all() {
        assert_close(&run(&case.program, &case.inputs).unwrap(), &case.expected, &case.path);
    }
}

#[test]
fn nothing_is_lost_even_by_way_of_our_own_format() {
    for case in Case::all() {
        assert_eq!(Formula::load(&case.path).unwrap().fingerprint(), case.fingerprint, "{:?}", case.path);
        let saved = case.program.to_json().unwrap();
        assert!(is_json(case.text().as_bytes()) && !is_json(saved.as_bytes()));
        let reloaded = Program::from_json(saved.as_bytes()).unwrap();
        assert_eq!(reloaded, case.program);
        assert_eq!(fingerprint(&reloaded), case.fingerprint, "{:?}", case.path);
    }
}

#[test]
fn the_text_is_laid_out_as_arti_lays_it_out() {
    let case = Case::named("lora_members");
    assert_eq!(Formula::from_program(&case.program).unwrap().to_json().trim_end(), case.text().trim_end());
}

#[test]
fn an_editors_changes_make_no_difference() {
    let case = Case::named("lora_members");
    let sorted = serde_json::from_str::<serde_json::Value>(&case.text()).unwrap().to_string();
    let short =
        case.text().replace("add@sha256:21af44bb3290662b7e7f695b0096c9359c94f9db75272504351bb84e68a1b4d9", "add@1");
    let utf16 = format!("\u{feff}{short}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in
        [format!("\u{feff}{}", case.text().replace('\n', "\r\n")).into_bytes(), sorted.into(), short.into(), utf16]
    {
        assert!(is_json(&bytes) && bytes != case.text().as_bytes());
        assert_eq!(Formula::from_json(&bytes).unwrap().fingerprint(), case.fingerprint);
    }
}
