//! The `RateLimit` and `RateLimit-Policy` fields, in the spelling of the draft's revision 10.

use std::{cell::RefCell, cmp::Reverse};

use actix_web::{
    http::header::{HeaderMap, HeaderName, HeaderValue},
    web::BytesMut,
};
use smallvec::SmallVec;

use crate::{
    limiter::{Algorithm, SECOND},
    store::{Line, Live, Origin, Status, Topic},
};

const RATE_LIMIT: HeaderName = HeaderName::from_static(EXPOSED_HEADERS[0]);
const POLICY: HeaderName = HeaderName::from_static(EXPOSED_HEADERS[1]);
const LIMIT: HeaderName = HeaderName::from_static(EXPOSED_HEADERS[3]);
const REMAINING: HeaderName = HeaderName::from_static(EXPOSED_HEADERS[4]);
const RESET: HeaderName = HeaderName::from_static(EXPOSED_HEADERS[5]);

/// The headers that a browser's script may read only if a CORS layer exposes them:
/// `Cors::default().expose_headers(EXPOSED_HEADERS)`.
pub const EXPOSED_HEADERS: [&str; 6] = [
    "ratelimit",
    "ratelimit-policy",
    "retry-after",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
];

/// What one answer states.
#[derive(Clone)]
pub(super) struct Fields {
    rate_limit: HeaderValue,
    policy: Option<HeaderValue>,
    /// The limit, remainder and reset of the policy with least left.
    legacy: Option<[u64; 3]>,
}

type Stated<'a> = SmallVec<[&'a Line; 4]>;

impl Fields {
    /// `None` if there is nothing to state. `planned` is the policy field, if it is already known.
    #[inline]
    pub(super) fn new(lines: &[Line], planned: Option<&HeaderValue>, legacy: bool) -> Option<Self> {
        let stated = match lines.iter().find(|line| line.is_flood() && line.refuses()) {
            Some(flood) => Stated::from_iter(Some(flood).filter(|flood| !flood.limiter.hidden)),
            None => choose(lines, |line| {
                line.status == Status::Decided
                    || (line.status == Status::Failed && !line.fails_closed())
            }),
        };
        let reset = |line: &Line| line.reading.reset_after.div_ceil(SECOND);
        let rate_limit = render(stated.iter().copied(), |line, field| {
            parameter(field, b";r=", line.remaining());
            parameter(field, b";t=", reset(line));
        })?;
        let least = legacy
            .then(|| stated.iter().min_by_key(|line| (line.remaining(), Reverse(reset(line)))))
            .flatten();
        Some(Self {
            rate_limit,
            policy: planned.cloned().or_else(|| render_policy(&stated)),
            legacy: least.map(|line| [line.limiter.limit, line.remaining(), reset(line)]),
        })
    }

    #[inline]
    pub(super) fn write(self, headers: &mut HeaderMap, live: &Live) {
        put(headers, RATE_LIMIT, self.rate_limit, live);
        if let Some(policy) = self.policy {
            put(headers, POLICY, policy, live);
        }
        if let Some([limit, remaining, reset]) = self.legacy {
            headers.insert(LIMIT, number(limit));
            headers.insert(REMAINING, number(remaining));
            headers.insert(RESET, number(reset));
        }
    }
}

/// The policy field of a request that is served under exactly these lines.
pub(super) fn planned_policy(prepared: &[Line]) -> Option<HeaderValue> {
    let policy = render_policy(&choose(prepared, |line| line.status == Status::Pending))?;
    // A copy, because a value that is kept would pin the buffer that it was cut from.
    HeaderValue::from_bytes(policy.as_bytes()).ok()
}

/// One line for each limiter, the one with least left: the route's first, then each rule set's
/// from the inside out.
#[inline]
fn choose(lines: &[Line], consulted: impl Fn(&Line) -> bool) -> Stated<'_> {
    let mut shown: Stated<'_> = Stated::new();
    let rank = |line: &Line| match line.origin {
        Origin::Flood | Origin::App => line.layer,
        Origin::Route(_) | Origin::Direct => u8::MAX,
    };
    for line in lines {
        if line.is_flood() || line.limiter.hidden || line.limiter.shadow || !consulted(line) {
            continue;
        }
        let twin = shown.iter().position(|other| other.limiter.id == line.limiter.id);
        let least =
            twin.map(|twin| shown.remove(twin)).filter(|twin| twin.remaining() < line.remaining());
        let place = shown.iter().position(|other| rank(other) < rank(line));
        match place {
            Some(place) => shown.insert(place, least.unwrap_or(line)),
            None => shown.push(least.unwrap_or(line)),
        }
    }
    shown
}

/// A token bucket has no quota to state, and the draft has no way to spell a window under 1 s.
fn render_policy(stated: &[&Line]) -> Option<HeaderValue> {
    let has_policy = |line: &&Line| match line.limiter.algorithm {
        Algorithm::SlidingWindow => line.limiter.span >= SECOND,
        Algorithm::TokenBucket => false,
        Algorithm::Day | Algorithm::Month => true,
    };
    render(stated.iter().copied().filter(has_policy), |line, field| {
        parameter(field, b";q=", line.limiter.limit);
        if line.limiter.algorithm == Algorithm::SlidingWindow {
            parameter(field, b";w=", line.limiter.span.div_ceil(SECOND));
        }
    })
}

/// A structured list of the lines' names, which need no escaping. `None` if it is empty.
#[inline]
fn render<'a>(
    lines: impl Iterator<Item = &'a Line>,
    parameters: impl Fn(&Line, &mut BytesMut),
) -> Option<HeaderValue> {
    build(|field| {
        for line in lines {
            if !field.is_empty() {
                field.extend_from_slice(b", ");
            }
            field.extend_from_slice(b"\"");
            field.extend_from_slice(line.limiter.name.as_bytes());
            field.extend_from_slice(b"\"");
            parameters(line, field);
        }
    })
}

#[inline]
fn parameter(field: &mut BytesMut, lead: &[u8], value: u64) {
    field.extend_from_slice(lead);
    field.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

pub(super) fn number(value: u64) -> HeaderValue {
    build(|field| parameter(field, b"", value)).unwrap_or_else(|| value.into())
}

/// Cuts a value off this worker's buffer, which is used again once its values have been sent.
#[inline]
fn build(fill: impl FnOnce(&mut BytesMut)) -> Option<HeaderValue> {
    thread_local! {
        static BUFFER: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(8_192));
    }
    let bytes = BUFFER.with_borrow_mut(|buffer| {
        buffer.reserve(256);
        fill(buffer);
        (!buffer.is_empty()).then(|| buffer.split().freeze())
    })?;
    HeaderValue::from_maybe_shared(bytes).ok()
}

#[inline]
fn put(headers: &mut HeaderMap, name: HeaderName, ours: HeaderValue, live: &Live) {
    let theirs = headers.insert(name.clone(), ours);
    if !theirs.is_empty() {
        keep(headers, name, theirs, live);
    }
}

/// Adds a handler's or an upstream's own items after ours. A line that is not a structured list is
/// left out, since clients would drop the whole field for it.
#[cold]
fn keep(
    headers: &mut HeaderMap,
    name: HeaderName,
    theirs: impl Iterator<Item = HeaderValue>,
    live: &Live,
) {
    let Some(field) = headers.get_mut(&name) else { return };
    let mut joined = field.as_bytes().to_vec();
    for line in theirs {
        let items = line.as_bytes().trim_ascii();
        if sfv::Parser::new(items).parse_list_with_visitor(sfv::visitor::Ignored).is_err() {
            live.said.warn(
                Topic::MalformedField,
                format_args!("left out a handler's own `{name}` line, {line:?}, which is not a structured list"),
            );
        } else if !items.is_empty() {
            joined.extend_from_slice(b", ");
            joined.extend_from_slice(items);
        }
    }
    if let Ok(joined) = HeaderValue::from_bytes(&joined) {
        *field = joined;
    }
}
