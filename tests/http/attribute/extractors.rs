//! Which of a handler's arguments are extracted before the spend, and which after.

use std::{
    cell::Cell,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use actix_web::{
    App, Error, FromRequest, HttpRequest,
    dev::{Payload, Service},
    error::{ErrorForbidden, PayloadError},
    web,
};
use futures_util::{Stream, StreamExt, future::LocalBoxFuture};
use rl_actix::rate_limited;

use super::{User, post, serve};
use crate::{site::*, support::get};

#[actix_web::test]
async fn an_extractors_refusal_spends_nothing() {
    struct Slow;

    impl FromRequest for Slow {
        type Error = Error;
        type Future = LocalBoxFuture<'static, Result<Self, Error>>;

        fn from_request(req: &HttpRequest, _: &mut Payload) -> Self::Future {
            let banned = req.query_string() == "banned";
            Box::pin(async move {
                tokio::task::yield_now().await;
                if banned { Err(ErrorForbidden("banned")) } else { Ok(Self) }
            })
        }
    }

    #[rate_limited(pair)]
    async fn handler(body: web::Json<u8>, _: User, _: Slow) -> String {
        body.to_string()
    }

    let site = serve(handler).await;
    let refused = [post(7), as_tenant("acme", "/?banned").set_json(7), post(7)];
    assert_eq!(site.statuses(refused).await, [401, 403, 401]);
    let served = site.send(as_tenant("acme", "/").set_json(7)).await;
    assert_eq!((&*served.body, served.r("pair")), ("7", 1));
}

#[actix_web::test]
async fn a_body_that_does_not_parse_is_spent_unless_the_attribute_needs_it() {
    #[rate_limited(burst)]
    async fn after(batch: web::Json<Vec<u8>>) -> String {
        batch.len().to_string()
    }

    #[rate_limited(burst, cost = batch.len())]
    async fn before(web::Json(batch): web::Json<Vec<u8>>) -> String {
        batch.len().to_string()
    }

    for (site, left) in [(serve(after).await, 8), (serve(before).await, 7)] {
        assert_eq!(site.send(post("no list")).await.status, 400);
        let served = site.send(post([1, 2, 3])).await;
        assert_eq!((&*served.body, served.r("burst")), ("3", left));
    }
}

/// A request's body that notes whether it was polled.
struct Watched(Payload, Rc<Cell<bool>>);

impl Stream for Watched {
    type Item = Result<web::Bytes, PayloadError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.1.set(true);
        self.0.poll_next_unpin(cx)
    }
}

#[actix_web::test]
async fn a_429_reads_none_of_the_body() {
    type Alias = Option<web::Json<u8>>;

    #[rate_limited(pair, key = "json")]
    async fn json(body: Alias) -> String {
        body.unwrap().to_string()
    }

    // A field that shares an argument's name is no mention of that argument.
    #[rate_limited(pair, key = user.name)]
    async fn text(name: String, user: User) -> String {
        name
    }

    #[rate_limited(pair, key = "either")]
    async fn either(body: web::Either<web::Json<u8>, web::Bytes>) -> String {
        if let web::Either::Left(number) = body { number.to_string() } else { String::new() }
    }

    #[rate_limited(pair, key = "stream")]
    async fn stream(body: web::Payload) -> Result<web::Bytes, Error> {
        body.to_bytes().await
    }

    let was_read = Rc::new(Cell::new(false));
    let flag = was_read.clone();
    let app = App::new()
        .wrap(by_address(&memory().await, []))
        .wrap_fn(move |mut req, service| {
            let body = Watched(req.parts_mut().1.take(), flag.clone());
            req.set_payload(Payload::Stream { payload: Box::pin(body) });
            service.call(req)
        })
        .route("/json", web::to(json))
        .route("/text", web::to(text))
        .route("/either", web::to(either))
        .route("/stream", web::to(stream));
    let site = Site::new(app).await;
    for path in ["/json", "/text", "/either", "/stream"] {
        for served in [true, true, false] {
            let answer = site.send(as_tenant("acme", path).set_json(7)).await;
            assert_eq!((answer.body == "7", was_read.take()), (served, served), "{path}");
        }
    }
}

#[actix_web::test]
async fn an_ignored_argument_lives_through_the_handler() {
    thread_local!(static HELD: Cell<bool> = const { Cell::new(false) });

    struct Guard;

    impl FromRequest for Guard {
        type Error = Error;
        type Future = std::future::Ready<Result<Self, Error>>;

        fn from_request(_: &HttpRequest, _: &mut Payload) -> Self::Future {
            HELD.set(true);
            std::future::ready(Ok(Self))
        }
    }

    impl Drop for Guard {
        fn drop(&mut self) {
            HELD.set(false);
        }
    }

    #[rate_limited(pair)]
    async fn handler(_: Guard) -> String {
        HELD.get().to_string()
    }

    assert_eq!((&*serve(handler).await.send(get("/")).await.body, HELD.get()), ("true", false));
}
