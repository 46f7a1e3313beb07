//! Numbers distinct values, in the order in which they appear.

use hashbrown::HashMap;
use std::hash::Hash;

pub struct Numbering<T> {
    numbers: HashMap<T, u32>,
    /// By number. A forgotten value stays here until its number is used again.
    pub values: Vec<T>,
    spare: Vec<u32>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Numbering { numbers: HashMap::new(), values: Vec::new(), spare: Vec::new() }
    }
}

impl<T: Hash + Eq + Clone> Numbering<T> {
    /// Also returns whether the value is new.
    #[inline]
    pub fn number(&mut self, value: T) -> (u32, bool) {
        let known = self.numbers.len();
        let number = *self.numbers.entry(value).or_insert_with_key(|value| {
            let number = self.spare.pop().unwrap_or(self.values.len() as u32);
            put(&mut self.values, number, value.clone());
            number
        });
        (number, self.numbers.len() > known)
    }

    pub fn in_use(&self) -> impl ExactSizeIterator<Item = u32> {
        self.numbers.values().copied()
    }

    /// Forgets the other values, and returns their numbers.
    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) -> &[u32] {
        let spare = self.spare.len();
        self.spare.extend(self.numbers.extract_if(|_, number| !keep(*number)).map(|(_, number)| number));
        &self.spare[spare..]
    }
}

/// Stores `value` under a number that is in use or the next one.
pub fn put<T>(values: &mut Vec<T>, number: u32, value: T) {
    match values.get_mut(number as usize) {
        Some(place) => *place = value,
        None => values.push(value),
    }
}
