//! Storage that hands out small numbers, and reuses them.

/// For what an observer remembers of each live allocation: the number is the ledger's stamp.
pub struct Slots<T> {
    items: Vec<Option<T>>,
    spare: Vec<u64>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Slots { items: Vec::new(), spare: Vec::new() }
    }
}

impl<T> Slots<T> {
    #[inline]
    pub fn insert(&mut self, item: T) -> u64 {
        let number = self.spare.pop().unwrap_or_else(|| {
            self.items.push(None);
            self.items.len() as u64 - 1
        });
        self.items[number as usize] = Some(item);
        number
    }

    #[inline]
    pub fn get(&mut self, number: u64) -> Option<&mut T> {
        self.items.get_mut(number as usize)?.as_mut()
    }

    #[inline]
    pub fn remove(&mut self, number: u64) -> Option<T> {
        self.items.get_mut(number as usize)?.take().inspect(|_| self.spare.push(number))
    }

    pub fn into_remaining(self) -> impl Iterator<Item = T> {
        self.items.into_iter().flatten()
    }
}
