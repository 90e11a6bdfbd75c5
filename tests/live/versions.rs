//! One request sees one version of the settings.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    thread,
    time::Duration,
};

use actix_web::{App, Result, dev::Service, rt, test, web};
use futures_util::future::join_all;
use rl_actix::{Limiter, Meter, Store, rate_limited};
use serde_json::json;

use crate::{
    HOUR, Served, by_peer, set,
    support::{Answer, Backend, get, on_every_store, send},
};

const BASE: u64 = 1_000_000_000;
const OUTER: Limiter = Limiter::sliding_window("outer", BASE, HOUR);
const INNER: Limiter = Limiter::sliding_window("inner", BASE, HOUR);
const ROUTE: Limiter = Limiter::sliding_window("route", BASE, HOUR);
const HANDLER: Limiter = Limiter::sliding_window("handler", BASE, HOUR);

#[rate_limited(route)]
async fn handle(meter: Meter) -> Result<&'static str> {
    rt::task::yield_now().await;
    meter.spend(HANDLER, 1).await?;
    Ok("ok")
}

/// Spends in four places, and calls `between` once the outer rule set has admitted the request.
async fn layered(store: Store, between: impl Fn() + Clone + 'static) -> impl Served {
    let app = App::new()
        .wrap(by_peer(&store, [INNER]).name("inner"))
        .wrap_fn(move |req, inner| {
            between();
            inner.call(req)
        })
        .wrap(by_peer(&store, [OUTER]))
        .route("/", web::get().to(handle));
    test::init_service(app).await
}

fn set_version(store: &Store, version: u64) {
    let limit = json!({"limit": BASE + version});
    let limiters = json!({"outer": limit, "inner": limit, "route": limit, "handler": limit});
    let rules = json!({"inner": {"legacy_headers": version % 2 == 1}});
    set(store, json!({"limiters": limiters, "rules": rules}));
}

/// The one version that every part of the answer shows.
fn version_of(answer: &Answer) -> u64 {
    assert_eq!(answer.status, 200, "{answer:?}");
    let versions = ["outer", "inner", "route", "handler"].map(|name| answer.q(name) - BASE);
    assert_eq!(versions, [versions[0]; 4]);
    assert_eq!(answer.header("x-ratelimit-limit").is_some(), versions[0] % 2 == 1);
    versions[0]
}

#[actix_web::test]
async fn a_request_keeps_the_version_it_began_with() {
    static LATEST: AtomicU64 = AtomicU64::new(0);
    let store = Store::memory().await;
    let changed = store.clone();
    let app = layered(store, move || set_version(&changed, LATEST.fetch_add(1, SeqCst) + 1)).await;
    for version in 0..5 {
        assert_eq!(version_of(&send(&app, get("/")).await), version);
    }
}

on_every_store!(a_thousand_changes_under_load);

async fn a_thousand_changes_under_load(backend: Backend) {
    let store = backend.store().await;
    let (answers, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let work = async || {
        let app = layered(store.clone(), || ()).await;
        let client = async |_| {
            let mut seen = Vec::new();
            while !done.load(SeqCst) {
                seen.push(version_of(&send(&app, get("/")).await));
                answers.fetch_add(1, SeqCst);
            }
            assert!(seen.is_sorted(), "a client went back to an older version");
            seen
        };
        join_all((0..4).map(client)).await.concat()
    };

    let seen: BTreeSet<u64> = thread::scope(|scope| {
        let workers = [(); 2].map(|()| scope.spawn(|| rt::System::new().block_on(work())));
        for version in 1..=1_000 {
            let before = answers.load(SeqCst);
            set_version(&store, version);
            while answers.load(SeqCst) == before && !workers.iter().any(|one| one.is_finished()) {
                thread::sleep(Duration::from_micros(50));
            }
        }
        done.store(true, SeqCst);
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    // An answer follows each change, and only eight requests are under way at once.
    assert!(seen.len() >= 100, "the load met only {} versions", seen.len());
    let spent = BASE + 1_000 - store.peek(ROUTE, peer()).await.unwrap().remaining();
    assert_eq!(spent, answers.into_inner());
}

fn peer() -> std::net::IpAddr {
    get("/").to_http_request().peer_addr().unwrap().ip()
}
