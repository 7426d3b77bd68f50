//! One installation in a temporary folder, on a loopback address of its own.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Output};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// Shell text that waits until the test calls `open`, or is over.
pub const GATE: &str = "while [ ! -e gate ] && [ -e jobs ]; do sleep 0.02; done";

pub struct Site {
    folder: tempfile::TempDir,
    pub address: String,
}

/// Killed when it is dropped.
pub struct Daemon(pub Child);

impl Daemon {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn peak_own_memory_mb(&self) -> u64 {
        peak_own_memory_mb(self.0.id() as i32)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Without the pages of its program, whose number depends on the build.
pub fn peak_own_memory_mb(pid: i32) -> u64 {
    let status = procfs::process::Process::new(pid).unwrap().status().unwrap();
    (status.vmhwm.unwrap() - status.rssfile.unwrap()) / 1024
}

pub fn is_alive(pid: i32) -> bool {
    procfs::process::Process::new(pid).and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
}

/// The flags for servers besides the one whose data folder is the site's, with that folder's token.
pub fn reach(servers: &str, token: &str) -> String {
    format!("--server {servers} --token-file .horae/{token}.token")
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

impl Site {
    /// `GATE` in the text stands for the shell text of that name.
    pub fn new(jobs: &str) -> Self {
        static SITES: AtomicU8 = AtomicU8::new(1);
        let [_, _, high, low] = std::process::id().to_be_bytes();
        let address = format!("127.{high}.{low}.{}:17370", SITES.fetch_add(1, Ordering::Relaxed));
        let site = Self { folder: tempfile::tempdir().unwrap(), address };
        site.write("jobs/a.toml", &jobs.replace("GATE", GATE));
        site
    }

    /// Another port of its address.
    pub fn at(&self, port: usize) -> String {
        self.address.replace("17370", &port.to_string())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        text(&fs::read(self.path(name)).unwrap_or_default())
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).lines().map(String::from).collect()
    }

    /// Waits for a job to write its `count`th line.
    pub fn line(&self, name: &str, count: usize) -> String {
        self.until(name, || self.read(name).matches('\n').count() >= count);
        self.lines(name).swap_remove(count - 1)
    }

    pub fn open(&self) {
        self.write("gate", "");
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_clear().env("PATH", "/usr/bin:/bin");
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_horae"));
        command.args(arguments.split_whitespace());
        command
    }

    pub fn spawn(&self, mut command: Command, log: &str) -> Daemon {
        let log = File::options().create(true).append(true).open(self.path(log)).unwrap();
        Daemon(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    pub fn server_command(&self, flags: &str) -> Command {
        self.command(&format!("server --listen {} {flags}", self.address))
    }

    pub fn server(&self, flags: &str) -> Daemon {
        self.ready(self.spawn(self.server_command(flags), "server.log"))
    }

    pub fn ready(&self, server: Daemon) -> Daemon {
        self.until("the server", || TcpStream::connect(&self.address).is_ok() && self.get("/readyz", "").0 == 200);
        server
    }

    /// `http` goes in that block of its settings.
    pub fn nginx(&self, address: &str, http: &str) -> Daemon {
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|what| format!("{what}_temp_path tmp;")).concat();
        let main = "daemon off; master_process off; pid nginx.pid; events {}";
        self.write("nginx.conf", &format!("{main} http {{ access_log off; {temporary}\n{http} }}"));
        let mut nginx = self.program("/usr/sbin/nginx");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(self.path(""));
        let nginx = self.spawn(nginx, "server.log");
        self.until("nginx", || TcpStream::connect(address).is_ok());
        nginx
    }

    pub fn worker(&self, name: &str) -> Daemon {
        self.spawn(self.command(&format!("worker --name {name}")), "worker.log")
    }

    /// Waits until it is connected. `flags` are further ones.
    pub fn joined(&self, name: &str, flags: &str) -> Daemon {
        let worker = self.worker(&format!("{name} {flags}"));
        self.until(name, || self.member(name)["connected"] == true);
        worker
    }

    pub fn member(&self, name: &str) -> Value {
        self.json("workers")
            .as_array()
            .unwrap()
            .iter()
            .find(|worker| worker["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    /// The one run that this makes, once it has ended.
    pub fn result(&self, arguments: &str) -> Value {
        serde_json::from_slice::<Value>(&self.output(&format!("run {arguments} --wait --json")).stdout).unwrap()[0]
            .take()
    }

    pub fn output(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    pub fn ok(&self, arguments: &str) -> String {
        let output = self.output(arguments);
        assert!(output.status.success(), "horae {arguments}: {}{}", text(&output.stdout), text(&output.stderr));
        text(&output.stdout)
    }

    /// What a command that must exit 1 says.
    pub fn refusal(&self, arguments: &str) -> String {
        let output = self.output(arguments);
        assert_eq!(output.status.code(), Some(1), "horae {arguments}: {}", text(&output.stderr));
        text(&output.stderr)
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{arguments} --json"))).unwrap()
    }

    /// Oldest first.
    pub fn runs(&self, job: &str) -> Vec<Value> {
        self.json(&format!("runs {job}")).as_array().unwrap().iter().rev().cloned().collect()
    }

    /// Waits until the job has a run in this state, and returns the oldest.
    pub fn reaches(&self, job: &str, state: &str) -> Value {
        let find = || self.runs(job).into_iter().find(|run| run["state"] == state);
        self.until(&format!("{job} to be {state}"), || find().is_some());
        find().unwrap()
    }

    pub fn until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let start = Instant::now();
        while !condition() {
            if start.elapsed() > Duration::from_secs(90) {
                let runs = text(&self.output("runs").stdout);
                let logs = ["server.log", "worker.log", "page.log"].map(|log| self.read(log)).join("\n");
                panic!("gave up waiting for {what}\n{runs}\n{logs}");
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn token(&self, role: &str) -> String {
        self.read(&format!(".horae/{role}.token")).trim().into()
    }

    pub fn get(&self, path: &str, token: &str) -> (u16, String) {
        self.http(&format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n"))
    }

    /// The status is 0 if the connection ended with no reply.
    pub fn http(&self, request: &str) -> (u16, String) {
        let (status, _, body) = self.exchange(request);
        (status, body)
    }

    /// The same, with the headers.
    pub fn exchange(&self, request: &str) -> (u16, String, String) {
        exchange(&self.address, request)
    }

    pub fn metric(&self, series: &str) -> f64 {
        self.metric_at(&self.address, series)
    }

    pub fn metric_at(&self, address: &str, series: &str) -> f64 {
        let (.., page) = exchange(
            address,
            &format!("GET /metrics HTTP/1.0\r\nAuthorization: Bearer {}\r\n\r\n", self.token("metrics")),
        );
        page.lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
            .unwrap_or_else(|| panic!("{series}: {page}"))
    }
}

pub fn exchange(address: &str, request: &str) -> (u16, String, String) {
    let Ok(mut stream) = TcpStream::connect(address) else { return Default::default() };
    _ = stream.write_all(request.as_bytes());
    let mut reply = Vec::new();
    _ = stream.read_to_end(&mut reply);
    let reply = text(&reply);
    let (head, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
    (reply.get(9..12).map_or(0, |status| status.parse().unwrap_or(0)), head.into(), body.into())
}
