//! Makes a limiter from values that may be out of bounds.

use std::time::Duration;

use super::{Limiter, OnFailure, Terms, bucket_id};
use crate::model::{
    Algorithm, ConfigError, Period,
    bounds::{Broken, Message},
    check_count, check_name, check_span, micros, names,
};

/// A limiter that has no name yet, and whose values have yet to pass the bounds.
pub(super) struct Unchecked(pub(super) Limiter);

impl Unchecked {
    pub(super) const fn new(algorithm: Algorithm, limit: u64, span: Duration) -> Self {
        Self(Limiter {
            name: "",
            limit,
            span: micros(span),
            refill: 0,
            terms: Terms::None,
            id: 0,
            algorithm,
            on_failure: OnFailure::Refuse,
            shadow: false,
            hidden: false,
            global: false,
            soft: false,
            own_limit: false,
            own_refill: false,
            soft_for_others: None,
            own_zone: false,
        })
    }

    pub(super) const fn token_bucket(capacity: u64, refill: u64, per: Duration) -> Self {
        Self(Limiter { refill, ..Self::new(Algorithm::TokenBucket, capacity, per).0 })
    }

    pub(super) const fn calendar(limit: u64, period: Period) -> Self {
        let terms = Terms::Calendar { anchor: None, zone: None };
        Self(Limiter { terms, ..Self::new(period.algorithm(), limit, Duration::ZERO).0 })
    }

    pub(super) const fn ban(strikes: u64, within: Duration, length: Duration) -> Self {
        let terms = Terms::Ban { first: micros(length), longest: micros(length) };
        Self(Limiter { terms, ..Self::new(Algorithm::Ban, strikes, within).0 })
    }

    #[track_caller]
    pub(super) const fn or_panic(self, name: &'static str) -> Limiter {
        if let Err(broken) = check(name, &self.0) {
            panic!("{}", Message::new(name, broken).as_str());
        }
        self.named(name)
    }

    pub(super) fn or_error(self, name: &str) -> Result<Limiter, ConfigError> {
        match check(name, &self.0) {
            Ok(()) => Ok(self.named(names::keep(name))),
            Err(broken) => Err(ConfigError::new(Message::new(name, broken).as_str())),
        }
    }

    const fn named(self, name: &'static str) -> Limiter {
        Limiter { name, id: bucket_id(name, self.0.algorithm, self.0.span), ..self.0 }
    }
}

const fn check(name: &str, limiter: &Limiter) -> Result<(), Broken> {
    let Limiter { limit, refill, span, terms, .. } = *limiter;
    if let Err(rule) = check_name(name) {
        return Err(Broken::Name(rule));
    }
    if let Err(rule) = check_count(limit) {
        return Err(Broken::Count(if limiter.is_ban() { "strikes" } else { "limit" }, limit, rule));
    }
    if let (true, Err(rule)) = (limiter.kind().refills, check_count(refill)) {
        return Err(Broken::Count("refill", refill, rule));
    }
    if let (false, Err(rule)) = (limiter.is_calendar(), check_span(span)) {
        let what = if limiter.is_concurrent() { "longest hold" } else { "duration" };
        return Err(Broken::Span(what, span, rule));
    }
    if let Terms::Ban { first, .. } = terms
        && let Err(rule) = check_span(first)
    {
        return Err(Broken::Span("ban's length", first, rule));
    }
    Ok(())
}
