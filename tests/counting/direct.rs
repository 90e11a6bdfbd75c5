//! `acquire`, `peek` and `reset`, with no request.

use std::time::Duration;

use futures_util::future::join_all;
use rl_actix::{Decision, Key, Limiter, LimiterSettings, Period, Settings};

use crate::{
    harness::*,
    support::{Backend, on_every_store},
};

on_every_store!(
    acquire_takes_the_tokens_or_says_when,
    a_cost_above_the_limit_has_no_wait,
    peek_spends_nothing,
    reset_empties_one_bucket,
    a_bucket_is_its_name_algorithm_window_and_key,
    the_largest_and_smallest_limiters_count_exactly,
    spends_at_once_each_see_their_own_count,
    live_settings_reach_direct_calls,
);

const TEN: Limiter = Limiter::sliding_window("ten", 10, MINUTE);
const EVERY_KIND: [Limiter; 3] = [
    TEN,
    Limiter::token_bucket("bucket", 10, 1, MINUTE),
    Limiter::calendar("day", 10, Period::Day),
];

/// Allowed, remaining, reset after, retry after.
fn parts(decision: Decision) -> (bool, u64, Duration, Option<Duration>) {
    (decision.allowed(), decision.remaining(), decision.reset_after(), decision.retry_after())
}

async fn acquire_takes_the_tokens_or_says_when(backend: Backend) {
    let store = backend.store().await;
    let acquire = async |cost| parts(store.acquire(TEN, "job", cost).await.unwrap());
    assert_eq!(acquire(0).await, (true, 9, MINUTE, None), "a cost of 0 takes 1");
    backend.clock.advance(1_500 * MILLISECOND);
    let first_returns = 58_500 * MILLISECOND;
    assert_eq!(acquire(7).await, (true, 2, first_returns, None));
    assert_eq!(acquire(3).await, (false, 2, first_returns, Some(first_returns)));
    assert_eq!(acquire(4).await, (false, 2, first_returns, Some(MINUTE)));
    assert_eq!(acquire(2).await, (true, 0, first_returns, None));

    let microsecond = Duration::from_micros(1);
    backend.clock.advance(first_returns - microsecond);
    assert_eq!(acquire(1).await, (false, 0, microsecond, Some(microsecond)));
    backend.clock.advance(microsecond);
    assert_eq!(acquire(1).await, (true, 0, 1_500 * MILLISECOND, None));
}

async fn a_cost_above_the_limit_has_no_wait(backend: Backend) {
    let store = backend.store().await;
    for limiter in EVERY_KIND {
        for (limit, cost) in [(10, 11), (10, 1 << 53), (10, u64::MAX), (u64::MAX, u64::MAX), (0, 0)]
        {
            let refused = store.acquire(limiter.with_limit(limit), "job", cost).await.unwrap();
            assert_eq!((refused.allowed(), refused.retry_after()), (false, None), "{limiter:?}");
            assert_eq!(refused.remaining(), refused.limit());
        }
        assert!(store.acquire(limiter, "job", 10).await.unwrap().allowed());
    }
}

async fn peek_spends_nothing(backend: Backend) {
    let store = backend.store().await;
    let peek = async || parts(store.peek(TEN, "job").await.unwrap());
    assert_eq!(peek().await, (true, 10, Duration::ZERO, None));
    store.acquire(TEN, "job", 9).await.unwrap();
    for _ in 0..2 {
        assert_eq!(peek().await, (true, 1, MINUTE, None));
    }
    store.acquire(TEN, "job", 1).await.unwrap();
    assert_eq!(peek().await, (false, 0, MINUTE, Some(MINUTE)));
}

async fn reset_empties_one_bucket(backend: Backend) {
    let (store, replica) = backend.replicas().await;
    for limiter in EVERY_KIND {
        assert_eq!(store.reset(limiter, "unseen").await.unwrap().remaining(), 10);
        for key in ["job", "other"] {
            store.acquire(limiter, key, 10).await.unwrap();
        }
    }
    for limiter in EVERY_KIND {
        assert_eq!(left(&store, limiter, "job").await, 0, "{limiter:?}");
        let reset = replica.reset(limiter, "job").await.unwrap();
        assert_eq!((reset.allowed(), reset.remaining()), (true, 10));
        assert_eq!(store.acquire(limiter, "job", 4).await.unwrap().remaining(), 6);
        assert_eq!(left(&store, limiter, "other").await, 0);
    }
}

async fn a_bucket_is_its_name_algorithm_window_and_key(backend: Backend) {
    let store = backend.store().await;
    store.acquire(TEN, "192.0.2.1", 4).await.unwrap();
    let renamed = Limiter::sliding_window("TEN", 10, MINUTE);
    for same in [renamed, TEN.hidden(), TEN.shadow(), TEN.fail_open()] {
        assert_eq!(left(&store, same, "192.0.2.1").await, 6, "{same:?}");
    }
    assert_eq!(left(&store, TEN.with_limit(50), "192.0.2.1").await, 46);
    for other in [
        Limiter::sliding_window("other", 10, MINUTE),
        Limiter::sliding_window("ten", 10, MINUTE + MILLISECOND),
        Limiter::token_bucket("ten", 10, 10, MINUTE),
        TEN.global(),
    ] {
        assert_eq!(left(&store, other, "192.0.2.1").await, 10, "{other:?}");
    }
    assert_eq!(left(&store, TEN, CALLER).await, 10);
    assert_eq!(left(&store, TEN, Key::secret("192.0.2.1")).await, 10);
}

async fn the_largest_and_smallest_limiters_count_exactly(backend: Backend) {
    const MOST: u64 = 1_000_000_000_000;
    let store = backend.store().await;
    for (limiter, one_returns) in [
        (Limiter::sliding_window("short", MOST, MILLISECOND), MILLISECOND),
        (Limiter::sliding_window("long", MOST, 366 * DAY), 366 * DAY),
        (Limiter::token_bucket("slow", MOST, 1, 366 * DAY), 366 * DAY),
        (Limiter::token_bucket("odd", MOST, MOST - 1, 366 * DAY), Duration::from_micros(32)),
    ] {
        let acquire = async |cost| parts(store.acquire(limiter, "job", cost).await.unwrap());
        assert_eq!(acquire(MOST - 1).await, (true, 1, one_returns, None));
        assert_eq!(acquire(2).await, (false, 1, one_returns, Some(one_returns)));
        backend.clock.advance(one_returns);
        assert!(acquire(2).await.0, "{limiter:?}");
    }
}

async fn spends_at_once_each_see_their_own_count(backend: Backend) {
    let (first, second) = backend.replicas().await;
    let limiter = TEN.with_limit(300);
    let tasks =
        [first, second].into_iter().cycle().take(500).map(|store| {
            tokio::spawn(async move { store.acquire(limiter, "job", 1).await.unwrap() })
        });
    let decisions = join_all(tasks).await.into_iter().map(Result::unwrap);
    let mut counts = Vec::from_iter(decisions.filter(Decision::allowed).map(|one| one.remaining()));
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(0..300));
}

async fn live_settings_reach_direct_calls(backend: Backend) {
    let store = backend.store().await;
    let set = |settings| store.reconfigure(Settings::new().limiter("ten", settings)).unwrap();
    let acquire = async |limiter, cost| {
        let decision = store.acquire(limiter, "job", cost).await.unwrap();
        (decision.allowed(), decision.limit(), decision.remaining())
    };
    set(LimiterSettings::new().limit(4));
    assert_eq!(acquire(TEN, 5).await, (false, 4, 4));
    assert_eq!(acquire(TEN.with_limit(6), 5).await, (true, 6, 1));
    set(LimiterSettings::new().enabled(false));
    assert_eq!(acquire(TEN, 10).await, (true, 10, 10));
    set(LimiterSettings::new().shadow(true));
    assert_eq!(acquire(TEN, 10).await, (true, 10, 5));

    set(LimiterSettings::new().enabled(false));
    store.reset(TEN, "job").await.unwrap();
    set(LimiterSettings::new());
    assert_eq!(acquire(TEN, 10).await, (true, 10, 0));
}
