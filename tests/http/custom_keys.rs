//! `KeyBy::custom` and `KeyBy::caller`

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use actix_web::{App, HttpRequest, error::ErrorBadGateway, test::TestRequest, web};
use rl_actix::{Caller, Key, KeyBy, Meter, RateLimited, Store};

use crate::{
    site::*,
    support::{Backend, Logs, get, on_every_store},
};

on_every_store!(a_plan_sets_the_callers_limits_on_the_app_and_its_routes);

fn tenant(req: &HttpRequest) -> Option<&str> {
    req.headers().get("x-tenant")?.to_str().ok()
}

pub fn by_tenant() -> KeyBy {
    KeyBy::custom(|req| tenant(req).map(Key::from))
}

fn tenant_or_address() -> KeyBy {
    let trusted = trusted();
    KeyBy::custom(move |req| {
        Some(tenant(req).map_or_else(|| trusted.resolve(req).into(), Key::from))
    })
}

fn by_plan(store: &Store) -> RateLimited {
    let who = KeyBy::caller(async |req| {
        tokio::task::yield_now().await;
        match tenant(req) {
            Some("staff") => Ok(Caller::exempt()),
            Some("pro") => Ok(Caller::new("pro").limit(PAIR, 50).limit(SEARCH, 20)),
            Some("closed") => Ok(Caller::new("closed").limit(PAIR, 0)),
            Some(name) => Ok(Caller::new(name)),
            None => Err(ErrorBadGateway("no plans today")),
        }
    });
    RateLimited::new(store, [PAIR], who).flood(FLOOD)
}

#[actix_web::test]
async fn a_custom_key_is_the_caller_for_flood_app_and_route() {
    let store = memory().await;
    let site = Site::behind(RateLimited::new(&store, [PAIR], by_tenant()).flood(FLOOD)).await;
    let requests = ["acme", "acme", "acme", "zeta"].map(|name| as_tenant(name, "/search"));
    assert_eq!(site.statuses(requests).await, [200, 200, 429, 200]);
    for (limiter, left) in [(FLOOD, 2), (PAIR, 0), (SEARCH, 1)] {
        assert_eq!(store.peek(limiter, "acme").await.unwrap().remaining(), left);
    }
}

#[actix_web::test]
async fn no_key_is_unmetered_and_silent() {
    let (logs, store) = (Logs::capture(), memory().await);
    let limits = RateLimited::new(&store, [PAIR, BURST.global()], by_tenant()).flood(FLOOD);
    let site = Site::behind(limits).await;
    assert_eq!(site.repeat(11, "/").await, [200; 11]);
    assert!(site.get("/").await.stated().is_empty());
    assert_eq!((&*logs.text(), store.callers_held()), ("", 0));
}

#[actix_web::test]
async fn a_text_key_never_shares_an_addresses_bucket() {
    let site = Site::behind(RateLimited::new(&memory().await, [PAIR], tenant_or_address())).await;
    let requests = [get("/"), forwarded("192.0.2.1", "/"), get("/"), as_tenant("192.0.2.1", "/")];
    assert_eq!(site.statuses(requests).await, [200, 200, 429, 200]);
}

#[actix_web::test]
async fn a_handler_gets_the_address_that_a_custom_key_resolved() {
    let site = Site::behind(RateLimited::new(&memory().await, [PAIR], tenant_or_address())).await;
    assert_eq!(site.send(forwarded("192.0.2.7", "/address")).await.body, "192.0.2.7");
    assert_eq!(site.send(as_tenant("acme", "/address")).await.body, "192.0.2.1");
}

#[actix_web::test]
async fn a_key_made_of_an_unreadable_address_follows_the_middlewares_rule() {
    let in_a_tuple = KeyBy::custom(|req| Some(("web", trusted().resolve(req)).into()));
    let looked_up = KeyBy::caller(async |req| Ok(Caller::new(trusted().resolve(req))));
    for who in [tenant_or_address(), in_a_tuple, looked_up] {
        let logs = Logs::capture();
        let limits = RateLimited::new(&memory().await, [PAIR], who);
        let site = Site::behind(limits.clone()).await;
        assert_eq!(site.statuses([(); 3].map(|()| TestRequest::get())).await, [200; 3]);
        assert_eq!(logs.count("no peer address"), 1, "{}", logs.text());
        let strict = Site::behind(limits.refuse_unreadable()).await;
        assert_eq!(strict.send(TestRequest::get()).await.status, 400);
    }
}

async fn a_plan_sets_the_callers_limits_on_the_app_and_its_routes(backend: Backend) {
    let site = Site::behind(by_plan(&backend.store().await)).await;
    for (tenant, path, policy) in [
        ("pro", "/", r#""pair";q=50;w=60"#),
        ("free", "/", r#""pair";q=2;w=60"#),
        ("pro", "/search", r#""search";q=20;w=60, "pair";q=50;w=60"#),
        ("free", "/search", r#""search";q=3;w=60, "pair";q=2;w=60"#),
    ] {
        let answer = site.send(as_tenant(tenant, path)).await;
        assert_eq!((answer.status, answer.header("ratelimit-policy")), (200, Some(policy)));
    }
    assert_eq!(site.send(as_tenant("free", "/")).await.status, 429);
    assert_eq!(site.send(as_tenant("pro", "/")).await.r("pair"), 47);
    let closed = site.send(as_tenant("closed", "/")).await;
    assert_eq!((closed.status, closed.retry_after(), closed.q("pair")), (429, None, 0));
}

#[actix_web::test]
async fn an_exempt_caller_is_unmetered_and_silent() {
    let (logs, store) = (Logs::capture(), memory().await);
    let site = Site::behind(by_plan(&store)).await;
    for _ in 0..6 {
        let answer = site.send(as_tenant("staff", "/search")).await;
        assert_eq!((answer.status, answer.stated()), (200, vec![]));
    }
    assert_eq!((&*logs.text(), store.callers_held()), ("", 0));
}

#[actix_web::test]
async fn a_failed_lookup_is_that_errors_answer() {
    let site = Site::behind(by_plan(&memory().await).exclude(["/login", "/search"])).await;
    for path in ["/", "/search"] {
        let answer = site.get(path).await;
        assert_eq!((answer.status, &*answer.body), (502, "no plans today"));
    }
    assert_eq!(site.get("/login").await.status, 200);
}

#[actix_web::test]
async fn the_caller_is_worked_out_once_and_only_if_needed() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let key = move || Key::from(counter.fetch_add(1, Relaxed));
    let same_key = key.clone();
    let custom = KeyBy::custom(move |_| Some(key()));
    for who in [custom, KeyBy::caller(async move |_| Ok(Caller::new(same_key())))] {
        let limits = RateLimited::new(&memory().await, [BURST], who).flood(FLOOD);
        let site = Site::behind(limits.exclude(["/login", "/search/200"])).await;
        for (path, expected) in [("/", 1), ("/search", 1), ("/search/200", 1), ("/login", 0)] {
            assert_eq!(site.get(path).await.status, 200);
            assert_eq!(calls.swap(0, Relaxed), expected, "{path}");
        }
    }
}

#[actix_web::test]
async fn a_tenants_address_behind_a_proxy_needs_the_proxies_as_app_data() {
    let (logs, store) = (Logs::capture(), memory().await);
    let limits = RateLimited::new(&store, [BURST], tenant_or_address());
    let request = || forwarded("192.0.2.7", "/address").insert_header(("x-tenant", "acme"));
    let told =
        Site::new(App::new().app_data(trusted()).wrap(limits.clone()).configure(routes)).await;
    assert_eq!((&*told.send(request()).await.body, &*logs.text()), ("192.0.2.7", ""));

    let untold = Site::behind(limits).await;
    for _ in 0..2 {
        assert_eq!(untold.send(request()).await.body, "10.0.0.1");
    }
    assert_eq!(logs.count("give your `TrustedProxies` to `.app_data(..)`"), 1);
}

#[actix_web::test]
async fn two_meters_on_a_skipped_path_share_one_lookup() {
    let lookups = Arc::new(AtomicUsize::new(0));
    let counted = lookups.clone();
    let who = KeyBy::caller(async move |_| {
        counted.fetch_add(1, Relaxed);
        tokio::task::yield_now().await;
        Ok(Caller::new("acme"))
    });
    let limits = RateLimited::new(&memory().await, [PAIR], who).skip_if(|_| true);
    let handler = web::to(async |_: Meter, _: Meter| "both");
    let site = Site::new(App::new().wrap(limits).default_service(handler)).await;
    assert_eq!((site.get("/").await.status, lookups.load(Relaxed)), (200, 1));
}
