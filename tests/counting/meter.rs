//! Spending from inside a handler, and what the answer then states.

use actix_web::{Result, web};
use rl_actix::{Caller, KeyBy, Limiter, Meter, RateLimited, rate_limited};

use crate::{
    harness::*,
    support::{Backend, on_every_store},
};

on_every_store!(
    a_spend_is_stated_and_its_refusal_is_a_429,
    a_cost_that_can_never_fit_is_refused_with_no_wait,
    a_peek_is_stated_and_never_refuses,
    a_refund_returns_this_requests_spends_once,
    another_key_has_its_own_bucket_and_refund,
    a_meter_keeps_the_callers_own_limit,
    a_meter_with_no_caller_spends_nothing,
    the_fields_follow_the_latest_step,
);

const APP: Limiter = Limiter::sliding_window("app", 10, MINUTE);
const PAGES: Limiter = Limiter::sliding_window("pages", 100, MINUTE);

/// Takes the steps that the path lists, such as `/spend=5/refund`, and answers with the count that
/// the last spend or peek saw.
async fn steps(mut meter: Meter, path: web::Path<String>) -> Result<String> {
    let (mut seen, mut reservations) = (0, Vec::new());
    for step in path.split('/') {
        let (verb, value) = step.split_once('=').unwrap_or((step, ""));
        let number = || value.parse::<i128>().unwrap();
        match verb {
            "spend" => seen = meter.spend(PAGES, number()).await?.remaining(),
            "peek" => seen = meter.peek(PAGES).await?.remaining(),
            "refund" => meter.refund(PAGES).await?,
            "key" => meter = meter.key(value),
            "reserve" => reservations.push(meter.reserve(PAGES, number()).await?),
            "settle-oldest" | "settle-newest" => {
                let index = if verb == "settle-oldest" { 0 } else { reservations.len() - 1 };
                reservations[index].used(number());
                reservations.remove(index).settle().await?;
            }
            _ => panic!("no step {step:?}"),
        }
    }
    Ok(seen.to_string())
}

async fn a_spend_is_stated_and_its_refusal_is_a_429(backend: Backend) {
    let site = site_of(by_address(&backend.store().await, [APP]), steps).await;
    let served = site.get("/spend=0/spend=69").await;
    assert_eq!((served.stated(), &*served.body), (vec!["pages", "app"], "30"));
    assert_eq!((served.r("pages"), served.q("pages")), (30, 100));

    // The handler has run, so what it and the app spent stays spent.
    let refused = site.get("/spend=10/spend=21").await;
    assert_eq!((refused.status, refused.retry_after()), (429, Some(60)));
    assert_eq!((refused.r("pages"), refused.r("app")), (20, 8));
    assert_eq!(refused.json()["violated-policies"], serde_json::json!(["pages"]));
}

async fn a_cost_that_can_never_fit_is_refused_with_no_wait(backend: Backend) {
    let site = site_of(by_address(&backend.store().await, []), steps).await;
    for verb in ["spend", "reserve"] {
        for cost in [101, -1, i128::MIN, u64::MAX.into(), 1 << 64, i128::MAX] {
            let refused = site.get(&format!("/{verb}={cost}")).await;
            let found = (refused.status, refused.retry_after(), refused.r("pages"));
            assert_eq!(found, (429, None, 100), "{verb} {cost}");
        }
    }
}

async fn a_peek_is_stated_and_never_refuses(backend: Backend) {
    let site = site_of(by_address(&backend.store().await, []), steps).await;
    for (path, count) in [("/peek", 100), ("/peek/spend=100", 0), ("/peek", 0)] {
        let answer = site.get(path).await;
        assert_eq!((answer.status, answer.r("pages"), answer.retry_after()), (200, count, None));
        assert_eq!(answer.body, count.to_string());
    }
}

async fn a_refund_returns_this_requests_spends_once(backend: Backend) {
    #[rate_limited(pages, cost = 7)]
    async fn annotated(meter: Meter, path: web::Path<String>) -> Result<String> {
        steps(meter, path).await
    }
    let store = backend.store().await;
    store.acquire(PAGES, CALLER, 50).await.unwrap();
    let site = site_of(by_address(&store, [APP, PAGES]), annotated).await;
    for (path, pages, app) in [
        ("/spend=3/spend=4/refund/refund", 50, 9),
        ("/spend=3/refund/spend=4", 46, 8),
        ("/reserve=6/refund", 40, 7),
    ] {
        let answer = site.get(path).await;
        assert_eq!((answer.r("pages"), answer.r("app")), (pages, app), "{path}");
        assert_eq!(left(&store, PAGES, CALLER).await, pages, "{path}");
    }

    let flooded = site_of(by_address(&store, []).flood(PAGES), steps).await;
    assert_eq!(flooded.get("/refund/peek").await.body, "39");
}

async fn another_key_has_its_own_bucket_and_refund(backend: Backend) {
    let store = backend.store().await;
    let site = site_of(by_address(&store, []), steps).await;
    let answer = site.get("/spend=10/key=a/spend=20/key=b/spend=30/refund").await;
    assert_eq!((answer.stated(), answer.r("pages")), (vec!["pages"], 80));
    assert_eq!(left(&store, PAGES, CALLER).await, 90);
    assert_eq!((left(&store, PAGES, "a").await, left(&store, PAGES, "b").await), (80, 100));
}

async fn a_meter_keeps_the_callers_own_limit(backend: Backend) {
    let plan = KeyBy::caller(async |_| Ok(Caller::new("pro").limit(PAGES, 1_000)));
    let site = site_of(RateLimited::new(&backend.store().await, [], plan), steps).await;
    let answer = site.get("/spend=400/reserve=200").await;
    assert_eq!((answer.r("pages"), answer.q("pages")), (400, 1_000));
    assert_eq!(site.get("/key=other/spend=400").await.status, 429);
}

async fn a_meter_with_no_caller_spends_nothing(backend: Backend) {
    let nobody = KeyBy::custom(|_| None);
    let site = site_of(RateLimited::new(&backend.store().await, [APP], nobody), steps).await;
    let answer = site.get("/spend=100/reserve=100/settle-oldest=500/refund/spend=100/peek").await;
    assert_eq!((answer.status, answer.stated(), &*answer.body), (200, vec![], "100"));
    assert_eq!(site.get("/key=named/spend=100/spend=1").await.status, 429);
}

async fn the_fields_follow_the_latest_step(backend: Backend) {
    let store = backend.store().await;
    let site = site_of(by_address(&store, []), steps).await;
    let mut wrong = Vec::new();
    for (path, count) in [
        ("/reserve=60/settle-oldest=40", 60),
        ("/reserve=60/settle-oldest=40/spend=30", 30),
        ("/reserve=60/settle-oldest=40/reserve=50", 10),
        ("/spend=20/reserve=60/settle-oldest=40/refund", 60),
        ("/reserve=30/reserve=30/settle-oldest=10/settle-oldest=50", 40),
        ("/reserve=30/reserve=30/settle-newest=10/settle-newest=50", 40),
    ] {
        let stated = site.get(path).await.r("pages");
        assert_eq!(left(&store, PAGES, CALLER).await, count, "{path}");
        if stated != count {
            wrong.push(format!("{path} states {stated} with {count} left"));
        }
        store.reset(PAGES, CALLER).await.unwrap();
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
