//! Tests of the suite's arithmetic and reports, which need no GPU.

#![allow(dead_code, reason = "the rest of these modules serves the benchmark")]

mod chart;
mod element;
mod record;
mod shapes;
mod summary;
mod table;

use element::Element;
use record::{Entry, Planned, Row, Time};

/// A row where we take 100 µs, and the peer's configurations take `peer_micros`.
fn row(shape: &str, peer_micros: &[f64]) -> Row {
    let mut row = Row::new("case", shape.parse().unwrap(), "card".into());
    row.ours = Some(Time::of(vec![100.0]));
    for &micros in peer_micros {
        row.offer(
            "peer",
            Entry { variant: String::new(), time: Time::of(vec![micros]), plan: None },
        );
    }
    row
}

#[test]
fn e4m3_has_the_values_of_the_standard() {
    let value = |code: u8| Element::E4m3.decode(&[code], 0);
    let expected = [1.0 / 512.0, 1.0 / 64.0, 1.0, 448.0, -1.125];
    assert_eq!([0x01, 0x08, 0x38, 0x7e, 0xb9].map(value), expected);
    assert!(value(0x7f).is_nan() && value(0xff).is_nan());
}

#[test]
fn e4m3_rounds_to_nearest_and_saturates() {
    let mut codes = Vec::new();
    for value in [0.0, 1.06, 1.07, -1.0, 1e9] {
        Element::E4m3.encode(value, &mut codes);
    }
    assert_eq!(codes, [0x00, 0x38, 0x39, 0xb8, 0x7e]);
}

#[test]
fn one_slow_round_moves_neither_median_nor_spread() {
    let time = Time::of(vec![11.0, 500.0, 9.0, 10.0, 8.0]);
    assert_eq!((time.median_us, time.spread), (10.0, 0.2));
}

#[test]
fn a_peer_is_credited_with_its_fastest_configuration() {
    assert_eq!(row("1x1x1", &[300.0, 150.0, 200.0]).ratio("peer"), Some(1.5));
}

#[test]
fn reports_show_losses_and_missing_shapes() {
    let rows = [row("1x1x1", &[800.0]), row("2x2x2", &[50.0]), row("3x3x3", &[])];
    let markdown = table::markdown(&rows);
    let overview = markdown.lines().find(|line| line.contains("2 of 3")).unwrap();
    let cells: Vec<_> = overview.trim_matches('|').split('|').map(str::trim).collect();
    assert_eq!(cells, ["case", "peer", "2 of 3", "2.000", "0.500", "2x2x2", "1"]);
    assert!(markdown.contains("**0.500**"));
    assert!(chart::svg(&rows).contains("<title>2x2x2: 0.500</title>"));
}

#[test]
fn a_report_names_the_largest_workspace() {
    let planned = |shape, workspace_bytes| {
        let (config, description, model_cycles) = Default::default();
        let plan = Some(Planned { config, description, workspace_bytes, model_cycles });
        Row { plan, ..row(shape, &[100.0]) }
    };
    let markdown = table::markdown(&[planned("1x1x1", 3 << 19), planned("2x2x2", 64)]);
    assert!(markdown.contains("workspace is 1.5 MiB, for case at 1x1x1."));
    assert!(!table::markdown(&[row("1x1x1", &[100.0])]).contains("workspace"));
}

#[test]
fn another_programs_rows_may_have_shapes_of_their_own() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("grouped.json");
    let row = |shape| {
        serde_json::json!({
            "case": "grouped", "shape": shape, "setup": "card",
            "ours": { "median_us": 1000.0, "spread": 0.0 },
            "peers": { "torch": { "variant": "", "median_us": 1250.0, "spread": 0.0 } },
        })
    };
    let rows = ["8x2048x4096x7168", "8x2048x4096x7168 uneven"].map(row);
    std::fs::write(&path, serde_json::to_vec(&rows).unwrap()).unwrap();
    let markdown = table::markdown(&record::load(&[path]).unwrap());
    let line = markdown.lines().find(|line| line.starts_with("| 8x2048x4096x7168 uneven")).unwrap();
    assert!(line.contains(" 962 ") && line.contains("1.250"), "{line}");
    assert!(markdown.contains("2 of 2"));
}

#[test]
fn later_files_override_earlier_ones() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["old.json", "new.json"].map(|name| folder.path().join(name));
    let runs = [vec![row("1x1x1", &[50.0]), row("2x2x2", &[75.0])], vec![row("1x1x1", &[200.0])]];
    for (path, rows) in paths.iter().zip(runs) {
        std::fs::write(path, record::to_json(&rows).unwrap()).unwrap();
    }
    let rows = record::load(&paths).unwrap();
    assert_eq!(rows.iter().map(|row| row.ratio("peer").unwrap()).collect::<Vec<_>>(), [2.0, 0.75]);
}
