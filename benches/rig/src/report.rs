//! Medians, targets and Markdown tables.

use std::fmt::{self, Display};

/// Measurements of one figure, in ascending order. They print as "median (least-most)".
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, sample: f64) {
        let place = self.0.partition_point(|&other| other < sample);
        self.0.insert(place, sample);
    }

    pub fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn max(&self) -> f64 {
        self.quantile(1.0)
    }

    /// The ratio of the medians.
    pub fn over(&self, other: &Self) -> f64 {
        self.median() / other.median()
    }
}

impl Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| figure(self.quantile(share)));
        if least == most {
            write!(f, "{median}")
        } else {
            write!(f, "{median} ({least}-{most})")
        }
    }
}

/// Three digits, or all of a whole number's.
pub fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub fn at_most(value: f64, limit: f64) -> String {
    verdict(value, value <= limit)
}

pub fn at_least(value: f64, limit: f64) -> String {
    verdict(value, value >= limit)
}

fn verdict(value: f64, met: bool) -> String {
    let word = if met { "met" } else { "**missed**" };
    format!("{}, {word}", figure(value))
}

pub fn heading(title: &str, method: &str) {
    println!("\n## {title}\n\n{method}");
}

/// Starts a table, whose lines come from [`row`].
pub fn table(corner: &str, columns: &[&str]) {
    println!("\n| {corner} | {} |", columns.join(" | "));
    println!("|---|{}", "---|".repeat(columns.len()));
}

pub fn row(name: impl Display, cells: impl IntoIterator<Item: Display>) {
    let cells: Vec<_> = cells.into_iter().map(|cell| cell.to_string()).collect();
    println!("| {name} | {} |", cells.join(" | "));
}
