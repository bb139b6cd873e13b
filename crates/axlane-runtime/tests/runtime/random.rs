use axlane_eval::testing::{cases, compare, hostile_cases};
use axlane_runtime::{Options, Registry, Session};
use axlane_simd::Isa;
use proptest::prelude::*;

proptest! {
    #[test]
    fn plans_agree_with_the_reference_at_every_level(case in prop_oneof![cases(), hostile_cases()]) {
        let levels = Isa::all().into_iter().map(|isa| Options::default().simd(isa.level()));
        for options in levels.chain([Options::default().registry(&Registry::portable())]) {
            let session = Session::new(case.program.clone(), options.threads(1)).unwrap();
            // The second run finds stale data in both arenas.
            for _ in 0..2 {
                compare(&case.expected, &session.run(&case.input_views()).unwrap(), 1e-4).unwrap();
            }
        }
    }

    #[test]
    fn the_thread_count_changes_no_bit(case in cases()) {
        let run = |threads| Session::new(case.program.clone(), Options::default().threads(threads))?.run(&case.input_views());
        prop_assert_eq!(run(1).unwrap(), run(3).unwrap());
    }
}
