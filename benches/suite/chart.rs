//! Results as an SVG chart: a line for each comparison, with a dot for each shape.
//!
//! The axis is logarithmic, so a loss lies as far from 1 as the same win does.

use crate::record::Row;
use crate::summary::{self, Comparison};

const WIDTH: f64 = 900.0;
const PLOT_LEFT: f64 = 400.0;
const PLOT_RIGHT: f64 = 770.0;
const PLOT_TOP: f64 = 76.0;
const LINE_HEIGHT: f64 = 26.0;
const MARGIN: f64 = 16.0;
const MEAN_COLUMN: f64 = 820.0;
const WORST_COLUMN: f64 = WIDTH - MARGIN;
const TICKS: [f64; 13] = [0.1, 0.25, 0.5, 0.67, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0, 4.0, 10.0];

/// Blue and orange, which stay apart in every common colour blindness.
const WIN: &str = "#0969da";
const LOSS: &str = "#d1500f";
const INK: &str = "#1f2328";
const FAINT: &str = "#656d76";
const GRID: &str = "#d8dee4";

/// Maps ratios to x.
struct Axis {
    low: f64,
    high: f64,
}

impl Axis {
    fn spanning(comparisons: &[Comparison]) -> Self {
        let ratios = || comparisons.iter().flat_map(|x| &x.ratios).map(|&(_, ratio)| ratio);
        Self {
            low: ratios().fold(0.8, f64::min) / 1.03,
            high: ratios().fold(1.25, f64::max) * 1.03,
        }
    }

    fn x(&self, ratio: f64) -> f64 {
        PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * (ratio / self.low).ln() / (self.high / self.low).ln()
    }
}

fn colour(ratio: f64) -> &'static str {
    if ratio < 1.0 { LOSS } else { WIN }
}

fn text(x: f64, y: f64, anchor: &str, fill: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{fill}">{words}</text>"#)
}

fn upright(x: f64, top: f64, bottom: f64, stroke: &str, width: f64) -> String {
    format!(r#"<path d="M{x:.1} {top:.1}V{bottom:.1}" stroke="{stroke}" stroke-width="{width}"/>"#)
}

fn comparison_line(comparison: &Comparison, axis: &Axis, y: f64) -> Vec<String> {
    let (mean, (_, worst)) = (comparison.geometric_mean(), comparison.worst());
    let baseline = y + 4.5;
    let mut parts = vec![
        text(MARGIN, baseline, "start", INK, comparison.case),
        text(PLOT_LEFT - 12.0, baseline, "end", FAINT, comparison.peer),
        text(MEAN_COLUMN, baseline, "end", colour(mean), &format!("{mean:.3}")),
        text(WORST_COLUMN, baseline, "end", colour(worst), &format!("{worst:.3}")),
    ];
    parts.extend(comparison.ratios.iter().map(|&(shape, ratio)| {
        let (x, fill) = (axis.x(ratio), colour(ratio));
        format!(
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="4.5" fill="{fill}" opacity="0.65"><title>{shape}: {ratio:.3}</title></circle>"#
        )
    }));
    parts.push(upright(axis.x(mean), y - 9.0, y + 9.0, INK, 2.5));
    parts
}

pub fn svg(rows: &[Row]) -> String {
    let comparisons = summary::comparisons(rows);
    let axis = Axis::spanning(&comparisons);
    let bottom = PLOT_TOP + LINE_HEIGHT * comparisons.len() as f64;
    let (height, heading) = (bottom + 54.0, PLOT_TOP - 10.0);
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        text(MARGIN, 24.0, "start", INK, "The peer's time over evt's"),
        text(MARGIN, 42.0, "start", FAINT, "A dot is a shape, and a bar their geometric mean."),
        text(MARGIN, heading, "start", FAINT, "case and peer"),
        text(axis.x(1.0) - 8.0, heading, "end", LOSS, "evt slower"),
        text(axis.x(1.0) + 8.0, heading, "start", WIN, "evt faster"),
        text(MEAN_COLUMN, heading, "end", FAINT, "mean"),
        text(WORST_COLUMN, heading, "end", FAINT, "worst"),
        text(MARGIN, bottom + 42.0, "start", FAINT, &summary::setups(rows)),
    ];
    for tick in TICKS.into_iter().filter(|tick| (axis.low..=axis.high).contains(tick)) {
        let stroke = if tick == 1.0 { FAINT } else { GRID };
        parts.push(upright(axis.x(tick), PLOT_TOP, bottom, stroke, 1.0));
        parts.push(text(axis.x(tick), bottom + 16.0, "middle", FAINT, &tick.to_string()));
    }
    for (index, comparison) in comparisons.iter().enumerate() {
        let y = PLOT_TOP + LINE_HEIGHT * (index as f64 + 0.5);
        parts.extend(comparison_line(comparison, &axis, y));
    }
    parts.join("\n") + "\n</svg>\n"
}
