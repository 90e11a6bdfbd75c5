//! The fields' values, in the spelling of the draft's revision 10.

use actix_web::http::header::HeaderValue;

use super::{
    Stated,
    buffer::{Buffer, Item},
};
use crate::{
    limiter::{Algorithm, SECOND},
    store::Line,
};

#[inline]
pub(super) fn reset(line: &Line) -> u64 {
    line.reading.reset_after.div_ceil(SECOND)
}

/// `RateLimit`, for the lines at these indices.
#[inline(always)]
pub(super) fn counts(buffer: &Buffer, lines: &[Line], stated: &[usize]) -> HeaderValue {
    buffer.cut(
        stated,
        #[inline(always)]
        |&index, item| {
            let line = &lines[index];
            name(item, line);
            item.text(";r=");
            item.number(line.remaining());
            item.text(";t=");
            item.number(reset(line));
        },
    )
}

/// `RateLimit-Policy`. A token bucket has no quota to state, and the draft has no way to spell a
/// window under 1 s.
pub(super) fn policies(buffer: &Buffer, lines: &[Line], stated: &[usize]) -> Option<HeaderValue> {
    let has_policy = |&index: &usize| match lines[index].limiter.algorithm {
        Algorithm::SlidingWindow => lines[index].limiter.span >= SECOND,
        Algorithm::TokenBucket => false,
        Algorithm::Day | Algorithm::Month => true,
    };
    let stated: Stated = stated.iter().copied().filter(has_policy).collect();
    let write = |&index: &usize, item: &mut Item<'_>| {
        let line = &lines[index];
        name(item, line);
        item.text(";q=");
        item.number(line.limiter.limit);
        if line.limiter.algorithm == Algorithm::SlidingWindow {
            item.text(";w=");
            item.number(line.limiter.span.div_ceil(SECOND));
        }
    };
    (!stated.is_empty()).then(|| buffer.cut(&stated, write))
}

/// A limiter's name needs no escaping.
#[inline(always)]
fn name(item: &mut Item<'_>, line: &Line) {
    item.text("\"");
    item.text(line.limiter.name);
    item.text("\"");
}

pub(crate) fn number(value: u64) -> HeaderValue {
    Buffer::of_worker().cut(&[value], |&value, item| item.number(value))
}
