//! Memory that is known to stay, and should not fail a gate.

use crate::error::{Error, Result};
use crate::model::Name;
use regex_lite::Regex;

#[derive(Debug, Default)]
pub struct Suppressions {
    functions: Vec<Regex>,
    modules: Vec<Regex>,
}

impl Suppressions {
    /// A line is a function's name, or `module:NAME`. `*` matches any text, and `#` starts a comment.
    pub fn parse(text: &str) -> Result<Suppressions> {
        let mut parsed = Suppressions::default();
        for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            let line = line.split('#').next().unwrap_or_default().trim();
            // LeakSanitizer's and heaptrack's files start each line with `leak:`.
            let (list, name) = match line.strip_prefix("module:") {
                Some(name) => (&mut parsed.modules, name.trim().replace('-', "_")),
                None => (&mut parsed.functions, line.trim_start_matches("leak:").trim().to_owned()),
            };
            let is_name = name.chars().all(|character| character.is_ascii_alphanumeric() || "_*[]".contains(character));
            let pattern =
                Regex::new(&format!("^{}$", regex_lite::escape(&name).replace(r"\*", ".*"))).ok().filter(|_| is_name);
            let pattern = pattern.ok_or_else(|| {
                Error::new(format!("line {}: `{line}` is not a name", index + 1))
                    .hint("Write one function, or module:NAME, on a line. * matches any text.")
            })?;
            list.extend((!name.is_empty()).then_some(pattern));
        }
        Ok(parsed)
    }

    pub fn covers(&self, stack: &[Name], module: &str) -> bool {
        self.modules.iter().any(|pattern| pattern.is_match(module))
            || self.functions.iter().any(|pattern| stack.iter().any(|name| pattern.is_match(name)))
    }
}
