//! Limiters that a client is not told about: shadow and hidden.

use std::time::Duration;

use rl_actix::{Limiter, Outcome, Period, RateLimited, Store};
use rl_test_servers::Redis;
use serde_json::json;

use crate::{
    HOURLY, MINUTE, SECOND, by_peer,
    observing::Events,
    serve, served, set,
    support::{Backend, get, get_from, on_every_store, send},
};

const STEADY: Limiter = Limiter::sliding_window("steady", 12, MINUTE);
const TRIAL: Limiter = Limiter::sliding_window("trial", 5, Duration::from_secs(20));

type Mount = fn(&Store, Limiter) -> RateLimited;

/// What a run of the same seeded traffic gave.
struct Run {
    /// All that each client saw.
    answers: Vec<String>,
    /// For each request, what `trial` reported.
    outcomes: Vec<Vec<Outcome>>,
}

async fn run(backend: Backend, limits: impl Fn(&Store) -> RateLimited) -> Run {
    let store = backend.store().await;
    let events = Events::of(&store);
    let app = serve(limits(&store).legacy_headers(true)).await;
    let mut random = fastrand::Rng::with_seed(5);
    let mut run = Run { answers: Vec::new(), outcomes: Vec::new() };
    for _ in 0..100 {
        backend.clock.advance(random.u32(0..2_000) * SECOND / 1_000);
        let path = if random.u8(..4) == 0 { "/search" } else { "/" };
        let answer = send(&app, get_from(&format!("192.0.2.{}", random.u8(1..=3)), path)).await;
        let mut headers = Vec::from_iter(answer.headers.iter().map(|field| format!("{field:?}")));
        headers.sort();
        run.answers.push(format!("{} {headers:?} {}", answer.status, answer.body));
        let trial = events.take().into_iter().filter(|event| event.limiter == "trial");
        run.outcomes.push(trial.map(|event| event.outcome).collect());
    }
    run
}

impl Run {
    fn requests_with(&self, outcome: Outcome) -> Vec<usize> {
        (0..self.outcomes.len()).filter(|&at| self.outcomes[at].contains(&outcome)).collect()
    }
}

async fn shadow_foretells_enforcement(backend: fn() -> Backend) {
    let beside = |store: &Store, trial| by_peer(store, [STEADY, trial]);
    let as_flood = |store: &Store, trial| by_peer(store, [STEADY]).flood(trial);
    let without = run(backend(), |store| by_peer(store, [STEADY])).await;
    let trials: [(Mount, Limiter); 5] = [
        (beside, TRIAL),
        (beside, TRIAL.global()),
        (beside, Limiter::token_bucket("trial", 3, 1, 6 * SECOND)),
        (beside, Limiter::calendar("trial", 20, Period::Day)),
        (as_flood, TRIAL),
    ];
    for (mount, trial) in trials {
        let shadow = run(backend(), |store| mount(store, trial.shadow())).await;
        assert_eq!(shadow.answers, without.answers, "{trial:?}");
        assert_eq!(shadow.requests_with(Outcome::Refused), [0; 0]);

        // With nothing else refusing, both runs see the same traffic reach `trial`.
        let alone = |store: &Store, trial| {
            set(store, json!({"limiters": {"steady": {"limit": 999}, "search": {"limit": 999}}}));
            mount(store, trial)
        };
        let foretold = run(backend(), |store| alone(store, trial.shadow())).await;
        let enforced = run(backend(), |store| alone(store, trial)).await;
        let refused =
            Vec::from_iter((0..100).filter(|&at| enforced.answers[at].starts_with("429")));
        assert!((10..90).contains(&refused.len()), "{trial:?}: {}", refused.len());
        assert_eq!(enforced.requests_with(Outcome::Refused), refused, "{trial:?}");
        assert_eq!(foretold.requests_with(Outcome::WouldRefuse), refused, "{trial:?}");
    }
}

#[actix_web::test]
async fn shadow_foretells_enforcement_in_memory() {
    shadow_foretells_enforcement(Backend::memory).await;
}

#[actix_web::test]
async fn shadow_foretells_enforcement_on_redis() {
    shadow_foretells_enforcement(Backend::redis).await;
}

on_every_store!(
    one_shadow_limiter_does_not_hide_anothers_refusals,
    usage_carries_into_and_out_of_shadow,
    a_hidden_limiter_refuses_and_is_never_named
);

async fn usage_carries_into_and_out_of_shadow(backend: Backend) {
    let store = backend.store().await;
    let app = serve(by_peer(&store, [HOURLY.shadow()])).await;
    assert_eq!(served(&app, "/", 6).await, 6);

    set(&store, json!({"limiters": {"hourly": {"shadow": false}}}));
    assert_eq!(served(&app, "/", 20).await, 4);

    assert_eq!(served(&app, "/search", 1).await, 0);
    set(&store, json!({"limiters": {"search": {"shadow": true}}}));
    let events = Events::of(&store);
    assert_eq!(served(&app, "/search", 6).await, 6);
    let search = events.take().into_iter().filter(|event| event.limiter == "search");
    assert_eq!(search.filter(|event| event.outcome == Outcome::WouldRefuse).count(), 2);
}

#[actix_web::test]
async fn shadow_serves_when_the_store_is_down() {
    let redis = Redis::not_started();
    let store = Store::redis(redis.url()).await.unwrap();
    let app = serve(by_peer(&store, [HOURLY])).await;
    assert_eq!(send(&app, get("/")).await.status, 503);

    set(&store, json!({"limiters": {"hourly": {"shadow": true}}}));
    let answer = send(&app, get("/")).await;
    assert_eq!((answer.status, answer.stated()), (200, vec![]));
}

async fn a_hidden_limiter_refuses_and_is_never_named(backend: Backend) {
    let store = backend.store().await;
    let app = serve(by_peer(&store, [TRIAL.hidden(), HOURLY]).legacy_headers(true)).await;
    for sent in 1..=7 {
        let answer = send(&app, get("/")).await;
        let expected = if sent <= 5 { (200, None) } else { (429, Some(20)) };
        assert_eq!((answer.status, answer.retry_after()), expected);
        assert_eq!((answer.stated(), answer.r("hourly")), (vec!["hourly"], 10 - sent.min(5)));
        assert_eq!(answer.header("x-ratelimit-limit"), Some("10"));
        assert!(!format!("{answer:?}").contains("trial"), "{answer:?}");
    }
}

async fn one_shadow_limiter_does_not_hide_anothers_refusals(backend: Backend) {
    let store = backend.store().await;
    let events = Events::of(&store);
    let app = serve(by_peer(&store, [TRIAL.shadow(), HOURLY.shadow()])).await;
    assert_eq!(served(&app, "/", 14).await, 14);
    let foretold = events.take().into_iter().filter(|event| event.outcome == Outcome::WouldRefuse);
    let (trial, hourly): (Vec<_>, Vec<_>) = foretold.partition(|event| event.limiter == "trial");
    assert_eq!((trial.len(), hourly.len()), (9, 4));
}
