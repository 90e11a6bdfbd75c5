//! Settings, in any layer, that describe another limiter than the code's of that name.

use actix_web::{App, test, web};
use rl_actix::{FleetError, Limiter, Period, Settings, Store, rate_limited};
use rl_test_servers::Redis;
use serde_json::{Value, from_value, json};

use crate::{
    Served, by_peer,
    rules::load,
    serve, served, set,
    support::{Backend, Logs, get, on_every_store, send},
};

on_every_store!(
    a_declaration_of_a_limiter_that_the_code_has_used_is_refused,
    a_declaration_that_came_first_leaves_the_codes_limiter_alone,
);

const EXPORT: Limiter = Limiter::calendar("export", 1_000, Period::Month);

#[rate_limited(export)]
async fn exporting() -> &'static str {
    "exported"
}

async fn with_attribute(store: &Store) -> impl Served + use<> {
    let app = App::new().wrap(by_peer(store, [])).default_service(web::to(exporting));
    test::init_service(app).await
}

fn five_a_minute() -> Value {
    json!({"limiters": {"export": {"algorithm": "sliding-window", "limit": 5, "window": "1m"}}})
}

fn settings(written: Value) -> Settings {
    from_value(written).unwrap()
}

async fn a_declaration_of_a_limiter_that_the_code_has_used_is_refused(backend: Backend) {
    for used_by in ["a rule set", "an attribute", "a direct call"] {
        let store = backend.store().await;
        match used_by {
            "a rule set" => drop(by_peer(&store, [EXPORT])),
            "an attribute" => drop(send(&with_attribute(&store).await, get("/")).await),
            _ => drop(store.peek(EXPORT, "job").await),
        }
        let error = store.reconfigure(settings(five_a_minute())).expect_err(used_by).to_string();
        assert!(error.contains("limiters.export: `algorithm` differs"), "{error}");
        let published = store.publish(settings(five_a_minute())).await;
        assert!(matches!(published, Err(FleetError::Invalid(_))), "{used_by}");
        assert_eq!(store.peek(EXPORT, "job").await.unwrap().limit(), 1_000);
    }
}

async fn a_declaration_that_came_first_leaves_the_codes_limiter_alone(backend: Backend) {
    let (store, logs) = (backend.store().await, Logs::capture());
    let app = with_attribute(&store).await;
    let mut declared = five_a_minute();
    declared["limiters"]["export"]["scale"] = 0.5.into();
    set(&store, declared.clone());
    assert_eq!(served(&app, "/", 8).await, 8);
    assert_eq!(send(&app, get("/")).await.q("export"), 1_000);
    assert_eq!((logs.count("ERROR"), logs.count("`algorithm` differs")), (1, 1));

    // It is in force already, so it does not block another change.
    declared["limiters"]["other"] = json!({"limit": 1});
    set(&store, declared);
    assert_eq!(send(&app, get("/")).await.q("export"), 1_000);
}

#[actix_web::test]
async fn such_a_declaration_hides_the_overrides_above_it_but_not_those_beneath() {
    let with = |table| json!({"limiters": {"export": table}});
    let an_override = with(json!({"limit": 70}));
    let fitting = with(json!({"algorithm": "calendar", "limit": 70, "period": "month"}));
    for (own, published, limit) in [
        (an_override.clone(), five_a_minute(), 70),
        (fitting.clone(), five_a_minute(), 70),
        (five_a_minute(), an_override, 1_000),
        (five_a_minute(), fitting, 70),
    ] {
        let store = Store::memory().await;
        set(&store, own.clone());
        store.publish(settings(published.clone())).await.unwrap();
        let in_force = store.peek(EXPORT, "job").await.unwrap().limit();
        assert_eq!(in_force, limit, "{published} over {own}");
    }
}

#[actix_web::test]
async fn a_file_with_such_a_declaration_opens_and_is_logged() {
    let (store, logs) = (Store::memory().await, Logs::capture());
    store.peek(EXPORT, "job").await.unwrap();
    let text = "[limiters.export]\nalgorithm = 'calendar'\nlimit = 5\nperiod = 'day'\n";
    load(&store, text).await.unwrap();
    assert_eq!((logs.count("ERROR"), logs.count("`period` differs")), (1, 1));
    assert_eq!(store.peek(EXPORT, "job").await.unwrap().limit(), 1_000);
}

#[actix_web::test]
async fn a_limit_for_a_window_is_not_taken_for_a_months() {
    let (store, logs) = (Store::memory().await, Logs::capture());
    set(&store, json!({"limiters": {"export": {"limit": 5, "window": "1m"}}}));
    assert_eq!(store.peek(EXPORT, "job").await.unwrap().limit(), 1_000);
    assert_eq!(logs.count("so is the `limit` that goes with it"), 1);
}

#[actix_web::test]
async fn a_published_rule_does_not_drain_the_codes_limiter_of_that_name() {
    let (store, logs) = (Store::memory().await, Logs::capture());
    let mut published = five_a_minute();
    published["rules"] = json!({"default": {"when": {"slow": {"spend": "export"}}}});
    store.publish(settings(published)).await.unwrap();
    let _elsewhere = by_peer(&store, [EXPORT]).name("reports");
    let app = serve(by_peer(&store, [])).await;
    assert_eq!(send(&app, get("/")).await.stated(), [""; 0]);
    assert_eq!(logs.count("skipping the rule rules.default.when.slow"), 1);
}

#[actix_web::test]
async fn a_replicas_own_keys_apply_to_a_published_limiter() {
    let redis = Redis::start();
    let store = Store::redis(redis.url()).deadline(crate::MINUTE).await.unwrap();
    let app = serve(by_peer(&store, [])).await;
    let mut published = five_a_minute();
    published["rules"] = json!({"default": {"when": {"slow": {"spend": "export"}}}});
    store.publish(settings(published)).await.unwrap();
    set(&store, json!({"limiters": {"export": {"hidden": true, "soft": true}}}));
    assert_eq!(served(&app, "/", 7).await, 7);
    assert_eq!(send(&app, get("/")).await.stated(), [""; 0]);

    redis.kill();
    assert_eq!(send(&app, get("/")).await.status, 503);
    set(&store, json!({"limiters": {"export": {"on_failure": "local"}}}));
    assert_eq!(served(&app, "/", 7).await, 5);
}
