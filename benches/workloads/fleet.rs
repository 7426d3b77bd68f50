//! Handlers, shards and many workers. The embedded workers are in this process, apart from the server.

use std::sync::mpsc::channel;
use std::time::Instant;

use crate::embedded::Embedded;
use crate::site::Site;
use crate::{Figure, cpu_seconds, scheduling, serve};

/// 2,000 jobs released at once, timed from the first call to the last.
pub fn noop() -> Vec<Figure> {
    let site = scheduling::site((0..2000).map(|_| "after = 'root'\nhandler = 'noop'".into()));
    let (_server, (called, calls)) = (site.server("--slots 1"), channel());
    let _worker = Embedded::start(&site, "w", 16, |worker| {
        worker.handler("noop", move |_| std::future::ready(called.send(Instant::now()).map_err(Into::into)))
    });
    site.ok("run root --downstream");
    let calls: Vec<Instant> = calls.iter().take(2000).collect();
    vec![("handlers, 16 at a time", 1999.0 / (calls[1999] - calls[0]).as_secs_f64(), "tasks/s")]
}

pub fn shards() -> Vec<Figure> {
    let site = scheduling::site(["shards = 10000".into()].into_iter());
    let _daemons = scheduling::start(&site);
    site.ok("run j0");
    vec![("commands, 16 at a time", 1.0 / scheduling::seconds_a_task(&site, 10_000), "tasks/s")]
}

/// The server's CPU for each of 50,000 runs, ten at a time, so that only the size of the fleet differs.
pub fn workers<const ON_POSTGRES: bool>() -> Vec<Figure> {
    _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        rustix::process::Rlimit { current: limit.maximum, ..limit }
    });
    let cost = |count: u32| {
        let site = Site::new("[jobs.a]\nevery = '1m'\nhandler = 'noop'");
        let (server, _postgres) = serve(&site, ON_POSTGRES, "--slots 0");
        let start = |n| Embedded::start(&site, &format!("w{n}"), 16, |worker| worker.handler("noop", async |_| Ok(())));
        let _workers: Vec<Embedded> = (0..count).map(start).collect();
        site.until("the workers", || site.metric("horae_workers") == f64::from(count));
        let before = cpu_seconds(&server);
        site.ok("backfill a --from 2020-01-01 --to 2020-02-04T17:19 --parallel 10 --wait");
        1e6 * (cpu_seconds(&server) - before) / 50_000.0
    };
    vec![("the server's CPU a run, with 10 workers", cost(10), "µs"), ("and with 1,000", cost(1000), "µs")]
}
