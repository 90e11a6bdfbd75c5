//! What lies in Redis: expiry, sharing a key, and keys that hold something else.

use futures_util::future::join_all;
use rl_actix::{Limiter, Period, Store, TestClock};
use rl_test_servers::{Redis, wait_until};

use crate::{common::*, support::Logs};

fn millis_to_live(redis: &Redis) -> i64 {
    redis.command(&["PTTL", "rl:s:a"])
}

#[actix_web::test]
async fn a_key_expires_with_its_last_token() {
    let redis = Redis::start();
    let store = store_on(&redis).await;
    let brief = Limiter::sliding_window("brief", 5, SECOND / 10);
    store.acquire(brief, "a", 1).await.unwrap();
    wait_until("the key to expire", || keys(&redis).is_empty());

    for (limiter, hours) in [(FIVE, 1), (Limiter::token_bucket("bucket", 5, 1, HOUR), 3)] {
        store.acquire(limiter, "a", 3).await.unwrap();
        store.acquire(brief, "a", 1).await.unwrap();
        let early_by = hours * 3_600_000 - millis_to_live(&redis);
        assert!((-2..60_000).contains(&early_by), "{early_by} ms");
    }
}

#[actix_web::test]
async fn reading_or_refusing_a_stranger_stores_nothing() {
    let redis = Redis::start();
    let store = store_on(&redis).await;
    store.peek(FIVE, "a").await.unwrap();
    store.reset(FIVE, "a").await.unwrap();
    assert!(!store.acquire(FIVE, "a", 6).await.unwrap().allowed());
    assert!(keys(&redis).is_empty());
}

#[actix_web::test]
async fn a_key_that_lost_its_expiry_returns_its_tokens_on_time_and_expires_again() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let store = patient(Store::redis(redis.url()).clock(&clock)).await;
    store.acquire(FIVE, "a", 5).await.unwrap();
    for (step, allowed) in [(HOUR - SECOND, false), (SECOND, true)] {
        assert!(redis.command::<bool>(&["PERSIST", "rl:s:a"]));
        clock.advance(step);
        assert_eq!(store.acquire(FIVE, "a", 5).await.unwrap().allowed(), allowed);
        assert!(millis_to_live(&redis) > 0);
    }
}

#[actix_web::test]
async fn replicas_with_different_limiters_keep_each_others_counts() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let replica = || patient(Store::redis(redis.url()).clock(&clock));
    let (old, new) = (replica().await, replica().await);
    let daily = Limiter::calendar("daily", 100, Period::Day);
    for round in 1..=4 {
        assert_eq!(old.acquire(FIVE, "a", 1).await.unwrap().remaining(), 5 - round);
        assert_eq!(new.acquire(daily, "a", 1).await.unwrap().remaining(), 100 - round);
        clock.advance(HOUR / 10);
    }
    assert_eq!(keys(&redis), ["rl:s:a"]);
}

#[actix_web::test]
async fn one_callers_bad_data_fails_nobody_else_in_its_call() {
    let (redis, logs) = (Redis::start(), Logs::capture());
    let store = store_on(&redis).await;
    spend(&store, "cut").await;
    let whole: Vec<u8> = redis.command(&["GET", "rl:s:cut"]);
    let mut later = whole.clone();
    later[0] += 1;
    for (key, value) in [("cut", &whole[..whole.len() - 1]), ("later", &later), ("text", b"17")] {
        let mut set = redis::cmd("SET");
        set.arg(format!("rl:s:{key}")).arg(value).exec(&mut redis.connection()).unwrap();
    }
    redis.command::<()>(&["RPUSH", "rl:s:list", "an item"]);
    let bad = ["cut", "later", "list", "text"];
    let dump = || bad.map(|key| redis.command::<Vec<u8>>(&["DUMP", &format!("rl:s:{key}")]));
    let (before, calls) = (dump(), redis.script_calls());

    // In order of name, so each bad key lies between two good ones.
    let callers = ["a", "cut", "d", "later", "lb", "list", "m", "text", "z"];
    let outcomes = join_all(callers.map(|key| store.acquire(FIVE, key, 2))).await;
    assert_eq!(redis.script_calls(), calls + 1);
    for (key, outcome) in callers.into_iter().zip(outcomes) {
        if bad.contains(&key) {
            assert_says(
                &outcome.unwrap_err().to_string(),
                &format!("key rl:s:{key} does not hold"),
            );
        } else {
            assert_eq!(outcome.unwrap().remaining(), 3);
            assert_eq!(store.peek(FIVE, key).await.unwrap().remaining(), 3);
        }
    }
    assert_eq!(dump(), before, "a value that is not ours was overwritten");
    assert_eq!([logs.count("does not hold"), logs.count(DOWN)], [1, 0], "{}", logs.text());
}
