//! The page's tables, which a click on a heading sorts.

use crate::views::{
    groups,
    steps::{self, StepRow, StepTable},
    timeline,
    words::{self, Cell, clipped},
};
use maud::{Markup, html};
use tilerun::{Profile, Report};

/// Enough for every layer of a large model.
const MOST_STEPS: usize = 1000;
const MOST_GROUPS: usize = 100;
/// A table with more rows than this scrolls, so that the rest of the page stays within reach.
pub const SCREENFUL: usize = 20;
const MOST_VERTICES: usize = 500;
const MOST_SUPERSTEPS: usize = 20;

/// The sum of each op's steps, the costliest first, if some op has several.
pub fn ops(report: &Report) -> Markup {
    let mut groups = groups::by_op(report);
    let total = steps::total_seconds(report);
    if groups.len() == report.steps.len() || total == 0.0 {
        return html! {};
    }
    let seconds = |group: &[usize]| steps::group_seconds(group, report);
    groups.sort_by(|a, b| seconds(b).total_cmp(&seconds(a)));
    let row = |group: &Vec<usize>| {
        let members = || group.iter().map(|&step| &report.steps[step]);
        let density = members().map(|step| step.density).sum::<Option<f64>>().map(|sum| sum / group.len() as f64);
        let mut row = vec![
            Cell::text(words::op(&report.steps[group[0]].op, density)),
            Cell::count(group.len() as u64),
            Cell::share(seconds(group) / total),
            Cell::time(seconds(group)),
        ];
        let cycles = members().map(|step| Some(step.cycles?.total)).sum::<Option<u64>>();
        row.extend(cycles.map(Cell::count));
        row
    };
    let rows: Vec<_> = groups.iter().take(MOST_GROUPS).map(row).collect();
    section("Ops", &["op", "steps", "share", "time", "cycles"], &rows, groups.len())
}

/// Every step and, above them if they are many, the sums of like ones.
pub fn steps(report: &Report) -> Markup {
    let groups = groups::alike(report);
    let are_worth_showing = report.steps.len() > SCREENFUL && groups.len() < report.steps.len();
    let count = |row: &StepRow| Some(row.count).filter(|&count| count > 1 || row.number.is_some());
    html! {
        @if are_worth_showing {
            (step_section("groups", "Like steps", "×", count, &StepTable::new(report, groups, MOST_GROUPS)))
        }
        (step_section("steps", "Steps", "#", |row| row.number, &StepTable::new(report, groups::singles(report), MOST_STEPS)))
    }
}

/// The first column has the heading `lead`, and the number that `number` finds.
fn step_section(id: &str, title: &str, lead: &str, number: fn(&StepRow) -> Option<usize>, table: &StepTable) -> Markup {
    let row = |row: &StepRow| {
        html! {
            tr {
                td data-value=[number(row)] { @if let Some(number) = number(row) { (number) } }
                td.name { (row.name) .note { (row.method) } }
                @for figure in &row.figures { (cell(figure)) }
            }
        }
    };
    html! {
        @if !table.rows.is_empty() {
            section id=(id) {
                h2 { (title) }
                @if table.rows.len() > SCREENFUL {
                    p.filter {
                        input type="search" placeholder="Filter by name, op or plan" aria-label={ "Filter: " (title) };
                        output.note aria-live="polite" {}
                    }
                }
                .frame.scrolls[table.rows.len() > SCREENFUL] tabindex="0" role="group" aria-label=(title) {
                    table {
                        (head(&[&[lead, "step and plan"], table.headings].concat(), 1, |column| column != 1))
                        tbody { @for step in &table.rows { (row(step)) } }
                        tfoot { @for sum in &table.sums { (row(sum)) } }
                    }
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
                Cell::share(1.0 - balance),
            ]);
        }
        row
    });
    let headings = ["vertex", "instances", "cycles", "share", "cycles each", "workers idle"];
    section("Vertices", &headings, &rows.collect::<Vec<_>>(), report.vertices.len())
}

pub fn supersteps(profile: &Profile) -> Markup {
    let totals = timeline::totals(profile);
    let rows = totals.iter().take(MOST_SUPERSTEPS).map(|total| {
        let span = &total.sum;
        let cycles = total.sum.cycles;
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

/// The first column names the rows. Headings beyond the rows' length are left out.
pub fn section(title: &str, headings: &[&str], rows: &[Vec<Cell>], all: usize) -> Markup {
    html! {
        @if !rows.is_empty() {
            section id=(title.to_lowercase()) { h2 { (title) (costliest(rows.len(), all)) } (table(title, headings, rows)) }
        }
    }
}

/// As in [`section`].
pub fn table(title: &str, headings: &[&str], rows: &[Vec<Cell>]) -> Markup {
    let Some(first) = rows.first() else { return html! {} };
    html! {
        .frame tabindex="0" role="group" aria-label=(title) {
            table {
                (head(&headings[..first.len()], 0, |column| first[column].value.is_some()))
                tbody { @for row in rows { tr { td.name { (row[0].text) } @for item in &row[1..] { (cell(item)) } } } }
            }
        }
    }
}

/// The column of `names` stays in sight when a narrow screen scrolls the table sideways.
fn head(headings: &[&str], names: usize, is_figure: impl Fn(usize) -> bool) -> Markup {
    html! {
        thead {
            tr {
                @for (column, heading) in headings.iter().enumerate() {
                    th.figure[is_figure(column)].name[column == names] scope="col" { button { (heading) } }
                }
            }
        }
    }
}

fn cell(cell: &Cell) -> Markup {
    html! { td data-value=[cell.value] { (cell.text) } }
}
