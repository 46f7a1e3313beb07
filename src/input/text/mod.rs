//! The text of tracefs, `trace-cmd report` and `perf script`.

mod encoding;
mod fields;
mod line;
mod parser;

use super::Input;
use super::bytes::Bytes;
use super::foreign::Foreign;
use super::funnel::{Funnel, Producer};
use crate::error::Result;
use crate::model::Source;
use encoding::{Lines, utf16_order};
use parser::{Parser, WAITING_EVENTS};

const LINES_AT_A_TIME: usize = 1024;

pub fn recognises(start: &[u8]) -> bool {
    !start.is_empty() && (!start.contains(&0) || utf16_order(start).is_some())
}

pub fn open(bytes: Bytes, input: &Input) -> Result<Box<dyn Source>> {
    let utf16 = utf16_order(&bytes.start);
    let mut text = Text { lines: Lines::new(bytes.stream(), utf16), line: String::new(), parser: Parser::default() };
    let mut funnel = Funnel::default();
    funnel.resolver = input.supplements.resolver(&Default::default())?.unwrap_or_default();
    // The first events tell what the header of a binary file would.
    while !text.parser.is_full() && text.lines.read(&mut text.line)? {
        text.parser.line(&text.line, text.lines.number, &mut funnel);
    }
    let machine = text.parser.describe(&input.supplements, &mut funnel);
    Foreign::boxed(machine, text, funnel)
}

struct Text {
    lines: Lines,
    line: String,
    parser: Parser,
}

impl Producer for Text {
    fn advance(&mut self, funnel: &mut Funnel) -> Result<Option<u64>> {
        let parser = &mut self.parser;
        for _ in 0..LINES_AT_A_TIME {
            if !self.lines.read(&mut self.line)? {
                parser.pass_on(0, funnel);
                return parser.close(funnel).map(|()| None);
            }
            parser.line(&self.line, self.lines.number, funnel);
        }
        parser.pass_on(WAITING_EVENTS, funnel);
        Ok(Some(u64::MAX))
    }
}
