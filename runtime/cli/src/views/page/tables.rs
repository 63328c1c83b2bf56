//! The page's tables, which a click on a heading sorts.

use crate::views::{
    steps::{StepRow, StepTable},
    timeline,
    words::{Cell, clipped},
};
use maud::{Markup, html};
use tilerun::{Profile, Report};

const MOST_STEPS: usize = 100;
const MOST_VERTICES: usize = 500;
const MOST_SUPERSTEPS: usize = 20;

pub fn steps(report: &Report) -> Markup {
    let StepTable { headings, rows, total } = StepTable::new(report, MOST_STEPS);
    let row = |row: &StepRow| {
        html! {
            tr {
                td data-value=(row.number.unwrap_or(report.steps.len())) {
                    @if let Some(number) = row.number { (number) }
                }
                td { (row.name) .note { (row.plan) } }
                @for figure in &row.figures { (cell(figure)) }
            }
        }
    };
    html! {
        @if !rows.is_empty() {
            section #steps {
                h2 { "Steps" }
                table {
                    (head(&[&["#", "step and plan"], headings].concat(), |column| column != 1))
                    tbody { @for step in &rows { (row(step)) } }
                    @if let Some(total) = &total { tfoot { (row(total)) } }
                }
            }
        }
    }
}

pub fn vertices(report: &Report) -> Markup {
    let all: f64 = report.vertices.iter().filter_map(|vertex| vertex.cycles).map(|cycles| cycles as f64).sum();
    let rows = report.vertices.iter().take(MOST_VERTICES).map(|vertex| {
        let mut row = vec![Cell::text(clipped(&vertex.name, 120)), Cell::count(vertex.count as u64)];
        if let Some((cycles, balance)) = vertex.cycles.zip(vertex.worker_balance) {
            let each = cycles / vertex.count.max(1) as u64;
            row.extend([
                Cell::count(cycles),
                Cell::share(cycles as f64 / all),
                Cell::count(each),
                Cell::share(balance),
            ]);
        }
        row
    });
    let headings = ["vertex", "instances", "cycles", "share", "cycles each", "worker balance"];
    section("Vertices", &headings, &rows.collect::<Vec<_>>(), report.vertices.len())
}

pub fn supersteps(profile: &Profile) -> Markup {
    let totals = timeline::totals(profile);
    let rows = totals.iter().take(MOST_SUPERSTEPS).map(|total| {
        let (span, cycles) = (&total.sum, total.sum.cycles);
        let runs = if span.superstep.is_some() { Cell::count(total.runs) } else { Cell::share(f64::NAN) };
        let mut row = vec![
            Cell::text(timeline::name(profile, span)),
            Cell::count(span.step as u64),
            runs,
            Cell::time(total.seconds),
        ];
        if profile.report.cycles.is_some() {
            row.extend([cycles.compute, cycles.exchange, cycles.sync].map(Cell::count));
            row.push(Cell::bytes(span.exchange_bytes));
        }
        row
    });
    let headings =
        ["superstep", "step", "runs", "time", "compute cycles", "exchange cycles", "sync cycles", "received"];
    section("Supersteps", &headings, &rows.collect::<Vec<_>>(), totals.len())
}

/// Says so if a list of `all` things was cut short.
pub fn costliest(shown: usize, all: usize) -> Markup {
    html! { @if shown < all { " " span.note { "the " (shown) " costliest of " (Cell::count(all as u64).text) } } }
}

/// Headings beyond the rows' length are left out.
fn section(title: &str, headings: &[&str], rows: &[Vec<Cell>], all: usize) -> Markup {
    html! {
        @if let Some(first) = rows.first() {
            section id=(title.to_lowercase()) {
                h2 { (title) (costliest(rows.len(), all)) }
                table {
                    (head(&headings[..first.len()], |column| first[column].value.is_some()))
                    tbody { @for row in rows { tr { @for item in row { (cell(item)) } } } }
                }
            }
        }
    }
}

fn head(headings: &[&str], is_figure: impl Fn(usize) -> bool) -> Markup {
    html! {
        thead {
            tr {
                @for (column, heading) in headings.iter().enumerate() {
                    th.figure[is_figure(column)] { button { (heading) } }
                }
            }
        }
    }
}

fn cell(cell: &Cell) -> Markup {
    html! { td data-value=[cell.value] { (cell.text) } }
}
