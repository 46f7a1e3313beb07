//! `--time A,B`: the events outside are dropped before pairing.

use crate::error::Result;
use crate::model::{Event, Recording};
use crate::units::{SECOND, parse_decimal, seconds};
use std::str::FromStr;

/// Both ends are included.
#[derive(Debug, Clone, Default)]
pub struct Window {
    from: Option<u64>,
    to: Option<u64>,
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Window, String> {
        let (from, to) = text.split_once(',').unwrap_or((text, ""));
        let bound = |text: &str| match text.trim() {
            "" => Ok(None),
            text => parse_decimal(text, SECOND).map(Some).ok_or("expected START,END in seconds; either may be empty"),
        };
        match (bound(from)?, bound(to)?) {
            (Some(from), Some(to)) if from > to => Err("the window ends before it starts".to_owned()),
            (from, to) => Ok(Window { from, to }),
        }
    }
}

impl Window {
    fn bounds(&self, _recording: &Recording) -> (u64, u64) {
        (self.from.unwrap_or(0), self.to.unwrap_or(u64::MAX))
    }

    pub fn cut<'a>(&self, events: &'a [Event], recording: &Recording) -> &'a [Event] {
        let (from, to) = self.bounds(recording);
        let events = &events[events.partition_point(|event| event.time < from)..];
        &events[..events.partition_point(|event| event.time <= to)]
    }

    /// Once all has been read: says so if the window missed the recording.
    pub fn check(&self, recording: &mut Recording) -> Result<()> {
        let (from, to) = self.bounds(recording);
        if from > recording.end() || to < recording.start() {
            let (start, end) = (seconds(recording.start()), seconds(recording.end()));
            recording.warn(format!("--time selects nothing: the recording runs from {start} to {end}."));
        }
        Ok(())
    }
}
