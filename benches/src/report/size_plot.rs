//! Two log-log panels: time against size, and speed-up against size.

use axlane::ir::printable;
use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use super::{COLOURS, FONT, Figure, GRID, Report, rounded, threads_text, time_text};
use crate::{Result, engine::Engine, suites::PRODUCTS};

/// An engine, and what the names of its cases start with. They end in their sizes.
type Series<'a> = (Engine, &'a str);

/// Sizes and values.
type Curve = Vec<(f64, f64)>;

struct Plot<'a> {
    title: String,
    size_name: &'a str,
    series: &'a [Series<'a>],
    baseline: Engine,
}

pub(super) fn abs(report: &Report, threads: usize) -> Result<String> {
    let series =
        [Engine::Axlane, Engine::AxlanePortable, Engine::Onnxruntime, Engine::Numpy].map(|engine| (engine, "abs"));
    let has_onnxruntime = report.rows.iter().any(|row| row.engine == Engine::Onnxruntime);
    let baseline = if has_onnxruntime { Engine::Onnxruntime } else { Engine::AxlanePortable };
    let Report { simd, cpu, called_from, .. } = report;
    let title = format!("Abs on f32 with {simd}, {}, called from {called_from} ({cpu})", threads_text(threads));
    svg(report, threads, &Plot { title, size_name: "elements", series: &series, baseline })
}

pub(super) fn gpu(report: &Report) -> Result<String> {
    let ([product, _, gradient], baseline) = (PRODUCTS.map(|(name, _)| name), Engine::Axlane);
    let series = [
        (baseline, product),
        (Engine::AxlaneGpu, product),
        (Engine::AxlaneGpu, gradient),
        (Engine::TorchCuda, product),
    ];
    let title = format!("Square f32 products on {}", report.adapter_text().unwrap_or_default());
    let threads = report.limits.first().map_or(1, |limit| limit.threads);
    svg(report, threads, &Plot { title, size_name: "rows, columns and depth", series: &series, baseline })
}

fn svg(report: &Report, threads: usize, plot: &Plot<'_>) -> Result<String> {
    let curves = |figure: Figure<'_>| {
        Vec::from_iter(plot.series.iter().map(|&(engine, start)| {
            let rows = report.rows.iter().filter(|row| (row.engine, row.threads) == (engine, threads));
            let size = |case: &str| case.strip_prefix(start)?.strip_prefix('_')?.parse().ok();
            rows.filter_map(|row| Some((size(&row.case)?, figure(row)?))).collect()
        }))
    };
    let times = curves(&|row| row.median_seconds);
    let ratios = curves(&|row| report.speed_up(row, |engine| engine == plot.baseline));

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (1200, 560)).into_drawing_area();
        page.fill(&WHITE)?;
        let (left, right) = page.titled(&printable(&plot.title), (FONT, 24))?.split_horizontally(600);
        panel(&left, plot, "time of one call", &times, None)?;
        panel(&right, plot, &format!("speed-up over {}", plot.baseline), &ratios, Some(plot.baseline))?;
        page.present()?;
    }
    Ok(svg)
}

/// With a baseline the values are ratios, and the other engines' points are labelled. Without one they are times.
fn panel(
    area: &DrawingArea<SVGBackend, Shift>,
    plot: &Plot<'_>,
    name: &str,
    curves: &[Curve],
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
        .x_desc(plot.size_name)
        .y_desc(name)
        .x_label_formatter(&|size| format!("{size:.0e}"))
        .y_label_formatter(&|&value| match baseline {
            Some(_) => format!("{}x", value as f32),
            None => time_text(value).replace(".00 ", " ").replace(".0 ", " "),
        })
        .label_style((FONT, 15))
        .draw()?;
    for ((&(engine, start), curve), colour) in
        plot.series.iter().zip(curves).zip(COLOURS).filter(|it| !it.0.1.is_empty())
    {
        let line = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(curve.iter().copied(), colour.filled().stroke_width(2)).point_size(3))?
            .label(if start == plot.series[0].1 { engine.to_string() } else { format!("{engine}, {start}") })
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
