//! A PostgreSQL server with a data directory of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::home::{Home, program};
use crate::port::Port;
use crate::process::signal;
use crate::tls::Certificates;
use crate::wait::wait_until;

/// The role `postgres` needs no password, and every other does.
const ACCESS: &str = "\
local all all trust
host all postgres 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
";

/// A server on a loopback port and a Unix socket. It is stopped on drop.
#[derive(Debug)]
pub struct Postgres {
    process: Mutex<Option<Child>>,
    settings: Vec<String>,
    port: Port,
    home: Home,
}

impl Postgres {
    /// Starts a server and waits until it answers.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a server with more settings, such as `["fsync=on"]`. Without that one, its data
    /// survives a kill but not a power cut.
    pub fn start_with(settings: &[&str]) -> Self {
        let postgres = Self::prepare(settings);
        postgres.restart();
        postgres
    }

    /// Starts a server that also speaks TLS.
    pub fn start_with_tls(certificates: &Certificates) -> Self {
        let postgres = Self::prepare(&["ssl=on"]);
        for (name, pem) in ["server.crt", "server.key"].into_iter().zip(certificates.leaf_pems()) {
            postgres.home.write(&format!("data/{name}"), &pem);
        }
        postgres.restart();
        postgres
    }

    /// Reserves a port that refuses connections until [`restart`](Self::restart).
    pub fn not_started() -> Self {
        Self::prepare(&[])
    }

    fn prepare(settings: &[&str]) -> Self {
        let (home, port) = (Home::new("rl-postgres-"), Port::reserve());
        let options = "-D data -U postgres -A trust -E UTF8 --no-locale --no-sync";
        let made = home.command(&tool("initdb")).args(options.split(' ')).status();
        assert!(made.as_ref().is_ok_and(|it| it.success()), "initdb: {made:?}\n{}", home.log());
        home.write("data/pg_hba.conf", ACCESS);
        let own = [
            &format!("port={}", port.number()),
            &format!("unix_socket_directories={}", home.path().display()),
            "listen_addresses=127.0.0.1",
            // A kill then leaves nothing behind in /dev/shm.
            "dynamic_shared_memory_type=mmap",
            "fsync=off",
        ];
        let settings = own.iter().chain(settings).map(|setting| format!("--{setting}")).collect();
        Self { process: Mutex::new(None), settings, port, home }
    }

    /// The URL of the database `postgres`, as the role `postgres`.
    pub fn url(&self) -> String {
        url_on(self.port())
    }

    /// The TCP port, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The id of its main process. Panics if the server is not started.
    pub fn pid(&self) -> u32 {
        self.process().as_ref().expect("a started server").id()
    }

    /// Holds its data, its log and its Unix socket.
    pub fn dir(&self) -> &Path {
        self.home.path()
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        self.home.log()
    }

    /// Runs SQL as `postgres`, and returns a line for each row, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.try_sql(sql).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    fn try_sql(&self, sql: &str) -> Result<String, String> {
        let output = self.psql().args(["-c", sql]).output().expect("run psql");
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// A client that reads SQL from its input, for a session that stays open.
    pub fn psql(&self) -> Command {
        Self::psql_to(&self.url())
    }

    /// The same, for any URL. It has no environment, and never asks for a password.
    pub fn psql_to(url: &str) -> Command {
        let mut psql = Command::new(tool("psql"));
        psql.env_clear().args(["-XAtqw", "-v", "ON_ERROR_STOP=1", url]);
        psql
    }

    /// Replaces files of its data directory, such as `pg_hba.conf`, and waits until they apply.
    pub fn reload_with(&self, files: &[(&str, &str)]) {
        files.iter().for_each(|(name, text)| self.home.write(&format!("data/{name}"), text));
        let before = self.sql("SELECT pg_conf_load_time()");
        signal("HUP", self.pid());
        wait_until("PostgreSQL to reload", || self.sql("SELECT pg_conf_load_time()") != before);
    }

    /// Ends every process of the server at once, as a crash does. The port stays reserved.
    pub fn kill(&self) {
        if self.process().is_some() {
            self.freeze();
            self.signal_children("KILL");
            self.end("KILL");
            // They name its process id, and would keep it from starting while another process has that.
            for lock in ["data/postmaster.pid".to_owned(), format!(".s.PGSQL.{}.lock", self.port())]
            {
                let _ = fs::remove_file(self.dir().join(lock));
            }
        }
    }

    /// Kills the server if it runs, then starts it on the same port and data.
    pub fn restart(&self) {
        self.kill();
        wait_until("PostgreSQL to start", || {
            let mut process = self.process();
            // It gives up while processes from before a kill still hold its memory.
            if process.as_mut().is_none_or(|it| it.try_wait().expect("poll it").is_some()) {
                let log = self.log();
                assert!(process.is_none() || log.contains("in use"), "PostgreSQL ended:\n{log}");
                let mut server = self.home.command(&tool("postgres"));
                server.args(["-D", "data"]).args(&self.settings);
                *process = Some(server.spawn().expect("run postgres"));
            }
            self.try_sql("SELECT").is_ok()
        });
    }

    /// Starts it again as a standby, which takes no writes until `SELECT pg_promote()`.
    pub fn restart_as_standby(&self) {
        self.end("INT");
        fs::write(self.dir().join("data/standby.signal"), "").expect("mark it as a standby");
        self.restart();
    }

    /// Suspends the server. Its sockets stay open and nothing answers.
    pub fn freeze(&self) {
        signal("STOP", self.pid());
        self.signal_children("STOP");
    }

    /// Resumes a frozen server, which then runs what it was sent meanwhile.
    pub fn thaw(&self) {
        self.signal_children("CONT");
        signal("CONT", self.pid());
    }

    /// Each connection is a process. One may end meanwhile, so a failure means nothing.
    fn signal_children(&self, name: &str) {
        let children = Command::new("pgrep").args(["-P", &self.pid().to_string()]).output();
        let children = children.expect("cannot run `pgrep`; `apt-get install procps`").stdout;
        let children = String::from_utf8_lossy(&children);
        let _ = Command::new("kill").args(["-s", name]).args(children.lines()).output();
    }

    fn end(&self, name: &str) {
        if let Some(mut process) = self.process().take() {
            signal(name, process.id());
            let _ = process.wait();
        }
    }

    fn process(&self) -> MutexGuard<'_, Option<Child>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if self.process().as_mut().is_some_and(|it| matches!(it.try_wait(), Ok(None))) {
            self.thaw();
            // Unlike a kill, this gives its shared memory back.
            self.end("QUIT");
        }
    }
}

/// The URL of a server, or of what stands before one.
pub(crate) fn url_on(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}

/// One of the programs that lie beside `initdb`. Debian keeps them off `PATH`.
fn tool(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let initdb =
        program("initdb", versions.map(|version| version.path().join("bin")), "postgresql");
    initdb.canonicalize().expect("the path of initdb").with_file_name(name)
}
