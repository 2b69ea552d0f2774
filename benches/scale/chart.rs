//! The rollout's times as bars: the median, and a line over the range.

use plotters::prelude::*;

use crate::{rollout::CONTENDERS, table::Table};

pub fn draw(table: &Table, nodes: usize, path: &str) -> anyhow::Result<()> {
    let times = CONTENDERS.map(|contender| table.get(&format!("Taint all, {contender}, s")));
    let last = CONTENDERS.len() - 1;
    let area = SVGBackend::new(path, (640, 280)).into_drawing_area();
    area.fill(&WHITE)?;
    let longest = times.iter().map(|[.., high]| *high).fold(0.0, f64::max);
    let mut chart = ChartBuilder::on(&area)
        .caption(format!("Seconds to taint {nodes} nodes: median and range"), ("sans-serif", 20))
        .margin(12)
        .x_label_area_size(24)
        .y_label_area_size(140)
        .build_cartesian_2d(0.0..longest * 1.45, (0..last).into_segmented())?;
    let label = |row: &SegmentValue<usize>| match row {
        SegmentValue::CenterOf(row) => CONTENDERS[last - row].into(),
        _ => String::new(),
    };
    chart.configure_mesh().disable_mesh().label_style(("sans-serif", 16)).y_label_formatter(&label).draw()?;
    for (row, [low, median, high]) in times.into_iter().rev().enumerate() {
        let (colour, middle) = (
            if CONTENDERS[last - row] == "taintkeeper" {
                RGBColor(50, 108, 229)
            } else {
                RGBColor(170, 170, 170)
            },
            SegmentValue::CenterOf(row),
        );
        chart.draw_series(
            Histogram::horizontal(&chart).style(colour.filled()).margin(10).data([(row, median)]),
        )?;
        chart.draw_series([PathElement::new([(low, middle.clone()), (high, middle.clone())], BLACK)])?;
        let figures = Text::new(format!("{median:.1} ({low:.1}–{high:.1})"), (8, -6), ("sans-serif", 16));
        chart.draw_series([EmptyElement::at((high, middle)) + figures])?;
    }
    Ok(area.present()?)
}
