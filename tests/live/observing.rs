//! `on_decision` and the log.

use std::sync::{Arc, Mutex};

use rl_actix::{Key, KeyBy, Limiter, Outcome, RateLimited, Store, TestClock};
use rl_test_servers::Redis;
use serde_json::json;
use tracing::Level;

use crate::{
    HOUR, HOURLY, SEARCH, SECOND, by_peer, serve, served, set,
    support::{Backend, Logs, get, get_from, on_every_store, send},
};

pub struct Event {
    pub limiter: &'static str,
    pub outcome: Outcome,
    words: String,
}

/// Collects what a store's observer is told.
pub struct Events(Arc<Mutex<Vec<Event>>>);

impl Events {
    pub fn of(store: &Store) -> Self {
        let events = Arc::<Mutex<Vec<Event>>>::default();
        let told = events.clone();
        store.on_decision(move |event| {
            let (limiter, outcome) = (event.limiter(), event.outcome());
            let key = event.key().map_or("nobody".to_owned(), Key::to_string);
            let words = format!(
                "{} {limiter} {key} {} {}",
                event.rule_set(),
                event.cost(),
                outcome.as_str()
            );
            told.lock().unwrap().push(Event { limiter, outcome, words });
        });
        Self(events)
    }

    /// The events since the last call.
    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    fn words(&self) -> Vec<String> {
        self.take().into_iter().map(|event| event.words).collect()
    }
}

on_every_store!(an_observer_hears_each_limiter_once);

async fn an_observer_hears_each_limiter_once(backend: Backend) {
    let store = backend.store().await;
    let flood = Limiter::sliding_window("flood", 3, HOUR);
    let app = serve(by_peer(&store, [HOURLY]).flood(flood).cost(6).name("api")).await;
    let events = Events::of(&store);
    let hear = async |request| {
        send(&app, request).await;
        events.words()
    };

    let flood_allowed = "api flood ip:192.0.2.1 1 allowed";
    assert_eq!(
        hear(get("/search")).await,
        [flood_allowed, "api hourly ip:192.0.2.1 6 allowed", "api search ip:192.0.2.1 5 allowed"]
    );
    assert_eq!(hear(get("/")).await, [flood_allowed, "api hourly ip:192.0.2.1 6 refused"]);
    set(&store, json!({"limiters": {"hourly": {"enabled": false}}}));
    assert_eq!(hear(get("/")).await, [flood_allowed, "api hourly ip:192.0.2.1 6 unmetered"]);
    set(&store, json!({}));
    assert_eq!(hear(get("/")).await, ["api flood ip:192.0.2.1 1 refused"]);
    assert_eq!(
        hear(actix_web::test::TestRequest::get()).await,
        ["api flood nobody 1 unmetered", "api hourly nobody 6 unmetered"]
    );

    let second = Events::of(&store);
    store.acquire(SEARCH.shadow(), "job", 21).await.unwrap();
    store.peek(SEARCH, "job").await.unwrap();
    assert_eq!(events.words(), ["direct search s:job 21 would_refuse"]);
    assert_eq!(second.take().len(), 1);
}

#[actix_web::test]
async fn a_failed_store_is_degraded_unless_a_local_count_refuses() {
    let redis = Redis::not_started();
    let store = Store::redis(redis.url()).await.unwrap();
    let events = Events::of(&store);
    store.acquire(HOURLY, "closed", 1).await.unwrap_err();
    store.acquire(HOURLY.fail_open(), "open", 1).await.unwrap();
    for _ in 0..2 {
        store.acquire(HOURLY.fail_local(), "local", 6).await.unwrap();
    }
    assert_eq!(
        events.words(),
        [
            "direct hourly s:closed 1 degraded",
            "direct hourly s:open 1 degraded",
            "direct hourly s:local 6 degraded",
            "direct hourly s:local 6 refused",
        ]
    );
}

#[actix_web::test]
async fn an_attack_logs_one_line_in_ten_seconds() {
    let logs = Logs::capture();
    let clock = TestClock::new();
    let store = Store::memory().clock(&clock).await;
    let app = serve(by_peer(&store, [HOURLY.global()])).await;
    assert_eq!((served(&app, "/", 10).await, logs.text()), (10, String::new()));

    for second in 0..=20 {
        for host in 0..100 {
            let attacker = get_from(&format!("198.51.{second}.{host}"), "/");
            assert_eq!(send(&app, attacker).await.status, 429);
        }
        clock.advance(SECOND);
    }
    let line =
        r#"rate limit rule_set="default" limiter="hourly" key=global:all cost=1 outcome="refused""#;
    assert_eq!((logs.text().lines().count(), logs.count(line)), (3, 3), "{}", logs.text());
    assert_eq!(logs.count("count=1000"), 2);
}

#[actix_web::test]
async fn one_busy_limiter_does_not_silence_another() {
    let logs = Logs::capture();
    let store = Store::memory().clock(TestClock::new()).await;
    for name in ["public", "admin"] {
        let app = serve(by_peer(&store, [HOURLY.shadow()]).name(name)).await;
        served(&app, "/search", 30).await;
        served(&app, "/", 30).await;
        assert_eq!(logs.count(&format!(r#"rule_set="{name}" limiter="search""#)), 1);
        assert_eq!(logs.count(&format!(r#"rule_set="{name}" limiter="hourly""#)), 1);
    }
    assert_eq!(logs.count(r#"outcome="would_refuse""#), 2);
}

#[actix_web::test]
async fn trace_has_every_decision_and_keeps_a_key_on_its_line() {
    let logs = Logs::capture_from(Level::TRACE);
    let store = Store::memory().await;
    let who = KeyBy::custom(|req| match req.path() {
        "/secret" => Some(Key::secret("sk_live_1")),
        _ => Some("a\nERROR \x1b[0m".into()),
    });
    let app = serve(RateLimited::new(&store, [HOURLY], who)).await;
    assert_eq!(served(&app, "/", 13).await + served(&app, "/secret", 13).await, 20);

    assert_eq!((logs.count("rl_actix: decision"), logs.count(r#"outcome="allowed""#)), (26, 20));
    assert_eq!(logs.count("key=s:a%0AERROR%20%1B%5B0m"), 14);
    assert_eq!(logs.count("sk_live"), 0);
}
