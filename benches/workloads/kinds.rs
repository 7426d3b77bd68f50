//! Each kind of job, and large logs, on either store.

use std::iter::repeat;

use crate::site::Site;
use crate::{Figure, median_ms, ms, scale, serve, stand_in};

const JOBS: &str = r#"
defaults = { every = "1m", end = "2021-01-01" }
jobs.command.command = "true"
jobs.script.script = "echo done"
jobs.http.http.url = "URL"
jobs.sql.sql = { connection = "db", query = "SELECT 1 AS n" }
jobs.handler.handler = "noop"
jobs.loud.command = "head -c 11000000 /dev/urandom | base64"
"#;

pub fn each<const ON_POSTGRES: bool>() -> Vec<Figure> {
    let (url, _) = stand_in::serve(repeat(stand_in::reply("200 OK", "done")));
    let site = Site::new(&JOBS.replace("URL", &url));
    site.write("horae.toml", "worker.connections.db = 'sqlite::memory:'");
    let _server = serve(&site, ON_POSTGRES, "--slots 16");
    let _worker = scale::noop_worker(&site);
    let rate = |job: &str, last: &str, runs: f64| {
        1e3 * runs / ms(|| site.ok(&format!("backfill {job} --from 2020-01-01T00:00 --to {last} --parallel 16 --wait")))
    };
    let mut figures = ["command", "script", "http", "sql", "handler"]
        .map(|job| (job, rate(job, "2020-01-02T09:19", 2000.0), "runs/s"))
        .to_vec();
    figures.extend([
        ("16 logs of 15 MB at once", 15.0 * rate("loud", "2020-01-01T00:15", 16.0), "MB/s"),
        ("logs, of one of them", median_ms(|| _ = site.output("logs loud")), "ms"),
    ]);
    figures
}
