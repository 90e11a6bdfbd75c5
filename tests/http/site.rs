//! An in-process app, and the limiters and routes that most tests share.

use std::{net::IpAddr, rc::Rc, time::Duration};

use actix_web::{
    App, Error, HttpResponse,
    body::MessageBody,
    dev::{ServiceFactory, ServiceRequest, ServiceResponse},
    error::{ErrorUnauthorized, InternalError},
    http::StatusCode,
    middleware::Next,
    test::{TestRequest, init_service},
    web::{self, ServiceConfig},
};
use futures_util::{FutureExt, future::LocalBoxFuture};
use rl_actix::{ClientAddress, Limiter, RateLimited, Store, TrustedProxies, rate_limited};

use crate::support::{Answer, Backend, get, get_from, send};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3_600);
/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub const BURST: Limiter = Limiter::sliding_window("burst", 10, MINUTE);
pub const HOURLY: Limiter = Limiter::sliding_window("hourly", 100, HOUR);
pub const PAIR: Limiter = Limiter::sliding_window("pair", 2, MINUTE);
pub const FLOOD: Limiter = Limiter::sliding_window("flood", 5, MINUTE);
pub const SEARCH: Limiter = Limiter::sliding_window("search", 3, MINUTE);

pub type Pending = LocalBoxFuture<'static, Answer>;

pub struct Site(Box<dyn Fn(TestRequest) -> Pending>);

impl Site {
    pub async fn new<T, B>(app: App<T>) -> Self
    where
        T: ServiceFactory<
                ServiceRequest,
                Config = (),
                Response = ServiceResponse<B>,
                Error = Error,
                InitError = (),
            > + 'static,
        B: MessageBody + 'static,
    {
        let app = Rc::new(init_service(app).await);
        Self(Box::new(move |request| {
            let app = app.clone();
            let answer = async move { send(&*app, request).await };
            tokio::time::timeout(PATIENCE, answer)
                .map(|sent| sent.expect("no answer"))
                .boxed_local()
        }))
    }

    /// The shared [`routes`] behind the middleware.
    pub async fn behind(limits: RateLimited) -> Self {
        Self::with(limits, &routes).await
    }

    pub async fn with(limits: RateLimited, routes: &dyn Fn(&mut ServiceConfig)) -> Self {
        Self::new(App::new().wrap(limits).configure(routes)).await
    }

    /// The shared [`routes`] behind two rule sets.
    pub async fn nested(outer: RateLimited, inner: RateLimited) -> Self {
        Self::new(App::new().wrap(inner).wrap(outer).configure(routes)).await
    }

    pub fn send(&self, request: TestRequest) -> Pending {
        self.0(request)
    }

    pub fn get(&self, path: &str) -> Pending {
        self.send(get(path))
    }

    /// Sends them one after another.
    pub async fn statuses(&self, requests: impl IntoIterator<Item = TestRequest>) -> Vec<u16> {
        let mut statuses = Vec::new();
        for request in requests {
            statuses.push(self.send(request).await.status);
        }
        statuses
    }

    pub async fn repeat(&self, times: usize, path: &str) -> Vec<u16> {
        self.statuses((0..times).map(|_| get(path))).await
    }
}

pub fn routes(config: &mut ServiceConfig) {
    #[rate_limited(search)]
    async fn search() -> &'static str {
        "found"
    }

    #[rate_limited(search)]
    async fn search_with_status(code: web::Path<u16>) -> HttpResponse {
        status(code).await
    }

    async fn fail(code: web::Path<u16>) -> Result<String, Error> {
        Err(InternalError::new("failed", StatusCode::from_u16(*code).unwrap()).into())
    }

    async fn address(client: ClientAddress) -> String {
        client.ip().map_or_else(|| format!("{:?}", client.reason().unwrap()), |ip| ip.to_string())
    }

    config
        .service(web::resource("/").get(async || "home"))
        .route("/login", web::get().to(async || "welcome"))
        .route("/address", web::get().to(address))
        .route("/status/{code}", web::get().to(status))
        .route("/error/{code}", web::get().to(fail))
        .route("/search", web::get().to(search))
        .route("/search/{code}", web::get().to(search_with_status));
}

pub async fn status(code: web::Path<u16>) -> HttpResponse {
    HttpResponse::new(StatusCode::from_u16(*code).unwrap())
}

/// A middleware that fails with an `Err` unless the request names a tenant.
pub async fn authenticate(
    req: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>, Error> {
    if !req.headers().contains_key("x-tenant") {
        return Err(ErrorUnauthorized("name a tenant"));
    }
    next.call(req).await
}

pub fn as_tenant(tenant: &str, path: &str) -> TestRequest {
    get(path).insert_header(("x-tenant", tenant))
}

/// From a [`trusted`] proxy.
pub fn forwarded(header: &str, path: &str) -> TestRequest {
    get_from("10.0.0.1", path).insert_header(("x-forwarded-for", header))
}

/// On a clock that stands still.
pub async fn memory() -> Store {
    Backend::memory().store().await
}

pub fn trusted() -> TrustedProxies {
    TrustedProxies::new(["10.0.0.0/8"]).unwrap()
}

pub fn by_address(store: &Store, limiters: impl IntoIterator<Item = Limiter>) -> RateLimited {
    RateLimited::new(store, limiters, trusted())
}

/// What the store holds for the caller of [`get`], whatever the answers said.
pub async fn left<const N: usize>(store: &Store, limiters: [Limiter; N]) -> [u64; N] {
    let mut left = [0; N];
    for (limiter, left) in limiters.into_iter().zip(&mut left) {
        *left = store.peek(limiter, IpAddr::from([192, 0, 2, 1])).await.unwrap().remaining();
    }
    left
}
