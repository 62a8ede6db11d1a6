//! Deals ranks out to hosts.

use std::collections::HashMap;

use super::Host;
use crate::Result;

/// A list of hosts that fills in order, and starts again when every slot is taken.
pub(crate) struct Slots {
    hosts: Vec<Host>,
    /// Ranks given to each entry.
    given: Vec<u32>,
    current: usize,
    /// Ranks given to the current entry in this turn.
    turn: u32,
    /// Whether a turn is one rank, whatever the slots.
    in_turn: bool,
    /// Whether every slot has been found taken, so that the list need not be searched for a free one again.
    is_full: bool,
}

impl Slots {
    /// With `each`, every host has that many slots, however often it is listed.
    pub(crate) fn new(mut hosts: Vec<Host>, each: Option<u32>, in_turn: bool) -> Self {
        if each.is_some() || in_turn {
            hosts = merged(&hosts);
        }
        hosts.iter_mut().for_each(|host| host.slots = each.unwrap_or(host.slots));
        Self { given: vec![0; hosts.len()], hosts, current: 0, turn: 0, in_turn, is_full: false }
    }

    /// Each host once, with all its slots.
    pub(crate) fn hosts(&self) -> Vec<Host> {
        merged(&self.hosts)
    }

    pub(crate) fn total(&self) -> u32 {
        self.hosts.iter().fold(0, |total, host| total.saturating_add(host.slots))
    }

    /// The host of the next rank.
    pub(crate) fn take(&mut self) -> Result<&str> {
        // Slots that are still free go before any is shared.
        self.is_full = self.is_full || !self.advance(|host, given| given < host.slots);
        if self.is_full && !self.advance(|_, _| true) {
            return Err(format!("max_slots allows only {} ranks on these hosts", self.given.iter().sum::<u32>()));
        }
        self.turn += 1;
        self.given[self.current] += 1;
        Ok(&self.hosts[self.current].name)
    }

    /// Frees a slot of the host that a name `is_of`, for a rank that replaces a lost one.
    pub(crate) fn give_back(&mut self, is_of: impl Fn(&str) -> bool) {
        if let Some((_, given)) =
            self.hosts.iter().zip(&mut self.given).find(|(it, given)| **given > 0 && is_of(&it.name))
        {
            (*given, self.is_full) = (*given - 1, false);
        }
    }

    /// Gives no more ranks to that host.
    pub(crate) fn remove(&mut self, is_of: impl Fn(&str) -> bool) {
        self.hosts.iter_mut().filter(|host| is_of(&host.name)).for_each(|host| host.max_slots = Some(0));
    }

    /// Moves to the first entry that may take a rank now and is `wanted`, if there is one.
    fn advance(&mut self, wanted: impl Fn(&Host, u32) -> bool) -> bool {
        let found = (0..=self.hosts.len()).find(|&step| {
            let index = (self.current + step) % self.hosts.len();
            let (host, given) = (&self.hosts[index], self.given[index]);
            let has_turn = step > 0 || self.turn < if self.in_turn { 1 } else { host.slots };
            has_turn && host.max_slots.is_none_or(|max| given < max) && wanted(host, given)
        });
        if let Some(step @ 1..) = found {
            (self.current, self.turn) = ((self.current + step) % self.hosts.len(), 0);
        }
        found.is_some()
    }
}

fn merged(entries: &[Host]) -> Vec<Host> {
    let (mut hosts, mut places) = (Vec::new(), HashMap::new());
    for entry in entries {
        let place = *places.entry(entry.name.to_ascii_lowercase()).or_insert(hosts.len());
        match hosts.get_mut(place) {
            Some(Host { slots, max_slots, .. }) => {
                *slots = entry.slots.saturating_add(*slots);
                *max_slots = max_slots.zip(entry.max_slots).map(|(ours, more)| ours.saturating_add(more));
            }
            None => hosts.push(entry.clone()),
        }
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hosts::parse_list;

    fn deal(list: &str, each: Option<u32>, in_turn: bool, ranks: usize) -> Result<String> {
        let mut slots = Slots::new(parse_list(list)?, each, in_turn);
        (0..ranks).map(|_| slots.take().map(str::to_owned)).collect()
    }

    #[test]
    fn hosts_fill_in_order_and_start_again() {
        assert_eq!(deal("a:2,b", None, false, 7).unwrap(), "aabaaba");
        assert_eq!(deal("a,a,b:9", Some(2), false, 6).unwrap(), "aabbaa");
    }

    #[test]
    fn in_turn_fills_every_slot_before_sharing_one() {
        assert_eq!(deal("a,b:3", None, true, 6).unwrap(), "abbbab");
        assert_eq!(deal("a,a,b,b", None, true, 4).unwrap(), "abab");
    }

    #[test]
    fn a_replacement_takes_the_lost_ranks_slot_unless_the_host_is_lost() {
        let mut slots = Slots::new(parse_list("a,b,c").unwrap(), None, false);
        (0..3).for_each(|_| drop(slots.take()));
        slots.give_back(|host| host == "b");
        assert_eq!(slots.take(), Ok("b"));
        slots.remove(|host| host == "b");
        assert_eq!([(); 3].map(|()| slots.take().unwrap().to_owned()), ["c", "a", "c"]);
    }

    #[test]
    fn max_slots_is_a_limit() {
        assert_eq!(deal("a max_slots=1,b", None, false, 4).unwrap(), "abbb");
        assert!(deal("a slots=1 max_slots=2", None, false, 3).unwrap_err().contains("only 2 ranks"));
    }
}
