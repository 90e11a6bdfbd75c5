//! Counts that only a real server shows: several workers, and a client that goes away.

use std::{
    io::{BufRead, BufReader, Write},
    net::{IpAddr, Ipv4Addr, TcpStream},
};

use actix_web::{
    App, HttpResponse, HttpServer, Result,
    dev::ServerHandle,
    web::{self, Bytes},
};
use futures_util::{future::join_all, stream};
use rl_actix::{Limiter, Meter, RateLimited};
use tokio::sync::Notify;

use crate::{
    harness::*,
    support::{Answer, Backend, on_every_store},
};

on_every_store!(four_workers_share_one_count, a_client_that_hangs_up_is_charged_once);

const TOKENS: Limiter = Limiter::sliding_window("tokens", 100, MINUTE);
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

struct Server {
    port: u16,
    handle: ServerHandle,
    /// Told each time a stream is dropped.
    stream_ended: web::Data<Notify>,
}

impl Server {
    fn start(limits: RateLimited, workers: usize) -> Self {
        let stream_ended = web::Data::new(Notify::new());
        let data = stream_ended.clone();
        let server = HttpServer::new(move || {
            App::new()
                .wrap(limits.clone())
                .app_data(data.clone())
                .route("/", web::to(usage))
                .route("/{notes}", web::to(generate))
        });
        let server = server.workers(workers).disable_signals().bind((LOOPBACK, 0)).unwrap();
        let (port, server) = (server.addrs()[0].port(), server.run());
        let handle = server.handle();
        actix_web::rt::spawn(server);
        Self { port, handle, stream_ended }
    }

    async fn usage(&self) -> Answer {
        let port = self.port;
        web::block(move || Answer::fetch(port, "GET", "/", &[], "")).await.unwrap()
    }

    /// Reads a stream up to its line `last`, then closes the connection.
    async fn hang_up_on(&self, path: String, last: &'static str) {
        let port = self.port;
        let client = move || {
            let mut socket = TcpStream::connect((LOOPBACK, port)).unwrap();
            socket.set_read_timeout(Some(30 * SECOND)).unwrap();
            write!(socket, "GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
            assert!(BufReader::new(socket).lines().any(|line| line.unwrap() == last));
        };
        web::block(client).await.unwrap();
        let ended = tokio::time::timeout(30 * SECOND, self.stream_ended.notified());
        ended.await.expect("the server to drop the stream");
    }
}

async fn usage(meter: Meter) -> Result<String> {
    Ok(meter.peek(TOKENS).await?.remaining().to_string())
}

struct TellsOnDrop(web::Data<Notify>);

impl Drop for TellsOnDrop {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

/// Reserves 50, notes 10 more with each of its first `notes` lines, then idles without end.
async fn generate(
    meter: Meter,
    notes: web::Path<u64>,
    ended: web::Data<Notify>,
) -> Result<HttpResponse> {
    let state = (meter.reserve(TOKENS, 50).await?, TellsOnDrop(ended), 1);
    let notes = *notes;
    let lines = stream::unfold(state, move |(reservation, ended, line)| async move {
        tokio::time::sleep(2 * MILLISECOND).await;
        let text = if line <= notes {
            reservation.used(10 * line);
            "text\n"
        } else {
            "idle\n"
        };
        Some((Result::<_>::Ok(Bytes::from(text)), (reservation, ended, line + 1)))
    });
    Ok(HttpResponse::Ok().streaming(lines))
}

async fn four_workers_share_one_count(backend: Backend) {
    let five = Limiter::sliding_window("five", 5, MINUTE);
    let server = Server::start(by_address(&backend.store().await, [five]), 4);
    let answers = join_all((0..40).map(|_| server.usage())).await;
    assert_eq!(count_served(&answers), 5);
    let served = answers.iter().filter(|answer| answer.status == 200);
    let mut counts = Vec::from_iter(served.map(|answer| answer.r("five")));
    counts.sort_unstable();
    assert_eq!(counts, [0, 1, 2, 3, 4]);
    server.handle.stop(false).await;
}

async fn a_client_that_hangs_up_is_charged_once(backend: Backend) {
    let store = backend.store().await;
    // On one worker, the request for the usage reaches the store after the settlement.
    let server = Server::start(by_address(&store, []), 1);
    for (notes, charged) in [(0, 50), (3, 30), (7, 70)] {
        store.acquire(TOKENS, LOOPBACK, 25).await.unwrap();
        server.hang_up_on(format!("/{notes}"), "idle").await;
        assert_eq!(server.usage().await.r("tokens"), 75 - charged, "after {notes} notes");
        store.reset(TOKENS, LOOPBACK).await.unwrap();
    }
    server.handle.stop(false).await;
}
