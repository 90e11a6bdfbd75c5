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

/// Which of a request's lines its answer states, and their `RateLimit-Policy`.
pub(super) struct Plan {
    stated: Stated,
    policy: Option<HeaderValue>,
}

/// Indices of lines.
type Stated = SmallVec<[usize; 4]>;

impl Plan {
    /// For any request that is served under exactly these lines.
    pub(super) fn ahead(prepared: &[Line]) -> Self {
        let plan = Self::new(prepared, choose(prepared, |line| line.status == Status::Pending));
        // A copy, because a value that is kept would pin the buffer that it was cut from.
        let copy = |policy: HeaderValue| HeaderValue::from_bytes(policy.as_bytes()).ok();
        Self { policy: plan.policy.and_then(copy), ..plan }
    }

    /// For lines that have been decided.
    pub(super) fn after(lines: &[Line]) -> Self {
        let stated = match lines.iter().position(|line| line.is_flood() && line.refuses()) {
            Some(flood) => Stated::from_iter(Some(flood).filter(|_| !lines[flood].limiter.hidden)),
            None => choose(lines, |line| {
                line.status == Status::Decided
                    || (line.status == Status::Failed && !line.fails_closed())
            }),
        };
        Self::new(lines, stated)
    }

    fn new(lines: &[Line], stated: Stated) -> Self {
        Self { policy: render_policy(stated.iter().map(|&index| &lines[index])), stated }
    }

    pub(super) fn write(&self, lines: &[Line], legacy: bool, headers: &mut HeaderMap, live: &Live) {
        let stated = || self.stated.iter().map(|&index| &lines[index]);
        let reset = |line: &Line| line.reading.reset_after.div_ceil(SECOND);
        if self.stated.is_empty() {
            return;
        }
        let policy = self.policy.clone();
        let rate_limit = render(stated(), |line, field| {
            parameter(field, b"\";r=", line.remaining());
            parameter(field, b";t=", reset(line));
        });
        if let Some(policy) = policy {
            put(headers, || POLICY, policy, live);
        }
        if let Some(rate_limit) = rate_limit {
            put(headers, || RATE_LIMIT, rate_limit, live);
        }
        if legacy
            && let Some(least) = stated().min_by_key(|line| (line.remaining(), Reverse(reset(line))))
        {
            headers.insert(LIMIT, number(least.limiter.limit));
            headers.insert(REMAINING, number(least.remaining()));
            headers.insert(RESET, number(reset(least)));
        }
    }
}

/// Moves what [`Plan::write`] wrote in `ours` to an answer's own headers.
pub(super) fn copy(ours: &HeaderMap, headers: &mut HeaderMap, live: &Live) {
    for (name, value) in ours {
        if name == RATE_LIMIT || name == POLICY {
            put(headers, || name.clone(), value.clone(), live);
        } else {
            headers.insert(name.clone(), value.clone());
        }
    }
}

/// One line for each limiter, the one with least left: the route's first, then each rule set's
/// from the inside out.
fn choose(lines: &[Line], consulted: impl Fn(&Line) -> bool) -> Stated {
    let mut shown = Stated::new();
    let rank = |line: &Line| match line.origin {
        Origin::Flood | Origin::App => line.layer,
        Origin::Route(_) | Origin::Direct => u8::MAX,
    };
    for (index, line) in lines.iter().enumerate() {
        if line.is_flood() || line.limiter.hidden || line.limiter.shadow || !consulted(line) {
            continue;
        }
        let twin = shown.iter().position(|&other| lines[other].limiter.id == line.limiter.id);
        let least = twin
            .map(|twin| shown.remove(twin))
            .filter(|&twin| lines[twin].remaining() < line.remaining());
        let place = shown.iter().position(|&other| rank(&lines[other]) < rank(line));
        shown.insert(place.unwrap_or(shown.len()), least.unwrap_or(index));
    }
    shown
}

/// A token bucket has no quota to state, and the draft has no way to spell a window under 1 s.
fn render_policy<'a>(stated: impl Iterator<Item = &'a Line>) -> Option<HeaderValue> {
    let has_policy = |line: &&Line| match line.limiter.algorithm {
        Algorithm::SlidingWindow => line.limiter.span >= SECOND,
        Algorithm::TokenBucket => false,
        Algorithm::Day | Algorithm::Month => true,
    };
    render(stated.filter(has_policy), |line, field| {
        parameter(field, b"\";q=", line.limiter.limit);
        if line.limiter.algorithm == Algorithm::SlidingWindow {
            parameter(field, b";w=", line.limiter.span.div_ceil(SECOND));
        }
    })
}

/// A structured list of the lines' names, which need no escaping. `parameters` closes each name's
/// quotes. `None` if it is empty.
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
    BUFFER.with_borrow_mut(|buffer| {
        buffer.reserve(256);
        fill(buffer);
        if buffer.is_empty() { None } else { HeaderValue::from_maybe_shared(buffer.split().freeze()).ok() }
    })
}

/// `name` is a function because a clone of even a constant name is an indirect call.
#[inline(always)]
fn put(headers: &mut HeaderMap, name: impl Fn() -> HeaderName, ours: HeaderValue, live: &Live) {
    let names = headers.len_keys();
    headers.append(name(), ours);
    if headers.len_keys() == names {
        join(headers, name(), live);
    }
}

/// Makes one line of ours, which is the last, and then a handler's or an upstream's own items. A
/// line that is not a structured list is left out, since clients would drop the whole field for it.
#[cold]
fn join(headers: &mut HeaderMap, name: HeaderName, live: &Live) {
    let mut theirs: Vec<_> = headers.remove(&name).collect();
    let Some(ours) = theirs.pop() else { return };
    let mut joined = ours.as_bytes().to_vec();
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
    headers.insert(name, HeaderValue::from_bytes(&joined).unwrap_or(ours));
}
