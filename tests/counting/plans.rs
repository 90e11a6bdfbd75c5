//! Limits that depend on the caller, and a cap that all callers share.

use std::sync::{Arc, Barrier};

use actix_web::{error::ErrorUnauthorized, rt::System, web};
use futures_util::future::join_all;
use rl_actix::{
    Caller, KeyBy, Limiter, LimiterSettings, Period, RateLimited, Settings, Store, rate_limited,
};

use crate::{
    harness::*,
    support::{Backend, Logs, get_from, on_every_store, send},
};

on_every_store!(
    an_upgrade_mid_month_keeps_usage_on_every_replica,
    a_failed_lookup_and_an_exempt_caller_spend_nothing,
    a_routes_own_limit_under_its_cost_is_refused_with_no_wait,
    a_global_cap_holds_under_concurrent_load,
    a_callers_lower_limit_applies_to_a_global_cap,
    a_temporary_limit_of_zero_stops_a_soft_plan,
    settings_that_enforce_a_limiter_leave_a_soft_plan_soft,
);

const MONTHLY: Limiter = Limiter::calendar("monthly", 1, Period::Month);
const CAP: Limiter = Limiter::sliding_window("cap", 500, HOUR).global();

/// The path names the plan that the one customer is on.
async fn by_plan(store: &Store) -> impl Site + use<> {
    let plan = KeyBy::caller(async |request| match request.path() {
        "/free" => Ok(Caller::new("acme").limit(MONTHLY, 5)),
        "/pro" => Ok(Caller::new("acme").limit(MONTHLY, 20)),
        "/suspended" => Ok(Caller::new("acme").limit(MONTHLY, 0)),
        "/exempt" => Ok(Caller::exempt()),
        _ => Err(ErrorUnauthorized("no such plan")),
    });
    site(RateLimited::new(store, [MONTHLY, CAP], plan), |_| {}).await
}

async fn an_upgrade_mid_month_keeps_usage_on_every_replica(backend: Backend) {
    let (first, second) = backend.replicas().await;
    let (first, second) = (by_plan(&first).await, by_plan(&second).await);
    assert_eq!(first.served("/free", 8).await, 5);
    backend.clock.advance(15 * DAY);
    assert_eq!(second.get("/free").await.retry_after(), Some(16 * 86_400));

    for (replica, count) in [(&second, 14), (&first, 13)] {
        let served = replica.get("/pro").await;
        assert_eq!((served.status, served.q("monthly"), served.r("monthly")), (200, 20, count));
    }
    let downgraded = second.get("/free").await;
    assert_eq!((downgraded.status, downgraded.r("monthly")), (429, 0));
    let suspended = second.get("/suspended").await;
    assert_eq!((suspended.status, suspended.retry_after()), (429, None));
    assert_eq!(first.served("/pro", 20).await, 13);

    backend.clock.advance(16 * DAY);
    assert_eq!(second.served("/free", 8).await, 5);
}

async fn a_failed_lookup_and_an_exempt_caller_spend_nothing(backend: Backend) {
    let site = by_plan(&backend.store().await).await;
    for (path, status) in [("/unknown", 401), ("/exempt", 200)] {
        let answer = site.get(path).await;
        assert_eq!((answer.status, answer.stated()), (status, vec![]));
    }
    assert_eq!(site.get("/free").await.r("cap"), 499);
}

async fn a_routes_own_limit_under_its_cost_is_refused_with_no_wait(backend: Backend) {
    #[rate_limited(monthly, cost = 3, limit = *limit)]
    async fn report(limit: web::Path<i64>) -> String {
        limit.to_string()
    }
    let site = site_of(by_address(&backend.store().await, []), report).await;
    for limit in [2, 0, -1] {
        let refused = site.get(&format!("/{limit}")).await;
        assert_eq!((refused.status, refused.retry_after()), (429, None), "a limit of {limit}");
    }
    assert_eq!(site.served("/7", 4).await, 2);
    assert_eq!(site.served("/9", 4).await, 1);
}

/// Four workers on two replicas each send 6 requests for each of 40 callers, all at once.
async fn a_global_cap_holds_under_concurrent_load(backend: Backend) {
    const EACH: Limiter = Limiter::sliding_window("each", 15, HOUR);
    let address = |caller: u8| std::net::IpAddr::from([192, 0, 2, caller]);
    let (first, second) = backend.replicas().await;
    let start = Arc::new(Barrier::new(4));
    let workers = [&first, &second, &first, &second].map(|store| {
        let (store, start) = (store.clone(), start.clone());
        web::block(move || {
            System::new().block_on(async {
                let site = plain_site(&store, [CAP, EACH]).await;
                let six_from = async |caller| {
                    let request = |_| send(&site, get_from(&address(caller).to_string(), "/"));
                    count_served(&join_all((0..6).map(request)).await) as u64
                };
                start.wait();
                join_all((0..40).map(six_from)).await
            })
        })
    });
    let workers = Vec::from_iter(join_all(workers).await.into_iter().map(Result::unwrap));

    assert_eq!(workers.iter().flatten().sum::<u64>(), 500);
    assert_eq!(left(&first, CAP, CALLER).await, 0);
    for caller in 0..40 {
        let served: u64 = workers.iter().map(|counts| counts[usize::from(caller)]).sum();
        assert_eq!(served + left(&second, EACH, address(caller)).await, 15, "caller {caller}");
    }
}

async fn a_callers_lower_limit_applies_to_a_global_cap(backend: Backend) {
    let store = backend.store().await;
    let plan = KeyBy::caller(async |request| {
        Ok(Caller::new(request.path()).limit(CAP, request.path()[1..].parse().unwrap()))
    });
    let site = site(RateLimited::new(&store, [CAP], plan), |_| {}).await;
    assert_eq!((site.served("/3", 5).await, site.served("/5", 5).await), (3, 2));
    assert_eq!(site.get("/900").await.q("cap"), 500);

    let lowered = LimiterSettings::new().limit(8);
    store.reconfigure(Settings::new().limiter("cap", lowered)).unwrap();
    assert_eq!((site.served("/5", 5).await, site.served("/100", 5).await), (0, 2));
}

#[actix_web::test]
async fn what_would_lift_a_global_cap_is_reported_once() {
    let (store, logs) = (Store::memory().await, Logs::capture());
    let caller = || Caller::new("acme");
    let cap = |name| Limiter::sliding_window(name, 1, HOUR).global();
    for (name, caller) in [
        ("raised", caller().limit(cap("raised"), 9)),
        ("softened", caller().soft(cap("softened"))),
        ("rekeyed", caller().key(cap("rekeyed"), "team")),
    ] {
        assert!(store.acquire(cap(name), "other", 1).await.unwrap().allowed());
        for _ in 0..2 {
            assert!(!store.acquire_all([cap(name)], &caller, 1).await.unwrap().allowed());
        }
        assert_eq!(logs.count(&format!("`{name}` is a global cap")), 1);
    }
}

async fn a_temporary_limit_of_zero_stops_a_soft_plan(backend: Backend) {
    let store = backend.store().await;
    let plan = KeyBy::caller(async |_| Ok(Caller::new("acme").soft(MONTHLY)));
    let site = site(RateLimited::new(&store, [MONTHLY], plan), |_| {}).await;
    store.set_limit(MONTHLY, "acme", 2, HOUR).await.unwrap();
    assert_eq!(site.served("/", 4).await, 4);
    store.set_limit(MONTHLY, "acme", 0, HOUR).await.unwrap();
    assert_eq!(site.served("/", 4).await, 0);
    store
        .reconfigure(Settings::new().limiter("monthly", LimiterSettings::new().soft(true)))
        .unwrap();
    assert_eq!(site.served("/", 4).await, 0);
    backend.clock.advance(HOUR);
    assert_eq!(site.served("/", 4).await, 4);
}

async fn settings_that_enforce_a_limiter_leave_a_soft_plan_soft(backend: Backend) {
    for (name, declared) in [("hard", MONTHLY), ("soft", MONTHLY.soft())] {
        let store = backend.store().await;
        let plan = KeyBy::caller(async move |request| {
            let caller = Caller::new((name, request.path()));
            Ok(if request.path() == "/metered" { caller.soft(declared) } else { caller })
        });
        let site = site(RateLimited::new(&store, [declared], plan), |_| {}).await;
        let enforced = Settings::new().limiter("monthly", LimiterSettings::new().soft(false));
        store.reconfigure(enforced).unwrap();
        assert_eq!((site.served("/metered", 4).await, site.served("/free", 4).await), (4, 1));
    }
}

#[actix_web::test]
async fn a_callers_limit_is_compared_with_the_cap_that_settings_put_in_force() {
    use rl_actix::{LimiterSettings, Settings, Store};

    const CAP: Limiter = Limiter::sliding_window("cap", 14, HOUR).global();
    let store = Store::memory().await;
    for (in_settings, own, expected) in [(26, 15, 15), (26, 30, 26), (5, 10, 5), (5, 3, 3)] {
        let cap = LimiterSettings::new().limit(in_settings);
        store.reconfigure(Settings::new().limiter("cap", cap)).unwrap();
        let decision = store.acquire_all([CAP], Caller::new("ann").limit(CAP, own), 1).await;
        assert_eq!(decision.unwrap().limit(), expected);
    }
}
