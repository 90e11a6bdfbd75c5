//! A Redis that is far away or slow, and links that are no longer needed.

use std::time::Duration;

use futures_util::future::join_all;
use rl_actix::{Limiter, Period, Store, StoreErrorKind};
use rl_test_servers::{Cluster, Front, Redis, Relay, Rule};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{common::*, support::Logs};

const MILLISECOND: Duration = Duration::from_millis(1);

/// At 10,000 spends a second, a round trip of 100 ms has a thousand in it.
#[actix_web::test]
async fn a_thousand_spends_reach_a_distant_redis_before_one_reply_is_back() {
    let redis = Redis::start();
    let relay = Relay::delayed(&redis, 100 * MILLISECOND);
    let store = patient(Store::redis(relay.url())).await;
    spend(&store, "connect").await;
    relay.hold_replies(true);
    let offer = async |key: u32| {
        sleep(key * MILLISECOND / 10).await;
        spend(&store, key).await
    };
    let release = async {
        until(|| redis.command::<u64>(&["DBSIZE"]) == 1_001).await;
        relay.hold_replies(false);
    };
    let (counts, ()) = tokio::join!(join_all((0..1_000).map(offer)), release);
    assert_eq!(counts, [1; 1_000]);
}

#[actix_web::test]
async fn past_what_redis_can_carry_the_excess_fails_uncharged_and_the_rest_is_served() {
    const OFFERED: u32 = 10_000;
    let (servers, logs) = ([Redis::start()], Logs::capture());
    // It carries 1,000 spends a second, and is offered 2,000.
    let front = Front::start(Rule::Slow(MILLISECOND), &servers);
    let store = Store::redis(front.url()).deadline(2 * SECOND).await.unwrap();
    spend(&store, "connect").await;
    let start = Instant::now();
    let offer = |key: u32| {
        let store = store.clone();
        actix_web::rt::spawn(async move {
            sleep_until(start + key * MILLISECOND / 2).await;
            let mut spend = std::pin::pin!(store.acquire(PLENTY, key, 1));
            match futures_util::FutureExt::now_or_never(spend.as_mut()) {
                Some(at_once) => (at_once, true),
                None => (spend.await, false),
            }
        })
    };
    let (mut served, mut failed_at_once) = (0, 0);
    for task in Vec::from_iter((0..OFFERED).map(offer)) {
        match task.await.unwrap() {
            (Ok(_), _) => served += 1,
            (Err(error), at_once) => {
                assert_eq!(error.kind(), StoreErrorKind::Overloaded, "{error}");
                failed_at_once += u32::from(at_once);
            }
        }
    }
    assert!(served > 2_500 && failed_at_once > 500, "{served} served, {failed_at_once} at once");
    assert_eq!(servers[0].command::<u32>(&["DBSIZE"]), 1 + served);
    assert_eq!(logs.count(DOWN), 0, "{}", logs.text());
    assert_eq!(join_all((0..500).map(|_| spend(&store, "calm"))).await.len(), 500);
}

#[actix_web::test]
async fn a_late_spend_is_given_back_on_a_connection_whose_replies_keep_coming() {
    let logs = Logs::capture();
    for (limiter, is_served) in [(PLENTY, false), (PLENTY.fail_open(), true)] {
        let servers = [Redis::start()];
        let front = Front::start(Rule::PassOn, &servers);
        let store = Store::redis(front.url()).deadline(2 * SECOND).await.unwrap();
        spend(&store, "late").await;

        // Each call takes 1.3 s, so the second is answered after 2.6 s.
        front.set_rule(Rule::Slow(1_300 * MILLISECOND));
        let late = async {
            breathe().await;
            store.acquire(limiter, "late", 5).await
        };
        let (prompt, late) = tokio::join!(spend(&store, "prompt"), late);
        assert_eq!((prompt, late.is_ok()), (1, is_served));
        late.err().inspect(|error| assert_says(&error.to_string(), "deadline of 2s"));
        front.set_rule(Rule::PassOn);
        store.flush().await.unwrap();
        assert_eq!(store.peek(PLENTY, "late").await.unwrap().used(), 1);
    }
    assert_eq!(logs.count(DOWN), 0, "{}", logs.text());
}

#[actix_web::test]
async fn spends_that_failed_during_a_stall_are_given_back() {
    const SHARED: Limiter = Limiter::calendar("shared", 1_000, Period::Lifetime).global();
    let redis = Redis::start();
    let relay = Relay::start(&redis);
    let store = Store::redis(relay.url()).deadline(SECOND).await.unwrap();
    let observer = patient(Store::redis(redis.url())).await;
    let used = async || {
        let (own, shared) = (observer.peek(PLENTY, "a").await, observer.peek(SHARED, "a").await);
        [own.unwrap().used(), shared.unwrap().used()]
    };
    // By the second spend, the store knows that both keys may share a call.
    for _ in 0..2 {
        store.acquire_all([PLENTY, SHARED], "a", 1).await.unwrap();
    }

    relay.hold_replies(true);
    let spends = (0..10).map(|_| store.acquire_all([PLENTY, SHARED], "a", 3));
    assert!(join_all(spends).await.iter().all(Result::is_err));
    sleep(SECOND / 2).await;
    assert_eq!(used().await, [32, 32]);
    relay.hold_replies(false);
    let given_back = async {
        while used().await != [2, 2] {
            breathe().await;
        }
    };
    within(10 * SECOND, given_back).await;
}

/// Their second round has only part of the deadline left, which must not pass for an overload.
#[actix_web::test]
async fn spends_on_keys_apart_recover_from_a_stall_on_a_distant_redis() {
    let redis = Redis::start();
    let relay = Relay::delayed(&redis, 500 * MILLISECOND);
    let store = Store::redis(relay.url()).one_key_per_call().deadline(2 * SECOND).await.unwrap();
    spend_once_back(&store, "connect").await;
    let start = Instant::now();
    let offer = async |key: u32| {
        sleep_until(start + key * 50 * MILLISECOND).await;
        if key == 20 {
            std::thread::sleep(1_600 * MILLISECOND);
        }
        store.acquire_all([PLENTY, FIVE.global().soft()], key, 1).await.is_ok()
    };
    let outcomes = join_all((0..140).map(offer)).await;
    assert!(outcomes[..20].contains(&false), "the stall failed nothing");
    assert_eq!(outcomes[120..], [true; 20]);
}

#[actix_web::test]
async fn the_link_to_a_former_primary_closes_after_a_quiet_failover() {
    let cluster = Cluster::with_replicas();
    let old = cluster.owner("rl:s:a");
    let store = patient(Store::redis_cluster(cluster.urls())).await;
    assert_eq!(spend(&store, "a").await, 1);
    let has_link = || old.command::<String>(&["CLIENT", "LIST"]).contains("cmd=eval");
    assert!(has_link());
    cluster.fail_over_by_command(old);
    until(|| !has_link()).await;
    assert_eq!(spend(&store, "a").await, 2);
}
