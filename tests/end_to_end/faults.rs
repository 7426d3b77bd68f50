//! Real servers, workers and a database under random faults. The verdict comes from the marks that the
//! jobs themselves write, and from a list of ticks that is worked out here.
//!
//! `HORAE_FAULTS=1000` makes a long run of it, and `HORAE_SEED` chooses other faults.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use fastrand::Rng;
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::Value;

use crate::postgres::Postgres;
use crate::relay::Relay;
use crate::site::{Daemon, Site, reach};

/// The lock is held for as long as any process of the attempt lives.
const JOBS: &str = r#"
[defaults]
concurrency = 8
grace = "1h"
command = """
task="$HORAE_JOB $HORAE_TIME $HORAE_SHARD"
exec 9> "locks/$task"
flock -n 9 || echo "overlap $task" >> marks
echo "start $task" >> marks; sleep $TAKES; echo "end $task" >> marks
"""
env.TAKES = "0.3"
[jobs.first]
every = "1s"
missed = "all"
overlap = "queue"
[jobs.second]
after = "first"
shards = 2
[jobs.third]
after = "second"
[jobs.brief]
after = "first"
idempotent = true
grace = "1s"
kill_after = "100ms"
env.TAKES = "1"
"#;
/// Each task of a tick, with those that must have ended before it starts.
const TASKS: [(&str, &[&str]); 5] = [
    ("first 0", &[]),
    ("second 0", &["first 0"]),
    ("second 1", &["first 0"]),
    ("third 0", &["second 0", "second 1"]),
    ("brief 0", &["first 0"]),
];

struct Trial {
    rng: Rng,
    /// The servers, and then the workers, each with its arguments.
    daemons: Vec<(Daemon, String)>,
    servers: usize,
    relays: Vec<Relay>,
    postgres: Option<Postgres>,
    site: Site,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn tick(second: i64) -> String {
    DateTime::from_timestamp(second, 0).unwrap().to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// So that a write past a limit on file size fails as it would on a full disk, and kills nothing.
fn launch(site: &Site, arguments: &str) -> Daemon {
    let mut command = site.program("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_horae")]).args(arguments.split(' '));
    site.spawn(command, if arguments.starts_with("server") { "server.log" } else { "worker.log" })
}

impl Trial {
    fn new(on_postgres: bool) -> Self {
        let site = Site::new("# none yet");
        site.write("locks/made", "");
        site.write("horae.toml", "cluster.lease = '1s'\nhistory.keep_runs = 1000000");
        let (postgres, servers) = (on_postgres.then(|| Postgres::new(&site)), if on_postgres { 3 } else { 1 });
        let mut trial = Self {
            rng: Rng::with_seed(setting("HORAE_SEED", 1)),
            daemons: Vec::new(),
            servers,
            relays: Vec::new(),
            postgres,
            site,
        };
        for server in 0..servers {
            let database = trial.postgres.as_ref().map(|postgres| postgres.address.clone());
            let store = database.map(|address| format!(" --store postgres://horae@{}/postgres", trial.relay(address)));
            trial.add(format!("server --slots 0 {}{}", trial.site.flags_of(server), store.unwrap_or_default()));
            trial.site.until("a server", || trial.site.is_ready(server));
        }
        for worker in 0..2 {
            let ways: Vec<_> =
                (0..servers).map(|server| trial.relay(trial.site.address_of((server + worker) % servers))).collect();
            trial.add(format!("worker --name w{worker} --slots 24 {}", reach(&ways.join(","), "worker")));
        }
        trial
    }

    fn add(&mut self, arguments: String) {
        self.daemons.push((launch(&self.site, &arguments), arguments));
    }

    fn relay(&mut self, target: String) -> String {
        self.relays.push(Relay::new(self.site.at(17400 + self.relays.len()), target));
        self.relays.last().unwrap().address.clone()
    }

    /// As a service manager would.
    fn revive(&mut self) {
        for (daemon, arguments) in &mut self.daemons {
            if let Some(status) = daemon.0.try_wait().unwrap() {
                assert_ne!(
                    status.code(),
                    Some(101),
                    "a panic: {}{}",
                    self.site.read("server.log"),
                    self.site.read("worker.log")
                );
                *daemon = launch(&self.site, arguments);
            }
        }
    }

    /// Mostly a moment, and sometimes past the lease or past all of `brief`'s grace.
    fn linger(&mut self) {
        let longest = [300, 300, 300, 300, 1500, 1500, 1500, 5500][self.rng.usize(..8)];
        sleep(Duration::from_millis(self.rng.u64(longest / 4..longest)));
    }

    fn victim(&mut self) -> usize {
        let leads = |postgres: &Postgres| postgres.sql("SELECT url FROM horae.leader");
        let leader = self.postgres.as_ref().map(leads).unwrap_or_default();
        let leader = (0..self.servers).find(|server| leader.contains(&self.site.address_of(*server))).unwrap_or(0);
        if self.rng.bool() { leader } else { self.rng.usize(..self.daemons.len()) }
    }

    fn strike(&mut self) -> &'static str {
        let victim = self.victim();
        let kinds = ["kill", "kill", "stop", "freeze", "freeze", "cut", "stall", "stall", "full disk", "database"];
        let kind = kinds[self.rng.usize(..kinds.len() - usize::from(self.postgres.is_none()))];
        match kind {
            "kill" | "stop" => {
                self.daemons[victim].0.signal(if kind == "kill" { Signal::KILL } else { Signal::TERM });
                self.linger();
            }
            "freeze" => {
                self.daemons[victim].0.signal(Signal::STOP);
                self.linger();
                self.daemons[victim].0.signal(Signal::CONT);
            }
            "cut" | "stall" => {
                // What is held up and then cut is lost: a commit's reply, an assignment or a result.
                let chosen: Vec<usize> = (0..self.relays.len()).filter(|_| self.rng.bool()).collect();
                chosen.iter().for_each(|relay| self.relays[*relay].stall(true));
                self.linger();
                chosen.iter().filter(|_| kind == "cut").for_each(|relay| self.relays[*relay].cut());
                chosen.iter().for_each(|relay| self.relays[*relay].stall(false));
            }
            _ => {
                (kind == "full disk").then(|| self.fill_disk());
                self.postgres.iter_mut().for_each(Postgres::crash);
                self.linger();
                self.postgres.iter_mut().for_each(|postgres| postgres.start(&self.site));
            }
        }
        kind
    }

    /// Every write fails, until the process that holds the store is started again.
    fn fill_disk(&mut self) {
        let holder = self
            .postgres
            .as_ref()
            .map_or(&self.daemons[0].0, |postgres| postgres.daemon.as_ref().unwrap())
            .0
            .id()
            .to_string();
        let children = std::fs::read_to_string(format!("/proc/{holder}/task/{holder}/children")).unwrap_or_default();
        for pid in children.split_whitespace().chain([holder.as_str()]) {
            let limit = Rlimit { current: Some(1), maximum: None };
            let own = || prlimit(Pid::from_raw(pid.parse().unwrap()), Resource::Fsize, limit).is_ok();
            self.postgres.as_ref().map_or_else(own, |postgres| postgres.limit_files(pid));
        }
        self.linger();
    }

    fn hold(mut self) {
        self.site.write("jobs/a.toml", JOBS);
        self.postgres.is_some().then(|| self.site.ok("apply jobs"));
        let first = self.site.line("marks", 1).split(' ').nth(2).unwrap().parse::<DateTime<Utc>>().unwrap().timestamp();
        let mut struck = BTreeMap::new();
        for _ in 0..setting("HORAE_FAULTS", 20) {
            *struck.entry(self.strike()).or_insert(0) += 1;
            self.revive();
            sleep(Duration::from_millis(self.rng.u64(..700)));
        }
        let ticks: Vec<String> = (first..=Utc::now().timestamp()).map(tick).collect();
        let mut history = Vec::new();
        for _ in 0..900 {
            self.revive();
            history = serde_json::from_slice::<Vec<Value>>(&self.site.output("runs --limit 100000 --json").stdout)
                .unwrap_or_default();
            history.retain(|run| ticks.binary_search(&run["time"].as_str().unwrap().into()).is_ok());
            if history.len() >= 4 * ticks.len() && history.iter().all(|run| !run["ended"].is_null()) {
                break;
            }
            sleep(Duration::from_millis(200));
        }
        assert_eq!(history.len(), 4 * ticks.len(), "runs in history\n{}", self.site.read("server.log"));
        let lost = judge(&self.site.lines("marks"), &ticks, &history);
        println!("{} ticks, {lost} attempts lost and run again, through {struck:?}", ticks.len());
    }
}

/// Returns how many attempts were lost.
fn judge(marks: &[String], ticks: &[String], history: &[Value]) -> usize {
    let mut places: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    marks.iter().enumerate().for_each(|(place, mark)| places.entry(mark).or_default().push(place));
    assert_eq!(marks.iter().find(|mark| mark.starts_with("overlap")), None);
    let runs: BTreeMap<_, _> =
        history.iter().map(|run| ((run["job"].as_str().unwrap(), run["time"].as_str().unwrap()), run)).collect();
    let mut lost = 0;
    for (tick, (task, needs)) in ticks.iter().flat_map(|tick| TASKS.map(|task| (tick, task))) {
        let found = |what: &str, task: &str| {
            places.get(&*format!("{what} {}", task.replace(' ', &format!(" {tick} ")))).cloned().unwrap_or_default()
        };
        let (starts, ends, run) =
            (found("start", task), found("end", task), runs[&(task.split(' ').next().unwrap(), tick.as_str())]);
        if task.starts_with("brief") {
            let states: Vec<_> =
                run["attempts"].as_array().unwrap().iter().map(|attempt| attempt["state"].as_str().unwrap()).collect();
            let (last, earlier) = states.split_last().unwrap();
            let agrees =
                run["state"] == *last && if *last == "succeeded" { !ends.is_empty() } else { states == ["lost"; 4] };
            assert!(
                agrees && starts.len() <= states.len() && earlier.iter().all(|state| *state == "lost"),
                "{starts:?} {ends:?} {run}"
            );
            lost += earlier.len();
        } else {
            assert!(
                starts.len() == 1 && ends.len() == 1 && run["state"] == "succeeded",
                "{task} has starts {starts:?} and ends {ends:?}: {run}"
            );
            assert!(run["attempts"].as_array().unwrap().len() <= 2 - usize::from(!task.starts_with("second")), "{run}");
        }
        for need in needs.iter().filter(|_| !starts.is_empty()) {
            assert!(
                found("end", need).first().is_some_and(|end| *end < starts[0]),
                "{task} at {tick} started before {need} ended"
            );
        }
    }
    lost
}

#[test]
fn no_run_is_lost_or_doubled_on_sled() {
    Trial::new(false).hold();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_run_is_lost_or_doubled_on_postgresql() {
    Trial::new(true).hold();
}
