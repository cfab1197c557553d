//! Results as text: a line for the terminal as each row is measured, and Markdown tables.

use itertools::Itertools;

use crate::record::{Row, Time};
use crate::summary::{self, Comparison};

fn time(time: Time) -> String {
    format!("{:.1} µs ±{:.1}%", time.median_us, 50.0 * time.spread)
}

fn teraflops(row: &Row, time: Time) -> String {
    or_dash(row.shape.flops().map(|flops| format!("{:.0}", flops / time.median_us / 1e6)))
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".into())
}

/// A row on one line, then a line for each swept variant, fastest first, and each omission.
pub fn progress(row: &Row) -> String {
    let ours = or_dash(row.ours.map(|x| format!("{} {:>4} TFLOP/s", time(x), teraflops(row, x))));
    let mut text = format!("{:<24} {:>16}  evt {ours:>28}", row.case, row.shape);
    if let Some(plan) = &row.plan {
        text += &format!(" ({})", plan.config);
    }
    for (peer, best) in &row.peers {
        let ratio = or_dash(row.ratio(peer).map(|ratio| format!("{ratio:.3}")));
        text += &format!(" | {ratio} {peer} {} ({})", time(best.time), best.variant);
    }
    for entry in row.sweep.iter().sorted_by(|x, y| x.time.median_us.total_cmp(&y.time.median_us)) {
        let gain = row.ours.map(|ours| format!("{:.3}", ours.median_us / entry.time.median_us));
        let (time, gain) = (time(entry.time), or_dash(gain));
        text += &format!("\n    {:<20} {time:>16}  default / this {gain}", entry.variant);
    }
    for omission in &row.omitted {
        text += &format!("\n    skipped {}: {}", omission.who, omission.reason);
    }
    text
}

/// A Markdown table, padded so that it also reads as plain text.
pub fn table(header: Vec<String>, body: impl Iterator<Item = Vec<String>>) -> String {
    let mut lines = vec![header.clone(), vec!["---".into(); header.len()]];
    lines.extend(body);
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<usize> = (0..header.len()).filter_map(width).collect();
    let padded = |line: &Vec<String>| {
        line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:<width$}")).join(" | ")
    };
    lines.iter().map(|line| format!("| {} |\n", padded(line))).collect()
}

/// The geometric mean and the worst ratio of each case against each peer.
pub fn overview(rows: &[Row]) -> String {
    let header = ["case", "peer", "shapes", "geometric mean", "worst", "at", "slower on"];
    let line = |comparison: &Comparison| {
        let (shape, worst) = comparison.worst();
        vec![
            comparison.case.into(),
            comparison.peer.into(),
            format!("{} of {}", comparison.ratios.len(), comparison.tried),
            format!("{:.3}", comparison.geometric_mean()),
            format!("{worst:.3}"),
            shape.to_string(),
            comparison.losses().to_string(),
        ]
    };
    table(header.map(String::from).into(), summary::comparisons(rows).iter().map(line))
}

fn details(rows: &[&Row]) -> String {
    let peers = summary::peers(rows);
    let mut header = ["M x N x K", "evt", "TFLOP/s"].map(String::from).to_vec();
    header.extend(peers.iter().flat_map(|peer| [peer.to_string(), "ratio".into()]));
    let line = |row: &&Row| {
        let rate = row.ours.map(|ours| teraflops(row, ours));
        let mut cells = vec![row.shape.to_string(), or_dash(row.ours.map(time)), or_dash(rate)];
        for &peer in &peers {
            cells.push(or_dash(row.peers.get(peer).map(|best| time(best.time))));
            cells.push(or_dash(row.ratio(peer).map(|ratio| {
                if ratio < 1.0 { format!("**{ratio:.3}**") } else { format!("{ratio:.3}") }
            })));
        }
        cells
    };
    table(header, rows.iter().map(line))
}

/// A paragraph, if `rows` have plans.
fn largest_workspace(rows: &[Row]) -> Option<String> {
    let sizes = rows.iter().filter_map(|row| Some((row.plan.as_ref()?.workspace_bytes, row)));
    let (bytes, Row { case, shape, .. }) = sizes.max_by_key(|&(bytes, _)| bytes)?;
    let mebibytes = bytes as f64 / f64::from(1 << 20);
    Some(format!("\nevt's largest workspace is {mebibytes:.1} MiB, for {case} at {shape}.\n"))
}

/// The whole report.
pub fn markdown(rows: &[Row]) -> String {
    let mut text = format!(
        "# Benchmark results\n\n{}.\n\nA ratio is the peer's time over evt's, so above 1 evt is \
         faster; losses are in bold. Each peer has\nits best configuration and evt its default. A \
         time is the median of the rounds, ± half the distance\nbetween their quartiles.\n\n{}",
        summary::setups(rows),
        overview(rows)
    );
    text.extend(largest_workspace(rows));
    for (case, rows) in summary::by_case(rows) {
        text += &format!("\n## {case}\n\n{}", details(&rows));
        let omissions = rows.iter().flat_map(|row| {
            row.omitted.iter().map(|x| format!("- {} at {}: {}\n", x.who, row.shape, x.reason))
        });
        let omissions: String = omissions.collect();
        if !omissions.is_empty() {
            text += &format!("\nNot timed:\n\n{omissions}");
        }
    }
    text
}
