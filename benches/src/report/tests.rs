use super::*;

fn report(suite: Suite, times: &[(&str, Engine, &[f64])]) -> Report {
    let row = |&(case, engine, seconds): &(&str, Engine, &[f64])| {
        let mut row = Row::new(case, "Group", 1, engine, Some(Work { flops: 1_000_000_000, bytes: 8 }));
        row.add(Ok(Measurement { seconds: seconds.into(), ..Measurement::default() }));
        row
    };
    Report {
        version: VERSION,
        suite,
        cpu: "A CPU".into(),
        simd: "avx2".into(),
        adapter: None,
        called_from: "Rust".into(),
        packages: BTreeMap::new(),
        rounds: 1,
        max_time: 1.0,
        limits: vec![Limit { threads: 1, gflops: 2.0, gigabytes: 1.0 }],
        rows: times.iter().map(row).collect(),
    }
}

#[test]
fn figures_are_set_against_the_fastest_peer_that_was_right() {
    let mut report = report(
        Suite::Contract,
        &[
            ("a", Engine::Axlane, &[9.0, 1.0, 2.0, 0.5, 2.0]),
            ("a", Engine::Numpy, &[16.0]),
            ("a", Engine::Torch, &[20.0]),
            ("b", Engine::Axlane, &[2.0]),
            ("b", Engine::Numpy, &[0.1]),
            ("b", Engine::Torch, &[1.0]),
        ],
    );
    report.rows[4].add(Err("wrong result".into()));
    assert_eq!((report.rows[0].median_seconds, report.rows[0].spread), (Some(2.0), Some(0.5)));
    assert_eq!(report.share_of_limit(&report.rows[0]), Some(0.25));
    let table = table::markdown(&report);
    assert!(table.contains("2.00x the fastest peer in geometric mean over 2 of 2 cases; the worst is b at 0.50x"));
    assert!(table.contains("b, 1 thread, numpy FAILED: wrong result"), "{table}");
}

#[test]
fn the_gradient_suite_gives_the_gains_of_levels_and_threads() {
    let times = [("a", Engine::Axlane, &[3.0][..]), ("a", Engine::AxlaneSse2, &[7.5]), ("a", Engine::Axlane, &[2.0])];
    let mut report = report(Suite::Gradient, &times);
    report.rows[2].threads = 2;
    report.limits.push(Limit { threads: 2, gflops: 3.8, gigabytes: 1.0 });
    let table = table::markdown(&report);
    assert!(table.contains("| 2.50x ") && table.contains("a: 2 threads give 1.50x one, and 1.90x in"), "{table}");
}

#[test]
fn a_limit_is_the_median_of_its_probes() {
    let mut report = report(Suite::Contract, &[]);
    let probes = [(1, 47.0, 20.0), (2, 80.0, 30.0), (1, 39.0, 18.0), (1, 40.0, 12.0)];
    report.set_limits(&probes.map(|(threads, gflops, gigabytes)| Limit { threads, gflops, gigabytes }));
    assert_eq!((report.limits[0].gflops, report.limits[0].gigabytes), (40.0, 18.0));
}

#[test]
fn names_stay_text() -> Result<()> {
    let name = "\"a\" </script> | & \u{1b}[2J\n";
    let report = report(Suite::Models, &[(name, Engine::Axlane, &[1.0]), (name, Engine::Openvino, &[2.0])]);
    let (table, plot) = (table::markdown(&report), bar_plot::svg(&report)?);
    assert!(table.contains(r#"| "a" \</script\> \| \& \\u{1b}\[2J\\n |"#), "{table}");
    assert!(plot.contains(r"&quot;a&quot; &lt;/script&gt; | &amp; \u{1b}[2J\n"), "{plot}");
    assert!(!plot.contains("</script>") && !(table + &plot).contains('\u{1b}'));
    assert_eq!(serde_json::from_str::<Report>(&serde_json::to_string(&report)?)?.rows[0].case, name);
    Ok(())
}

#[test]
fn the_abs_plot_names_the_level_and_labels_its_points() -> Result<()> {
    let times = [("abs_1e2", Engine::Axlane, &[1e-6][..]), ("abs_1e2", Engine::Onnxruntime, &[3.25e-6])];
    let plot = size_plot::abs(&report(Suite::Abs, &times), 1)?;
    assert!(["with avx2", "speed-up over onnxruntime", "3.25x"].iter().all(|text| plot.contains(text)), "{plot}");
    Ok(())
}

#[test]
fn a_software_adapter_is_never_shown_as_a_gpu() {
    let times = [("product_128", Engine::Axlane, &[3.0][..]), ("product_128", Engine::AxlaneGpu, &[1.5])];
    for is_software in [false, true] {
        let report = Report { adapter: Some(("Adapter".into(), is_software)), ..report(Suite::Gpu, &times) };
        for shown in [table::markdown(&report), size_plot::gpu(&report).unwrap()] {
            assert!(shown.contains("2.00x") && shown.contains("not a GPU") == is_software, "{shown}");
        }
    }
}
