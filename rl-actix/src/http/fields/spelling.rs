//! The fields' values, in the spelling of the draft's revision 10.

use std::cell::RefCell;

use actix_web::{http::header::HeaderValue, web::BytesMut};

use crate::{
    limiter::{Algorithm, SECOND},
    store::Line,
};

#[inline]
pub(super) fn reset(line: &Line) -> u64 {
    line.reading.reset_after.div_ceil(SECOND)
}

#[inline(always)]
pub(super) fn counts<'a>(field: &mut BytesMut, stated: impl Iterator<Item = &'a Line>) {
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

/// A token bucket has no quota to state, and the draft has no way to spell a window under 1 s.
pub(super) fn policies(field: &mut BytesMut, lines: &[Line], stated: &[usize]) {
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

pub(crate) fn number(value: u64) -> HeaderValue {
    cut(|field| parameter(field, b"", value)).unwrap_or_else(|| value.into())
}

thread_local! {
    /// Values are cut off this worker's buffer, which is used again once they have been sent.
    pub(super) static BUFFER: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(4_096));
}

/// `None` if `fill` writes nothing.
pub(super) fn cut(fill: impl FnOnce(&mut BytesMut)) -> Option<HeaderValue> {
    BUFFER.with_borrow_mut(|buffer| {
        fill(buffer);
        value(buffer.split())
    })
}

/// As [`cut`], for a value that is kept, and would pin the buffer.
#[cold]
pub(super) fn own(fill: impl FnOnce(&mut BytesMut)) -> Option<HeaderValue> {
    let mut field = BytesMut::new();
    fill(&mut field);
    value(field)
}

#[inline(always)]
fn value(field: BytesMut) -> Option<HeaderValue> {
    if field.is_empty() { None } else { HeaderValue::from_maybe_shared(field.freeze()).ok() }
}
