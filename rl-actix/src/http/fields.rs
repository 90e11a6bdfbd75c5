//! The `RateLimit` and `RateLimit-Policy` fields, in the spelling of the draft's revision 10.

use std::{
    cell::{OnceCell, RefCell},
    cmp::Reverse,
};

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
    /// Most callers have few tokens out. So under one limiter, their `RateLimit` is rendered once for
    /// each count under 16 and each `t` up to a minute.
    common: Option<Box<[OnceCell<Box<ByReset>>; 16]>>,
}

type ByReset = [OnceCell<Option<HeaderValue>>; 61];

/// Indices of lines.
type Stated = SmallVec<[usize; 4]>;

impl Plan {
    /// For any request that is served under exactly these lines.
    pub(super) fn ahead(prepared: &[Line]) -> Self {
        let stated = choose(prepared, |line| line.status == Status::Pending);
        let policy = own(|field| policies(field, prepared, &stated));
        Self { policy, common: (stated.len() == 1).then(Box::default), stated }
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
        Self { policy: cut(|field| policies(field, lines, &stated)), stated, common: None }
    }

    #[inline(always)]
    pub(super) fn write(&self, lines: &[Line], legacy: bool, headers: &mut HeaderMap, live: &Live) {
        let stated = || self.stated.iter().map(|&index| &lines[index]);
        if self.stated.is_empty() {
            return;
        }
        if let Some(known) = self.common(lines) {
            let known = known.get_or_init(|| own(|field| counts(field, stated())));
            if let Some(policy) = &self.policy {
                put(headers, || POLICY, policy.clone(), live);
            }
            if let Some(rate_limit) = known {
                put(headers, || RATE_LIMIT, rate_limit.clone(), live);
            }
        } else {
            BUFFER.with_borrow_mut(|buffer| {
                let policy = self.policy.clone();
                counts(buffer, stated());
                let field = buffer.split();
                if let Some(policy) = policy {
                    put(headers, || POLICY, policy, live);
                }
                if let Ok(rate_limit) = HeaderValue::from_maybe_shared(field.freeze()) {
                    put(headers, || RATE_LIMIT, rate_limit, live);
                }
            });
        }
        if legacy
            && let Some(least) =
                stated().min_by_key(|line| (line.remaining(), Reverse(reset(line))))
        {
            headers.insert(LIMIT, number(least.limiter.limit));
            headers.insert(REMAINING, number(least.remaining()));
            headers.insert(RESET, number(reset(least)));
        }
    }

    /// The place for these lines' `RateLimit`, if it is one of the common ones.
    #[inline]
    fn common(&self, lines: &[Line]) -> Option<&OnceCell<Option<HeaderValue>>> {
        let (common, line) = (self.common.as_ref()?, &lines[self.stated[0]]);
        let by_reset = common.get(usize::try_from(line.reading.used).ok()?)?;
        let by_reset = by_reset.get_or_init(|| Box::new([const { OnceCell::new() }; _]));
        by_reset.get(usize::try_from(reset(line)).ok()?)
    }
}

#[inline]
fn reset(line: &Line) -> u64 {
    line.reading.reset_after.div_ceil(SECOND)
}

#[inline(always)]
fn counts<'a>(field: &mut BytesMut, stated: impl Iterator<Item = &'a Line>) {
    list(
        field,
        stated,
        #[inline(always)]
        |line, field| {
            parameter(field, b"\";r=", line.remaining());
            parameter(field, b";t=", reset(line));
        },
    );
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

/// One line for each limiter, the one that refuses or else has least left: the route's first, then
/// each rule set's from the inside out.
fn choose(lines: &[Line], consulted: impl Fn(&Line) -> bool) -> Stated {
    let mut shown = Stated::new();
    let rank = |line: &Line| match line.origin {
        Origin::Flood | Origin::App => line.layer,
        Origin::Route(_) | Origin::Direct => u8::MAX,
    };
    let ease = |line: &Line| (!line.refuses(), line.remaining());
    for (index, line) in lines.iter().enumerate() {
        if line.is_flood() || line.limiter.hidden || line.limiter.shadow || !consulted(line) {
            continue;
        }
        let twin = shown.iter().position(|&other| lines[other].limiter.id == line.limiter.id);
        let least =
            twin.map(|twin| shown.remove(twin)).filter(|&twin| ease(&lines[twin]) < ease(line));
        let place = shown.iter().position(|&other| rank(&lines[other]) < rank(line));
        shown.insert(place.unwrap_or(shown.len()), least.unwrap_or(index));
    }
    shown
}

/// A token bucket has no quota to state, and the draft has no way to spell a window under 1 s.
fn policies(field: &mut BytesMut, lines: &[Line], stated: &[usize]) {
    let has_policy = |line: &&Line| match line.limiter.algorithm {
        Algorithm::SlidingWindow => line.limiter.span >= SECOND,
        Algorithm::TokenBucket => false,
        Algorithm::Day | Algorithm::Month => true,
    };
    list(field, stated.iter().map(|&index| &lines[index]).filter(has_policy), |line, field| {
        parameter(field, b"\";q=", line.limiter.limit);
        if line.limiter.algorithm == Algorithm::SlidingWindow {
            parameter(field, b";w=", line.limiter.span.div_ceil(SECOND));
        }
    });
}

/// A structured list of the lines' names, which need no escaping. `parameters` closes each name's
/// quotes.
#[inline(always)]
fn list<'a>(
    field: &mut BytesMut,
    lines: impl Iterator<Item = &'a Line>,
    parameters: impl Fn(&Line, &mut BytesMut),
) {
    for line in lines {
        if field.is_empty() {
            field.extend_from_slice(b"\"");
        } else {
            field.extend_from_slice(b", \"");
        }
        field.extend_from_slice(line.limiter.name.as_bytes());
        parameters(line, field);
    }
}

#[inline(always)]
fn parameter(field: &mut BytesMut, lead: &[u8], value: u64) {
    field.extend_from_slice(lead);
    // Most counts and waits are small, and a copy of a known length takes no call.
    match value {
        0..10 => field.extend_from_slice(&[b'0' + value as u8]),
        10..100 => field.extend_from_slice(&[b'0' + value as u8 / 10, b'0' + value as u8 % 10]),
        _ => field.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
    }
}

pub(super) fn number(value: u64) -> HeaderValue {
    cut(|field| parameter(field, b"", value)).unwrap_or_else(|| value.into())
}

thread_local! {
    /// Values are cut off this worker's buffer, which is used again once they have been sent.
    static BUFFER: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(4_096));
}

/// `None` if `fill` writes nothing.
fn cut(fill: impl FnOnce(&mut BytesMut)) -> Option<HeaderValue> {
    BUFFER.with_borrow_mut(|buffer| {
        fill(buffer);
        value(buffer.split())
    })
}

/// As [`cut`], for a value that is kept, and would pin the buffer.
#[cold]
fn own(fill: impl FnOnce(&mut BytesMut)) -> Option<HeaderValue> {
    let mut field = BytesMut::new();
    fill(&mut field);
    value(field)
}

#[inline(always)]
fn value(field: BytesMut) -> Option<HeaderValue> {
    if field.is_empty() { None } else { HeaderValue::from_maybe_shared(field.freeze()).ok() }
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
