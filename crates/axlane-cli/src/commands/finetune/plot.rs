//! The losses as an SVG picture.

use axlane::finetune::History;
use plotters::prelude::*;

use crate::Result;

const FONT: (&str, i32) = ("sans-serif", 15);
/// Blue and orange stay apart under the common kinds of colour blindness.
const COLOURS: [RGBColor; 2] = [RGBColor(0, 114, 178), RGBColor(230, 159, 0)];
/// A longer run is drawn as the means of neighbouring steps.
const MOST_POINTS: usize = 1000;

pub(super) fn svg(history: &History, steps: u64) -> Result<String> {
    let width = history.losses.len().div_ceil(MOST_POINTS).max(1);
    let mean = |(index, part): (usize, &[f64])| {
        let count = part.len() as f64;
        ((index * width) as f64 + (count + 1.0) / 2.0, part.iter().sum::<f64>() / count)
    };
    let training: Vec<_> = history.losses.chunks(width).enumerate().map(mean).collect();
    let validation: Vec<_> = history.validation.iter().map(|&(step, loss)| (step as f64, loss)).collect();
    let top = training.iter().chain(&validation).map(|&(_, loss)| loss).fold(0.01, f64::max) * 1.05;
    let name = if width == 1 { "training".to_owned() } else { format!("training, mean of {width} steps") };

    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, (800, 450)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = (ChartBuilder::on(&area).margin(20).x_label_area_size(45).y_label_area_size(65))
            .build_cartesian_2d(0.0..steps.max(1) as f64, 0.0..top)?;
        (chart.configure_mesh().light_line_style(TRANSPARENT).bold_line_style(BLACK.mix(0.1)).label_style(FONT))
            .x_label_formatter(&|step| if step.fract() == 0.0 { step.to_string() } else { String::new() })
            .x_desc("Step")
            .y_desc("Mean loss")
            .draw()?;
        for ((name, points), colour) in [(&name[..], training), ("validation", validation)].into_iter().zip(COLOURS) {
            if !points.is_empty() {
                let (line, dots) = (colour.stroke_width(2), if points.len() <= 30 { 3 } else { 0 });
                let series = chart.draw_series(LineSeries::new(points, line.filled()).point_size(dots))?;
                series.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], line));
            }
        }
        (chart.configure_series_labels().position(SeriesLabelPosition::UpperRight))
            .background_style(WHITE.mix(0.8))
            .label_font(FONT)
            .draw()?;
        area.present()?;
    }
    Ok(text)
}
