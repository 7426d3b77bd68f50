//! A large warehouse with a real history, a long backfill, and many delayed runs.

use std::fmt::Write;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use crate::scale::day;
use crate::site::Site;
use crate::{Figure, memory_mb};

fn median_ms(site: &Site, arguments: &str) -> f64 {
    crate::median_ms(|| _ = site.ok(arguments))
}

/// 40 hourly loads, a daily roll-up of each, and 41 layers of 120 daily jobs with two upstreams each.
fn generated() -> String {
    let mut jobs =
        "defaults.command = ['/bin/true']\ndefaults.timezone = 'Europe/Berlin'\n[jobs.feed]\nschedule = '0 * * * *'\n"
            .to_owned();
    for load in 0..40 {
        _ = writeln!(jobs, "[jobs.hourly{load}]\nafter = 'feed'\nenv.HOUR = \"${{{{ time | strftime('%H') }}}}\"");
        _ = writeln!(
            jobs,
            "[jobs.l0_{load}]\nschedule = '0 2 * * *'\nafter = {{ job = 'hourly{load}', offset = '-2h' }}"
        );
    }
    for (layer, n) in (1..=41).flat_map(|layer| (0..120).map(move |n| (layer, n))) {
        let (above, width) = (layer - 1, if layer == 1 { 40 } else { 120 });
        let [first, second] = [n % width, (n + 1) % width];
        _ = writeln!(
            jobs,
            "[jobs.l{layer}_{n}]\nafter = ['l{above}_{first}', 'l{above}_{second}']\nenv.DAY = '${{{{ yesterday }}}}'"
        );
    }
    jobs
}

pub fn questions() -> Vec<Figure> {
    let site = Site::new(&generated());
    let _server = site.server("");
    let start = Instant::now();
    let filled =
        site.json(&format!("backfill feed --from {}T01:00 --to {}T00:00 --downstream --wait", day(32), day(2)));
    let rate = filled["succeeded"].as_f64().unwrap_or(0.0) / start.elapsed().as_secs_f64();
    let (hour, night) = (format!("--at {}T17:00", day(11)), format!("--at {}T02:00", day(10)));
    let preview = format!("rerun hourly7 {hour} --downstream --dry-run");
    let touched = site.json(&preview).as_array().map_or(0, Vec::len);
    let dry_run = median_ms(&site, &preview);
    // This blocks every run that the preview listed, so `why` has 42 jobs to go through.
    site.ok(&format!("mark hourly7 failed {hour} --reason benchmark"));
    site.ok(&format!("rerun l0_7 {night} --downstream"));
    vec![
        ("history, made at", rate, "runs/s"),
        ("check: reads the files", median_ms(&site, "check jobs"), "ms"),
        ("plan: reads them too", median_ms(&site, &format!("plan l0_7 {night}")), "ms"),
        ("why", median_ms(&site, &format!("why l41_100 {night}")), "ms"),
        ("rerun --dry-run", dry_run, "ms"),
        ("runs in that preview", touched as f64, ""),
    ]
}

pub fn backfill() -> Vec<Figure> {
    let site = Site::new("[jobs.a]\nevery = '1m'\ncommand = ['/bin/true']");
    let server = site.server("");
    let done = || site.metric("horae_runs_total{outcome=\"succeeded\"}");
    let start = Instant::now();
    site.ok("backfill a --from 2020-01-01 --to 2020-03-10T10:39 --parallel 12");
    site.until("the first run", || done() > 0.0);
    let first = start.elapsed();
    let memory = [20_000.0, 60_000.0, 100_000.0].map(|count| {
        while done() < count {
            sleep(Duration::from_millis(200));
        }
        memory_mb(&server)
    });
    vec![
        ("request to a first result", 1e3 * first.as_secs_f64(), "ms"),
        ("rate", 100_000.0 / start.elapsed().as_secs_f64(), "runs/s"),
        ("memory at 20,000", memory[0], "MB"),
        ("memory at 60,000", memory[1], "MB"),
        ("memory at 100,000", memory[2], "MB"),
    ]
}

pub fn delayed() -> Vec<Figure> {
    const CLIENTS: usize = 8;
    let site = Site::new("[jobs.a]\nparams = { order = '' }\ncommand = ['/bin/true']");
    let server = site.server("");
    let (before, start, token) = (memory_mb(&server), Instant::now(), site.token("admin"));
    let send = |order: usize| {
        let body = format!(r#"{{"delay": "30m", "key": "order-{order}", "params": {{"order": "{order}"}}}}"#);
        let head = format!(
            "POST /api/v1/jobs/a/runs HTTP/1.0\r\nAuthorization: Bearer {token}\r\nContent-Length: {}",
            body.len()
        );
        assert_eq!(site.http(&format!("{head}\r\n\r\n{body}")).0, 200);
    };
    scope(|threads| {
        (0..CLIENTS).for_each(|client| _ = threads.spawn(move || (client..100_000).step_by(CLIENTS).for_each(send)))
    });
    let (rate, added) = (100_000.0 / start.elapsed().as_secs_f64(), memory_mb(&server) - before);
    drop(server);
    let server = site.server("");
    vec![
        ("accepted", rate, "runs/s"),
        ("memory added", added, "MB"),
        ("added, after a restart", memory_mb(&server) - before, "MB"),
    ]
}
