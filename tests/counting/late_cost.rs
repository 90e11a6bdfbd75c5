//! Costs that the request chooses, or that are known only after the work.

use std::{
    pin::pin,
    sync::{Arc, mpsc},
    task::{Context, Wake, Waker},
    thread,
};

use actix_web::{HttpResponse, Result, http::StatusCode, test::TestRequest, web};
use futures_util::{FutureExt, future::join_all};
use rl_actix::{Limiter, Meter, Period, Reservation, Store, rate_limited};
use tokio::sync::Semaphore;

use crate::{
    harness::*,
    support::{Backend, get, on_every_store, send},
};

on_every_store!(
    of_five_reservations_at_once_one_is_served,
    a_reservation_settles_at_the_last_figure_noted,
    an_excess_is_spent_past_the_limit,
    a_late_settlement_returns_only_what_is_still_out,
    a_dropped_reservation_settles_by_itself,
    a_reservation_settles_on_a_thread_with_no_runtime,
    only_five_wrong_passwords_at_once_reach_the_handler,
    a_batch_costs_its_length_and_is_never_free,
    a_chosen_cost_that_is_negative_or_huge_is_refused,
);

const TOKENS: Limiter = Limiter::sliding_window("tokens", 100, MINUTE);
const BUCKET: Limiter = Limiter::token_bucket("bucket", 100, 100, MINUTE);
const DAILY: Limiter = Limiter::calendar("daily", 100, Period::Day);

/// A reservation that has left its request behind, as one in a stream has.
async fn reserve(store: &Store, limiter: Limiter, most: u64) -> Reservation {
    let (sender, receiver) = mpsc::channel();
    let handler = move |meter: Meter| {
        let sender = sender.clone();
        async move {
            sender.send(meter.reserve(limiter, most).await.unwrap()).unwrap();
            "ok"
        }
    };
    site_of(by_address(store, []), handler).await.get("/").await;
    receiver.try_recv().unwrap()
}

/// Sends all the requests at once to a handler that waits at a closed gate, so that no early
/// finisher makes room for the rest. Returns their statuses, sorted.
async fn all_at_once<F, Args>(store: &Store, handler: F, path: &str, count: usize) -> Vec<u16>
where
    F: actix_web::Handler<Args, Output: actix_web::Responder + 'static>,
    Args: actix_web::FromRequest + 'static,
{
    let gate = web::Data::new(Semaphore::new(0));
    let site = site(by_address(store, []), |routes| {
        routes.app_data(gate.clone()).route("/{path}", web::to(handler));
    })
    .await;
    let mut requests = pin!(join_all((0..count).map(|_| site.get(path))));
    assert!(until_idle(store, &mut requests).await.is_none());
    gate.close();
    let mut statuses = Vec::from_iter(requests.await.iter().map(|answer| answer.status));
    statuses.sort_unstable();
    statuses
}

async fn of_five_reservations_at_once_one_is_served(backend: Backend) {
    async fn generate(meter: Meter, gate: web::Data<Semaphore>) -> Result<&'static str> {
        let reservation = meter.reserve(TOKENS, 60).await?;
        let _ = gate.acquire().await;
        reservation.used(40);
        reservation.settle().await?;
        Ok("ok")
    }
    let store = backend.store().await;
    assert_eq!(all_at_once(&store, generate, "/generate", 5).await, [200, 429, 429, 429, 429]);
    assert_eq!(left(&store, TOKENS, CALLER).await, 60);
}

async fn a_reservation_settles_at_the_last_figure_noted(backend: Backend) {
    let store = backend.store().await;
    let cases: [(&[i64], u64); 7] = [
        (&[], 50),
        (&[50], 50),
        (&[0], 0),
        (&[70, 10, 20], 20),
        (&[20, -1], 20),
        (&[-1], 50),
        (&[65], 65),
    ];
    for limiter in [TOKENS, BUCKET, DAILY, TOKENS.global()] {
        for (notes, charged) in cases {
            store.acquire(limiter, CALLER, 30).await.unwrap();
            let reservation = reserve(&store, limiter, 50).await;
            notes.iter().for_each(|&note| reservation.used(note));
            assert_eq!(left(&store, limiter, CALLER).await, 20, "a note calls no store");
            reservation.settle().await.unwrap();
            assert_eq!(left(&store, limiter, CALLER).await, 70 - charged, "{notes:?} {limiter:?}");
            store.reset(limiter, CALLER).await.unwrap();
        }
    }
}

async fn an_excess_is_spent_past_the_limit(backend: Backend) {
    let store = backend.store().await;
    for (limiter, used, wait) in [
        (DAILY, 250, DAY),
        (TOKENS, 250, MINUTE),
        (TOKENS, u64::MAX, MINUTE),
        (BUCKET, 249, 90 * SECOND),
    ] {
        let reservation = reserve(&store, limiter, 50).await;
        reservation.used(used);
        reservation.settle().await.unwrap();
        let over = store.peek(limiter, CALLER).await.unwrap();
        assert_eq!((over.remaining(), over.retry_after()), (0, Some(wait)), "{limiter:?}");
        backend.clock.advance(wait);
        assert!(store.peek(limiter, CALLER).await.unwrap().allowed(), "{limiter:?}");
    }
}

async fn a_late_settlement_returns_only_what_is_still_out(backend: Backend) {
    let store = backend.store().await;
    // In 24 s the bucket regains 40 of the 50, so only 10 are left to return.
    for (limiter, delay) in [(TOKENS, MINUTE), (BUCKET, 24 * SECOND), (DAILY, DAY)] {
        let reservation = reserve(&store, limiter, 50).await;
        backend.clock.advance(delay);
        assert!(store.acquire(limiter, CALLER, 80).await.unwrap().allowed());
        reservation.used(0);
        reservation.settle().await.unwrap();
        assert_eq!(left(&store, limiter, CALLER).await, 20, "{limiter:?}");
    }
}

async fn a_dropped_reservation_settles_by_itself(backend: Backend) {
    let store = backend.store().await;
    let ways: [fn(Reservation); 4] = [
        drop,
        |reservation| thread::spawn(move || drop(reservation)).join().unwrap(),
        |reservation| drop(reservation.settle()),
        |reservation| drop(reservation.settle().now_or_never()),
    ];
    for (dropped, way) in (1..).zip(ways) {
        let reservation = reserve(&store, TOKENS, 50).await;
        reservation.used(10);
        way(reservation);
        comes_to(&store, TOKENS, CALLER, 100 - 10 * dropped).await;
    }
}

async fn a_reservation_settles_on_a_thread_with_no_runtime(backend: Backend) {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let store = backend.store().await;
    let reservation = reserve(&store, TOKENS, 50).await;
    reservation.used(10);
    let plain = thread::spawn(move || {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut settle = pin!(reservation.settle());
        while settle.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            thread::park();
        }
    });
    web::block(|| plain.join()).await.unwrap().unwrap();
    assert_eq!(left(&store, TOKENS, CALLER).await, 90);
}

async fn only_five_wrong_passwords_at_once_reach_the_handler(backend: Backend) {
    const LOGIN: Limiter = Limiter::sliding_window("login", 5, MINUTE);
    #[rate_limited(LOGIN, refund_if = |status: StatusCode| status.is_success())]
    async fn login(password: web::Path<String>, gate: web::Data<Semaphore>) -> HttpResponse {
        let _ = gate.acquire().await;
        HttpResponse::new(if *password == "right" {
            StatusCode::OK
        } else {
            StatusCode::UNAUTHORIZED
        })
    }
    let store = backend.store().await;
    for _ in 0..3 {
        assert_eq!(all_at_once(&store, login, "/right", 5).await, [200; 5]);
    }
    let statuses = all_at_once(&store, login, "/wrong", 20).await;
    assert_eq!((&statuses[..5], &statuses[5..]), (&[401; 5][..], &[429; 15][..]));
    assert_eq!(left(&store, LOGIN, CALLER).await, 0);
}

async fn a_batch_costs_its_length_and_is_never_free(backend: Backend) {
    #[rate_limited(tokens, cost = batch.len())]
    async fn import(batch: web::Json<Vec<u8>>) -> String {
        batch.len().to_string()
    }
    let site = site_of(by_address(&backend.store().await, []), import).await;
    let batch = |length| -> TestRequest { get("/").set_json(vec![0; length]) };
    for (length, status, retry_after, count) in [
        (101, 429, None, 100),
        (0, 200, None, 99),
        (60, 200, None, 39),
        (100, 429, Some(60), 39),
        (5_000, 429, None, 39),
    ] {
        let answer = send(&site, batch(length)).await;
        let found = (answer.status, answer.retry_after(), answer.r("tokens"));
        assert_eq!(found, (status, retry_after, count), "a batch of {length}");
    }
}

async fn a_chosen_cost_that_is_negative_or_huge_is_refused(backend: Backend) {
    #[rate_limited(tokens, bucket, daily, cost = cost.parse::<i128>().unwrap())]
    async fn priced(cost: web::Path<String>) -> String {
        cost.into_inner()
    }
    let app = Limiter::sliding_window("app", 10, MINUTE);
    let site = site_of(by_address(&backend.store().await, [app]), priced).await;
    for cost in [-1, i64::MIN.into(), 101, 1 << 32, u64::MAX.into(), (1 << 64) + 1, i128::MAX] {
        let refused = site.get(&format!("/{cost}")).await;
        assert_eq!((refused.status, refused.retry_after()), (429, None), "cost {cost}");
        assert!(refused.json().get("retry_after").is_none(), "{}", refused.body);
        assert_eq!(
            ["tokens", "bucket", "daily", "app"].map(|name| refused.r(name)),
            [100, 100, 100, 10]
        );
    }
    assert_eq!(site.get("/100").await.status, 200);
}
