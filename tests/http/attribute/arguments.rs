//! Limiters, `cost`, `key`, `limit` and `refund_if`.

use std::{
    num::NonZeroU32,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use actix_web::{HttpResponse, http::StatusCode, test::TestRequest, web};
use rl_actix::{ClientAddress, Key, Limiter, LimiterSettings, Settings, rate_limited};
use serde_json::json;

use super::{User, post, serve};
use crate::{
    site::*,
    support::{Logs, get, get_from},
};

#[actix_web::test]
async fn several_limiters_are_one_spend() {
    #[rate_limited(burst, crate::site::pair, HOURLY)]
    async fn handler(burst: User) -> String {
        burst.name
    }

    let site = serve(handler).await;
    assert_eq!(site.statuses(["a", "b"].map(|name| as_tenant(name, "/"))).await, [200, 200]);
    let refused = site.send(as_tenant("c", "/")).await;
    assert_eq!(
        (refused.status, refused.header("ratelimit")),
        (429, Some(r#""burst";r=8;t=60, "pair";r=0;t=60, "hourly";r=98;t=3600"#))
    );
}

#[actix_web::test]
async fn several_attributes_are_one_spend_with_their_own_arguments() {
    #[rate_limited(burst, cost = 2)]
    #[rate_limited(pair, key = user.name)]
    #[rl_actix::rate_limited(hourly, key = "everyone", limit = 50)]
    async fn handler(user: User) -> String {
        user.name
    }

    let site = serve(handler).await;
    let rows =
        [("a", 200, 8, 1, 49), ("a", 200, 6, 0, 48), ("a", 429, 6, 0, 48), ("b", 200, 4, 1, 47)];
    for (name, status, burst, pair, hourly) in rows {
        let answer = site.send(as_tenant(name, "/")).await;
        assert_eq!((answer.status, answer.stated()), (status, vec!["burst", "pair", "hourly"]));
        assert_eq!(["burst", "pair", "hourly"].map(|name| answer.r(name)), [burst, pair, hourly]);
    }
}

#[actix_web::test]
async fn one_bucket_in_two_attributes_is_summed() {
    #[rate_limited(burst, cost = 4)]
    #[rate_limited(burst, cost = 2)]
    async fn handler() -> &'static str {
        "served"
    }

    let site = serve(handler).await;
    for status in [200, 429] {
        let answer = site.get("/").await;
        assert_eq!(
            (answer.status, answer.header("ratelimit")),
            (status, Some(r#""burst";r=4;t=60"#))
        );
    }
}

#[actix_web::test]
async fn a_declared_cost_is_a_literal_a_constant_or_arithmetic() {
    const PAGE: u8 = 3;
    const BYTES: Limiter = Limiter::sliding_window("bytes", 10_000_000_000, MINUTE);

    #[rate_limited(burst, cost = (PAGE + 2) * 2)]
    #[rate_limited(bytes, cost = 3_000_000_000)]
    #[rate_limited(hourly, cost = PAGE as u64 * SEARCH.limit())]
    async fn handler() -> &'static str {
        "served"
    }

    let answer = serve(handler).await.get("/").await;
    assert_eq!(["burst", "bytes", "hourly"].map(|name| answer.r(name)), [0, 7_000_000_000, 91]);
}

#[actix_web::test]
async fn a_limit_lowered_under_a_declared_cost_is_skipped_and_under_a_chosen_one_refuses() {
    const FIVE: u64 = 5;

    #[rate_limited(burst, hourly, cost = FIVE)]
    async fn declared() -> &'static str {
        "served"
    }

    #[rate_limited(burst, cost = *cost)]
    async fn chosen(cost: web::Path<u64>) -> String {
        cost.to_string()
    }

    let (logs, store) = (Logs::capture(), memory().await);
    let site = Site::with(by_address(&store, []), &|config| {
        config.route("/", web::to(declared)).route("/{cost}", web::to(chosen));
    })
    .await;
    store.reconfigure(Settings::new().limiter("burst", LimiterSettings::new().limit(4))).unwrap();
    for left in [95, 90] {
        let answer = site.get("/").await;
        assert_eq!(
            (answer.status, answer.stated(), answer.r("hourly")),
            (200, vec!["hourly"], left)
        );
    }
    assert_eq!(logs.count("under a declared cost of 5"), 1, "{}", logs.text());
    let refused = site.get("/5").await;
    assert_eq!((refused.status, refused.retry_after()), (429, None));
}

#[actix_web::test]
async fn a_chosen_cost_is_never_free() {
    #[rate_limited(burst, cost = *cost)]
    async fn handler(cost: web::Json<i128>) -> String {
        cost.to_string()
    }

    let site = serve(handler).await;
    for cost in [11, -1, i128::from(u64::MAX), i128::MAX, i128::MIN] {
        let refused = site.send(post(cost)).await;
        assert_eq!((refused.status, refused.retry_after(), refused.r("burst")), (429, None, 10));
        assert_eq!(refused.json()["violated-policies"], json!(["burst"]));
        assert_eq!(refused.json().get("retry_after"), None);
    }
    assert_eq!(site.send(post(0)).await.r("burst"), 9);
    assert_eq!(site.send(post(9)).await.r("burst"), 0);
    assert_eq!(site.send(post(10)).await.retry_after(), Some(60));
}

#[actix_web::test]
async fn a_callers_own_limit_keeps_usage_and_refuses_a_cost_above_it() {
    #[rate_limited(pair, cost = 3, limit = *limit)]
    async fn handler(limit: web::Path<i64>) -> String {
        limit.to_string()
    }

    let site = serve(handler).await;
    for path in ["/2", "/0", "/-1"] {
        let refused = site.get(path).await;
        assert_eq!((refused.status, refused.retry_after()), (429, None), "{path}");
    }
    assert_eq!(site.repeat(2, "/5").await, [200, 429]);
    let upgraded = site.get("/50").await;
    assert_eq!((upgraded.q("pair"), upgraded.r("pair")), (50, 44));
}

#[actix_web::test]
async fn each_expression_is_evaluated_once() {
    static CALLS: AtomicU32 = AtomicU32::new(0);

    fn counted<T>(value: T) -> T {
        CALLS.fetch_add(1, Relaxed);
        value
    }

    #[rate_limited(burst, hourly, key = counted("k"), cost = counted(NonZeroU32::MIN).get())]
    #[rate_limited(pair, limit = counted(7_usize), max_wait = counted(SECOND))]
    async fn handler() -> &'static str {
        "served"
    }

    let answer = serve(handler).await.get("/").await;
    assert_eq!((answer.r("hourly"), answer.r("pair"), CALLS.load(Relaxed)), (99, 6, 4));
}

#[actix_web::test]
async fn a_key_borrows_whatever_makes_one() {
    #[rate_limited(burst, key = path)]
    #[rate_limited(hourly, key = (user.name, path, 7))]
    #[rate_limited(pair, key = format!("tenant {user:?}"))]
    #[rate_limited(search, key = Key::secret(&user.name))]
    #[rate_limited(flood, key = client)]
    async fn handler(path: web::Path<String>, user: User, client: ClientAddress) -> String {
        user.name + &path.into_inner()
    }

    let store = memory().await;
    let site = Site::with(by_address(&store, []), &|config| {
        config.route("/{path}", web::to(handler));
    })
    .await;
    assert_eq!(site.send(as_tenant("acme", "/x")).await.body, "acmex");
    let keys = [
        (BURST, Key::from("x")),
        (HOURLY, Key::from(("acme", "x", 7))),
        (PAIR, Key::from(r#"tenant User { name: "acme" }"#)),
        (SEARCH, Key::secret("acme")),
    ];
    for (limiter, key) in keys {
        assert_eq!(store.peek(limiter, key).await.unwrap().remaining(), limiter.limit() - 1);
    }
    assert_eq!(left(&store, [FLOOD]).await, [4]);
}

#[actix_web::test]
async fn a_key_of_none_is_unmetered_and_silent() {
    #[rate_limited(pair, key = user.as_ref().map(|user| &user.name))]
    async fn handler(user: Option<User>) -> String {
        format!("{user:?}")
    }

    let (logs, site) = (Logs::capture(), serve(handler).await);
    assert_eq!(site.repeat(3, "/").await, [200; 3]);
    assert_eq!(logs.text(), "");
    assert_eq!(site.statuses(["a"; 3].map(|name| as_tenant(name, "/"))).await, [200, 200, 429]);
}

#[actix_web::test]
async fn an_own_key_is_shared_between_addresses_and_needs_none() {
    #[rate_limited(pair, key = email.to_lowercase())]
    async fn handler(email: web::Json<String>) -> String {
        email.into_inner()
    }

    let requests = [(get("/"), "A@x"), (get_from("::1", "/"), "a@X"), (TestRequest::get(), "a@x")];
    let requests = requests.map(|(request, email)| request.set_json(email));
    assert_eq!(serve(handler).await.statuses(requests).await, [200, 200, 429]);
}

#[actix_web::test]
async fn refund_if_returns_only_its_own_attributes_tokens() {
    fn is_outage(status: StatusCode) -> bool {
        status == 503
    }

    #[rate_limited(pair, refund_if = |status| status.is_success())]
    #[rate_limited(hourly, cost = 2, refund_if = is_outage)]
    async fn handler(code: web::Path<u16>) -> HttpResponse {
        status(code).await
    }

    let site = Site::with(by_address(&memory().await, [BURST]), &|config| {
        config.route("/{code}", web::to(handler));
    })
    .await;
    for (path, counts) in [("/200", [2, 98, 9]), ("/503", [1, 98, 8]), ("/401", [0, 96, 7])] {
        let answer = site.get(path).await;
        assert_eq!(["pair", "hourly", "burst"].map(|name| answer.r(name)), counts, "{path}");
    }
    assert_eq!(site.get("/200").await.status, 429);
}

#[actix_web::test]
async fn a_callers_own_limit_does_not_lift_a_global_cap() {
    const CAP: Limiter = PAIR.global();

    #[rate_limited(cap, limit = 1_000)]
    async fn handler() -> &'static str {
        "served"
    }

    assert_eq!(serve(handler).await.repeat(3, "/").await, [200, 200, 429]);
}

#[actix_web::test]
async fn a_refund_ifs_parameter_does_not_name_the_body() {
    #[rate_limited(pair, refund_if = |status| status.is_success())]
    async fn handler(status: web::Json<u8>) -> String {
        status.to_string()
    }

    let unparsable = [(); 3].map(|()| get("/").set_json("text"));
    assert_eq!(serve(handler).await.statuses(unparsable).await, [400, 400, 429]);
}

#[actix_web::test]
async fn one_limiter_under_two_keys_is_stated_for_the_key_that_refused() {
    #[rate_limited(burst, key = "wide", cost = 6)]
    #[rate_limited(burst, key = "narrow", cost = 1, limit = 3)]
    async fn handler() -> &'static str {
        "served"
    }

    let site = serve(handler).await;
    assert_eq!(site.get("/").await.r("burst"), 2);
    let refused = site.get("/").await;
    assert_eq!((refused.status, refused.r("burst")), (429, 4));
}
