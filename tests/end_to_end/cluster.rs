//! Several servers on one database. The first has the site's own address and data folder.

use crate::postgres::Postgres;
use crate::site::{Daemon, Site, exchange, reach};

pub struct Cluster {
    pub servers: Vec<Daemon>,
    pub postgres: Postgres,
    pub site: Site,
    flags: String,
}

impl Site {
    pub fn address_of(&self, server: usize) -> String {
        self.at(17370 + server)
    }

    pub fn flags_of(&self, server: usize) -> String {
        let data = if server == 0 { ".horae".into() } else { format!("data{server}") };
        format!("--listen {} --data {data}", self.address_of(server))
    }

    pub fn is_ready(&self, server: usize) -> bool {
        exchange(&self.address_of(server), "GET /readyz HTTP/1.0\r\n\r\n").0 == 200
    }
}

impl Cluster {
    /// The first server leads, and the jobs have been applied.
    pub fn new(jobs: &str, count: usize, flags: &str) -> Self {
        let site = Site::new(jobs);
        site.write("horae.toml", "cluster.lease = '2s'");
        let mut cluster = Self { servers: Vec::new(), postgres: Postgres::new(&site), site, flags: flags.into() };
        cluster.servers = (0..count).map(|server| cluster.start(server)).collect();
        cluster.site.ok("apply jobs");
        cluster
    }

    pub fn start(&self, server: usize) -> Daemon {
        let command = format!("server {} {} {}", self.site.flags_of(server), self.postgres.store(), self.flags);
        let daemon = self.site.spawn(self.site.command(&command), "server.log");
        self.site.until("a server", || self.site.is_ready(server));
        daemon
    }

    /// The flags that name them all.
    pub fn all(&self, token: &str) -> String {
        reach(&(0..self.servers.len()).map(|server| self.site.address_of(server)).collect::<Vec<_>>().join(","), token)
    }

    pub fn leader(&self) -> usize {
        let mut found = None;
        self.site.until("a leader", || {
            let said = crate::site::text(&self.site.output(&format!("leader {}", self.all("admin"))).stdout);
            found = (0..self.servers.len()).find(|server| said.contains(&self.site.address_of(*server)));
            found.is_some()
        });
        found.unwrap()
    }

    /// Ends the server with this signal, and starts it again.
    pub fn restart(&mut self, server: usize, signal: rustix::process::Signal) {
        self.servers[server].signal(signal);
        self.servers[server].0.wait().unwrap();
        self.servers[server] = self.start(server);
    }
}
