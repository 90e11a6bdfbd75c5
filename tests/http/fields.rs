//! `RateLimit`, `RateLimit-Policy` and the legacy headers. `send` has sfv parse every one.

use std::time::Duration;

use actix_web::{App, HttpRequest, HttpResponse, middleware::from_fn, web};
use rl_actix::{EXPOSED_HEADERS, Limiter, Period};

use crate::{
    site::*,
    support::{Answer, Backend, Logs, get},
};

async fn first_answer<const N: usize>(limiters: [Limiter; N]) -> Answer {
    Site::behind(by_address(&memory().await, limiters)).await.get("/").await
}

fn legacy(answer: &Answer) -> [Option<&str>; 3] {
    ["limit", "remaining", "reset"].map(|name| answer.header(&format!("x-ratelimit-{name}")))
}

#[actix_web::test]
async fn each_is_one_line_with_the_routes_policy_first() {
    let backend = Backend::memory();
    let site = Site::behind(by_address(&backend.store().await, [BURST, HOURLY])).await;
    site.get("/").await;
    backend.clock.advance(Duration::from_millis(18_800));
    let answer = site.get("/search").await;
    assert_eq!(
        answer.header("ratelimit"),
        Some(r#""search";r=2;t=60, "burst";r=8;t=42, "hourly";r=98;t=3600"#)
    );
    assert_eq!(
        answer.header("ratelimit-policy"),
        Some(r#""search";q=3;w=60, "burst";q=10;w=60, "hourly";q=100;w=3600"#)
    );
    assert_eq!((answer.retry_after(), legacy(&answer)), (None, [None; 3]));
    assert_eq!(answer.header("cache-control"), None);
}

#[actix_web::test]
async fn each_algorithm_states_what_it_can() {
    let millis = Duration::from_millis;
    let rows = [
        (Limiter::sliding_window("a", 5, millis(1_500)), "r=4;t=2", Some(r#""a";q=5;w=2"#)),
        (Limiter::sliding_window("a", 5, SECOND), "r=4;t=1", Some(r#""a";q=5;w=1"#)),
        (Limiter::sliding_window("a", 5, millis(999)), "r=4;t=1", None),
        (Limiter::token_bucket("a", 5, 6, MINUTE), "r=4;t=10", None),
        (Limiter::calendar("a", 5, Period::Day), "r=4;t=86400", Some(r#""a";q=5"#)),
        (Limiter::calendar("a", 5, Period::Month), "r=4;t=2678400", Some(r#""a";q=5"#)),
    ];
    for (limiter, parameters, policy) in rows {
        let answer = first_answer([limiter]).await;
        assert_eq!(answer.header("ratelimit").unwrap(), format!(r#""a";{parameters}"#));
        assert_eq!(answer.header("ratelimit-policy"), policy);
    }
}

#[actix_web::test]
async fn the_longest_names_and_largest_numbers_still_parse() {
    let names = (0..200).map(|index| &*format!("{index:>3} <it's> {{(*%)}} {:~<46}", "").leak());
    let names: Vec<_> = names.collect();
    let huge = |name| Limiter::sliding_window(name, 1_000_000_000_000, 366 * 24 * HOUR);
    let site = Site::behind(by_address(&memory().await, names.iter().copied().map(huge))).await;
    for spent in 1..=3 {
        let answer = site.get("/").await;
        assert_eq!((answer.stated(), answer.policies.len()), (names.clone(), 200));
        assert_eq!(answer.r(names[199]), 1_000_000_000_000 - spent);
        assert_eq!(answer.t(names[199]), 31_622_400);
    }
}

#[actix_web::test]
async fn an_answer_that_is_kept_is_not_overwritten_by_later_ones() {
    let roomy = Limiter::sliding_window("roomy", 2_000, MINUTE);
    let site = Site::behind(by_address(&memory().await, [roomy])).await;
    let mut answers = Vec::new();
    for _ in 0..2_000 {
        answers.push(site.get("/").await);
    }
    for (left, answer) in answers.iter().rev().enumerate() {
        assert_eq!(answer.header("ratelimit").unwrap(), format!(r#""roomy";r={left};t=60"#));
    }
}

#[actix_web::test]
async fn hidden_and_shadow_limiters_are_not_stated() {
    let answer = first_answer([PAIR.hidden(), BURST, HOURLY.shadow()]).await;
    assert_eq!(answer.header("ratelimit"), Some(r#""burst";r=9;t=60"#));
    assert_eq!(answer.header("ratelimit-policy"), Some(r#""burst";q=10;w=60"#));
    let answer = first_answer([PAIR.hidden(), HOURLY.shadow()]).await;
    assert_eq!((answer.header("ratelimit"), answer.header("ratelimit-policy")), (None, None));
}

#[actix_web::test]
async fn they_are_on_a_handlers_error_and_on_an_inner_middlewares() {
    let limits = by_address(&memory().await, [BURST]).legacy_headers(true);
    let site =
        Site::new(App::new().wrap(from_fn(authenticate)).wrap(limits).configure(routes)).await;
    for (request, status, left) in [(as_tenant("acme", "/error/500"), 500, 9), (get("/"), 401, 8)] {
        let answer = site.send(request).await;
        assert_eq!((answer.status, answer.r("burst"), answer.q("burst")), (status, left, 10));
        assert_eq!(legacy(&answer), [Some("10"), Some(&left.to_string()), Some("60")]);
    }
}

#[actix_web::test]
async fn a_routes_policy_is_on_an_error_raised_after_the_handler() {
    use actix_web::dev::{Service, ServiceResponse};

    let app = App::new().wrap_fn(|req, service| {
        let answer = service.call(req);
        async { answer.await.and(Err::<ServiceResponse, _>(std::io::Error::other("late").into())) }
    });
    let site = Site::new(app.wrap(by_address(&memory().await, [BURST])).configure(routes)).await;
    let answer = site.get("/search").await;
    assert_eq!((answer.status, answer.stated()), (500, vec!["search", "burst"]));
}

/// Answers with the request's own headers, as a gateway passes on an upstream's.
async fn echo_site() -> Site {
    async fn echo(req: HttpRequest) -> HttpResponse {
        let mut response = HttpResponse::Ok().finish();
        *response.headers_mut() = req.headers().clone();
        response
    }

    Site::with(by_address(&memory().await, [BURST]), &|config| {
        config.default_service(web::to(echo));
    })
    .await
}

#[actix_web::test]
async fn a_handlers_own_items_are_kept_on_the_one_line() {
    let request = get("/")
        .append_header(("ratelimit", r#""a";r=1;t=2, "b";r=3"#))
        .append_header(("ratelimit", ""))
        .append_header(("ratelimit", r#""c";r=4;pk=:YQ==:"#))
        .append_header(("ratelimit-policy", r#""a";q=7;qu="content-bytes""#));
    let answer = echo_site().await.send(request).await;
    assert_eq!(
        answer.header("ratelimit"),
        Some(r#""burst";r=9;t=60, "a";r=1;t=2, "b";r=3, "c";r=4;pk=:YQ==:"#)
    );
    assert_eq!(
        answer.header("ratelimit-policy"),
        Some(r#""burst";q=10;w=60, "a";q=7;qu="content-bytes""#)
    );
}

#[actix_web::test]
async fn a_handlers_malformed_line_is_dropped_and_said_once() {
    let (logs, site) = (Logs::capture(), echo_site().await);
    for line in [&b"limit=100, remaining=50"[..], b"\"open", b"\"caf\xE9\""] {
        let request = get("/").append_header(("ratelimit", line));
        let answer = site.send(request.append_header(("ratelimit", r#""a";r=1"#))).await;
        assert_eq!(answer.stated(), ["burst", "a"]);
    }
    assert_eq!(logs.count("not a structured list"), 1, "{}", logs.text());
}

#[actix_web::test]
async fn legacy_headers_follow_the_policy_with_least_left() {
    let limits = by_address(&memory().await, [HOURLY, BURST, PAIR.hidden().with_limit(3)]);
    let site = Site::behind(limits.legacy_headers(true)).await;
    assert_eq!(legacy(&site.get("/").await), ["10", "9", "60"].map(Some));
    assert_eq!(legacy(&site.get("/search").await), ["3", "2", "60"].map(Some));
}

#[actix_web::test]
async fn legacy_headers_give_the_later_reset_of_two_empty_policies() {
    let limits = by_address(&memory().await, [PAIR, HOURLY.with_limit(2)]).legacy_headers(true);
    let site = Site::behind(limits).await;
    site.repeat(2, "/").await;
    let refused = site.get("/").await;
    assert_eq!((refused.status, legacy(&refused)), (429, ["2", "0", "3600"].map(Some)));
    for name in EXPOSED_HEADERS {
        assert!(refused.header(name).is_some(), "{name}");
    }
}

#[actix_web::test]
async fn a_field_that_is_rendered_once_stays_true_for_every_count_and_wait() {
    const TWENTY: rl_actix::Limiter = rl_actix::Limiter::sliding_window("twenty", 20, MINUTE);
    let backend = crate::support::Backend::memory();
    let site = Site::behind(by_address(&backend.store().await, [TWENTY])).await;
    for (caller, step) in [("192.0.2.1", 3), ("192.0.2.2", 0), ("192.0.2.3", 3)] {
        for spent in 1..=20 {
            let answer = site.send(forwarded(caller, "/")).await;
            let expected = format!(r#""twenty";r={};t={}"#, 20 - spent, 60 - (spent - 1) * step);
            assert_eq!(answer.header("ratelimit"), Some(&*expected));
            backend.clock.advance(step * SECOND);
        }
    }
}
