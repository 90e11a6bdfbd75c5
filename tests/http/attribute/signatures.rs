//! The attribute takes a handler as it is written, beside any other attribute.
#![deny(unused)]

use actix_web::{
    Error, HttpRequest, HttpResponse, Responder, error::ErrorConflict, get, http::Method, route,
    routes, web,
};
use rl_actix::{Limiter, rate_limited};
use tracing::instrument;
use utoipa::OpenApi;

use super::{User, serve};
use crate::{
    site::{BURST, HOURLY, PAIR, SEARCH, Site, as_tenant, by_address, memory},
    support::Logs,
};

/// The same handler, `/NAME/{id}`, under each list of attributes.
macro_rules! handlers {
    ($($(#[$($attribute:tt)*])* $name:ident;)*) => {$(
        $(#[$($attribute)*])*
        async fn $name(id: web::Path<u8>, _: User) -> impl Responder {
            tracing::info!("serving");
            id.to_string()
        }
    )*};
}

handlers! {
    #[rate_limited(pair)] #[get("/above/{id}")] above;
    #[get("/below/{id}")] #[rate_limited(pair)] below;
    #[rate_limited(pair)] #[route("/route/{id}", method = "GET", method = "PUT")] routed;
    #[routes] #[get("/many/{id}")] #[rate_limited(pair)] #[put("/other/{id}")] many;
}

#[rate_limited(pair, key = id)]
#[utoipa::path(responses((status = 200)))]
#[get("/first/{id}")]
#[instrument(skip(user))]
async fn first(id: web::Path<u8>, user: User) -> impl Responder {
    tracing::info!("serving {}", user.name);
    id.to_string()
}

#[instrument(skip(user), err)]
#[utoipa::path(responses((status = 200)))]
#[rate_limited(burst)]
#[get("/last/{id}")]
#[rate_limited(pair, key = id)]
async fn last(id: web::Path<u8>, user: User) -> Result<impl Responder, Error> {
    tracing::info!("serving {}", user.name);
    Ok(id.to_string())
}

#[actix_web::test]
async fn the_order_of_attributes_changes_nothing() {
    let logs = Logs::capture();
    for name in ["above", "below", "route", "many", "first", "last"] {
        let site = Site::with(by_address(&memory().await, []), &|config| {
            config.service((above, below, routed, many, first, last));
        })
        .await;
        let path = format!("/{name}/7");
        assert_eq!(site.get(&path).await.status, 401, "{name}");
        let served = site.send(as_tenant("acme", &path)).await;
        assert_eq!((&*served.body, served.r("pair")), ("7", 1), "{name}");
        assert_eq!(site.statuses([(); 2].map(|()| as_tenant("acme", &path))).await, [200, 429]);
    }
    for name in ["first", "last"] {
        assert_eq!(logs.count(&format!("{name}{{id=Path(7)}}")), 2, "{}", logs.text());
    }
}

#[test]
fn utoipa_sees_the_signature_as_it_was_written() {
    #[derive(OpenApi)]
    #[openapi(paths(first, last))]
    struct Api;

    let document = serde_json::to_value(Api::openapi()).unwrap();
    for path in ["/first/{id}", "/last/{id}"] {
        let parameter = &document["paths"][path]["get"]["parameters"][0];
        assert_eq!([&parameter["name"], &parameter["schema"]["type"]], ["id", "integer"]);
    }
}

#[actix_web::test]
async fn a_handler_may_share_its_name_with_a_limiter_or_a_common_binding() {
    #[get("/search")]
    #[rate_limited(search)]
    async fn search() -> &'static str {
        "found"
    }

    #[get("/req")]
    #[rate_limited(search)]
    async fn req() -> &'static str {
        "found"
    }

    let site = Site::with(by_address(&memory().await, []), &|config| {
        config.service((search, req));
    })
    .await;
    assert_eq!(site.get("/search").await.r("search"), 2);
    assert_eq!(site.get("/req").await.r("search"), 1);
}

#[actix_web::test]
async fn the_body_keeps_its_question_marks_returns_and_coercions() {
    #[rate_limited(burst)]
    async fn handler(
        mut path: web::Path<String>,
    ) -> Result<impl Responder, Box<dyn std::error::Error>> {
        #![allow(clippy::needless_return)]
        if path.is_empty() {
            return Err(Box::new(std::fmt::Error));
        }
        path.push('0');
        return Ok(path.parse::<u8>()?.to_string().customize().insert_header(("x-own", "kept")));
    }

    let site = serve(handler).await;
    let served = site.get("/7").await;
    assert_eq!((&*served.body, served.header("x-own")), ("70", Some("kept")));
    for (path, left) in [("/", 8), ("/x", 7)] {
        let failed = site.get(path).await;
        assert_eq!((failed.status, failed.r("burst")), (500, left));
    }
}

#[actix_web::test]
async fn a_body_that_only_fails_is_answered() {
    #[rate_limited(burst)]
    async fn handler() -> Result<HttpResponse, Error> {
        Err(ErrorConflict("taken"))
    }

    let answer = serve(handler).await.get("/").await;
    assert_eq!((answer.status, &*answer.body, answer.r("burst")), (409, "taken", 9));
}

#[actix_web::test]
async fn all_sixteen_arguments_stay_usable() {
    type M = Method;

    #[rate_limited(burst)]
    #[rustfmt::skip]
    async fn handler(
        _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M,
        method: M, request: HttpRequest,
    ) -> String {
        format!("{method} {}", request.path())
    }

    let answer = serve(handler).await.get("/x").await;
    assert_eq!((&*answer.body, answer.r("burst")), ("GET /x", 9));
}

#[actix_web::test]
async fn generic_and_associated_handlers_may_name_their_own_constants() {
    struct Api<const COST: u64>;

    impl<const COST: u64> Api<COST> {
        const OWN: Limiter = HOURLY;

        #[rate_limited(Self::own, cost = COST)]
        async fn handler<T: Default + ToString>() -> String {
            T::default().to_string()
        }
    }

    let answer = serve(Api::<4>::handler::<u8>).await.get("/").await;
    assert_eq!((&*answer.body, answer.r("hourly")), ("0", 96));
}

#[actix_web::test]
async fn a_macro_may_supply_the_attribute_or_its_arguments() {
    macro_rules! metered {
        ($limiter:path, $cost:expr, $key:expr, $($handler:tt)*) => {
            #[rate_limited($limiter, cost = $cost * 2, key = $key)]
            $($handler)*
        };
    }

    metered!(
        burst,
        1 + 2,
        (user.name, 1),
        async fn handler(user: User) -> String {
            user.name
        }
    );

    let answer = serve(handler).await.send(as_tenant("acme", "/")).await;
    assert_eq!((&*answer.body, answer.r("burst")), ("acme", 4));
}

#[actix_web::test]
async fn a_trait_that_only_the_return_type_names_is_still_used() {
    use actix_web::Responder as NamedOnce;

    #[rate_limited(burst)]
    async fn handler() -> Option<impl NamedOnce + use<>> {
        Some("served")
    }

    assert_eq!(serve(handler).await.get("/").await.body, "served");
}
