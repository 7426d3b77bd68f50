//! The dashboard: its pages and the like commands over a long history, what a browser makes of them, and the feed's cost.

use std::fmt::Write;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use crate::browser::Browser;
use crate::postgres::Postgres;
use crate::scale::day;
use crate::site::Site;
use crate::{Figure, cpu_seconds, median_ms, quantile, scale, scheduling, serve, web};

/// `layers` of 100 jobs, each after two of the layer above, and all from one daily job.
fn layered(layers: usize) -> String {
    let mut jobs = "defaults.command = ['/bin/true']\n[jobs.root]\nschedule = '0 2 * * *'\n".to_owned();
    for (layer, n) in (0..layers).flat_map(|layer| (0..100).map(move |n| (layer, n))) {
        let after =
            layer.checked_sub(1).map_or("'root'".into(), |up| format!("'j{up}_{n}', 'j{up}_{}'", (n + 1) % 100));
        _ = writeln!(jobs, "[jobs.j{layer}_{n}]\nafter = [{after}]\ntags = ['t{layer}']\nowner = 'team{}'", n % 10);
    }
    jobs
}

pub fn pages<const ON_POSTGRES: bool>() -> Vec<Figure> {
    let site = Site::new(&layered(100).replace("command = ['/bin/true']", "handler = 'noop'"));
    site.write("horae.toml", "history.keep_for = '365d'");
    let (server, postgres) = serve(&site, ON_POSTGRES, "");
    let store = postgres.as_ref().map(Postgres::store).unwrap_or_default();
    let worker = scale::noop_worker(&site);
    let fill =
        |(from, to)| site.json(&format!("backfill root --from {} --to {} --downstream --wait", day(from), day(to)));
    let start = Instant::now();
    let made: f64 = [(100, 51), (50, 1)].map(fill).iter().filter_map(|made| made["succeeded"].as_f64()).sum();
    let rate = made / start.elapsed().as_secs_f64();
    // A failure that blocks a thousand runs, so that the overview has something to trace.
    site.ok(&format!("mark j55_7 failed --at {}T02:00 --reason benchmark", day(1)));
    site.ok(&format!("rerun j56_7 --at {}T02:00 --downstream", day(1)));
    drop((worker, server));
    let (_server, admin, team) =
        (site.server(&store), site.admin(), site.api_token("team --role viewer --owner team7"));
    let run = site.json("runs j55_7 --limit 1")[0]["id"].as_str().unwrap_or_default().to_owned();
    let time = |who: &web::Who, path: &str| {
        median_ms(|| assert_eq!(site.fetch(who, &path.replace("RUN", &run)).status, 200, "{path}"))
    };
    let paths = [
        "/",
        "/jobs",
        "/jobs?q=team3+j7&state=healthy",
        "/jobs?size=500",
        "/jobs/j50_50",
        "/jobs/j50_50/timeline",
        "/jobs/j50_50/definition",
        "/runs",
        "/runs?state=lost",
        "/runs/RUN",
        "/timeline",
        "/workers",
        "/audit",
        "/api/v1/jobs",
        "/api/v1/runs",
        "/api/v1/runs?state=failed",
        "/api/v1/jobs/j50_50/graph?limit=500",
    ];
    let limited = [("/, for one team", "/"), ("/jobs, for one team", "/jobs"), ("/runs, for one team", "/runs")];
    let mut figures = vec![("runs", made, ""), ("made by two backfills", rate, "runs/s")];
    figures.extend(paths.map(|path| (path, time(&admin, path), "ms")));
    let commands =
        ["jobs", "runs", "runs j50_50", "why j60_7", "rerun RUN --dry-run", "export j50_50", "workers", "audit"];
    figures.extend(commands.map(|command| (command, median_ms(|| _ = site.ok(&command.replace("RUN", &run))), "ms")));
    figures.extend(limited.map(|(what, path)| (what, time(&team, path), "ms")));
    figures
}

/// Needs Chromium and ChromeDriver. The times are the page's own.
pub fn browser() -> Vec<Figure> {
    let noisy = r#"[jobs.noisy]
command = 'yes "$(printf "\033[32mINFO\033[0m loaded a batch of rows into the warehouse")" | head -c 20000000; echo the end'"#;
    let site = Site::new(&(layered(5) + noisy));
    let _server = site.server("");
    site.ok("run root --downstream --wait");
    let browser = Browser::open(&site);
    browser.join("ada --role operator");
    // Milliseconds from the start of the navigation to the frame after `condition` came true.
    let until = |condition: &str| {
        let script = format!(
            "const frame = () => new Promise(requestAnimationFrame);
            return (async () => {{ while (!({condition})) await frame(); await frame(); return performance.now(); }})()"
        );
        browser.run(&script).as_f64().unwrap_or(f64::NAN)
    };
    let graph = |_| {
        browser.go("jobs/root/graph?limit=500");
        until("document.querySelectorAll('.node').length === 500")
    };
    let graph = quantile((0..5).map(graph).collect(), 0.5);

    browser.go("jobs");
    let change = |round: usize| {
        sleep(Duration::from_millis(500));
        let action = ["pause", "resume"][round % 2];
        let start =
            browser.run(&format!("fetch('api/v1/jobs/j0_0/{action}', {{method: 'POST'}}); return performance.now()"));
        let shown =
            format!("document.querySelector('#job-j0_0').innerText.includes('paused') === {}", action == "pause");
        until(&shown) - start.as_f64().unwrap_or(0.0)
    };
    let change = quantile((0..9).map(change).collect(), 0.5);

    let id = site.json("run noisy")[0]["id"].as_str().unwrap_or_default().to_owned();
    site.reaches("noisy", "succeeded");
    browser.go(&format!("runs/{id}"));
    let loaded = until("document.querySelector('.pane')?.textContent.includes('the end')");
    let longest = "const seen = new PerformanceObserver(() => {}); seen.observe({type: 'longtask', buffered: true});
        return Math.max(0, ...seen.takeRecords().map((task) => task.duration))";
    vec![
        ("a graph of 500 jobs, from the click", graph, "ms"),
        ("a change, from the request to the screen", change, "ms"),
        ("a log at the cap, to its last line", loaded, "ms"),
        ("the longest freeze meanwhile (0: none of 50 ms)", browser.run(longest).as_f64().unwrap_or(f64::NAN), "ms"),
    ]
}

pub fn feed() -> Vec<Figure> {
    let burst = |clients: usize| {
        let site = scheduling::site((0..2000).map(|_| "after = 'root'".into()));
        let daemons = scheduling::start(&site);
        let feeds: Vec<_> = (0..clients).filter_map(|_| site.socket("events", &site.admin())).collect();
        assert_eq!(feeds.len(), clients);
        scope(|threads| {
            feeds.into_iter().for_each(|mut feed| _ = threads.spawn(move || while feed.read().is_ok() {}));
            let before = cpu_seconds(&daemons[0]);
            site.ok("run root --downstream");
            scheduling::stamps(&site, 2000);
            let used = 1e3 * (cpu_seconds(&daemons[0]) - before);
            drop(daemons);
            used
        })
    };
    let (alone, watched) = (burst(0), burst(100));
    vec![("the server's CPU for a burst", alone, "ms"), ("added by 100 clients", 100.0 * (watched / alone - 1.0), "%")]
}
