//! A job's queued and running runs, held against its `concurrency`.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::lanes::{Lane, Rota};
use crate::model::{Empty, Slot};

#[derive(Default)]
pub struct Line {
    /// Behind the job's own limit.
    backlog: BTreeSet<(Lane, Slot)>,
    /// In the master's queue, or running.
    active: BTreeMap<Slot, Lane>,
    /// The sizes of those two, by lane.
    behind: [u32; 4],
    ahead: [u32; 4],
    rota: Rota,
}

impl Empty for Line {
    const EMPTY: &Self =
        &Self { backlog: BTreeSet::new(), active: BTreeMap::new(), behind: [0; 4], ahead: [0; 4], rota: Rota::NEW };
}

impl Line {
    pub fn join(&mut self, slot: Slot, lane: Lane) {
        self.behind[lane as usize] += u32::from(self.backlog.insert((lane, slot)));
    }

    pub fn activate(&mut self, slot: Slot, lane: Lane) {
        self.ahead[lane as usize] += u32::from(self.active.insert(slot, lane).is_none());
    }

    /// Returns whether it was active.
    pub fn leave(&mut self, slot: Slot, lane: Lane) -> bool {
        self.behind[lane as usize] -= u32::from(self.backlog.remove(&(lane, slot)));
        self.active.remove(&slot).inspect(|lane| self.ahead[*lane as usize] -= 1).is_some()
    }

    pub fn is_active(&self, slot: Slot) -> bool {
        self.active.contains_key(&slot)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.active.keys().copied().chain(self.backlog.iter().map(|(_, slot)| *slot))
    }

    pub fn len(&self, lane: Lane) -> usize {
        (self.behind[lane as usize] + self.ahead[lane as usize]) as usize
    }

    /// The runs that a tick can overlap with. It queues behind a backfill or a debug run instead.
    pub fn rivals(&self) -> usize {
        self.len(Lane::Live) + self.len(Lane::AdHoc)
    }

    /// Makes the next run active, if there is room. `parallel` is the limit for backfills.
    pub fn advance(&mut self, concurrency: usize, parallel: usize) -> Option<Slot> {
        if self.backlog.is_empty() || self.active.len() >= concurrency.max(parallel) {
            return None;
        }
        let backfilling = self.ahead[Lane::Backfill as usize] as usize;
        let has_room = |lane| {
            if lane == Lane::Backfill { backfilling < parallel } else { self.active.len() - backfilling < concurrency }
        };
        let lane = self.rota.pick(|lane| self.behind[lane as usize] > 0 && has_room(lane))?;
        let (_, slot) = *self.backlog.range((lane, Slot::FIRST)..).next()?;
        self.leave(slot, lane);
        self.activate(slot, lane);
        Some(slot)
    }
}
