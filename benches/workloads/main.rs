//! Times the release binary as its users run it. `cargo bench` runs every workload, and
//! `cargo bench -- chain` those whose name has that word in it. `HORAE_SECONDS` shortens the long ones.

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../tests/end_to_end/site.rs"]
mod site;

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../tests/end_to_end/web.rs"]
mod web;

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../tests/end_to_end/browser.rs"]
mod browser;

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../tests/end_to_end/embedded.rs"]
mod embedded;

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../tests/end_to_end/postgres.rs"]
mod postgres;

#[path = "../../tests/end_to_end/cluster.rs"]
mod cluster;

#[path = "../../tests/end_to_end/stand_in.rs"]
mod stand_in;

mod alerts;
mod dashboard;
mod fleet;
mod kinds;
mod scale;
mod scheduling;
mod soak;
mod waiting;
mod warehouse;

/// What was measured, its value, and its unit.
type Figure = (&'static str, f64, &'static str);
type Workload = fn() -> Vec<Figure>;

/// Each with how often it is repeated. The median is reported.
const WORKLOADS: &[(&str, usize, Workload)] = &[
    ("burst 2000", 5, scheduling::burst),
    ("chain 100", 5, scheduling::chain),
    ("cron 100", 1, scheduling::cron),
    ("idle 10000", 1, scheduling::idle),
    ("noop 2000", 9, fleet::noop),
    ("shards 10000", 3, fleet::shards),
    ("workers on sled", 3, fleet::workers::<false>),
    ("workers on postgres", 1, fleet::workers::<true>),
    ("kinds on sled", 3, kinds::each::<false>),
    ("kinds on postgres", 3, kinds::each::<true>),
    ("alerts 10000", 1, alerts::storm),
    ("warehouse 5000", 1, warehouse::questions),
    ("backfill 100000", 1, warehouse::backfill),
    ("delayed 100000", 1, warehouse::delayed),
    ("pages on sled", 1, dashboard::pages::<false>),
    ("pages on postgres", 1, dashboard::pages::<true>),
    ("browser", 1, dashboard::browser),
    ("feed 100", 7, dashboard::feed),
    ("failover", 1, waiting::failover),
    ("sensors 5000", 1, waiting::sensors),
    ("webhooks", 3, waiting::webhooks),
    ("jobs 10000", 3, scale::jobs::<10_000>),
    ("jobs 100000", 3, scale::jobs::<100_000>),
    ("reload 100000", 1, scale::reload),
    ("one tick 100000", 1, scale::one_tick),
    ("history", 1, scale::history),
    ("million: flood", 1, scale::flood),
    ("million: ticks", 1, scale::ticks),
    ("soak", 1, soak::mixed),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, repeats, workload) in WORKLOADS {
        if !wanted.is_empty() && !wanted.iter().any(|word| name.contains(word)) {
            continue;
        }
        let rounds: Vec<Vec<Figure>> = (0..*repeats).map(|_| workload()).collect();
        for (index, (what, _, unit)) in rounds[0].iter().enumerate() {
            println!(
                "{name:<21}{what:<52}{:>10.2} {unit}",
                quantile(rounds.iter().map(|round| round[index].1).collect(), 0.5)
            );
        }
    }
}

fn ms<T>(work: impl FnOnce() -> T) -> f64 {
    let start = std::time::Instant::now();
    work();
    1e3 * start.elapsed().as_secs_f64()
}

/// Of nine.
fn median_ms(mut work: impl FnMut()) -> f64 {
    quantile((0..9).map(|_| ms(&mut work)).collect(), 0.5)
}

fn seconds(usual: u64) -> std::time::Duration {
    std::time::Duration::from_secs(
        std::env::var("HORAE_SECONDS").ok().and_then(|given| given.parse().ok()).unwrap_or(usual),
    )
}

/// A server with the site's jobs, and the database that it uses, if any.
fn serve(site: &site::Site, on_postgres: bool, flags: &str) -> (site::Daemon, Option<postgres::Postgres>) {
    let postgres = on_postgres.then(|| postgres::Postgres::new(site));
    let store = postgres.as_ref().map(postgres::Postgres::store).unwrap_or_default();
    let server = site.server(&format!("{flags} {store}"));
    on_postgres.then(|| site.ok("apply jobs"));
    (server, postgres)
}

fn memory_mb(server: &site::Daemon) -> f64 {
    let status = procfs::process::Process::new(server.0.id().cast_signed()).and_then(|process| process.status());
    status.ok().and_then(|status| status.vmrss).unwrap_or(0) as f64 / 1024.0
}

/// What all of its threads have used so far.
fn cpu_seconds(daemon: &site::Daemon) -> f64 {
    let threads = procfs::process::Process::new(daemon.0.id().cast_signed()).and_then(|process| process.tasks());
    let stats = threads.into_iter().flatten().flatten().filter_map(|thread| thread.schedstat().ok());
    stats.map(|stat| stat.sum_exec_runtime as f64 / 1e9).sum()
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}
