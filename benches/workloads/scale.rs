//! Many runs a minute, many jobs, and long histories.

use std::thread::sleep;
use std::time::{Duration, Instant};

use chrono::{NaiveDate, TimeDelta, Utc};

use crate::embedded::Embedded;
use crate::site::Site;
use crate::{Figure, cpu_seconds, memory_mb, ms, quantile, seconds};

pub fn noop_worker(site: &Site) -> Embedded {
    Embedded::start(site, "w", 64, |worker| worker.handler("noop", async |_| Ok(())))
}

pub fn succeeded(site: &Site) -> f64 {
    site.metric("horae_runs_total{outcome=\"succeeded\"}")
}

pub fn late_ticks(site: &Site) -> f64 {
    site.metric("horae_tick_lag_seconds_count") - site.metric("horae_tick_lag_seconds_bucket{le=\"1\"}")
}

/// In files of 100.
pub fn write_jobs(site: &Site, folder: &str, count: usize, keys: impl Fn(usize) -> String) {
    for first in (0..count).step_by(100) {
        let jobs = (first..count.min(first + 100)).map(|n| format!("[jobs.j{n}]\n{}\n", keys(n)));
        site.write(&format!("{folder}/{first}.toml"), &jobs.collect::<String>());
    }
}

fn hold(site: &Site, keep_runs: u32, begin: impl FnOnce()) -> Vec<Figure> {
    site.write("horae.toml", &format!("history.keep_runs = {keep_runs}\nmetrics_jobs = 0"));
    let (server, span) = (site.server("--slots 0"), seconds(300));
    let _worker = noop_worker(site);
    begin();
    sleep(Duration::from_secs(3));
    let sample = || (succeeded(site), Instant::now(), cpu_seconds(&server));
    let samples: Vec<_> = [sample()].into_iter().chain((0..5).map(|_| (sleep(span / 5), sample()).1)).collect();
    let rate = |from: usize, to: usize| {
        60.0 * (samples[to].0 - samples[from].0) / (samples[to].1 - samples[from].1).as_secs_f64()
    };
    vec![
        ("succeeded", rate(0, 5), "runs a minute"),
        ("in the slowest fifth", quantile((0..5).map(|fifth| rate(fifth, fifth + 1)).collect(), 0.0), "runs a minute"),
        ("the server's CPU a run", 1e6 * (samples[5].2 - samples[0].2) / (samples[5].0 - samples[0].0), "µs"),
        ("ticks over a second late", late_ticks(site), ""),
        ("peak memory", server.peak_own_memory_mb() as f64, "MB"),
        ("the store", site.metric("horae_store_size_bytes") / 1e6, "MB"),
    ]
}

/// As fast as it will go: 20 jobs each have a million ticks to make up.
pub fn flood() -> Vec<Figure> {
    let site = Site::new("# more beside it");
    write_jobs(&site, "jobs", 20, |_| "every = '1m'\nend = '2022-01-01'\nhandler = 'noop'".into());
    let backfill = |n| _ = site.ok(&format!("backfill j{n} --from 2020-01-01 --to 2021-11-01 --parallel 16"));
    hold(&site, 10_000, || (0..20).for_each(backfill))
}

/// 17,000 jobs tick each second.
pub fn ticks() -> Vec<Figure> {
    let site = Site::new("# more beside it");
    write_jobs(&site, "jobs", 17_000, |_| "every = '1s'\noverlap = 'queue'\nhandler = 'noop'".into());
    hold(&site, 100, || {})
}

/// Chains of ten, in several zones.
fn estate(n: usize) -> String {
    let zone = ["UTC", "Asia/Shanghai", "Europe/Berlin", "America/New_York"][n / 10 % 4];
    let when = match n % 10 {
        0 => format!("schedule = '{} {} 29 2 *'\ntimezone = '{zone}'", n / 10 % 60, n / 600 % 24),
        _ => format!("after = 'j{}'", n - 1),
    };
    format!("{when}\ncommand = './load.sh {n} ${{{{ yesterday }}}}'")
}

pub fn jobs<const COUNT: usize>() -> Vec<Figure> {
    let site = Site::new("[jobs.beat]\nevery = '1s'\ncommand = 'date +%s.%N >> stamps'");
    write_jobs(&site, "estate", COUNT, estate);
    let check = ms(|| site.ok("check estate"));
    let server = site.server("");
    let apply = ms(|| site.ok("apply estate"));
    drop(server);
    let mut server = None;
    let start = ms(|| server = Some(site.server("")));
    sleep(Duration::from_secs(2));
    let memory = server.as_ref().map_or(0.0, memory_mb);
    vec![("check", check, "ms"), ("apply", apply, "ms"), ("start", start, "ms"), ("memory", memory, "MB")]
}

pub fn reload() -> Vec<Figure> {
    let site = Site::new("[jobs.beat]\nevery = '1s'\ncommand = 'date +%s.%N >> stamps'");
    write_jobs(&site, "jobs", 100_000, estate);
    let _server = site.server("");
    site.line("stamps", 3);
    site.write("stamps", "");
    let change = |round| {
        site.write(
            "jobs/new.toml",
            &format!(
                "[jobs.new{round}]\ncommand = 'true'\n{}",
                (0..round).map(|old| format!("[jobs.new{old}]\ncommand = 'true'\n")).collect::<String>()
            ),
        );
        ms(|| site.until("the job", || site.fetch(&site.admin(), &format!("jobs/new{round}/toml")).status == 200))
    };
    let took = quantile((0..7).map(change).collect(), 0.5);
    vec![("from the save until it is live", took, "ms"), ("the latest start meanwhile", latest_start(&site), "ms")]
}

/// Of a job that writes the time to `stamps` each second.
pub fn latest_start(site: &Site) -> f64 {
    let stamps = site.lines("stamps").into_iter().filter_map(|line| line.parse::<f64>().ok()).collect::<Vec<_>>();
    let first = stamps[0].floor();
    quantile(stamps.iter().zip(0..).map(|(stamp, tick)| 1e3 * (stamp - first - f64::from(tick))).collect(), 0.999)
}

pub fn one_tick() -> Vec<Figure> {
    let (site, tick) = (Site::new("# more beside it"), Utc::now() + TimeDelta::seconds(12));
    write_jobs(&site, "jobs", 100_000, |_| format!("at = '{}'\ncommand = 'true'", tick.format("%FT%TZ")));
    site.write("horae.toml", "metrics_jobs = 0");
    let (_server, admin, mut slowest) = (site.server("--slots 0"), site.admin(), 0.0_f64);
    while site.metric("horae_tick_lag_seconds_count") < 100_000.0 {
        slowest = slowest.max(ms(|| site.fetch(&admin, "runs?limit=20").ok()));
        sleep(Duration::from_millis(50));
    }
    let took = (Utc::now().timestamp_millis() - 1000 * tick.timestamp()) as f64;
    vec![("until all are durably queued", took, "ms"), ("the slowest list of runs meanwhile", slowest, "ms")]
}

pub fn day(back: i64) -> NaiveDate {
    (Utc::now() - TimeDelta::days(back)).date_naive()
}

/// 50 hourly jobs and a daily one after each, over this many days.
fn with_history(days: i64) -> Site {
    let site =
        Site::new("[jobs.root]\nschedule = '0 * * * *'\nhandler = 'noop'\n[jobs.beat]\nevery = '1s'\nhandler = 'noop'");
    write_jobs(&site, "jobs", 100, |n| match n % 2 {
        0 => "after = 'root'\nhandler = 'noop'".into(),
        _ => format!("schedule = '0 2 * * *'\nafter = {{ job = 'j{}', offset = '-2h' }}\nhandler = 'noop'", n - 1),
    });
    let (_server, _worker) = (site.server(""), noop_worker(&site));
    site.ok(&format!(
        "backfill root --from {}T01:00 --to {}T00:00 --parallel 8 --downstream --wait",
        day(days + 3),
        day(3)
    ));
    site
}

/// With 51,000 runs, and then with 510,000. Both servers are up, and are asked in turn.
pub fn history() -> Vec<Figure> {
    let sites = [40, 400].map(with_history);
    let _running = sites.each_ref().map(|site| (site.server(""), noop_worker(site)));
    sites[1].until("some ticks", || sites[1].metric("horae_tick_lag_seconds_count") >= 15.0);
    let why = format!("why j11 --at {}T02:00", day(5));
    let mut figures = Vec::new();
    for (what, command) in
        [("runs", "runs --limit 100"), ("a job's failures", "runs j10 --state failed"), ("jobs", "jobs"), ("why", &why)]
    {
        let rounds: Vec<_> = (0..31).map(|_| sites.each_ref().map(|site| ms(|| site.ok(command)))).collect();
        figures
            .extend([0, 1].map(|side| (what, quantile(rounds.iter().map(|round| round[side]).collect(), 0.5), "ms")));
    }
    let lag = |site: &Site| site.metric("horae_tick_lag_seconds_sum") / site.metric("horae_tick_lag_seconds_count");
    figures.extend(sites.each_ref().map(|site| ("a tick's mean lag", 1e3 * lag(site), "ms")));
    figures
}
