//! The `RateLimit` and `RateLimit-Policy` fields: which limiters an answer states.

mod buffer;
mod merge;
mod spelling;

use std::{cell::OnceCell, cmp::Reverse};

use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

pub(super) use self::spelling::number;
use self::{
    buffer::{Buffer, own},
    merge::put,
    spelling::{counts, policies, reset},
};
use crate::store::{Line, Live, Origin, Status};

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
    buffer: Buffer,
    stated: Stated,
    policy: Option<HeaderValue>,
    /// Most callers have few tokens out. So under one limiter, their `RateLimit` is rendered once for
    /// each count under [`FEW`], or none left, and each `t` up to a minute.
    common: Option<Box<[OnceCell<Box<ByReset>>; FEW + 1]>>,
}

const FEW: usize = 16;

type ByReset = [OnceCell<HeaderValue>; 61];

/// Indices of lines.
type Stated = SmallVec<[usize; 4]>;

impl Plan {
    /// For any request that is served under exactly these lines.
    pub(super) fn ahead(prepared: &[Line]) -> Self {
        Self::kept(prepared, choose(prepared, |line| line.status == Status::Pending))
    }

    /// For any request whose first line is this flood limit, and refuses it.
    pub(super) fn flooded(flood: &Line) -> Self {
        Self::kept(std::slice::from_ref(flood), only(flood, 0))
    }

    fn kept(lines: &[Line], stated: Stated) -> Self {
        let (common, plan) = ((stated.len() == 1).then(Box::default), Self::new(lines, stated));
        Self { policy: plan.policy.map(own), common, ..plan }
    }

    /// For lines that have been decided.
    pub(super) fn after(lines: &[Line]) -> Self {
        let stated = match lines.iter().position(Line::is_refusing_flood) {
            Some(flood) => only(&lines[flood], flood),
            None => choose(lines, |line| {
                line.status == Status::Decided
                    || (line.status == Status::Failed && !line.fails_closed())
            }),
        };
        Self::new(lines, stated)
    }

    fn new(lines: &[Line], stated: Stated) -> Self {
        let buffer = Buffer::of_worker();
        Self { policy: policies(&buffer, lines, &stated), buffer, stated, common: None }
    }

    #[inline(never)]
    pub(super) fn write(&self, lines: &[Line], headers: &mut HeaderMap, live: &Live) {
        let stated = &self.stated[..];
        if stated.is_empty() {
            return;
        }
        if let Some(policy) = &self.policy {
            put(headers, || POLICY, policy.clone(), live);
        }
        match self.common(lines, stated) {
            Some(known) => self.write_common(known, lines, headers, live),
            None => put(headers, || RATE_LIMIT, counts(&self.buffer, lines, stated), live),
        }
    }

    #[inline(never)]
    fn write_common(
        &self,
        known: &OnceCell<HeaderValue>,
        lines: &[Line],
        headers: &mut HeaderMap,
        live: &Live,
    ) {
        let known = known.get_or_init(|| own(counts(&self.buffer, lines, &self.stated)));
        put(headers, || RATE_LIMIT, known.clone(), live);
    }

    /// The legacy headers speak for whichever policy has least left.
    #[inline(never)]
    pub(super) fn write_legacy(&self, lines: &[Line], headers: &mut HeaderMap) {
        let stated = self.stated.iter().map(|&index| &lines[index]);
        if let Some(least) = stated.min_by_key(|line| (line.remaining(), Reverse(reset(line)))) {
            headers.insert(LIMIT, number(least.limiter.limit));
            headers.insert(REMAINING, number(least.remaining()));
            headers.insert(RESET, number(reset(least)));
        }
    }

    /// The place for these lines' `RateLimit`, if it is one of the common ones.
    #[inline]
    fn common(&self, lines: &[Line], stated: &[usize]) -> Option<&OnceCell<HeaderValue>> {
        let (common, line) = (self.common.as_ref()?, &lines[stated[0]]);
        let place = match (line.remaining(), line.reading.used) {
            (0, _) => FEW,
            (_, used) if used < FEW as u64 => used as usize,
            _ => return None,
        };
        let by_reset = &common[place];
        let by_reset = by_reset.get_or_init(|| Box::new([const { OnceCell::new() }; _]));
        by_reset.get(usize::try_from(reset(line)).ok()?)
    }
}

/// Moves what a [`Plan`] wrote in `ours` to an answer's own headers.
pub(super) fn copy(ours: &HeaderMap, headers: &mut HeaderMap, live: &Live) {
    for (name, value) in ours {
        if name == RATE_LIMIT || name == POLICY {
            put(headers, || name.clone(), value.clone(), live);
        } else {
            headers.insert(name.clone(), value.clone());
        }
    }
}

fn only(line: &Line, index: usize) -> Stated {
    Stated::from_iter((!line.limiter.hidden).then_some(index))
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
