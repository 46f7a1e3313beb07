//! `kmem stat`.

use super::output::OutputArguments;
use super::source::{QueryArguments, SourceArguments};
use crate::analysis::Moment;
use crate::error::{Error, Result};
use crate::key::Key;
use crate::model::Layer;
use crate::render::Format;
use crate::view::stat::{self, Grouping, Request, SortKey, TableRequest};
use clap::{ArgAction, ArgMatches, ValueEnum};

/// A table for `--by` stops here unless `-l` says otherwise, so that its top stays on the screen.
const DEFAULT_ROWS: usize = 25;

/// Report totals, orders and migrate types, and who allocated what
///
/// With a command after --, or with --duration, kmem records first and then reports.
#[derive(clap::Args)]
#[command(after_long_help = super::manual::STAT)]
pub struct Arguments {
    /// Report on the page allocator
    #[arg(long, action = ArgAction::Append, num_args = 0, default_missing_value = "true")]
    page: Vec<bool>,

    /// Count only what is still allocated at the end
    #[arg(long)]
    live: bool,

    /// Add a table by caller, order, migrate type and flags, in perf kmem's layout
    #[arg(long, action = ArgAction::Append, num_args = 0, default_missing_value = "true")]
    caller: Vec<bool>,

    /// Add a table by page frame, in perf kmem's layout
    #[arg(long, action = ArgAction::Append, num_args = 0, default_missing_value = "true")]
    alloc: Vec<bool>,

    /// Add a table grouped by these keys
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    by: Vec<Key>,

    /// Sort by these, largest first: bytes, hit, or one of the table's keys
    ///
    /// With both --caller and --alloc, it applies to the one that came last before it.
    #[arg(short, long, value_name = "KEY,...", action = ArgAction::Append)]
    sort: Vec<String>,

    /// Show at most N rows, or all with -1
    ///
    /// By default a table for --by shows 25 rows, and all else shows every row. With both --caller
    /// and --alloc, it applies to the one that came last before it.
    #[arg(short, long, value_name = "N", action = ArgAction::Append, allow_negative_numbers = true, value_parser = parse_rows)]
    line: Vec<usize>,

    /// Make the summary's seven lines the CSV table
    #[arg(long)]
    summary: bool,

    #[command(flatten)]
    source: SourceArguments,

    #[command(flatten)]
    query: QueryArguments,

    #[command(flatten)]
    output: OutputArguments,
}

pub fn run(arguments: Arguments, matches: &ArgMatches) -> Result<u8> {
    let request = Request {
        query: arguments.query.query(),
        moment: if arguments.live { Moment::Live } else { Moment::Total },
        tables: arguments.tables(matches)?,
        summary_first: arguments.summary,
    };
    let output = &arguments.output;
    if output.format == Format::Csv && request.tables.len() > 1 {
        return Err(Error::usage("a CSV holds one table").hint("Ask for --alloc on its own, or use --format json."));
    }
    arguments.source.with_input(&output.target(), output.takes_stdout(), |input| {
        output.deliver(&stat::report(&mut *input.open()?.source, &request)?).map(|()| 0)
    })
}

pub fn parse_rows(text: &str) -> Result<usize, &'static str> {
    if text == "-1" { Ok(usize::MAX) } else { text.parse().map_err(|_| "expected a number of rows, or -1 for all") }
}

fn positions(matches: &ArgMatches, option: &str) -> Vec<usize> {
    matches.indices_of(option).into_iter().flatten().collect()
}

/// Where `option` last stood before `position`.
fn last_before(matches: &ArgMatches, options: &[&str], position: usize) -> Option<usize> {
    options.iter().flat_map(|option| positions(matches, option)).filter(|&at| at < position).max()
}

impl Arguments {
    /// The table by address, if any, comes first.
    fn tables(&self, matches: &ArgMatches) -> Result<Vec<TableRequest>> {
        let mut keys = if self.caller.is_empty() { Vec::new() } else { Grouping::Callers.keys(Layer::Page) };
        self.by.iter().for_each(|key| keys.extend((!keys.contains(key)).then_some(*key)));
        let groupings = [
            (!self.alloc.is_empty()).then_some(Grouping::Addresses),
            if self.by.is_empty() {
                (!keys.is_empty()).then_some(Grouping::Callers)
            } else {
                Some(Grouping::Keys(keys))
            },
        ];
        let table = |grouping: Grouping| TableRequest {
            limit: (matches!(grouping, Grouping::Keys(_)) && self.output.format == Format::Table)
                .then_some(DEFAULT_ROWS),
            sort: Default::default(),
            grouping,
        };
        let mut tables: Vec<TableRequest> = groupings.into_iter().flatten().map(table).collect();
        let Some(last) = tables.len().checked_sub(1) else { return Ok(tables) };
        let table_at = |position| {
            let is_for_groups =
                last_before(matches, &["caller", "by"], position) > last_before(matches, &["alloc"], position);
            if is_for_groups { last } else { 0 }
        };
        for (&rows, position) in self.line.iter().zip(positions(matches, "line")) {
            tables[table_at(position)].limit = Some(rows);
        }
        for (list, position) in self.sort.iter().zip(positions(matches, "sort")) {
            let table = &mut tables[table_at(position)];
            for name in list.split(',') {
                table.sort[Layer::Page as usize].push(sort_key(name, &table.grouping)?);
            }
        }
        Ok(tables)
    }
}

fn sort_key(name: &str, grouping: &Grouping) -> Result<SortKey> {
    let keys = grouping.keys(Layer::Page);
    let key = match name {
        "bytes" => return Ok(SortKey::Bytes),
        "hit" | "hits" | "count" => return Ok(SortKey::Count),
        "page" | "pfn" => return Ok(SortKey::Key(Key::Address)),
        "callsite" => Some(Key::Caller),
        _ => Key::from_str(name, false).ok(),
    };
    key.filter(|key| keys.contains(key)).map(SortKey::Key).ok_or_else(|| {
        let names: Vec<&str> = keys.iter().map(|key| key.column(Layer::Page).key).collect();
        Error::usage(format!("cannot sort by `{name}`"))
            .hint(format!("This table sorts by bytes, hit, {}.", names.join(", ")))
    })
}
