//! A TCP relay that counts round trips and loses replies on demand.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};

use crate::server::Redis;

/// A loopback relay in front of a [`Redis`]. Dropping it closes its port and its connections.
#[derive(Debug)]
pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct Shared {
    target: AtomicU16,
    round_trips: AtomicU64,
    cut_next: AtomicBool,
    closing: AtomicBool,
    links: Mutex<Vec<Weak<Link>>>,
}

/// A client's connection and its counterpart to the server.
#[derive(Debug)]
struct Link {
    client: TcpStream,
    server: TcpStream,
    awaiting_reply: AtomicBool,
    lose_reply: AtomicBool,
}

impl Relay {
    /// Starts relaying to `redis`.
    pub fn start(redis: &Redis) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("bind a loopback port");
        let address = listener.local_addr().expect("the relay's address");
        let shared = Arc::new(Shared { target: redis.port().into(), ..Shared::default() });
        let acceptor = thread::spawn({
            let shared = Arc::clone(&shared);
            move || {
                let clients = listener.incoming().take_while(|_| !shared.closing.load(SeqCst));
                for client in clients.flatten() {
                    // When the server is down, the client sees its connection closed.
                    let _ = Link::open(client, &shared);
                }
            }
        });
        Self { address, shared, acceptor: Some(acceptor) }
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Passes the next request on, then closes its connection in place of the reply.
    ///
    /// A handshake is a request too, so let the client connect first.
    pub fn cut_next_reply(&self) {
        self.shared.cut_next.store(true, SeqCst);
    }

    /// How often a client has spoken first or after a reply. A pipeline counts once.
    pub fn round_trips(&self) -> u64 {
        self.shared.round_trips.load(SeqCst)
    }

    /// Sends new connections to `redis`, as a DNS failover does. Open ones stay where they are.
    pub fn point_at(&self, redis: &Redis) {
        self.shared.target.store(redis.port(), SeqCst);
    }

    /// Closes every open connection.
    pub fn cut_connections(&self) {
        let mut links = self.shared.links.lock().expect("the relay's connections");
        for link in links.drain(..).filter_map(|link| link.upgrade()) {
            let _ = link.client.shutdown(Shutdown::Both);
            let _ = link.server.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        // Only a connection wakes the acceptor.
        if TcpStream::connect(self.address).is_ok()
            && let Some(acceptor) = self.acceptor.take()
        {
            let _ = acceptor.join();
        }
        self.cut_connections();
    }
}

impl Link {
    fn open(client: TcpStream, shared: &Arc<Shared>) -> io::Result<()> {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, shared.target.load(SeqCst)))?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let link = Arc::new(Self {
            client,
            server,
            awaiting_reply: false.into(),
            lose_reply: false.into(),
        });
        shared.links.lock().expect("the relay's connections").push(Arc::downgrade(&link));

        let (requests, shared) = (Arc::clone(&link), Arc::clone(shared));
        thread::spawn(move || requests.pass_requests(&shared));
        thread::spawn(move || link.pass_replies());
        Ok(())
    }

    fn pass_requests(&self, shared: &Shared) {
        pump(&self.client, &self.server, || {
            if !self.awaiting_reply.swap(true, SeqCst) {
                shared.round_trips.fetch_add(1, SeqCst);
            }
            if shared.cut_next.swap(false, SeqCst) {
                self.lose_reply.store(true, SeqCst);
            }
            true
        });
        let _ = self.server.shutdown(Shutdown::Write);
    }

    /// Cutting when the reply arrives, and no sooner, ensures that the request has run.
    fn pass_replies(&self) {
        pump(&self.server, &self.client, || {
            self.awaiting_reply.store(false, SeqCst);
            !self.lose_reply.load(SeqCst)
        });
        let _ = self.client.shutdown(Shutdown::Both);
    }
}

/// Copies chunks until either side closes or `admit` refuses one.
fn pump(mut from: &TcpStream, mut to: &TcpStream, admit: impl Fn() -> bool) {
    let mut chunk = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = from.read(&mut chunk) {
        if !admit() || to.write_all(&chunk[..length]).is_err() {
            break;
        }
    }
}
