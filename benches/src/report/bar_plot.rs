//! A bar for each case and thread count: the speed-up over the fastest peer, or else the share of the limit.

use std::collections::BTreeSet;

use axlane::ir::printable;
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use super::{COLOURS, FONT, Figure, GRID, Report, Row, threads_text};
use crate::{Result, engine::Engine, suites::Suite};

const WIDTH: u32 = 860;
const HEADER: u32 = 84;
const BAR: usize = 15;

pub(super) fn svg(report: &Report) -> Result<String> {
    let peers: BTreeSet<_> = report.rows.iter().map(|row| row.engine).filter(|engine| engine.is_peer()).collect();
    let peers = peers.iter().map(Engine::to_string).collect::<Vec<_>>().join(", ");
    let (title, axis, figure): (_, _, Figure<'_>) = if report.has_peers() {
        let axis = format!("speed-up over the fastest of: {peers}");
        ("axlane's speed-up over the fastest peer", axis, &|row| report.speed_up(row, Engine::is_peer))
    } else if report.suite == Suite::Profile {
        let axis = "speed relative to a session that was never profiled".into();
        ("the cost of profiling", axis, &|row| report.speed_up(row, |engine| engine == Engine::Axlane))
    } else {
        let axis = "share of the FMA rate or the memory bandwidth, whichever binds".into();
        ("axlane's share of the measured limit", axis, &|row| report.share_of_limit(row))
    };
    let is_ratio = report.has_peers() || report.suite == Suite::Profile;
    let label = |value: f64, digits: usize| match is_ratio {
        true => format!("{value:.digits$}x"),
        false => format!("{:.0}%", value * 100.0),
    };

    // Each line of the chart has a name, and a row for each thread count.
    let mut lines: Vec<(String, Vec<&Row>)> = Vec::new();
    for row in report.rows.iter().filter(|row| !row.engine.is_peer() && row.engine != Engine::AxlanePortable) {
        let variant = row.engine.to_string().strip_prefix("axlane-").map(|variant| format!(" ({variant})"));
        let name = format!("{}{}", printable(&row.case), variant.unwrap_or_default());
        match lines.iter_mut().find(|line| line.0 == name) {
            Some(line) => line.1.push(row),
            None => lines.push((name, vec![row])),
        }
    }
    let longest = lines.iter().flat_map(|line| &line.1).filter_map(|row| figure(row)).fold(1.0, f64::max);
    let (series, bottom) = (report.limits.len(), lines.len().max(1) as f64);
    let height = HEADER + 60 + (lines.len().max(1) * (series + 1) * BAR) as u32;

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        page.fill(&WHITE)?;
        let font = |size: i32, side| TextStyle::from((FONT, size).into_font()).pos(Pos::new(side, VPos::Center));
        page.draw_text(&format!("{}: {title}", report.suite.name()), &font(24, HPos::Left), (20, 22))?;
        let machine = format!("{}, {}; axlane called from {}", report.cpu, report.simd, report.called_from);
        page.draw_text(&printable(&machine), &font(15, HPos::Left), (20, 46))?;

        let names = lines.iter().map(|line| line.0.chars().count() as u32 * 7 + 24).max().unwrap_or(0).min(WIDTH / 2);
        let mut chart = ChartBuilder::on(&page)
            .margin_top(HEADER)
            .margin_left(names)
            .margin_right(24)
            .x_label_area_size(50)
            .build_cartesian_2d(0.0..longest * 1.12, bottom..0.0)?;
        chart
            .configure_mesh()
            .disable_y_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .x_labels(7)
            .x_label_formatter(&|&value| label(value, 1))
            .x_desc(axis)
            .label_style((FONT, 15))
            .draw()?;
        chart.draw_series(LineSeries::new([(1.0, 0.0), (1.0, bottom)], BLACK.mix(0.55)))?;

        let thickness = 1.0 / (series + 1) as f64;
        for (index, limit) in report.limits.iter().enumerate() {
            let colour = COLOURS[index % COLOURS.len()].filled();
            let key = (names + 110 * index as u32) as i32;
            page.draw(&Rectangle::new([(key, 64), (key + 12, 76)], colour))?;
            page.draw_text(&threads_text(limit.threads), &font(15, HPos::Left), (key + 18, 70))?;
            for (line, (_, rows)) in lines.iter().enumerate() {
                let top = line as f64 + (index as f64 + 0.5) * thickness;
                let value = rows.iter().find(|row| row.threads == limit.threads).and_then(|row| figure(row));
                let end = value.unwrap_or(0.0);
                chart.draw_series([Rectangle::new([(0.0, top), (end, top + thickness * 0.92)], colour)])?;
                let (x, y) = chart.backend_coord(&(end, top + thickness / 2.0));
                let text = value.map_or("no figure".into(), |value| label(value, 2));
                // The label hides the line at 1, which would otherwise run through it.
                page.draw(&Rectangle::new([(x + 3, y - 6), (x + 40, y + 6)], WHITE.filled()))?;
                page.draw_text(&text, &font(14, HPos::Left), (x + 5, y))?;
            }
        }
        for (line, (name, _)) in lines.iter().enumerate() {
            let (x, y) = chart.backend_coord(&(0.0, line as f64 + 0.5));
            page.draw_text(name, &font(15, HPos::Right), (x - 8, y))?;
        }
        page.present()?;
    }
    Ok(svg)
}
