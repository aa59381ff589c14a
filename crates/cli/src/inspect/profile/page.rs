//! The report as one page of HTML and SVG, which runs no script and loads nothing.
//!
//! Where ranks are too many to tell apart, neighbours are drawn together as a *bin*.

use std::fmt::{Display, Formatter, Result};

use super::findings::findings;
use super::format::{JobProfile, RankProfile, seconds_in_mpi};
use super::tables::{FlowsOf, TRAFFIC, Table, headlines, tables};
use crate::inspect::units;
use crate::words::printable;

const MOST_BINS: usize = 64;
const ROWS_SHOWN: usize = 10;
/// A chart's plot, and the room for labels to its left and below it.
const WIDTH: f64 = 440.0;
const BARS_HEIGHT: f64 = 230.0;
const MAP_HEIGHT: f64 = 330.0;
const LEFT: f64 = 60.0;
const BELOW: f64 = 36.0;

pub struct HtmlPage<'a> {
    pub title: &'a str,
    pub job: &'a JobProfile,
}

impl Display for HtmlPage<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let (title, style) = (escape(self.title), include_str!("page.css"));
        writeln!(f, r#"<!doctype html><html lang="en"><meta charset="utf-8">"#)?;
        write!(f, r#"<meta name="viewport" content="width=device-width">"#)?;
        writeln!(f, "<title>{title}</title><style>{style}</style>")?;
        write!(f, "<h1>MPI profile: {title}</h1><ul>")?;
        findings(self.job).iter().try_for_each(|finding| writeln!(f, "<li>{}", escape(finding)))?;
        write!(f, "</ul><dl>")?;
        for (label, value) in headlines(self.job) {
            writeln!(f, "<div><dt>{label}<dd>{}</div>", escape(&value))?;
        }
        writeln!(f, "</dl><main>")?;
        self.time_by_rank(f)?;
        tables(self.job).try_for_each(|it| table(f, it))?;
        TRAFFIC.into_iter().try_for_each(|(name, flows)| self.heat_map(f, name, flows))?;
        self.sizes(f)?;
        writeln!(f, "</main></html>")
    }
}

impl HtmlPage<'_> {
    fn time_by_rank(&self, f: &mut Formatter) -> Result {
        let split = |bin: &[RankProfile]| {
            let mean = |of: fn(&RankProfile) -> f64| bin.iter().map(of).sum::<f64>() / bin.len() as f64;
            let (all, mpi) = (mean(|it| it.profile.seconds), mean(|it| seconds_in_mpi(&it.profile)));
            let waiting = mean(|it| it.profile.calls.iter().map(|call| call.waiting).sum());
            let [own, working, waiting] = [all - mpi, mpi - waiting, waiting].map(|time| time.max(0.0));
            [("computing", "computing", own), ("mpi", "at work in MPI", working), ("waiting", "waiting", waiting)]
        };
        let stacks: Vec<_> = self.bins().map(split).collect();
        let tallest = stacks.iter().map(|stack| stack.iter().map(|part| part.2).sum()).fold(1e-9, f64::max);
        let key = stacks[0].map(|(class, words, _)| format!(r#"<span class="{class}">■</span> {words}"#)).join(" ");
        begin_chart(f, "Time by rank", &(key + &self.binning("the mean of")), BARS_HEIGHT)?;
        let step = WIDTH / stacks.len() as f64;
        for (index, (stack, bin)) in stacks.iter().zip(self.bins()).enumerate() {
            let mut top = BARS_HEIGHT;
            for &(class, words, time) in stack {
                let height = BARS_HEIGHT * time / tallest;
                top -= height;
                let tip = format!("{}: {} {words}", name_bin(bin), units::seconds(time));
                bar(f, index, step, [top, height], class, &tip)?;
            }
        }
        label_amounts(f, tallest, units::seconds)?;
        self.label_ranks(f, BARS_HEIGHT, "rank")?;
        writeln!(f, "</svg></section>")
    }

    fn heat_map(&self, f: &mut Formatter, name: &str, flows: FlowsOf) -> Result {
        let (bins, size): (Vec<_>, _) = (self.bins().collect(), self.bin_size());
        let mut cells = vec![(0.0, 0.0); bins.len() * bins.len()];
        for (from, sender) in self.job.ranks.iter().enumerate() {
            for flow in flows(&sender.profile) {
                let Some(to) = self.job.receiver(sender, flow) else { continue };
                let (messages, bytes) = &mut cells[from / size * bins.len() + to / size];
                (*messages, *bytes) = (*messages + flow.messages as f64, *bytes + flow.bytes as f64);
            }
        }
        let used = || cells.iter().enumerate().filter(|(_, (messages, _))| *messages > 0.0);
        let Some(most) = used().map(|(_, cell)| cell.1).reduce(f64::max) else { return Ok(()) };
        let swatch =
            |share: f64| format!(r#"<span style="color:{}">■</span> {}"#, heat(share), units::bytes(share * most));
        let key = [0.01, 0.25, 1.0].map(swatch).join(" ");
        begin_chart(f, &format!("{name}: who sends to whom"), &(key + &self.binning("the sum of")), MAP_HEIGHT)?;
        rectangle(f, [0.0, 0.0, WIDTH, MAP_HEIGHT], r#"class="ground""#, "nothing")?;
        let (width, height) = (WIDTH / bins.len() as f64, MAP_HEIGHT / bins.len() as f64);
        for (index, &(messages, bytes)) in used() {
            let (from, to) = (index / bins.len(), index % bins.len());
            let (sender, receiver) = (name_bin(bins[from]), name_bin(bins[to]));
            let tip = format!("{sender} to {receiver}: {} in {} messages", units::bytes(bytes), units::count(messages));
            let paint = format!(r#"class="cell" fill="{}""#, heat(bytes / most.max(1.0)));
            rectangle(f, [width * to as f64, height * from as f64, width, height], &paint, &tip)?;
        }
        for (place, label) in self.rank_ticks() {
            text(f, [-6.0, place * MAP_HEIGHT + 4.0], "end", &label)?;
        }
        let middle = -MAP_HEIGHT / 2.0;
        writeln!(f, r#"<text transform="rotate(-90)" x="{middle}" y="-46" text-anchor="middle">sender</text>"#)?;
        self.label_ranks(f, MAP_HEIGHT, "receiver")?;
        writeln!(f, "</svg></section>")
    }

    fn sizes(&self, f: &mut Formatter) -> Result {
        let all = || self.job.ranks.iter().map(|rank| &rank.profile.sizes);
        let total = |digits: usize| all().filter_map(|sizes| sizes.get(digits)).map(|&count| count as f64).sum::<f64>();
        let classes = 0..all().map(Vec::len).max().unwrap_or(0);
        let counts: Vec<_> = classes.map(|digits| (digits, total(digits))).skip_while(|class| class.1 == 0.0).collect();
        let Some(most) = counts.iter().map(|class| class.1).reduce(f64::max) else { return Ok(()) };
        begin_chart(f, "Message sizes", "Point-to-point messages, from each size up to its double", BARS_HEIGHT)?;
        let step = WIDTH / counts.len() as f64;
        for (index, &(digits, count)) in counts.iter().enumerate() {
            let (size, height) = (units::bytes(2_f64.powi(digits as i32 - 1).floor()), BARS_HEIGHT * count / most);
            let (place, tip) = (step * index as f64, format!("from {size}: {} messages", units::count(count)));
            bar(f, index, step, [BARS_HEIGHT - height, height], "computing", &tip)?;
            if index % counts.len().div_ceil(8) == 0 {
                text(f, [place + step / 2.0, BARS_HEIGHT + 14.0], "middle", &size)?;
            }
        }
        label_amounts(f, most, units::count)?;
        writeln!(f, "</svg></section>")
    }

    fn label_ranks(&self, f: &mut Formatter, height: f64, caption: &str) -> Result {
        self.rank_ticks().try_for_each(|(place, label)| text(f, [place * WIDTH, height + 14.0], "middle", &label))?;
        text(f, [WIDTH / 2.0, height + 30.0], "middle", caption)
    }

    /// Up to eight, each with its place along an axis of length 1.
    fn rank_ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let count = self.bins().len();
        let ticks = self.bins().enumerate().step_by(count.div_ceil(8));
        ticks.map(move |(index, bin)| ((index as f64 + 0.5) / count as f64, bin[0].label()))
    }

    fn binning(&self, how: &str) -> String {
        if self.bin_size() > 1 { format!(" — each {how} {} ranks", self.bin_size()) } else { String::new() }
    }

    fn bins(&self) -> std::slice::Chunks<'_, RankProfile> {
        self.job.ranks.chunks(self.bin_size())
    }

    fn bin_size(&self) -> usize {
        self.job.ranks.len().div_ceil(MOST_BINS)
    }
}

fn table(f: &mut Formatter, Table { title, columns, rows }: Table) -> Result {
    let class = if columns.contains(&"Place") { r#" class="with-places""# } else { "" };
    writeln!(f, "<section{class}><h2>{title}</h2><table><tr><th>{}", columns.join("<th>"))?;
    for row in rows.iter().take(ROWS_SHOWN) {
        writeln!(f, "<tr><td>{}", Vec::from_iter(row.iter().map(|cell| escape(cell))).join("<td>"))?;
    }
    writeln!(f, "</table></section>")
}

/// The key is HTML.
fn begin_chart(f: &mut Formatter, heading: &str, key: &str, height: f64) -> Result {
    let view = format!("-{LEFT} -8 {} {}", LEFT + WIDTH + 12.0, height + BELOW + 8.0);
    writeln!(f, r#"<section><h2>{heading}</h2><p>{key}</p><svg viewBox="{view}" role="img" aria-label="{heading}">"#)
}

fn label_amounts(f: &mut Formatter, most: f64, show: fn(f64) -> String) -> Result {
    let labels = [(BARS_HEIGHT, "0".into()), (BARS_HEIGHT / 2.0, show(most / 2.0)), (0.0, show(most))];
    labels.iter().try_for_each(|(y, label)| text(f, [-6.0, y + 4.0], "end", label))
}

/// `step` is the distance between neighbouring bars.
fn bar(f: &mut Formatter, index: usize, step: f64, [top, height]: [f64; 2], class: &str, tip: &str) -> Result {
    rectangle(f, [step * (index as f64 + 0.08), top, step * 0.84, height], &format!(r#"class="{class}""#), tip)
}

fn rectangle(f: &mut Formatter, [x, y, width, height]: [f64; 4], paint: &str, tip: &str) -> Result {
    let place = format!(r#"x="{x:.2}" y="{y:.2}" width="{width:.2}" height="{height:.2}""#);
    writeln!(f, "<rect {place} {paint}><title>{}</title></rect>", escape(tip))
}

fn text(f: &mut Formatter, [x, y]: [f64; 2], anchor: &str, words: &str) -> Result {
    writeln!(f, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(words))
}

/// The square root keeps light traffic visible beside heavy.
fn heat(share: f64) -> String {
    let depth = share.sqrt();
    format!("hsl({:.0} 70% {:.0}%)", 190.0 + 35.0 * depth, 82.0 - 47.0 * depth)
}

fn name_bin(bin: &[RankProfile]) -> String {
    match bin {
        [first, .., last] => format!("ranks {}-{}", first.label(), last.label()),
        _ => format!("rank {} on {}", bin[0].label(), bin[0].host),
    }
}

/// For the content of an element.
fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
