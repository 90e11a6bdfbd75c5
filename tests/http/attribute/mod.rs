//! `#[rate_limited]`

mod arguments;
mod extractors;
mod mounting;
mod signatures;

use std::future::{Ready, ready};

use actix_web::{
    Error, FromRequest, Handler, HttpRequest, Responder, dev::Payload, error::ErrorUnauthorized,
    test::TestRequest, web,
};

use crate::{site::*, support::get};

/// One handler for every path, behind a rule set with no limiter of its own.
async fn serve<F, Args>(handler: F) -> Site
where
    F: Handler<Args, Output: Responder>,
    Args: FromRequest + 'static,
{
    Site::with(by_address(&memory().await, []), &|config| {
        config.route("/{tail:.*}", web::to(handler.clone()));
    })
    .await
}

fn post(json: impl serde::Serialize) -> TestRequest {
    get("/").method("POST".parse().unwrap()).set_json(json)
}

/// The tenant that a request names, or else a 401.
#[derive(Debug)]
struct User {
    name: String,
}

impl FromRequest for User {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    fn from_request(req: &HttpRequest, _: &mut Payload) -> Self::Future {
        let name = req.headers().get("x-tenant").ok_or_else(|| ErrorUnauthorized("name a tenant"));
        ready(name.map(|name| Self { name: name.to_str().unwrap().to_owned() }))
    }
}
