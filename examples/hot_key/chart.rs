//! The run as an SVG: a row for each contender, with the origin's load and the callers' latency.

use crate::contenders::Contender;
use crate::events::{COLD_START_ENDS, Event, History, Phase};
use crate::{CALLS_PER_SECOND, LOAD_TIME, RUN_SECONDS};

const WIDTH: f64 = 860.0;
const TOP: f64 = 98.0;
const ROW_HEIGHT: f64 = 92.0;
const PLOT_HEIGHT: f64 = 52.0;
const PLOT_WIDTH: f64 = 310.0;

/// The picture brings its own background, so it reads on any page, whichever scheme applies.
const STYLE: &str = "
svg { font: 12px system-ui, Helvetica, Arial, sans-serif }
.card { fill: #fff; stroke: #d1d9e0 }
text { fill: #59636e }
.title { fill: #1f2328; font-size: 14px; font-weight: 600 }
.end { text-anchor: end }
.middle { text-anchor: middle }
.cold { fill: #818b98; opacity: .12 }
.grid { stroke: #818b98; opacity: .35 }
.loads { fill: #d9480f }
.calls { stroke: #0969da; stroke-width: 3; stroke-linecap: round }
@media (prefers-color-scheme: dark) {
  .card { fill: #0d1117; stroke: #3d444d }
  text { fill: #9198a1 }
  .title { fill: #f0f6fc }
  .loads { fill: #ff8a4c }
  .calls { stroke: #4493f8 }
}
";

pub fn draw(scenario: &str, events: &[Event]) -> String {
    let height = TOP + ROW_HEIGHT * Contender::ALL.len() as f64 - 4.0;
    let (card_width, card_height) = (WIDTH - 1.0, height - 1.0);
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">"#
        ),
        "<title>Origin load and caller latency of a hot key, over time</title>".to_owned(),
        format!("<style>{STYLE}</style>"),
        format!(
            r#"<rect class="card" x=".5" y=".5" width="{card_width}" height="{card_height}" rx="6"/>"#
        ),
        text("", 20.0, 28.0, scenario),
    ];

    for (row, contender) in Contender::ALL.into_iter().enumerate() {
        let top = TOP + ROW_HEIGHT * row as f64;
        let load_time = LOAD_TIME.as_secs_f64();
        let origin = Plot::new(160.0, top, load_time * f64::from(CALLS_PER_SECOND), "");
        let latency = Plot::new(524.0, top, load_time, " s");
        if row == 0 {
            parts.push(origin.heading("Loads running at the origin"));
            parts.push(latency.heading("Latency of each call"));
        }
        if row == Contender::ALL.len() - 1 {
            parts.extend([origin.time_axis(), latency.time_axis()]);
        }
        for (line, words) in contender.name().split(' ').enumerate() {
            parts.push(text("title", 20.0, top + 30.0 + 17.0 * line as f64, words));
        }

        let history = History::of(contender, events);
        let summary = history.summary(Phase::Expiry);
        parts.extend([
            origin.frame(&format!("{} at once", summary.peak)),
            origin.area(&history.running),
            latency.frame(&format!("{} waited", summary.waited)),
            latency.dots(&history.calls),
        ]);
    }
    parts.join("\n") + "\n</svg>\n"
}

/// One panel. Its values run from zero at the bottom to `max` at the top.
struct Plot {
    left: f64,
    top: f64,
    max: f64,
    unit: &'static str,
}

impl Plot {
    fn new(left: f64, top: f64, max: f64, unit: &'static str) -> Self {
        Self {
            left,
            top,
            max,
            unit,
        }
    }

    fn x(&self, time: f64) -> f64 {
        self.left + PLOT_WIDTH * (time / f64::from(RUN_SECONDS)).min(1.0)
    }

    fn y(&self, value: f64) -> f64 {
        self.top + PLOT_HEIGHT * (1.0 - value / self.max)
    }

    fn heading(&self, title: &str) -> String {
        text("title", self.left, self.top - 32.0, title)
            + &text("", self.left, self.top - 7.0, "cold start")
    }

    fn time_axis(&self) -> String {
        let seconds = (0..=RUN_SECONDS).step_by(2).map(f64::from);
        let label = |time| {
            text(
                "middle",
                self.x(time),
                self.y(0.0) + 18.0,
                &format!("{time} s"),
            )
        };
        seconds.map(label).collect()
    }

    fn frame(&self, result: &str) -> String {
        let (left, top, bottom) = (self.left, self.top, self.y(0.0));
        let cold = self.x(COLD_START_ENDS) - left;
        let max = format!("{}{}", self.max, self.unit);
        [
            format!(r#"<path class="cold" d="M{left} {top}h{cold:.1}V{bottom}H{left}z"/>"#),
            format!(
                r#"<path class="grid" d="M{left} {top}h{PLOT_WIDTH}M{left} {bottom}h{PLOT_WIDTH}"/>"#
            ),
            text("end", left - 7.0, top + 4.0, &max),
            text("end", left - 7.0, bottom + 4.0, "0"),
            text("end", left + PLOT_WIDTH, top - 7.0, &format!("at expiry: {result}")),
        ]
        .concat()
    }

    fn area(&self, steps: &[(f64, u32)]) -> String {
        let bottom = self.y(0.0);
        let step = |&(time, count): &(f64, u32)| {
            // To scale, a single load would be too thin to see.
            let least = if count == 0 { 0.0 } else { 2.0 };
            let y = self.y(count.into()).min(bottom - least);
            format!("H{:.1}V{y:.1}", self.x(time))
        };
        let steps: String = steps.iter().map(step).collect();
        let left = self.left;
        format!(r#"<path class="loads" d="M{left} {bottom}{steps}V{bottom}z"/>"#)
    }

    fn dots(&self, points: &[(f64, f64)]) -> String {
        let dot = |&(time, value): &_| format!("M{:.1} {:.1}h0", self.x(time), self.y(value));
        let dots: String = points.iter().map(dot).collect();
        format!(r#"<path class="calls" d="{dots}"/>"#)
    }
}

fn text(class: &str, x: f64, y: f64, words: &str) -> String {
    format!(r#"<text class="{class}" x="{x:.0}" y="{y:.0}">{words}</text>"#)
}
