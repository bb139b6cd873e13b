use axlane_eval::testing::{cases, hostile_cases};

use super::*;

proptest! {
    #![proptest_config(few(96))]

    #[test]
    fn random_programs_agree_with_the_reference(case in prop_oneof![cases(), hostile_cases()], is_lesser: bool) {
        let session = Session::new(case.program.clone(), on(adapter(is_lesser))).unwrap();
        // The second run finds stale data on the device.
        for _ in 0..2 {
            compare(&case.expected, &session.run(&case.input_views()).unwrap(), 1e-4).unwrap();
        }
    }
}
