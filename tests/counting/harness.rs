//! Apps, callers and clocks, as every part of the suite needs them.

use std::{
    net::{IpAddr, Ipv4Addr},
    time::{Duration, Instant, SystemTime},
};

use actix_http::Request;
use actix_web::{
    App, Error,
    dev::{Service, ServiceResponse},
    middleware::Compat,
    test,
    web::{self, ServiceConfig},
};
use rl_actix::{Limiter, RateLimited, Store, ToKey, TrustedProxies};

use crate::support::{Answer, get, send};

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3_600);
pub const DAY: Duration = Duration::from_secs(86_400);

/// Whom [`get`] sends from.
pub const CALLER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

/// An app in this process, called by [`CALLER`].
pub trait Site: Service<Request, Response = ServiceResponse, Error = Error> + Sized {
    async fn get(&self, path: &str) -> Answer {
        send(self, get(path)).await
    }

    /// How many of `count` requests, made in turn, are served. The rest must be refused.
    async fn served(&self, path: &str, count: usize) -> usize {
        let mut answers = Vec::new();
        for _ in 0..count {
            answers.push(self.get(path).await);
        }
        count_served(&answers)
    }
}

impl<S: Service<Request, Response = ServiceResponse, Error = Error>> Site for S {}

#[track_caller]
pub fn count_served(answers: &[Answer]) -> usize {
    for answer in answers {
        assert!(matches!(answer.status, 200 | 429), "{answer:?}");
    }
    answers.iter().filter(|answer| answer.status == 200).count()
}

pub fn by_address<const N: usize>(store: &Store, limiters: [Limiter; N]) -> RateLimited {
    RateLimited::new(store, limiters, TrustedProxies::none())
}

/// `routes` behind `limits`. Every other path answers 200.
pub async fn site(limits: RateLimited, routes: impl FnOnce(&mut ServiceConfig)) -> impl Site {
    let app = App::new().configure(routes).default_service(web::to(async || "ok"));
    test::init_service(app.wrap(Compat::new(limits))).await
}

/// A site with app-wide limiters only.
pub async fn plain_site<const N: usize>(
    store: &Store,
    limiters: [Limiter; N],
) -> impl Site + use<N> {
    site(by_address(store, limiters), |_| {}).await
}

/// A site with one handler, on every path.
pub async fn site_of<F, Args>(limits: RateLimited, handler: F) -> impl Site
where
    F: actix_web::Handler<Args, Output: actix_web::Responder + 'static>,
    Args: actix_web::FromRequest + 'static,
{
    site(limits, |routes| {
        routes.route("/{path:.*}", web::to(handler));
    })
    .await
}

pub async fn left(store: &Store, limiter: Limiter, key: impl ToKey) -> u64 {
    store.peek(limiter, key).await.unwrap().remaining()
}

/// Polls a bucket until it has `expected` left, for a step that nothing awaits.
pub async fn comes_to(store: &Store, limiter: Limiter, key: impl ToKey + Copy, expected: u64) {
    let deadline = Instant::now() + 30 * SECOND;
    loop {
        let found = left(store, limiter, key).await;
        if found == expected {
            return;
        }
        assert!(Instant::now() < deadline, "{found} are left, not {expected}");
        tokio::time::sleep(2 * MILLISECOND).await;
    }
}

/// Drives `work` until it ends or has nothing to do but wait for the clock, which gives `None`.
/// Calls for one key are answered in order, so once several of ours on [`CALLER`] are back, so are
/// all of its.
pub async fn until_idle<F: Future + Unpin>(store: &Store, work: &mut F) -> Option<F::Output> {
    const PROBE: Limiter = Limiter::sliding_window("probe", 1, MINUTE);
    let round_trips = async {
        for _ in 0..10 {
            left(store, PROBE, CALLER).await;
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        output = tokio::task::unconstrained(work) => Some(output),
        () = round_trips => None,
    }
}

pub fn utc(time: &str) -> SystemTime {
    time.parse::<actix_web::http::header::HttpDate>().unwrap().into()
}
