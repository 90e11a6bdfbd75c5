//! `.admitted_only()`, `.refund_if(..)` and the websocket rule.

use actix_web::{App, HttpResponse, middleware::from_fn, test::TestRequest, web};

use crate::{
    site::*,
    support::{Backend, Logs, get, on_every_store},
};

on_every_store!(
    admitted_only_refunds_what_the_app_turned_away,
    refund_if_returns_app_wide_tokens_only,
    an_accepted_handshake_costs_and_states_nothing,
);

fn turned_away() -> [(TestRequest, u16); 5] {
    [
        (get("/status/401"), 401),
        (get("/error/401"), 401),
        (get("/status/403"), 403),
        (get("/").method("PUT".parse().unwrap()), 405),
        (get("/nowhere"), 404),
    ]
}

#[actix_web::test]
async fn by_default_tokens_are_spent_wherever_the_request_goes() {
    let site = Site::behind(by_address(&memory().await, [BURST])).await;
    for ((request, status), left) in turned_away().into_iter().zip([9, 8, 7, 6, 5]) {
        let answer = site.send(request).await;
        assert_eq!((answer.status, answer.r("burst")), (status, left));
    }
}

async fn admitted_only_refunds_what_the_app_turned_away(backend: Backend) {
    let store = backend.store().await;
    let site = Site::behind(by_address(&store, [BURST]).flood(FLOOD).cost(2).admitted_only()).await;
    for (request, status) in turned_away() {
        let answer = site.send(request).await;
        assert_eq!((answer.status, answer.r("burst"), answer.t("burst")), (status, 10, 0));
    }
    assert_eq!(left(&store, [BURST, FLOOD]).await, [10, 0]);
}

#[actix_web::test]
async fn admitted_only_keeps_what_a_handler_or_an_attribute_admitted() {
    let store = memory().await;
    let site = Site::behind(by_address(&store, [BURST]).admitted_only()).await;
    let paths = ["/", "/status/400", "/status/404", "/%73tatus/404", "/error/500", "/search/403"];
    for (path, left) in paths.into_iter().zip([9, 8, 7, 6, 5, 4]) {
        assert_eq!(site.get(path).await.r("burst"), left, "{path}");
    }
    assert_eq!(left(&store, [BURST, SEARCH]).await, [4, 2]);
}

#[actix_web::test]
async fn admitted_only_tells_an_unrouted_404_from_a_served_request() {
    let site = Site::with(by_address(&memory().await, [BURST]).admitted_only(), &|config| {
        config
            .service(web::scope("/v1").configure(routes))
            .service(web::scope("/app").default_service(web::to(HttpResponse::Ok)))
            .route("/files/{name:.*}", web::get().to(HttpResponse::NotFound));
    })
    .await;
    let unrouted = [get("/v1"), get("/v1/x"), get("/v1/login").method("PUT".parse().unwrap())];
    assert_eq!(site.statuses(unrouted).await, [404, 404, 405]);
    assert_eq!(site.get("/app/page").await.r("burst"), 9);
    assert_eq!(site.get("/files/a/b").await.r("burst"), 8);
    assert_eq!(site.get("/v1/status/404").await.r("burst"), 7);
}

#[actix_web::test]
async fn admitted_only_refunds_an_inner_middlewares_error() {
    let limits = by_address(&memory().await, [PAIR]).admitted_only();
    let site =
        Site::new(App::new().wrap(from_fn(authenticate)).wrap(limits).configure(routes)).await;
    assert_eq!(site.repeat(3, "/").await, [401; 3]);
    assert_eq!(site.get("/").await.r("pair"), 2);
    assert_eq!(site.send(as_tenant("acme", "/")).await.r("pair"), 1);
}

#[actix_web::test]
async fn admitted_only_still_refuses_an_empty_budget() {
    let site = Site::behind(by_address(&memory().await, [PAIR]).admitted_only()).await;
    let requests = ["/", "/", "/status/401", "/nowhere"].map(get);
    assert_eq!(site.statuses(requests).await, [200, 200, 429, 429]);
}

#[actix_web::test]
async fn admitted_only_with_no_flood_limit_is_said_once_at_start_up() {
    let logs = Logs::capture();
    Site::behind(by_address(&memory().await, [BURST]).admitted_only().flood(FLOOD)).await;
    let store = memory().await;
    let inner = by_address(&store, [BURST]).admitted_only();
    Site::nested(by_address(&store, []).flood(FLOOD), inner).await;
    assert_eq!(logs.text(), "");

    let limits = by_address(&memory().await, [BURST]).admitted_only().name("api");
    for _worker in 0..2 {
        Site::behind(limits.clone()).await;
    }
    assert_eq!(logs.count("`api` is `admitted_only` with no flood limit"), 1, "{}", logs.text());
}

async fn refund_if_returns_app_wide_tokens_only(backend: Backend) {
    let store = backend.store().await;
    let limits = by_address(&store, [BURST, HOURLY])
        .flood(FLOOD)
        .refund_if(|status| status.is_server_error())
        .refund_if(|status| status == 304);
    let site = Site::behind(limits).await;
    for path in ["/status/401", "/status/500", "/error/503", "/status/304", "/search/500"] {
        let answer = site.get(path).await;
        assert_eq!((answer.r("burst"), answer.r("hourly")), (9, 99), "{path}");
    }
    assert_eq!(left(&store, [BURST, FLOOD, SEARCH]).await, [9, 0, 2]);
}

#[actix_web::test]
async fn two_reasons_for_a_refund_return_the_tokens_once() {
    let store = memory().await;
    let limits = by_address(&store, [BURST]).admitted_only().refund_if(|status| status != 200);
    let site = Site::behind(limits).await;
    assert_eq!(site.repeat(4, "/search").await, [200, 200, 200, 429]);
    assert_eq!(site.get("/status/401").await.r("burst"), 7);
    assert_eq!(left(&store, [BURST]).await, [7]);
}

#[actix_web::test]
async fn a_handlers_own_429_is_no_reason_for_a_refund() {
    let site = Site::behind(by_address(&memory().await, [BURST])).await;
    let answer = site.get("/search/429").await;
    assert_eq!((answer.r("burst"), answer.r("search"), answer.retry_after()), (9, 2, None));
}

fn handshake(path: &str) -> TestRequest {
    get(path)
        .insert_header(("connection", "upgrade"))
        .insert_header(("upgrade", "websocket"))
        .insert_header(("sec-websocket-version", "13"))
        .insert_header(("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="))
}

async fn an_accepted_handshake_costs_and_states_nothing(backend: Backend) {
    let store = backend.store().await;
    let outer = by_address(&store, [HOURLY]).flood(FLOOD).legacy_headers(true);
    let site = Site::nested(outer, by_address(&store, [BURST])).await;
    for path in ["/status/101", "/search/101"] {
        let answer = site.send(handshake(path)).await;
        assert_eq!((answer.status, answer.headers.len()), (101, 0), "{answer:?}");
    }
    assert_eq!(left(&store, [FLOOD, HOURLY, BURST, SEARCH]).await, [5, 100, 10, 3]);
}

#[actix_web::test]
async fn a_handshake_is_an_ordinary_request_until_it_is_accepted() {
    let site = Site::behind(by_address(&memory().await, [PAIR]).exclude(["/search/101"])).await;
    let requests = ["/", "/", "/", "/status/101", "/search/101"].map(handshake);
    assert_eq!(site.statuses(requests).await, [200, 200, 429, 429, 101]);
}
