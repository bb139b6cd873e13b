//! The Abs suite's two log-log panels: time against size, and speed-up against size.

use axlane::ir::printable;
use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use super::{COLOURS, FONT, Figure, GRID, Report, rounded, threads_text, time_text};
use crate::{Result, engine::Engine};

const ENGINES: [Engine; 4] = [Engine::Axlane, Engine::AxlanePortable, Engine::Onnxruntime, Engine::Numpy];

/// An engine's points, as sizes and values.
type Curve = Vec<(f64, f64)>;

pub(super) fn svg(report: &Report, threads: usize) -> Result<String> {
    let curves = |figure: Figure<'_>| {
        ENGINES.map(|engine| {
            let rows = report.rows.iter().filter(|row| (row.engine, row.threads) == (engine, threads));
            rows.filter_map(|row| Some((row.case.strip_prefix("abs_")?.parse().ok()?, figure(row)?))).collect()
        })
    };
    let has_onnxruntime = report.rows.iter().any(|row| row.engine == Engine::Onnxruntime);
    let baseline = if has_onnxruntime { Engine::Onnxruntime } else { Engine::AxlanePortable };
    let times = curves(&|row| row.median_seconds);
    let ratios = curves(&|row| report.speed_up(row, |engine| engine == baseline));

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (1200, 560)).into_drawing_area();
        page.fill(&WHITE)?;
        let Report { simd, cpu, called_from, .. } = report;
        let title = format!("Abs on f32 with {simd}, {}, called from {called_from} ({cpu})", threads_text(threads));
        let (left, right) = page.titled(&printable(&title), (FONT, 24))?.split_horizontally(600);
        panel(&left, "time of one call", &times, None)?;
        panel(&right, &format!("speed-up over {baseline}"), &ratios, Some(baseline))?;
        page.present()?;
    }
    Ok(svg)
}

/// With a baseline the values are ratios, and the other engines' points are labelled. Without one they are times.
fn panel(
    area: &DrawingArea<SVGBackend, Shift>,
    name: &str,
    curves: &[Curve; 4],
    baseline: Option<Engine>,
) -> Result<()> {
    let range = |coordinate: fn(&(f64, f64)) -> f64| {
        let values = curves.iter().flatten().map(coordinate);
        values.clone().reduce(f64::min).unwrap_or(1.0) / 2.5..values.reduce(f64::max).unwrap_or(1.0) * 2.5
    };
    let mut chart = ChartBuilder::on(area)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(76)
        .build_cartesian_2d(range(|point| point.0).log_scale(), range(|point| point.1).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .x_desc("elements")
        .y_desc(name)
        .x_label_formatter(&|size| format!("{size:.0e}"))
        .y_label_formatter(&|&value| match baseline {
            Some(_) => format!("{}x", value as f32),
            None => time_text(value).replace(".00 ", " ").replace(".0 ", " "),
        })
        .label_style((FONT, 15))
        .draw()?;
    for ((engine, curve), colour) in ENGINES.into_iter().zip(curves).zip(COLOURS).filter(|it| !it.0.1.is_empty()) {
        let line = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(curve.iter().copied(), colour.filled().stroke_width(2)).point_size(3))?
            .label(engine.to_string())
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], line));
        if baseline.is_some_and(|baseline| baseline != engine) {
            let style = (FONT, 14).into_font().color(&colour).pos(Pos::new(HPos::Center, VPos::Center));
            chart.draw_series(curve.iter().map(|&(size, ratio)| {
                // A label goes on the side of its point that faces away from the nearest other one.
                let others = curves.iter().flatten().filter(|other| other.0 == size && other.1 != ratio);
                let nearest = others.map(|other| (other.1 / ratio).ln()).min_by(|a, b| a.abs().total_cmp(&b.abs()));
                let offset = if nearest.is_some_and(|gap| gap > 0.0) { 13 } else { -12 };
                EmptyElement::at((size, ratio)) + Text::new(rounded(ratio) + "x", (0, offset), style.clone())
            }))?;
        }
    }
    if baseline.is_none() {
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperLeft).background_style(WHITE).label_font((FONT, 16)).draw()?;
    }
    Ok(())
}
