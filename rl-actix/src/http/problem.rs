//! The body of a refusal, as RFC 9457 has it.
//!
//! In an attack this is the busiest path, and most refusals say what a recent one said. So each
//! worker keeps its latest body for each of a few waits.

use std::cell::RefCell;

use actix_web::{
    HttpResponse,
    body::BoxBody,
    http::{
        StatusCode,
        header::{CONTENT_TYPE, HeaderValue},
    },
    web::Bytes,
};
use serde::Serialize;

use super::RateLimitError;

/// Each wait of up to a minute has a place of its own.
const PLACES: usize = 64;

thread_local! {
    static LATEST: RefCell<Vec<Option<(RateLimitError, Bytes)>>> = RefCell::new(vec![None; PLACES]);
}

#[derive(Serialize)]
struct Problem<'a> {
    r#type: &'a str,
    title: &'a str,
    status: u16,
    #[serde(rename = "violated-policies", skip_serializing_if = "Option::is_none")]
    violated_policies: Option<&'a [&'a str]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
    detail: String,
}

/// `error` has no renderer.
pub(super) fn response(error: &RateLimitError) -> HttpResponse {
    let place = error.retry_after().map_or(0, |wait| wait.as_secs() as usize % PLACES);
    let body = LATEST.with_borrow_mut(|latest| match &mut latest[place] {
        Some((known, body)) if known.says_the_same(error) => body.clone(),
        place => place.insert((error.clone(), render(error))).1.clone(),
    });
    let mut response = HttpResponse::with_body(error.status(), BoxBody::new(body));
    let content_type = const { HeaderValue::from_static("application/problem+json") };
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

fn render(error: &RateLimitError) -> Bytes {
    let is_limit = error.status() == StatusCode::TOO_MANY_REQUESTS;
    let (kind, title) = match is_limit {
        true if error.is_ban() => (
            "https://iana.org/assignments/http-problem-types#abnormal-usage-detected",
            "Abnormal Usage Detected",
        ),
        true => {
            ("https://iana.org/assignments/http-problem-types#quota-exceeded", "Quota Exceeded")
        }
        false => ("about:blank", error.status().canonical_reason().unwrap_or_default()),
    };
    let problem = Problem {
        r#type: kind,
        title,
        status: error.status().as_u16(),
        violated_policies: is_limit.then(|| error.violated_policies()),
        retry_after: error.retry_after().map(|wait| wait.as_secs()),
        detail: error.to_string(),
    };
    let mut body = Vec::with_capacity(320);
    serde_json::to_writer(&mut body, &problem).expect("text and numbers are always JSON");
    body.into()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use actix_web::body::MessageBody;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        Key, Limiter,
        model::{Charge, Origin, SECOND, Status},
    };

    #[test]
    fn a_kept_body_is_given_only_to_a_refusal_that_says_the_same() {
        let span = Duration::from_secs(3_600);
        let window = |name| Limiter::sliding_window(name, 1, span);
        let next = 5 + PLACES as u64;
        for (limiter, wait, title) in [
            (window("a"), 5, "Quota Exceeded"),
            (window("a"), 5, "Quota Exceeded"),
            (window("b"), 5, "Quota Exceeded"),
            (window("b"), next, "Quota Exceeded"),
            (Limiter::ban("b", 1, span, span), next, "Abnormal Usage Detected"),
        ] {
            let mut charge = Charge::spend(limiter, Key::from(1), 1, Origin::App);
            (charge.status, charge.reading.wait) = (Status::Decided, wait * SECOND);
            let error = RateLimitError::check(&[charge]).unwrap_err();
            let body = response(&error).into_body().try_into_bytes().unwrap();
            let body: Value = serde_json::from_slice(&body).unwrap();
            assert_eq!(
                [&body["violated-policies"], &body["retry_after"], &body["title"]],
                [&json!([limiter.name()]), &json!(wait), &json!(title)]
            );
        }
    }
}
