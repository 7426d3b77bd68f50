//! `[pools.NAME]` tables. A pool is one for the whole cluster, so any source's jobs may use it.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::graph::Fault;
use super::value::{Entry, Read};
use crate::model::{Job, Name, Pool};

pub fn read(table: Entry<'_>) -> Read<(Name, u32)> {
    let name = table.key.parse().map_err(|why: String| table.bad(why))?;
    let slots = |entry: Entry<'_>| entry.which(["slots"].into_iter()).and_then(|_| entry.number(0..=1_000_000));
    let slots: Vec<u32> = table.table()?.into_iter().map(slots).try_collect()?;
    let one = slots.into_iter().exactly_one().map_err(|_| table.bad(format!("pool `{name}` needs one `slots`")))?;
    Ok((name, one))
}

pub fn link(jobs: &[Arc<Job>], faults: &mut Vec<Fault>) -> BTreeMap<Name, u32> {
    let users = || jobs.iter().enumerate().filter_map(|(index, job)| Some((index, job.pool.as_ref()?)));
    // The jobs that are being read come first, and a clash is theirs to settle.
    let sizes: BTreeMap<&Name, (u32, usize)> = users()
        .rev()
        .filter_map(|(index, pool)| Some((&pool.name, (pool.slots?, index))))
        .unique_by(|(name, _)| *name)
        .collect();
    for (index, Pool { name, slots }) in users() {
        let (message, hint) = match sizes.get(name) {
            Some(&(size, other)) if slots.is_some_and(|slots| slots != size) => (
                format!("pool `{name}` is defined twice; keep one [pools.{name}] table"),
                Some((other, format!(" (it has {size} slots in {})", jobs[other].home()))),
            ),
            Some(_) => continue,
            None => (format!("there is no pool `{name}`; define it as [pools.{name}], with `slots`"), None),
        };
        faults.push(Fault { hint, ..Fault::new(index, "pool", message) });
    }
    sizes.into_iter().map(|(name, (slots, _))| (name.clone(), slots)).collect()
}
