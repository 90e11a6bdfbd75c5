//! What one limiter promises a client, as the middleware states it.

use rl_actix::{Limiter, LimiterSettings, Period, Settings};

use crate::{
    harness::*,
    support::{Backend, on_every_store},
};

on_every_store!(
    no_window_ever_holds_more_than_the_limit,
    a_steady_caller_under_the_rate_is_never_refused,
    retry_after_rounds_up_and_is_true,
    a_refusal_states_what_is_left_and_when_the_cost_fits,
    one_limiter_refusing_spends_none_of_the_others,
    retry_after_is_the_longest_wait,
    a_raised_limit_keeps_usage,
    a_lowered_limit_states_a_true_wait,
    a_new_window_starts_afresh,
    a_long_idle_wraps_nothing,
    a_token_bucket_refills_evenly,
    a_calendar_starts_again_when_its_period_ends,
    a_clock_that_steps_back_frees_nothing,
    flood_stays_spent_and_shields_the_rest,
    a_shadow_limiter_counts_as_if_enforced,
);

const TEN_A_MINUTE: Limiter = Limiter::sliding_window("ten", 10, MINUTE);
const TEN_AN_HOUR: Limiter = Limiter::sliding_window("hourly", 10, HOUR);
const THREE_A_DAY: Limiter = Limiter::sliding_window("daily", 3, DAY);

fn hourly(settings: LimiterSettings) -> Settings {
    Settings::new().limiter("hourly", settings)
}

async fn no_window_ever_holds_more_than_the_limit(backend: Backend) {
    let limiter = Limiter::sliding_window("twenty", 20, 2 * SECOND);
    let site = plain_site(&backend.store().await, [limiter]).await;
    // One early token and then a rush is what gets twice the limit out of a fixed window.
    let mut served_at = Vec::new();
    for millisecond in [0].into_iter().chain((1_850..11_850).step_by(7)) {
        backend.clock.set(utc("Tue, 01 Jan 2030 00:00:00 GMT") + millisecond * MILLISECOND);
        if site.served("/", 1).await == 1 {
            served_at.push(millisecond);
        }
    }
    assert!(served_at.windows(21).all(|run| run[20] - run[0] >= 2_000), "{served_at:?}");
    assert!(served_at.len() >= 100, "{served_at:?}");
}

async fn a_steady_caller_under_the_rate_is_never_refused(backend: Backend) {
    let store = backend.store().await;
    for (name, percent) in [("slow", 75), ("near", 98)] {
        let site = plain_site(&store, [Limiter::sliding_window(name, 100, MINUTE)]).await;
        for request in 0..10 * percent {
            assert_eq!(site.get("/").await.status, 200, "request {request} at {percent}%");
            backend.clock.advance(MINUTE / percent);
        }
    }
}

async fn retry_after_rounds_up_and_is_true(backend: Backend) {
    let site = plain_site(&backend.store().await, [TEN_A_MINUTE.with_limit(1)]).await;
    assert_eq!(site.get("/").await.status, 200);
    for (milliseconds_left, seconds) in [(200, 1), (1_200, 2), (2_000, 2), (1, 1)] {
        backend.clock.advance(MINUTE - milliseconds_left * MILLISECOND);
        let refused = site.get("/").await;
        assert_eq!((refused.status, refused.retry_after()), (429, Some(seconds)));
        assert_eq!((refused.r("ten"), refused.t("ten")), (0, seconds));

        backend.clock.advance((seconds as u32 - 1) * SECOND);
        assert_eq!(site.get("/").await.status, 429, "a second early");
        backend.clock.advance(SECOND);
        assert_eq!(site.get("/").await.status, 200);
    }
}

async fn a_refusal_states_what_is_left_and_when_the_cost_fits(backend: Backend) {
    let store = backend.store().await;
    for _ in 0..4 {
        store.acquire(TEN_A_MINUTE, CALLER, 2).await.unwrap();
        backend.clock.advance(10 * SECOND);
    }
    let site = site(by_address(&store, [TEN_A_MINUTE]).cost(5), |_| {}).await;
    let refused = site.get("/").await;
    assert_eq!((refused.status, refused.r("ten")), (429, 2));
    // Two tokens return in 20 s, and the two more that make five fit, in 30.
    assert_eq!((refused.t("ten"), refused.retry_after()), (20, Some(30)));

    backend.clock.advance(29 * SECOND);
    assert_eq!(site.get("/").await.status, 429);
    backend.clock.advance(SECOND);
    let served = site.get("/").await;
    assert_eq!((served.status, served.r("ten")), (200, 1));
}

async fn one_limiter_refusing_spends_none_of_the_others(backend: Backend) {
    let burst = Limiter::sliding_window("burst", 100, MINUTE);
    let site = plain_site(&backend.store().await, [burst, THREE_A_DAY]).await;
    assert_eq!(site.served("/", 9).await, 3);
    let tenth = site.get("/").await;
    assert_eq!((tenth.status, tenth.r("burst"), tenth.r("daily")), (429, 97, 0));
    assert_eq!(tenth.json()["violated-policies"], serde_json::json!(["daily"]));
}

async fn retry_after_is_the_longest_wait(backend: Backend) {
    let limiters = [TEN_A_MINUTE.with_limit(3), THREE_A_DAY, TEN_AN_HOUR.with_limit(3)];
    let site = plain_site(&backend.store().await, limiters).await;
    assert_eq!(site.served("/", 3).await, 3);
    let refused = site.get("/").await;
    assert_eq!(refused.retry_after(), Some(86_400));
    assert_eq!(refused.json()["violated-policies"], serde_json::json!(["ten", "daily", "hourly"]));
}

async fn a_raised_limit_keeps_usage(backend: Backend) {
    let store = backend.store().await;
    let site = plain_site(&store, [TEN_AN_HOUR]).await;
    assert_eq!(site.served("/", 50).await, 10);
    store.reconfigure(hourly(LimiterSettings::new().limit(20))).unwrap();
    assert_eq!(site.served("/", 50).await, 10);
    assert_eq!(site.get("/").await.q("hourly"), 20);
}

async fn a_lowered_limit_states_a_true_wait(backend: Backend) {
    let store = backend.store().await;
    let site = plain_site(&store, [TEN_AN_HOUR]).await;
    for _ in 0..8 {
        assert_eq!(site.served("/", 1).await, 1);
        backend.clock.advance(MINUTE);
    }
    store.reconfigure(hourly(LimiterSettings::new().limit(3))).unwrap();
    // The sixth token, spent three minutes ago, has to return.
    let refused = site.get("/").await;
    assert_eq!((refused.r("hourly"), refused.q("hourly")), (0, 3));
    assert_eq!((refused.t("hourly"), refused.retry_after()), (57 * 60, Some(57 * 60)));

    backend.clock.advance(57 * MINUTE - SECOND);
    assert_eq!(site.served("/", 1).await, 0);
    backend.clock.advance(SECOND);
    assert_eq!(site.served("/", 3).await, 1);
}

async fn a_new_window_starts_afresh(backend: Backend) {
    let store = backend.store().await;
    let site = plain_site(&store, [TEN_AN_HOUR]).await;
    assert_eq!(site.served("/", 7).await, 7);
    store.reconfigure(hourly(LimiterSettings::new().window(2 * HOUR))).unwrap();
    assert_eq!(site.served("/", 12).await, 10);
    store.reconfigure(Settings::new()).unwrap();
    assert_eq!(site.served("/", 12).await, 3);
}

async fn a_long_idle_wraps_nothing(backend: Backend) {
    let store = backend.store().await;
    let windows =
        [Limiter::sliding_window("hour", 700_000, HOUR), Limiter::sliding_window("s", 300, SECOND)];
    let buckets = [
        Limiter::token_bucket("hour bucket", 700_000, 700_000, HOUR),
        Limiter::token_bucket("s bucket", 300, 300, SECOND),
    ];
    for limiters in [windows, buckets] {
        let site = plain_site(&store, limiters).await;
        assert_eq!(site.served("/", 1).await, 1);
        backend.clock.advance(12 * HOUR);
        let answers = futures_util::future::join_all((0..301).map(|_| site.get("/"))).await;
        assert_eq!(count_served(&answers), 300);
        assert_eq!(left(&store, limiters[0], CALLER).await, 699_700);
    }
}

async fn a_token_bucket_refills_evenly(backend: Backend) {
    let bucket = Limiter::token_bucket("bucket", 5, 3, 10 * SECOND);
    let site = plain_site(&backend.store().await, [bucket]).await;
    assert_eq!(site.served("/", 8).await, 5);
    let refused = site.get("/").await;
    assert_eq!((refused.t("bucket"), refused.retry_after()), (4, Some(4)));
    assert_eq!(refused.policies, []);

    // A third of a second is never lost, however often the bucket is asked.
    let mut served_in = Vec::new();
    for second in 1..=20 {
        backend.clock.advance(SECOND);
        served_in.extend(vec![second; site.served("/", 2).await]);
    }
    assert_eq!(served_in, [4, 7, 10, 14, 17, 20]);
    backend.clock.advance(HOUR);
    assert_eq!(site.served("/", 8).await, 5);
}

async fn a_calendar_starts_again_when_its_period_ends(backend: Backend) {
    let store = backend.store().await;
    let daily = plain_site(&store, [Limiter::calendar("day", 2, Period::Day)]).await;
    let monthly = plain_site(&store, [Limiter::calendar("month", 2, Period::Month)]).await;
    for (site, name, now, wait) in [
        (&daily, "day", "Tue, 01 Jan 2030 00:00:00 GMT", DAY),
        (&monthly, "month", "Tue, 30 Apr 2030 23:00:00 GMT", HOUR),
        (&monthly, "month", "Tue, 31 Dec 2030 23:59:00 GMT", MINUTE),
        (&monthly, "month", "Fri, 28 Feb 2031 00:00:00 GMT", DAY),
        (&monthly, "month", "Sat, 28 Feb 2032 00:00:00 GMT", 2 * DAY),
        (&daily, "day", "Sun, 29 Feb 2032 23:00:00 GMT", HOUR),
        (&monthly, "month", "Sun, 28 Feb 2100 00:00:00 GMT", DAY),
    ] {
        backend.clock.set(utc(now));
        assert_eq!(site.served("/", 3).await, 2, "{now}");
        let refused = site.get("/").await;
        assert_eq!(
            (refused.t(name), refused.retry_after()),
            (wait.as_secs(), Some(wait.as_secs()))
        );
        assert_eq!(refused.header("ratelimit-policy"), Some(&*format!("\"{name}\";q=2")));

        backend.clock.advance(wait - MILLISECOND);
        assert_eq!(site.served("/", 1).await, 0, "{now}");
        backend.clock.advance(MILLISECOND);
        assert_eq!(site.served("/", 3).await, 2, "{now}");
    }
}

async fn a_clock_that_steps_back_frees_nothing(backend: Backend) {
    let store = backend.store().await;
    let bucket = Limiter::token_bucket("bucket", 10, 10, MINUTE);
    let start = backend.clock.now();
    for limiter in [TEN_A_MINUTE, bucket, Limiter::calendar("month", 10, Period::Month)] {
        let site = plain_site(&store, [limiter]).await;
        assert_eq!(site.served("/", 6).await, 6);
        backend.clock.set(start - HOUR);
        assert_eq!(site.served("/", 6).await, 4, "{limiter:?}");
        backend.clock.set(start);
        assert_eq!(site.served("/", 1).await, 0, "{limiter:?}");
    }
}

async fn flood_stays_spent_and_shields_the_rest(backend: Backend) {
    let store = backend.store().await;
    let flood = Limiter::sliding_window("flood", 5, MINUTE);
    let limits = by_address(&store, [THREE_A_DAY, TEN_AN_HOUR.global()]).flood(flood);
    let site = site(limits, |_| {}).await;
    assert_eq!(site.served("/", 5).await, 3);
    store.reset(THREE_A_DAY, CALLER).await.unwrap();

    let refused = site.get("/").await;
    assert_eq!((refused.status, refused.stated()), (429, vec!["flood"]));
    assert_eq!(left(&store, THREE_A_DAY, CALLER).await, 3);
    assert_eq!(left(&store, TEN_AN_HOUR.global(), CALLER).await, 7);
    backend.clock.advance(MINUTE);
    assert_eq!(site.served("/", 5).await, 3);
}

async fn a_shadow_limiter_counts_as_if_enforced(backend: Backend) {
    let store = backend.store().await;
    let site = plain_site(&store, [TEN_A_MINUTE, THREE_A_DAY.shadow()]).await;
    assert_eq!(site.served("/", 12).await, 10);
    assert_eq!(site.get("/").await.stated(), ["ten"]);
    assert_eq!(left(&store, THREE_A_DAY.with_limit(100), CALLER).await, 97);
}
