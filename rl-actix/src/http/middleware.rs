//! The actix plumbing. A request that the memory store decides never suspends here, and its
//! future is not boxed.

use std::{
    cell::RefCell,
    fmt,
    future::{Ready, ready},
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, ready},
};

use actix_service::{Service, Transform, forward_ready};
use actix_web::{
    Error, HttpRequest,
    body::{BoxBody, MessageBody},
    dev::{ServiceRequest, ServiceResponse},
};
use futures_util::future::LocalBoxFuture;
use pin_project_lite::pin_project;

use super::{
    RateLimited,
    admit::{Admission, Rest},
    finish::Answer,
    rules::Rules,
    tab::{Layer, Pool, Tab},
    visit::Visit,
};
use crate::store::{Line, Live, Topic};

impl<S, B> Transform<S, ServiceRequest> for RateLimited
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Transform = RateLimitedService<S>;
    type InitError = ();
    type Future = Ready<Result<Self::Transform, ()>>;

    fn new_transform(&self, service: S) -> Self::Future {
        let (catalog, live) = (&self.store.0.catalog, self.store.live());
        catalog.declare_rule_set(&self.name);
        if self.admitted_only && !catalog.has_flood() {
            live.said.warn_text(format!(
                "rule set `{}` is `admitted_only` with no flood limit, so requests that fail to authenticate are unlimited; add `.flood(..)`",
                self.name
            ));
        }
        ready(Ok(RateLimitedService {
            service: Rc::new(service),
            mount: Mount {
                declared: self.clone(),
                rules: RefCell::default(),
                tabs: Pool::default(),
            },
        }))
    }
}

/// [`RateLimited`] around one worker's service.
pub struct RateLimitedService<S> {
    service: Rc<S>,
    mount: Mount,
}

struct Mount {
    declared: RateLimited,
    /// As of the last request.
    rules: RefCell<Option<Rc<Rules>>>,
    tabs: Pool,
}

impl Mount {
    #[inline]
    fn enter(&self, req: &mut ServiceRequest) -> Visit {
        if let Some(tab) = Pool::tab_of(req.request()) {
            return self.join(tab, req.request());
        }
        let rules = self.rules(None, req.request());
        if rules.behind_routing {
            return self.enter_routed(req.request(), rules);
        }
        Visit { tab: self.tabs.attach(req, &rules), rules, layer: 0 }
    }

    /// On a resource an outer layer may hold a clone of the request, and then adding app data panics.
    #[inline(never)]
    fn enter_routed(&self, req: &HttpRequest, rules: Rc<Rules>) -> Visit {
        match Tab::of(req).filter(|tab| !tab.book.borrow().from_app_data) {
            Some(tab) => self.join(tab, req),
            None => Visit { tab: Tab::attach_new(req, &rules), rules, layer: 0 },
        }
    }

    /// Adds a layer to the tab of an outer rule set.
    #[inline(never)]
    fn join(&self, tab: Rc<Tab>, req: &HttpRequest) -> Visit {
        let mut book = tab.book.borrow_mut();
        let outer = book.first_on(&self.declared.store);
        let rules = self.rules(outer.map(|outer| &outer.rules.live), req);
        let arrival = outer.map_or(u64::MAX, |outer| outer.arrival);
        if rules.options.flood.is_some() && book.lines.iter().any(Line::is_flood) {
            rules.live.said.warn(
                Topic::FloodTwice,
                "two rule sets on one request each have a flood limit; keep it on the outer one only",
            );
        }
        let layer = book.layers.len() as u8;
        book.layers.push(Layer::new(rules.clone(), arrival));
        drop(book);
        Visit { tab, rules, layer }
    }

    /// The rules under the version that an outer rule set saw, or else the newest.
    #[inline(always)]
    fn rules(&self, outer: Option<&Arc<Live>>, req: &HttpRequest) -> Rc<Rules> {
        let fits = |rules: &&Rc<Rules>| match outer {
            Some(outer) => outer.version == rules.live.version,
            None => self.declared.store.is_current(&rules.live),
        };
        let known = self.rules.borrow().as_ref().filter(fits).cloned();
        known.unwrap_or_else(|| self.renew_rules(outer, req))
    }

    #[cold]
    fn renew_rules(&self, outer: Option<&Arc<Live>>, req: &HttpRequest) -> Rc<Rules> {
        let store = &self.declared.store;
        let live = outer.cloned().unwrap_or_else(|| store.live());
        store.warn_of_unused_settings(&live);
        let path = req.match_info();
        let behind_routing = path.unprocessed().len() < path.as_str().len();
        if behind_routing && self.declared.flood.is_some() {
            live.said.warn(
                Topic::FloodBehindRouting,
                "a flood limit is mounted on a scope or resource, so requests to other paths never spend it; wrap the `App` with it",
            );
        }
        let rules = Rc::new(Rules::new(&self.declared, live, behind_routing));
        self.rules.borrow_mut().insert(rules).clone()
    }
}

impl<S, B> Service<ServiceRequest> for RateLimitedService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Future = RateLimitedFuture<S::Future>;

    forward_ready!(service);

    #[inline]
    fn call(&self, mut req: ServiceRequest) -> Self::Future {
        let visit = self.mount.enter(&mut req);
        let stage = match visit.admit(req.request()) {
            Admission::Admitted => Stage::Serving { inner: self.service.call(req) },
            Admission::Refused(error) => Stage::Refusing { refused: Some(Box::new((req, error))) },
            Admission::Later(rest) => Stage::Waiting {
                answer: Box::pin(serve_later(self.service.clone(), visit.clone(), req, rest)),
            },
        };
        RateLimitedFuture { stage, visit }
    }
}

async fn serve_later<S, B>(
    service: Rc<S>,
    visit: Visit,
    req: ServiceRequest,
    rest: Rest,
) -> Answer<BoxBody>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error>,
    B: MessageBody + 'static,
{
    let answer = match visit.admit_later(req.request(), rest).await {
        Ok(()) => boxed(service.call(req).await),
        Err(error) => refuse(req, error),
    };
    visit.finish(answer).await
}

/// An `Ok`, because an `Err` would skip `ErrorHandlers`, `DefaultHeaders` and the logger.
fn refuse(req: ServiceRequest, error: Error) -> Answer<BoxBody> {
    Ok(req.error_response(error))
}

/// A handler's body is boxed already, and rebuilding its response would cost a tenth of our time.
#[inline(always)]
fn boxed<B: MessageBody + 'static>(answer: Answer<B>) -> Answer<BoxBody> {
    castaway::cast!(answer, Answer<BoxBody>)
        .unwrap_or_else(|answer| answer.map(ServiceResponse::map_into_boxed_body))
}

pin_project! {
    /// One request's way through [`RateLimitedService`].
    pub struct RateLimitedFuture<F> {
        #[pin]
        stage: Stage<F>,
        visit: Visit,
    }
}

pin_project! {
    #[project = StageProjection]
    enum Stage<F> {
        Serving { #[pin] inner: F },
        Refusing { refused: Option<Box<(ServiceRequest, Error)>> },
        // For a lookup, Redis, a wait or a refund.
        Waiting { answer: LocalBoxFuture<'static, Answer<BoxBody>> },
    }
}

impl<F: Future<Output = Answer<B>>, B: MessageBody + 'static> Future for RateLimitedFuture<F> {
    type Output = Answer<BoxBody>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut answer = match this.stage.as_mut().project() {
            StageProjection::Serving { inner } => boxed(ready!(inner.poll(cx))),
            StageProjection::Refusing { refused } => {
                let (req, error) =
                    *refused.take().expect("a future is not polled after it is done");
                refuse(req, error)
            }
            StageProjection::Waiting { answer } => return answer.as_mut().poll(cx),
        };
        if this.visit.finish_now(&mut answer) {
            return Poll::Ready(answer);
        }
        let visit = this.visit.clone();
        let mut answer = Box::pin(async move { visit.finish(answer).await });
        let poll = answer.as_mut().poll(cx);
        this.stage.set(Stage::Waiting { answer });
        poll
    }
}

impl<S> fmt::Debug for RateLimitedService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.mount.declared.fmt(f)
    }
}
