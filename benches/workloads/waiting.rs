//! Sensors, webhooks, and the wait for a new leader.

use std::thread::sleep;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::cluster::Cluster;
use crate::scale::{latest_start, noop_worker, write_jobs};
use crate::site::{Site, reach};
use crate::{Figure, ms, quantile};

pub fn sensors() -> Vec<Figure> {
    let site = Site::new("[jobs.root]\ncommand = 'true'\n[jobs.beat]\nevery = '1s'\ncommand = 'date +%s.%N >> stamps'");
    write_jobs(&site, "jobs", 5000, |_| "after = 'root'\npoll = '1m'\ncommand = 'echo not yet; false'".into());
    site.write("horae.toml", "metrics_jobs = 0");
    let _server = site.server("");
    site.ok("run root --downstream");
    let size_after = |round: u32| {
        while site.metric("horae_polls_total") < f64::from(5000 * round) {
            sleep(Duration::from_secs(1));
        }
        site.metric("horae_store_size_bytes") / 1e6
    };
    let [second, fourth, sixth] = [2, 4, 6].map(size_after);
    vec![
        ("the store after 2 rounds", second, "MB"),
        ("after 4", fourth, "MB"),
        ("after 6", sixth, "MB"),
        ("the latest start of a tick meanwhile", latest_start(&site), "ms"),
    ]
}

/// From 64 connections, each call with a key, while the runs are carried out.
pub fn webhooks() -> Vec<Figure> {
    const CALLS: usize = 100_000;
    let site = Site::new(
        "[jobs.a]\nparams.order = { required = true, pattern = '[0-9]+' }\nhandler = 'noop'\nconcurrency = 16",
    );
    let server = site.server("");
    let (_worker, token) = (noop_worker(&site), site.ok("token webhook shop --job a"));
    let (client, url) = (
        reqwest::Client::builder().no_proxy().build().unwrap(),
        format!("http://{}/api/v1/jobs/a/webhook", site.address),
    );
    let send = async |first: usize| {
        for order in (first..CALLS).step_by(64) {
            let call = client.post(&url).bearer_auth(token.trim()).header("Idempotency-Key", order);
            let answer = call.body(format!(r#"{{"params": {{"order": "{order}"}}}}"#)).send().await.unwrap();
            answer.error_for_status().unwrap().bytes().await.unwrap();
        }
    };
    let (runtime, start) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(), Instant::now());
    runtime.block_on(join_all((0..64).map(send)));
    vec![
        ("accepted", CALLS as f64 / start.elapsed().as_secs_f64(), "calls/s"),
        ("peak memory", server.peak_own_memory_mb() as f64, "MB"),
    ]
}

/// Needs PostgreSQL. From the signal until a job that was asked for has run, with the default lease.
pub fn failover() -> Vec<Figure> {
    let mut cluster = Cluster::new("[jobs.a]\ncommand = 'true'", 2, "--slots 0");
    cluster.site.write("horae.toml", "");
    (0..2).for_each(|server| cluster.restart(server, Signal::TERM));
    let _worker = cluster.site.joined("w", &cluster.all("worker"));
    let mut gap = |signal| {
        sleep(Duration::from_millis(1300));
        let leader = cluster.leader();
        let run = format!("run a --wait {}", reach(&cluster.site.address_of(1 - leader), "admin"));
        cluster.servers[leader].signal(signal);
        let took = ms(|| (cluster.servers[leader].0.wait(), cluster.site.ok(&run)));
        cluster.servers[leader] = cluster.start(leader);
        took
    };
    let mut worst = |signal| quantile((0..5).map(|_| gap(signal)).collect(), 0.99);
    vec![
        ("after a clean stop, the worst of 5", worst(Signal::TERM), "ms"),
        ("after kill -9", worst(Signal::KILL), "ms"),
    ]
}
