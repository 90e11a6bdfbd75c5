//! A real PgBouncer, which lends a server's connections to its clients.

use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::home::{Home, program};
use crate::port::Port;
use crate::postgres::{Postgres, url_on};
use crate::wait::wait_until;

/// A pool in transaction mode, on a loopback port. It is killed on drop.
#[derive(Debug)]
pub struct PgBouncer {
    /// `None` once the pool has been dropped.
    process: Arc<Mutex<Option<Child>>>,
    port: Port,
    home: Home,
}

impl PgBouncer {
    /// Its clients share three connections, which take turns. So whatever a client leaves on one
    /// after a transaction is not there for its next.
    pub fn start(postgres: &Postgres) -> Self {
        let (home, port) = (Home::new("rl-pgbouncer-"), Port::reserve());
        let config = format!(
            "[databases]\n\
             postgres = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {}\n\
             unix_socket_dir =\n\
             auth_type = any\n\
             pool_mode = transaction\n\
             default_pool_size = 3\n\
             server_round_robin = 1\n\
             server_login_retry = 1\n",
            postgres.port(),
            port.number()
        );
        home.write("pgbouncer.ini", &config);
        let process = command(&home).spawn().expect("run pgbouncer");
        let pool = Self { process: Arc::new(Mutex::new(Some(process))), port, home };
        wait_until("PgBouncer to listen", || {
            let status = pool.process.lock().unwrap().as_mut().and_then(exit_status);
            if let Some(status) = status {
                panic!("PgBouncer ended with {status}:\n{}", pool.home.log());
            }
            TcpStream::connect((Ipv4Addr::LOCALHOST, pool.port.number())).is_ok()
        });
        pool
    }

    /// Starts it again whenever it ends, as a service manager does. PgBouncer 1.18 and 1.19.0 can end if
    /// a link is cut while they pass on a request to cancel.
    pub fn supervised(self) -> Self {
        let (process, mut command) = (self.process.clone(), command(&self.home));
        thread::spawn(move || {
            loop {
                thread::sleep(Duration::from_millis(10));
                let Some(process) = &mut *process.lock().unwrap() else { return };
                if let Some(status) = exit_status(process) {
                    println!("PgBouncer ended with {status}, and is started again");
                    *process = command.spawn().expect("run pgbouncer");
                }
            }
        });
        self
    }

    /// As [`Postgres::url`], but through the pool.
    pub fn url(&self) -> String {
        url_on(self.port.number())
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port.number()
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.lock().ok().and_then(|mut it| it.take()) {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

fn command(home: &Home) -> Command {
    let program = program("pgbouncer", ["/usr/sbin".into()].into_iter(), "pgbouncer");
    let mut command = home.command(&program);
    command.arg("pgbouncer.ini");
    command
}

fn exit_status(process: &mut Child) -> Option<ExitStatus> {
    process.try_wait().expect("poll PgBouncer")
}
