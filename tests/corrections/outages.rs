//! What is owed while the server is down.

use std::time::Duration;

use rl_actix::{Limiter, Period, Store, TestClock};
use rl_test_servers::Redis;

use crate::common::*;

on_each_server!(
    a_reservation_that_is_dropped_in_an_outage_pays_what_it_used,
    an_excess_on_an_empty_token_bucket_outlasts_the_refill_of_its_own_tokens,
    what_a_local_calendar_served_is_added_afterwards,
    what_a_soft_day_served_in_an_outage_is_billed_to_that_day,
    what_is_owed_from_before_and_after_a_first_anchor_is_all_delivered,
    a_store_that_is_dropped_in_a_long_outage_still_delivers,
    a_local_ban_ends_with_its_outage,
    a_flush_fails_while_the_store_is_down_and_gives_nothing_up,
);

async fn a_reservation_that_is_dropped_in_an_outage_pays_what_it_used(site: Site) {
    let store = site.store(PATIENT).await;
    let less = store.reserve_all([CREDITS, HOURLY], "ann", 4_000).await.unwrap();
    let more = store.reserve_all([CREDITS, HOURLY], "bob", 10).await.unwrap();
    site.kill();
    less.used(10);
    more.used(4_000);
    drop((less, more));
    store.peek(CREDITS, "ann").await.unwrap_err();
    site.restart();
    flushed(&store).await;
    for limiter in [CREDITS, HOURLY] {
        assert_eq!((site.used(limiter, "ann").await, site.used(limiter, "bob").await), (10, 4_000));
    }
}

async fn an_excess_on_an_empty_token_bucket_outlasts_the_refill_of_its_own_tokens(site: Site) {
    const DRIP: Limiter = Limiter::token_bucket("drip", 100, 1, HOUR);
    let clock = TestClock::new();
    let store = site.store_with_clock(&clock).await;
    back(&store).await;
    let job = store.reserve(DRIP, "ann", 100).await.unwrap();
    site.kill();
    store.peek(CREDITS, "ann").await.unwrap_err();
    job.used(102);
    job.settle().await.unwrap_err();
    clock.advance(10 * HOUR);
    site.restart();
    flushed(&store).await;
    back(&store).await;
    assert_eq!(store.peek(DRIP, "ann").await.unwrap().used(), 102 - 10);
}

async fn what_a_local_calendar_served_is_added_afterwards(site: Site) {
    const MONTH: Limiter = Limiter::calendar("month", 150, Period::Month).fail_local();
    let store = site.store(PATIENT).await;
    store.acquire(MONTH, "ann", 7).await.unwrap();
    site.kill();
    store.peek(CREDITS, "ann").await.unwrap_err();
    for _ in 0..100 {
        assert!(store.acquire(MONTH, "ann", 1).await.unwrap().allowed());
    }
    assert!(!store.acquire(MONTH, "ann", 51).await.unwrap().allowed());
    let open = store.reserve(MONTH, "ann", 40).await.unwrap();
    site.restart();
    flushed(&store).await;
    assert_eq!(site.used(MONTH, "ann").await, 147);

    open.used(3);
    drop(open);
    flushed(&store).await;
    assert_eq!(site.used(MONTH, "ann").await, 110);
}

async fn what_a_soft_day_served_in_an_outage_is_billed_to_that_day(site: Site) {
    const DAY: Limiter = Limiter::calendar("day", 100, Period::Day).soft().fail_local();
    let (clock, (tell, changes)) = (TestClock::new(), std::sync::mpsc::channel());
    let (store, start) = (site.store_with_clock(&clock).await, clock.now());
    store.on_decision(move |event| _ = tell.send(event.change()));
    back(&store).await;
    store.acquire(DAY, "ann", 7).await.unwrap();
    site.kill();
    store.peek(CREDITS, "ann").await.unwrap_err();
    // The store has heard of ann's day, and not of bob's.
    for key in ["ann", "bob"] {
        assert!(store.acquire(DAY, key, 120).await.unwrap().allowed());
    }
    let open = store.reserve(DAY, "ann", 40).await.unwrap();
    clock.advance(25 * HOUR);
    store.acquire(DAY, "ann", 5).await.unwrap();
    open.used(3);
    drop(open);
    site.restart();
    flushed(&store).await;
    back(&store).await;

    for (key, yesterday, today) in [("ann", 130, 5), ("bob", 120, 0)] {
        let closed = store.closed_periods(DAY, key).await.unwrap();
        let closed = Vec::from_iter(closed.iter().map(|it| (it.start(), it.end(), it.used())));
        assert_eq!(closed, [(start, start + 24 * HOUR, yesterday)]);
        assert_eq!(store.peek(DAY, key).await.unwrap().used(), today);
    }
    assert_eq!(changes.try_iter().sum::<i64>(), 130 + 5 + 120);
}

async fn what_is_owed_from_before_and_after_a_first_anchor_is_all_delivered(site: Site) {
    const MONTH: Limiter = Limiter::calendar("month", 100, Period::Month).fail_local();
    let clock = TestClock::new();
    let (store, start) = (site.store_with_clock(&clock).await, clock.now());
    back(&store).await;
    let old_job = store.reserve(MONTH, "ann", 4).await.unwrap();
    site.kill();
    store.peek(CREDITS, "ann").await.unwrap_err();
    clock.advance(45 * 24 * HOUR);
    // These reach the store together. The first has no billing day, and the last has the second's.
    // A flush lets each one's failed try end, so that they keep their order.
    for (limiter, cost) in [(MONTH, 10), (MONTH.anchored(start + 40 * 24 * HOUR), 20)] {
        store.acquire(limiter, "ann", cost).await.unwrap();
        store.flush().await.unwrap_err();
    }
    old_job.used(7);
    drop(old_job);
    site.restart();
    flushed(&store).await;
    back(&store).await;

    // A retry may yet change their order, and with it the period of the first.
    let closed = store.closed_periods(MONTH, "ann").await.unwrap();
    let open = store.peek(MONTH, "ann").await.unwrap();
    assert_eq!(closed.iter().map(|period| period.used()).sum::<u64>() + open.used(), 10 + 20 + 3);
}

async fn a_store_that_is_dropped_in_a_long_outage_still_delivers(site: Site) {
    let reservation = site.store(PATIENT).await.reserve(CREDITS, "ann", 4_000).await.unwrap();
    site.kill();
    reservation.used(10);
    drop(reservation);
    tokio::time::sleep(6 * SECOND).await;
    site.restart();
    eventually(async || (site.used(CREDITS, "ann").await == 10).then_some(())).await;
}

async fn a_local_ban_ends_with_its_outage(site: Site) {
    const ABUSE: Limiter = Limiter::ban("abuse", 1, HOUR, HOUR).fail_local();
    let (store, operator) = (site.store(PATIENT).await, site.store(PATIENT).await);
    site.kill();
    assert!(!store.strike(ABUSE, "ann").await.unwrap().allowed());
    assert!(!store.peek(ABUSE, "ann").await.unwrap().allowed());
    site.restart();
    eventually(async || operator.reset(ABUSE, "ann").await.ok()).await;
    flushed(&store).await;
    site.kill();
    assert!(store.peek(ABUSE, "ann").await.unwrap().allowed());
}

async fn a_flush_fails_while_the_store_is_down_and_gives_nothing_up(site: Site) {
    let store = site.store(PATIENT).await;
    let (open, dropped) =
        (store.reserve(CREDITS, "ann", 5).await, store.reserve(CREDITS, "bob", 9).await);
    // It has nothing to wait for in a reservation that is still open.
    store.flush().await.unwrap();
    site.kill();
    dropped.unwrap().used(2);
    let error = store.flush().await.unwrap_err();
    assert!(error.to_string().contains("still owed corrections after 5s"), "{error}");
    site.restart();
    flushed(&store).await;
    assert_eq!((site.used(CREDITS, "ann").await, site.used(CREDITS, "bob").await), (5, 2));
    drop(open);
}

#[actix_web::test]
async fn the_next_period_does_not_pay_for_what_was_served_locally_in_this_one() {
    const DAY: Limiter = Limiter::calendar("day", 100, Period::Day).fail_local();
    let (redis, clock) = (Redis::not_started(), TestClock::new());
    let store = Store::redis(redis.url()).clock(&clock).deadline(PATIENT).await.unwrap();
    store.acquire(DAY, "ann", 60).await.unwrap();
    clock.advance(Duration::from_secs(86_400));
    store.acquire(DAY, "ann", 5).await.unwrap();
    redis.restart();
    flushed(&store).await;
    back(&store).await;
    assert_eq!(store.peek(DAY, "ann").await.unwrap().used(), 5);
}
