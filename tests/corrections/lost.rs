//! Replies that are late, or lost with their connection.

use futures_util::{
    FutureExt,
    future::{Either, select},
};
use rl_actix::{Caller, Limiter, Period, TestClock};
use tokio::time::timeout;

use crate::common::*;

on_each_server!(
    a_spend_of_credits_whose_reply_is_lost_is_undone,
    a_settlement_whose_reply_is_lost_counts_once,
    a_refund_by_hand_that_fails_has_no_effect_so_a_retry_counts_once,
    a_cancelled_reservation_pays_nothing,
    spends_that_failed_in_a_stall_are_undone,
    a_spend_on_several_keys_whose_reply_is_lost_is_undone_on_each,
    a_reset_voids_the_undoing_of_an_earlier_spend,
);

async fn a_spend_of_credits_whose_reply_is_lost_is_undone(site: Site) {
    let store = site.store(PATIENT).await;
    // The first spend makes the bucket, and the script takes another path for later ones.
    for served in [0, 7, 14] {
        site.lose_next_reply();
        store.acquire(CREDITS, "ann", 100).await.unwrap_err();
        flushed(&store).await;
        assert_eq!(site.used(CREDITS, "ann").await, served);
        back(&store).await;
        store.acquire(CREDITS, "ann", 7).await.unwrap();
    }
}

#[actix_web::test]
async fn a_spend_whose_reply_is_lost_as_its_period_ends_is_not_billed() {
    const DAY: Limiter = Limiter::calendar("day", 100, Period::Day).soft();
    let (site, clock) = (Site::redis(std::time::Duration::ZERO), TestClock::new());
    let store = site.store_with_clock(&clock).await;
    store.acquire(DAY, "bob", 1).await.unwrap();
    site.relay.hold_replies(true);
    let lose_reply = async {
        eventually(async || (site.used(DAY, "ann").await == 7).then_some(())).await;
        clock.advance(25 * HOUR);
        site.relay.cut_connections();
        site.relay.hold_replies(false);
    };
    tokio::join!(store.acquire(DAY, "ann", 7), lose_reply).0.unwrap_err();
    flushed(&store).await;
    back(&store).await;
    assert_eq!(store.closed_periods(DAY, "ann").await.unwrap(), []);
    assert_eq!(store.closed_periods(DAY, "bob").await.unwrap()[0].used(), 1);
}

#[actix_web::test]
async fn an_excess_whose_reply_is_lost_is_not_charged_again_once_the_bucket_is_full() {
    const DRIP: Limiter = Limiter::token_bucket("drip", 100, 1, SECOND);
    let (site, clock) = (Site::redis(std::time::Duration::ZERO), TestClock::new());
    let store = site.store_with_clock(&clock).await;
    let direct = site.direct_store_with_clock(&clock).await;
    let job = store.reserve(DRIP, "ann", 4).await.unwrap();
    job.used(7);
    site.relay.hold_replies(true);
    let lose_reply = async {
        eventually(async || direct.peek(DRIP, "ann").await.ok().filter(|it| it.used() == 7)).await;
        clock.advance(60 * SECOND);
        // A write drops from the value whatever has expired.
        direct.acquire(DRIP, "ann", 1).await.unwrap();
        site.relay.cut_connections();
        site.relay.hold_replies(false);
    };
    tokio::join!(job.settle(), lose_reply).0.unwrap_err();
    flushed(&store).await;
    assert_eq!(direct.peek(DRIP, "ann").await.unwrap().used(), 1);
}

async fn a_settlement_whose_reply_is_lost_counts_once(site: Site) {
    let store = site.store(PATIENT).await;
    let bucket = Limiter::token_bucket("bucket", 1_000_000, 1, HOUR);
    for (key, used) in [("less", 10), ("more", 5_000)] {
        for limiter in [CREDITS, HOURLY, bucket] {
            store.acquire(limiter, key, 20_000).await.unwrap();
            let reservation = store.reserve(limiter, key, 4_000).await.unwrap();
            reservation.used(used);
            site.lose_next_reply();
            reservation.settle().await.unwrap_err();
            flushed(&store).await;
            assert_eq!(site.used(limiter, key).await, 20_000 + used, "{limiter:?}");
            back(&store).await;
        }
    }
}

async fn a_refund_by_hand_that_fails_has_no_effect_so_a_retry_counts_once(site: Site) {
    let store = site.store(PATIENT).await;
    // The second refund finds less than it asks for.
    for (key, spent, left) in [("ann", 100, 70), ("bob", 20, 0)] {
        store.acquire(CREDITS, key, spent).await.unwrap();
        site.lose_next_reply();
        store.refund(CREDITS, key, 30).await.unwrap_err();
        eventually(async || store.refund(CREDITS, key, 30).await.ok()).await;
        flushed(&store).await;
        assert_eq!(site.used(CREDITS, key).await, left);
    }
    site.lose_next_reply();
    store.refund(CREDITS, "ann", 30).await.unwrap_err();
    flushed(&store).await;
    assert_eq!(site.used(CREDITS, "ann").await, 70);
}

async fn a_cancelled_reservation_pays_nothing(site: Site) {
    let store = site.store(PATIENT).await;
    for limiter in [CREDITS, HOURLY] {
        // It is never polled again, so its answer comes and is not read.
        let mut reserving = Box::pin(store.reserve(limiter, "ann", 4_000));
        site.relay.hold_replies(true);
        assert!(reserving.as_mut().now_or_never().is_none());
        site.relay.hold_replies(false);
        eventually(async || (site.used(limiter, "ann").await == 4_000).then_some(())).await;
        drop(reserving);
        store.flush().await.unwrap();
        assert_eq!(site.used(limiter, "ann").await, 0);

        // It is gone before its answer comes.
        site.relay.hold_replies(true);
        let waited = tokio::time::sleep(SECOND / 5);
        let cancelled = select(Box::pin(store.reserve(limiter, "ann", 4_000)), Box::pin(waited));
        assert!(matches!(cancelled.await, Either::Right(_)));
        site.relay.hold_replies(false);
        store.flush().await.unwrap();
        assert_eq!(site.used(limiter, "ann").await, 0);
    }
}

async fn spends_that_failed_in_a_stall_are_undone(site: Site) {
    let store = site.store(SECOND).await;
    eventually(async || store.acquire_all([CREDITS, HOURLY], "ann", 1).await.ok()).await;
    site.set_frozen(true);
    for _ in 0..3 {
        let spend = store.acquire_all([CREDITS, HOURLY], "ann", 100);
        timeout(10 * SECOND, spend).await.expect("a deadline").unwrap_err();
    }
    site.set_frozen(false);
    flushed(&store).await;
    assert_eq!((site.used(CREDITS, "ann").await, site.used(HOURLY, "ann").await), (1, 1));
}

async fn a_spend_on_several_keys_whose_reply_is_lost_is_undone_on_each(site: Site) {
    const TEAM: Limiter = Limiter::calendar("team", 1_000, Period::Month);
    let (store, member) = (site.store(PATIENT).await, || Caller::new("ann").key(TEAM, "acme"));
    for _ in 0..2 {
        store.acquire_all([CREDITS, TEAM], member(), 1).await.unwrap();
    }
    site.lose_next_reply();
    store.acquire_all([CREDITS, TEAM], member(), 100).await.unwrap_err();
    flushed(&store).await;
    assert_eq!((site.used(CREDITS, "ann").await, site.used(TEAM, "acme").await), (2, 2));
}

async fn a_reset_voids_the_undoing_of_an_earlier_spend(site: Site) {
    let store = site.store(PATIENT).await;
    site.lose_next_reply();
    store.acquire(CREDITS, "ann", 100).await.unwrap_err();
    eventually(async || store.reset(CREDITS, "ann").await.ok()).await;
    store.acquire(CREDITS, "ann", 30).await.unwrap();
    flushed(&store).await;
    assert_eq!(site.used(CREDITS, "ann").await, 30);
}

/// A transaction takes two round trips, which is longer than the deadline.
#[cfg(feature = "postgres")]
#[actix_web::test]
async fn requests_that_a_distant_postgres_answers_too_late_pay_nothing() {
    let site = Site::postgres(SECOND * 15 / 100);
    let store = site.store(SECOND / 4).await;
    for _ in 0..5 {
        store.acquire_all([CREDITS, HOURLY], "ann", 1).await.unwrap_err();
    }
    flushed(&store).await;
    assert_eq!((site.used(CREDITS, "ann").await, site.used(HOURLY, "ann").await), (0, 0));
}
