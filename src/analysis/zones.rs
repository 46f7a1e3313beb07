//! Which zone a page frame lies in.

use crate::model::Zone;

/// From each of these frames on, the place of a zone in the machine's list.
pub struct ZoneMap(Vec<(u64, Option<u16>)>);

impl ZoneMap {
    /// Spans may overlap, and then the one that starts later is the better guess.
    pub fn new(zones: &[Zone]) -> ZoneMap {
        let end = |zone: &Zone| zone.start_pfn.saturating_add(zone.frames);
        let mut edges: Vec<u64> = zones.iter().flat_map(|zone| [zone.start_pfn, end(zone)]).collect();
        edges.sort_unstable();
        let mut waiting: Vec<(u16, &Zone)> = (0..=u16::MAX).zip(zones).collect();
        waiting.sort_by_key(|(_, zone)| std::cmp::Reverse(zone.start_pfn));
        let mut open = Vec::new();
        let zone_from = |edge: u64| {
            open.extend(std::iter::from_fn(|| waiting.pop_if(|(_, zone)| zone.start_pfn <= edge)));
            while open.pop_if(|(_, zone)| end(zone) <= edge).is_some() {}
            (edge, open.last().map(|(place, _)| *place))
        };
        ZoneMap(edges.into_iter().map(zone_from).collect())
    }

    pub fn find(&self, pfn: u64) -> Option<u16> {
        self.0[..self.0.partition_point(|(edge, _)| *edge <= pfn)].last()?.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_of_two_spans_wins() {
        let zone = |(start_pfn, frames)| Zone { node: 0, name: String::new(), start_pfn, frames };
        let map = ZoneMap::new(&[(20, 10), (10, 40), (60, 0), (70, u64::MAX)].map(zone));
        let found = [9, 10, 20, 29, 30, 50, 60, 1 << 60].map(|pfn| map.find(pfn));
        assert_eq!(found, [None, Some(1), Some(0), Some(0), Some(1), None, None, Some(3)]);
    }
}
