//! A real server on loopback, with four workers.

use std::{collections::HashSet, io, net::SocketAddr, path::PathBuf, thread};

use actix_web::{App, Error, HttpRequest, HttpResponse, HttpServer, dev::ServerHandle, rt, web};
use futures_util::future::join_all;
use rl_actix::{Limiter, RateLimited, TrustedProxies, rate_limited};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixStream},
    time::timeout,
};

use crate::{
    site::*,
    support::{Answer, Backend, on_every_store},
};

on_every_store!(totals_are_exact_over_4_workers_and_64_connections);

const APP: Limiter = Limiter::sliding_window("app", 300, MINUTE);
const ROUTE: Limiter = Limiter::sliding_window("route", 200, MINUTE);
const GIGABYTE: usize = 1 << 30;

async fn worker() -> String {
    format!("{:?}", thread::current().id())
}

#[rate_limited(route)]
async fn limited_worker() -> String {
    worker().await
}

#[rate_limited(search, cost = 3)]
async fn upload(body: web::Bytes) -> String {
    body.len().to_string()
}

#[rate_limited(search)]
async fn echo(req: HttpRequest, body: web::Payload) -> Result<HttpResponse, Error> {
    let (response, mut session, mut messages) = actix_ws::handle(&req, body)?;
    rt::spawn(async move {
        while let Some(Ok(actix_ws::Message::Text(text))) = messages.recv().await {
            session.text(text).await.unwrap();
        }
    });
    Ok(response)
}

/// Speaks HTTP/1.1 and HTTP/2 on a port, and HTTP/1.1 on a Unix socket.
struct Server {
    address: SocketAddr,
    path: PathBuf,
    handle: ServerHandle,
    _directory: TempDir,
}

impl Server {
    fn start(limits: RateLimited) -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("socket");
        let server = HttpServer::new(move || {
            App::new()
                .wrap(limits.clone())
                .app_data(web::PayloadConfig::new(GIGABYTE))
                .route("/worker", web::get().to(worker))
                .route("/limited", web::get().to(limited_worker))
                .route("/upload", web::post().to(upload))
                .route("/echo", web::get().to(echo))
                .configure(routes)
        });
        let server = server.workers(4).keep_alive(PATIENCE).client_request_timeout(PATIENCE);
        let server = server.disable_signals().bind(("127.0.0.1", 0)).unwrap();
        let address = server.addrs()[0];
        let server = server.bind_uds(&path).unwrap().run();
        let handle = server.handle();
        rt::spawn(server);
        Self { address, path, handle, _directory: directory }
    }

    async fn connect(&self) -> Connection<TcpStream> {
        Connection(BufReader::new(TcpStream::connect(self.address).await.unwrap()))
    }

    async fn stop(self) {
        self.handle.stop(false).await;
    }
}

/// An HTTP/1.1 connection that is kept alive.
struct Connection<T>(BufReader<T>);

impl<T: AsyncRead + AsyncWrite + Unpin> Connection<T> {
    async fn get(&mut self, path: &str) -> Answer {
        self.send(&format!("GET {path}"), "\r\n").await
    }

    /// `rest` is what follows the `Host` line.
    async fn send(&mut self, target: &str, rest: &str) -> Answer {
        let request = format!("{target} HTTP/1.1\r\nhost: localhost\r\n{rest}");
        self.0.write_all(request.as_bytes()).await.unwrap();
        timeout(PATIENCE, self.read()).await.expect("no answer").unwrap()
    }

    async fn read(&mut self) -> io::Result<Answer> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).await?, 0, "closed after {head:?}");
        }
        let mut answer = Answer::parse(&head);
        let length = answer.header("content-length").unwrap().parse().unwrap();
        (&mut self.0).take(length).read_to_string(&mut answer.body).await?;
        Ok(answer)
    }
}

/// Exactly `limit` were served, each with its own count, and the rest were refused.
#[track_caller]
fn assert_exact(answers: &[Answer], name: &str, limit: u64) {
    let (served, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|it| it.status == 200);
    let mut counts: Vec<_> = served.iter().map(|answer| answer.r(name)).collect();
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(0..limit));
    assert!(!refused.is_empty());
    for answer in refused {
        assert_eq!((answer.status, answer.r(name), answer.retry_after()), (429, 0, Some(60)));
    }
}

async fn totals_are_exact_over_4_workers_and_64_connections(backend: Backend) {
    let store = backend.store().await;
    let flood = HOURLY.with_limit(5_000);
    let server = Server::start(by_address(&store, [APP]).flood(flood));
    let mut connections = join_all((0..64).map(|_| server.connect())).await;
    let mut workers = HashSet::new();
    // The route's refusals are refunded, so 100 of the app's 300 are left for the second round.
    for (path, name, limit) in [("/limited", "route", 200), ("/worker", "app", 100)] {
        let clients = connections.iter_mut().map(async |connection| {
            let mut answers = Vec::new();
            for _ in 0..10 {
                answers.push(connection.get(path).await);
            }
            answers
        });
        let answers: Vec<_> = join_all(clients).await.into_iter().flatten().collect();
        assert_exact(&answers, name, limit);
    }
    let spent = 5_000 - store.peek(flood, server.address.ip()).await.unwrap().remaining();
    assert_eq!(spent, 2 * 640);

    backend.clock.advance(MINUTE);
    for connection in &mut connections {
        workers.insert(connection.get("/worker").await.body);
    }
    assert_eq!(workers.len(), 4, "{workers:?}");
    server.stop().await;
}

#[actix_web::test]
async fn a_429_comes_before_a_large_body_is_read() {
    for (limit, violated) in [(1, "burst"), (10, "search")] {
        let server = Server::start(by_address(&memory().await, [BURST.with_limit(limit)]));
        let mut connection = server.connect().await;
        let served = connection.send("POST /upload", "content-length: 5\r\n\r\nhello").await;
        assert_eq!((served.status, &*served.body), (200, "5"));
        let unfinished = [
            format!("content-length: {GIGABYTE}\r\n\r\nhello"),
            "transfer-encoding: chunked\r\n\r\n5\r\nhello\r\n".to_owned(),
        ];
        for rest in unfinished {
            let refused = server.connect().await.send("POST /upload", &rest).await;
            assert_eq!((refused.status, refused.r(violated)), (429, 0));
        }
        server.stop().await;
    }
}

#[actix_web::test]
async fn a_websocket_connects_and_costs_nothing() {
    let store = memory().await;
    let server = Server::start(by_address(&store, [PAIR]).flood(FLOOD));
    let address = server.address;
    let chat = move || {
        let stream = std::net::TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut socket, response) =
            tungstenite::client(format!("ws://{address}/echo"), stream).unwrap();
        assert!(!response.headers().keys().any(|name| name.as_str().contains("ratelimit")));
        socket.send("hello".into()).unwrap();
        assert_eq!(socket.read().unwrap(), "hello".into());
        socket
    };
    let open = rt::task::spawn_blocking(move || [(); 6].map(|()| chat())).await.unwrap();
    for limiter in [PAIR, FLOOD, SEARCH] {
        assert_eq!(store.peek(limiter, address.ip()).await.unwrap().remaining(), limiter.limit());
    }
    let no_handshake = server.connect().await.get("/echo").await;
    assert_eq!((no_handshake.status, no_handshake.r("search")), (400, 2));
    drop(open);
    server.stop().await;
}

async fn read_http2(response: h2::client::ResponseFuture) -> Answer {
    let (head, _) = timeout(PATIENCE, response).await.expect("no answer").unwrap().into_parts();
    let headers = head.headers.iter().map(|(name, value)| {
        (name.as_str().parse().unwrap(), value.to_str().unwrap().parse().unwrap())
    });
    Answer::new(head.status.as_u16(), headers.collect(), String::new())
}

#[actix_web::test]
async fn each_http2_stream_is_metered_and_refused_before_its_body() {
    let server = Server::start(by_address(&memory().await, [APP]));
    let stream = TcpStream::connect(server.address).await.unwrap();
    let (client, connection) = h2::client::handshake(stream).await.unwrap();
    rt::spawn(connection);
    let open = async |method, path, has_ended| {
        let request =
            http::Request::builder().method(method).uri(format!("http://localhost{path}"));
        let mut client = client.clone().ready().await.unwrap();
        client.send_request(request.body(()).unwrap(), has_ended).unwrap()
    };

    let streams = join_all((0..20).map(|_| open("GET", "/search", true))).await;
    let answers = join_all(streams.into_iter().map(|(response, _)| read_http2(response))).await;
    assert_exact(&answers, "search", 3);
    let (response, _unfinished) = open("POST", "/upload", false).await;
    let refused = read_http2(response).await;
    assert_eq!((refused.status, refused.r("app")), (429, 297));
    server.stop().await;
}

#[actix_web::test]
async fn a_unix_socket_is_read_through_only_if_it_is_trusted() {
    let trusting = [(200, "192.0.2.1"), (200, "192.0.2.1"), (429, ""), (200, "192.0.2.2")];
    let none = TrustedProxies::none;
    for (trusted, answers) in [(none().unix_socket(), trusting), (none(), [(200, "NoPeer"); 4])] {
        let server = Server::start(RateLimited::new(&memory().await, [PAIR], trusted));
        let stream = UnixStream::connect(&server.path).await.unwrap();
        let mut connection = Connection(BufReader::new(stream));
        for (host, (status, body)) in [1, 1, 1, 2].into_iter().zip(answers) {
            let rest = format!("x-forwarded-for: 192.0.2.{host}\r\n\r\n");
            let answer = connection.send("GET /address", &rest).await;
            assert!(answer.status == status && answer.body.starts_with(body), "{answer:?}");
        }
        server.stop().await;
    }
}
