//! Settings that stop describing the deployment serve the caller, and are said once.

use rl_actix::{KeyBy, Limiter, RateLimited, Store, TrustedProxies};
use serde_json::json;

use crate::{
    HOUR, HOURLY, by_peer, serve, served, set,
    support::{Logs, get, get_from, send},
};

#[actix_web::test]
async fn a_limit_lowered_under_a_declared_cost() {
    let logs = Logs::capture();
    let store = Store::memory().await;
    let app = serve(by_peer(&store, [HOURLY.with_limit(100)])).await;
    for times_said in 1..=2 {
        set(&store, json!({"limiters": {"search": {"limit": 4}}}));
        assert_eq!(served(&app, "/search", 20).await, 20);
        assert_eq!(send(&app, get("/search")).await.stated(), ["hourly"]);
        assert_eq!(logs.count("`search` has a limit of 4, under a declared cost of 5"), times_said);
    }
    set(&store, json!({"limiters": {"search": {"limit": 5}}}));
    assert_eq!(served(&app, "/search", 3).await, 1);
    assert_eq!(logs.count("under a declared cost"), 2);
}

#[actix_web::test]
async fn an_app_wide_cost_raised_above_the_limit() {
    let logs = Logs::capture();
    let store = Store::memory().await;
    let workers = [serve(by_peer(&store, [HOURLY])).await, serve(by_peer(&store, [HOURLY])).await];
    set(&store, json!({"rules": {"default": {"cost": 11}}}));
    for worker in &workers {
        assert_eq!(served(worker, "/", 5).await, 5);
    }
    assert_eq!(logs.count("`hourly` has a limit of 10, under a declared cost of 11"), 1);
}

#[actix_web::test]
async fn a_trusted_set_that_finds_only_proxies() {
    let logs = Logs::capture();
    let store = Store::memory().await;
    let trusted = TrustedProxies::new(["10.0.0.1"]).unwrap();
    let app = serve(RateLimited::new(&store, [HOURLY], trusted)).await;
    let forwarded = || get_from("10.0.0.1", "/").insert_header(("x-forwarded-for", "10.9.9.9"));
    assert_eq!(send(&app, forwarded()).await.r("hourly"), 9);

    for times_said in 1..=2 {
        set(&store, json!({"rules": {"default": {"trusted": ["10.0.0.0/8"]}}}));
        for _ in 0..20 {
            let answer = send(&app, forwarded()).await;
            assert_eq!((answer.status, answer.stated()), (200, vec![]));
        }
        assert_eq!(logs.count("serving unmetered"), times_said);
    }
}

#[actix_web::test]
async fn names_that_nothing_uses_whenever_the_settings_come() {
    let settings = json!({
        "limiters": {"hourly": {"limit": 3}, "huorly": {"limit": 5}},
        "rules": {"default": {}, "defualt": {}},
    });
    for moment in ["first", "before the app", "last"] {
        let logs = Logs::capture();
        let store = Store::memory().await;
        let set_if = |now| (now == moment).then(|| set(&store, settings.clone()));
        set_if("first");
        let limits = by_peer(&store, [HOURLY]);
        set_if("before the app");
        let app = serve(limits).await;
        set_if("last");

        assert_eq!(served(&app, "/", 5).await, 3);
        let warnings = ["the limiter `huorly`", "the rule set `defualt`", "WARN"];
        assert_eq!(warnings.map(|words| logs.count(words)), [1, 1, 2], "{moment}: {}", logs.text());
    }
}

#[actix_web::test]
async fn a_key_that_turns_out_not_to_apply() {
    let logs = Logs::capture();
    let store = Store::memory().await;
    let who = KeyBy::custom(|_| Some("everyone".into()));
    let app = serve(RateLimited::new(&store, [], who)).await;
    let rules = json!({"default": {"trusted": ["10.0.0.1"]}});
    set(&store, json!({"limiters": {"search": {"limit": 10, "refill": 1}}, "rules": rules}));

    assert_eq!(served(&app, "/search", 5).await, 2);
    assert_eq!(logs.count("limiters.search: `refill` does not apply to a sliding window"), 1);
    assert_eq!(logs.count("rules.default: `trusted` is ignored"), 1);
}

#[actix_web::test]
async fn a_clash_that_a_request_shows_does_not_stop_a_new_worker() {
    let logs = Logs::capture();
    let store = Store::memory().await;
    let rival = Limiter::sliding_window("search", 100, HOUR);
    for _worker in 0..2 {
        let app = serve(by_peer(&store, [rival])).await;
        assert_eq!(served(&app, "/search", 2).await, 2);
    }
    assert_eq!(logs.count("limiter `search` is declared as both"), 1);
}

#[actix_web::test]
async fn a_misfit_key_on_a_routes_limiter_never_blocks_a_later_change() {
    let (logs, store) = (Logs::capture(), Store::memory().await);
    let app = serve(by_peer(&store, [HOURLY])).await;
    for limit in [20, 30] {
        set(&store, json!({"limiters": {"search": {"refill": 1}, "hourly": {"limit": limit}}}));
        assert_eq!(send(&app, get("/search")).await.q("hourly"), limit);
    }
    assert_eq!(logs.count("that key is ignored"), 2);
}
