//! How many calls a spend costs.

use std::time::Duration;

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use rl_actix::{Limiter, LimiterSettings, Period, Settings, Store, TestClock};
use rl_test_servers::{Redis, Relay};
use tokio::time::timeout;

use crate::{
    common::*,
    support::{get, get_from, send},
};

const FLOOD: Limiter = Limiter::sliding_window("flood", 3, HOUR);

/// The result of `work`, and the script calls that it took.
async fn counted<T>(redis: &Redis, work: impl Future<Output = T>) -> (T, u64) {
    let before = redis.script_calls();
    (work.await, redis.script_calls() - before)
}

#[actix_web::test]
async fn a_lone_request_is_one_script_call_in_one_round_trip() {
    let redis = Redis::start();
    let relay = Relay::start(&redis);
    let store = patient(Store::redis(relay.url())).await;
    let bucket = Limiter::token_bucket("bucket", 2, 1, HOUR);
    let monthly = Limiter::calendar("monthly", 9, Period::Month);
    let app = app(limits(&store, [FIVE, bucket, monthly]).flood(FLOOD)).await;
    spend(&store, "connect").await;
    let pings = || redis.info("commandstats", "cmdstat_ping");
    let pings_before = pings();
    // Served, refused by a limiter, refused by flood.
    for status in [200, 200, 429, 429] {
        let trips = relay.round_trips();
        let (answer, calls) = counted(&redis, send(&app, get("/"))).await;
        assert_eq!((answer.status, calls, relay.round_trips() - trips), (status, 1, 1));
    }
    assert_eq!(pings(), pings_before);
}

#[actix_web::test]
async fn spends_that_arrive_together_share_a_call() {
    let redis = Redis::start();
    let store = store_on(&redis).await;
    spend(&store, "connect").await;
    let together = join_all((0..24).map(|index| spend(&store, index % 8)));
    let (counts, calls) = counted(&redis, together).await;
    assert_eq!(counts, [[1; 8], [2; 8], [3; 8]].concat());
    assert_eq!(calls, 1);

    let (counts, calls) = counted(&redis, join_all((8..1_008).map(|key| spend(&store, key)))).await;
    assert_eq!(counts, [1; 1_000]);
    assert!(calls <= 50, "{calls} calls");
}

/// A replica on a clock that the test moves, and the flood limit spent.
async fn flooded(redis: &Redis, clock: &TestClock) -> (Store, impl AsyncFn(&str) -> u16) {
    let store = patient(Store::redis(redis.url()).clock(clock)).await;
    let app = app(limits(&store, [PLENTY]).flood(FLOOD)).await;
    let status = async move |caller: &str| send(&app, get_from(caller, "/")).await.status;
    for expected in [200, 200, 200, 429, 429] {
        assert_eq!(status("192.0.2.1").await, expected);
    }
    (store, status)
}

#[actix_web::test]
async fn a_caller_that_flood_refuses_causes_at_most_ten_calls_a_second() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let (_store, status) = flooded(&redis, &clock).await;
    for _ in 0..5 {
        let one_second = async {
            for _ in 0..100 {
                clock.advance(Duration::from_millis(10));
                assert_eq!(join_all((0..4).map(|_| status("192.0.2.1"))).await, [429; 4]);
            }
        };
        let ((), calls) = counted(&redis, one_second).await;
        assert!((1..=10).contains(&calls), "{calls} calls");
    }
    assert_eq!(status("192.0.2.2").await, 200);
}

#[actix_web::test]
async fn a_reset_of_flood_shows_at_once_here_and_within_a_second_elsewhere() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let caller = std::net::Ipv4Addr::new(192, 0, 2, 1);
    let (elsewhere, status) = flooded(&redis, &clock).await;
    elsewhere.reset(FLOOD, caller).await.unwrap();
    assert_eq!(status("192.0.2.1").await, 200);

    elsewhere.reset(FLOOD, caller).await.unwrap();
    let (_store, status) = flooded(&redis, &clock).await;
    elsewhere.reset(FLOOD, caller).await.unwrap();
    clock.advance(SECOND);
    assert_eq!(join_all((0..3).map(|_| status("192.0.2.1"))).await, [200; 3]);
}

#[actix_web::test]
async fn a_raised_flood_limit_shows_within_a_second() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let (store, status) = flooded(&redis, &clock).await;
    store.reconfigure(Settings::new().limiter("flood", LimiterSettings::new().limit(4))).unwrap();
    clock.advance(SECOND);
    assert_eq!([status("192.0.2.1").await, status("192.0.2.1").await], [200, 429]);
}

#[actix_web::test]
async fn a_repeated_flood_refusal_ends_when_its_token_returns() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let (_store, status) = flooded(&redis, &clock).await;
    let instant = Duration::from_millis(1);
    clock.advance(HOUR - instant);
    assert_eq!([status("192.0.2.1").await, status("192.0.2.1").await], [429; 2]);
    clock.advance(instant);
    assert_eq!(status("192.0.2.1").await, 200);
}

#[actix_web::test]
async fn a_repeated_refusal_counts_a_move_of_the_clock_that_came_before_its_reply() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let relay = Relay::start(&redis);
    let store = patient(Store::redis(relay.url()).clock(&clock)).await;
    let app = app(limits(&store, [PLENTY]).flood(FLOOD)).await;
    for _ in 0..3 {
        assert_eq!(send(&app, get("/")).await.status, 200);
    }
    clock.advance(HOUR - 7 * SECOND - SECOND / 10);

    relay.hold_replies(true);
    let calls = redis.script_calls();
    let move_once_read = async {
        until(|| redis.script_calls() > calls).await;
        clock.advance(SECOND / 5);
        relay.hold_replies(false);
    };
    let (first, ()) = tokio::join!(send(&app, get("/")), move_once_read);
    let (repeated, calls) = counted(&redis, send(&app, get("/"))).await;
    assert_eq!((first.retry_after(), repeated.retry_after(), calls), (Some(8), Some(7), 0));
}

#[actix_web::test]
async fn a_ban_costs_a_served_request_no_call_and_a_banned_one_few() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let store = patient(Store::redis(redis.url()).clock(&clock)).await;
    let app = app(limits(&store, [FIVE, Limiter::ban("abuse", 1, HOUR, 2 * HOUR)])).await;
    spend(&store, "connect").await;
    // Served; refused and struck; found to be banned; known to be.
    for expected in [&[(200, 1); 5][..], &[(429, 2), (429, 1)], &[(429, 0); 20]].concat() {
        let (answer, calls) = counted(&redis, send(&app, get("/"))).await;
        assert_eq!((answer.status, calls), expected);
    }
    clock.advance(SECOND);
    assert_eq!(counted(&redis, send(&app, get("/"))).await.1, 1);
}

#[actix_web::test]
async fn two_hundred_waiters_are_served_in_order_at_the_rate_for_three_calls_each() {
    let (redis, clock) = (Redis::start(), TestClock::new());
    let store = patient(Store::redis(redis.url()).clock(&clock)).await;
    let cap = Limiter::token_bucket("cap", 1, 50, SECOND).global();
    store.acquire(cap, 0, 1).await.unwrap();
    let wait = async |turn| (turn, store.wait(cap, turn, 1, 4 * SECOND).await.unwrap().allowed());
    let (mut waiters, before) =
        (FuturesUnordered::from_iter((0..200).map(wait)), redis.script_calls());
    for turn in 0..200 {
        // The next waiter asks as it becomes the first. The clock stands until that is answered.
        let calls = redis.script_calls();
        for _ in 0..200 {
            let has_asked = redis.script_calls() > calls;
            assert!(timeout(SECOND / 200, waiters.next()).await.is_err(), "{turn} came early");
            if has_asked {
                break;
            }
        }
        clock.advance(SECOND / 50);
        assert_eq!(within(10 * SECOND, waiters.next()).await, Some((turn, true)));
    }
    // Their first calls, made together, share a few. Each makes at most two more.
    let calls = redis.script_calls() - before;
    assert!(calls <= 3 * 200, "{calls} calls");
}

/// Lua copies a string each time that it is lengthened, so the bytes that it allocates show its work.
#[actix_web::test]
async fn ten_times_the_limiters_on_a_key_are_about_ten_times_the_work() {
    let allocated = async |count| {
        let redis = Redis::start();
        let store = store_on(&redis).await;
        let limiter = |number| Limiter::try_sliding_window(&format!("model-{number}"), 9, HOUR);
        let limiters = Vec::from_iter((0..count).map(|number| limiter(number).unwrap()));
        store.acquire_all(limiters.iter().copied(), "ann", 1).await.unwrap();
        let held = |script| redis.command::<u64>(&["EVAL", script, "0"]);
        let before = held("collectgarbage() collectgarbage('stop') return gcinfo()");
        store.acquire_all(limiters, "ann", 1).await.unwrap();
        held("return gcinfo()") - before
    };
    let (few, many) = (allocated(100).await, allocated(1_000).await);
    assert!(few > 0 && many < 13 * few, "{few} KiB, then {many} KiB");
}
