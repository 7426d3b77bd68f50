//! The journal: one thread that commits whole turns, and only then lets their outputs go.
//!
//! Turns that queue behind the commit in flight share the next one. A failed commit ends the term.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, anyhow};
use tokio::sync::{mpsc, oneshot};

use super::Shared;
use super::release::{Release, commit};
use crate::model::{History, Query, Record};
use crate::store::{Footprint, Store};

/// With this many turns waiting for the disk, the dispatcher waits too. More would put a result far behind a flood of ticks.
const WAITING_TURNS: usize = 4;
/// No further turn joins a commit that has this many records.
const RECORDS_A_COMMIT: usize = 4096;

type Entry = (Vec<Record>, Vec<Release>);

pub struct Journal {
    turns: mpsc::Sender<Entry>,
    /// Of the entries that the store may lack, oldest first.
    unsettled: VecDeque<Footprint>,
    /// How many of those it has been given since this was last taken.
    committed: Arc<AtomicUsize>,
}

impl Journal {
    pub fn start(shared: Arc<Shared>) -> Result<Self> {
        let (turns, mut queue) = mpsc::channel::<Entry>(WAITING_TURNS);
        let (runtime, committed) = (tokio::runtime::Handle::current(), Arc::<AtomicUsize>::default());
        let count = committed.clone();
        std::thread::Builder::new().name("journal".into()).spawn(move || {
            let _runtime = runtime.enter();
            while let Some((mut records, mut releases)) = queue.blocking_recv() {
                let mut entries = 1;
                while records.len() < RECORDS_A_COMMIT
                    && let Ok(turn) = queue.try_recv()
                {
                    records.extend(turn.0);
                    releases.extend(turn.1);
                    entries += 1;
                }
                if let Err(error) = commit(&shared, records, releases) {
                    return shared.term.end(error.context("cannot write to the store"));
                }
                count.fetch_add(entries, Ordering::Release);
            }
        })?;
        Ok(Self { turns, unsettled: VecDeque::new(), committed })
    }

    pub async fn append(&mut self, records: Vec<Record>, releases: Vec<Release>) -> Result<()> {
        if records.is_empty() && releases.is_empty() {
            return Ok(());
        }
        self.catch_up();
        self.unsettled.push_back(Footprint::of(&records));
        self.turns.send((records, releases)).await.map_err(|_| anyhow!("the journal has stopped"))
    }

    fn catch_up(&mut self) {
        self.unsettled.drain(..self.committed.swap(0, Ordering::Acquire));
    }

    pub fn is_idle(&mut self) -> bool {
        self.catch_up();
        self.unsettled.is_empty()
    }

    /// Returns once the store has every turn that was appended.
    pub async fn settled(&mut self) -> Result<()> {
        if !self.is_idle() {
            let (done, wait) = oneshot::channel();
            self.append(Vec::new(), vec![Release::Settled(done)]).await?;
            wait.await?;
            self.unsettled.iter_mut().for_each(|footprint| *footprint = Footprint::default());
        }
        Ok(())
    }

    /// What the store says once it has every turn that was appended. It waits only for those that bear on it.
    pub async fn look_up(&mut self, store: &Store, query: &Query) -> Result<History> {
        self.catch_up();
        let stands = |answer: &History| !self.unsettled.iter().any(|turn| turn.bears_on(query, answer));
        // Only a limit can make a read stop short of what they change.
        if (query.limit < usize::MAX || stands(&History::default()))
            && let Some(answer) = Some(store.glance(query)?).filter(stands)
        {
            return Ok(answer);
        }
        self.settled().await?;
        store.glance(query)
    }
}
