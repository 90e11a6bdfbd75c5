//! Waiters on one bucket are served in the order that they came.

use std::{pin::pin, time::Duration};

use futures_util::{StreamExt, future::join, stream::FuturesUnordered};
use rl_actix::{Caller, KeyBy, Limiter, RateLimited, Store};
use serde_json::json;

use crate::{
    harness::*,
    support::{Backend, on_every_store},
};

on_every_store!(
    a_large_call_is_served_in_its_turn,
    one_who_cannot_outwait_the_queue_is_told_when_it_moves,
    a_waiter_refused_elsewhere_gives_up_its_place,
    a_refusal_does_not_name_a_limiter_whose_queue_is_about_to_move,
    nor_does_it_name_a_concurrency_limit_that_has_room,
    nor_when_the_cause_is_another_limiters_queue,
    no_caller_takes_every_seat_at_a_shared_bucket,
    tokens_that_come_back_early_serve_the_whole_queue,
    a_turn_at_one_bucket_does_not_pass_an_older_queue_at_another,
    a_reset_on_another_replica_serves_the_waiter_and_a_newcomer,
    a_waiter_notices_a_reset_on_another_replica_by_itself,
    waiters_with_lower_limits_do_not_hold_back_a_higher_one,
    a_waiter_with_a_higher_limit_keeps_its_turn,
);

const TOKENS: Limiter = Limiter::token_bucket("tokens", 500, 50, SECOND);

async fn is_served(store: &Store, cost: u64, max_wait: Duration) -> bool {
    store.wait(TOKENS, CALLER, cost, max_wait).await.unwrap().allowed()
}

async fn a_large_call_is_served_in_its_turn(backend: Backend) {
    let store = backend.store().await;
    assert!(is_served(&store, 500, MINUTE).await);
    let call = async |turn, cost| (turn, is_served(&store, cost, MINUTE).await);
    let mut calls = FuturesUnordered::from_iter([call(0, 500)]);
    for turn in 1..=10 {
        calls.push(call(turn, 5));
        assert_eq!(until_idle(&store, &mut calls.next()).await, None);
        backend.clock.advance(SECOND);
    }
    assert_eq!(calls.next().await, Some((0, true)));
    backend.clock.advance(SECOND);
    assert_eq!(calls.collect::<Vec<_>>().await, Vec::from_iter((1..=10).map(|turn| (turn, true))));
}

async fn one_who_cannot_outwait_the_queue_is_told_when_it_moves(backend: Backend) {
    let store = backend.store().await;
    assert!(is_served(&store, 400, MINUTE).await);
    let mut large = pin!(is_served(&store, 500, MINUTE));
    assert_eq!(until_idle(&store, &mut large).await, None);
    let hasty = store.wait(TOKENS, CALLER, 1, SECOND).await.unwrap();
    assert_eq!((hasty.retry_after(), hasty.remaining()), (Some(8 * SECOND), 100));
    // One who would not wait at all is in no queue.
    assert!(store.acquire(TOKENS, CALLER, 1).await.unwrap().allowed());
    store.reset(TOKENS, CALLER).await.unwrap();
    assert!(large.await);
}

async fn tokens_that_come_back_early_serve_the_whole_queue(backend: Backend) {
    let store = backend.store().await;
    assert!(is_served(&store, 500, MINUTE).await);
    let mut calls = FuturesUnordered::from_iter((0..3).map(|_| is_served(&store, 100, MINUTE)));
    assert_eq!(until_idle(&store, &mut calls.next()).await, None);
    store.reset(TOKENS, CALLER).await.unwrap();
    assert_eq!(calls.collect::<Vec<_>>().await, [true; 3]);
}

const SHARED: Limiter = Limiter::token_bucket("shared", 1, 1, SECOND).global();
const OWN: Limiter = Limiter::sliding_window("own", 1, MINUTE);
const JOBS: Limiter = Limiter::concurrent("jobs", 4, HOUR);

async fn by_path(store: &Store) -> impl Site + use<> {
    let who = KeyBy::caller(async |req| Ok(Caller::new(req.path())));
    site(RateLimited::new(store, [SHARED, OWN], who).max_wait(HOUR), |_| {}).await
}

async fn a_waiter_refused_elsewhere_gives_up_its_place(backend: Backend) {
    let store = backend.store().await;
    let site = by_path(&store).await;
    assert_eq!(site.get("/first").await.status, 200);
    let (mut ann, mut bob) = (pin!(site.get("/ann")), pin!(site.get("/bob")));
    settle_down(&store, &mut ann).await;
    settle_down(&store, &mut bob).await;
    store.acquire(OWN, "/ann", 1).await.unwrap();
    backend.clock.advance(SECOND);
    tokio::select! {
        _ = &mut ann => panic!("its own limit is spent"),
        bob = bob => assert_eq!(bob.status, 200),
    }
    backend.clock.advance(MINUTE);
    assert_eq!(ann.await.status, 200);
}

async fn a_refusal_does_not_name_a_limiter_whose_queue_is_about_to_move(backend: Backend) {
    let store = backend.store().await;
    let site = site(by_address(&store, [TOKENS, OWN]).max_wait(10 * SECOND), |_| {}).await;
    store.acquire(OWN, CALLER, 1).await.unwrap();
    assert!(is_served(&store, 500, MINUTE).await);
    let mut waiter = pin!(is_served(&store, 50, MINUTE));
    assert_eq!(until_idle(&store, &mut waiter).await, None);
    // The waiter's tokens are then there, but it has not woken to take them.
    backend.clock.advance(2 * SECOND);
    let refused = site.get("/").await;
    assert_eq!((refused.status, refused.retry_after()), (429, Some(58)));
    assert_eq!(refused.json()["violated-policies"], json!(["own"]));
    assert!(waiter.await);
}

async fn nor_does_it_name_a_concurrency_limit_that_has_room(backend: Backend) {
    let store = backend.store().await;
    let site = site(by_address(&store, [JOBS, OWN]).max_wait(10 * SECOND), |_| {}).await;
    store.acquire(OWN, CALLER, 1).await.unwrap();
    let permit = store.hold(JOBS, CALLER, 2).await.unwrap().unwrap();
    let mut waiter = pin!(store.wait_for_hold(JOBS, CALLER, 3, MINUTE));
    assert!(until_idle(&store, &mut waiter).await.is_none());
    permit.release().await.unwrap();
    assert_eq!(site.get("/").await.json()["violated-policies"], json!(["own"]));
    assert!(waiter.await.unwrap().is_some());
}

async fn nor_when_the_cause_is_another_limiters_queue(backend: Backend) {
    let store = backend.store().await;
    let site = site(by_address(&store, [JOBS, TOKENS]).max_wait(SECOND), |_| {}).await;
    assert!(is_served(&store, 400, MINUTE).await);
    let mut large = pin!(is_served(&store, 500, MINUTE));
    assert_eq!(until_idle(&store, &mut large).await, None);
    let _permit = store.hold(JOBS, CALLER, 2).await.unwrap().unwrap();
    let mut waiter = pin!(store.wait_for_hold(JOBS, CALLER, 3, MINUTE));
    assert!(until_idle(&store, &mut waiter).await.is_none());
    assert_eq!(site.get("/").await.json()["violated-policies"], json!(["tokens"]));
}

async fn a_turn_at_one_bucket_does_not_pass_an_older_queue_at_another(backend: Backend) {
    const TEAM: Limiter = Limiter::token_bucket("team", 100, 1, SECOND).global();
    let store = backend.store().await;
    let who = KeyBy::caller(async |req| Ok(Caller::new(req.path())));
    let site = site(RateLimited::new(&store, [TEAM, OWN], who).max_wait(HOUR), |_| {}).await;
    store.acquire(TEAM, "", 100).await.unwrap();
    let (mut large, mut ann) = (pin!(store.wait(TEAM, "", 100, HOUR)), pin!(site.get("/ann")));
    settle_down(&store, &mut large).await;
    backend.clock.advance(50 * SECOND);
    // Ann then has longest to wait for her own limit, and so queues there.
    store.acquire(OWN, "/ann", 1).await.unwrap();
    settle_down(&store, &mut ann).await;
    store.reset(OWN, "/ann").await.unwrap();
    settle_down(&store, &mut ann).await;
    backend.clock.advance(50 * SECOND);
    assert!(large.await.unwrap().allowed());
    backend.clock.advance(SECOND);
    assert_eq!(ann.await.status, 200);
}

/// Drives a request until it waits. Its keys may be on other servers than the one that is probed.
async fn settle_down<F: Future + Unpin>(store: &Store, request: &mut F) {
    let round_trips = async {
        for _ in 0..10 {
            for (limiter, key) in [(SHARED, ""), (OWN, "/ann"), (OWN, "/bob"), (OWN, "/eve")] {
                left(store, limiter, key).await;
                tokio::task::yield_now().await;
            }
        }
    };
    tokio::select! {
        biased;
        _ = tokio::task::unconstrained(request) => panic!("it did not wait"),
        () = round_trips => {}
    }
}

async fn no_caller_takes_every_seat_at_a_shared_bucket(backend: Backend) {
    let store = backend.store().await;
    store.set_max_waiters(3, 2);
    let site = by_path(&store).await;
    assert_eq!(site.get("/first").await.status, 200);
    let mut waiting = Vec::new();
    for (path, has_seat) in
        [("/ann", true), ("/ann", true), ("/ann", false), ("/bob", true), ("/eve", false)]
    {
        let mut request = Box::pin(site.get(path));
        if has_seat {
            settle_down(&store, &mut request).await;
            waiting.push(request);
        } else {
            assert_eq!(request.await.retry_after(), Some(1));
        }
    }
}

const HOURLY: Limiter = Limiter::sliding_window("hourly", 10, HOUR);

async fn a_reset_on_another_replica_serves_the_waiter_and_a_newcomer(backend: Backend) {
    let (here, there) = backend.replicas().await;
    for (waiting_for, newcomers_patience) in [(1, SECOND), (7, SECOND), (7, DAY)] {
        here.reset(HOURLY, CALLER).await.unwrap();
        here.acquire(HOURLY, CALLER, 10).await.unwrap();
        let mut waiter = pin!(here.wait(HOURLY, CALLER, waiting_for, DAY));
        assert!(until_idle(&here, &mut waiter).await.is_none());
        there.reset(HOURLY, CALLER).await.unwrap();
        let newcomer = here.wait(HOURLY, CALLER, 1, newcomers_patience);
        let (newcomer, waiter) = join(newcomer, waiter).await;
        let used = [waiter, newcomer].map(|it| it.map(|it| (it.allowed(), it.used())).unwrap());
        assert_eq!(used, [(true, waiting_for), (true, waiting_for + 1)]);
    }
}

async fn a_waiter_notices_a_reset_on_another_replica_by_itself(backend: Backend) {
    let (here, there) = backend.replicas().await;
    here.acquire(HOURLY, CALLER, 10).await.unwrap();
    let mut waiter = pin!(here.wait(HOURLY, CALLER, 1, DAY));
    for _ in 0..3 {
        backend.clock.advance(SECOND);
        assert!(until_idle(&here, &mut waiter).await.is_none());
    }
    there.reset(HOURLY, CALLER).await.unwrap();
    backend.clock.advance(SECOND);
    assert!(waiter.await.unwrap().allowed());
}

async fn waiters_with_lower_limits_do_not_hold_back_a_higher_one(backend: Backend) {
    const POOL: Limiter = Limiter::concurrent("pool", 10, HOUR);
    let store = backend.store().await;
    let hold = async |limiter, cost| {
        store.wait_for_hold(limiter, CALLER, cost, MINUTE).await.unwrap().expect("a permit")
    };
    let busy = hold(POOL.with_limit(4), 4).await;
    let mut lower = FuturesUnordered::from_iter((0..40).map(|_| hold(POOL.with_limit(4), 1)));
    assert!(until_idle(&store, &mut lower.next()).await.is_none());

    let full = hold(POOL, 6).await;
    drop(hold(POOL.with_limit(4).soft(), 1).await);
    assert!(until_idle(&store, &mut lower.next()).await.is_none());
    full.release().await.unwrap();
    busy.release().await.unwrap();
    assert_eq!(lower.map(drop).count().await, 40);
}

async fn a_waiter_with_a_higher_limit_keeps_its_turn(backend: Backend) {
    let store = backend.store().await;
    store.acquire(HOURLY, CALLER, 2).await.unwrap();
    let call = async |limit, cost| {
        store.wait(HOURLY.with_limit(limit), CALLER, cost, DAY).await.unwrap().used()
    };
    let mut calls = FuturesUnordered::new();
    // The last two have room, but would take what the second is waiting for.
    for (limit, cost) in [(2, 1), (20, 19), (20, 1), (5, 1)] {
        calls.push(call(limit, cost));
        assert_eq!(until_idle(&store, &mut calls.next()).await, None);
    }
    assert_eq!(call(21, 1).await, 3);
}
