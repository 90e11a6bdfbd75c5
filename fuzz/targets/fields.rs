//! A handler's own `RateLimit` and `RateLimit-Policy` lines, merged with the middleware's.

#![no_main]

use actix_web::{
    App, HttpRequest, HttpResponse, error::InternalError, http::Method, test::TestRequest, web,
};
use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use rl_fuzz::{PLENTY, Site, header_value, limits, store};
use sfv::{List, ListEntry, Parser};

/// Each field, and the parameters of our item in it.
const FIELDS: [(&str, [&str; 2]); 2] =
    [("ratelimit", ["r", "t"]), ("ratelimit-policy", ["q", "w"])];

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    handler_fails: bool,
    /// The handler's lines for each field.
    lines: [Vec<&'a [u8]>; 2],
}

/// Answers with the request's headers: as an error, if it is a POST.
async fn echo(req: HttpRequest) -> actix_web::Result<HttpResponse> {
    let mut response = HttpResponse::Ok().finish();
    *response.headers_mut() = req.headers().clone();
    match *req.method() {
        Method::POST => Err(InternalError::from_response("failed", response).into()),
        _ => Ok(response),
    }
}

thread_local! {
    static SITE: &'static Site = Box::leak(Box::new(Site::new(
        App::new().wrap(limits(&store(), PLENTY)).default_service(web::to(echo)),
    )));
}

fuzz_target!(|input: Input<'_>| {
    let mut request = if input.handler_fails { TestRequest::post() } else { TestRequest::get() };
    let mut theirs = [List::new(), List::new()];
    for (((name, _), lines), items) in FIELDS.iter().zip(&input.lines).zip(&mut theirs) {
        for line in lines.iter().map(|line| header_value(line)) {
            let parsed = Parser::new(line.as_bytes().trim_ascii()).parse::<List>();
            items.extend(parsed.unwrap_or_default());
            request = request.append_header((*name, line));
        }
    }
    let response = SITE.with(|site| site.call(request));

    for ((name, parameters), theirs) in FIELDS.into_iter().zip(theirs) {
        let lines: Vec<_> = response.headers().get_all(name).collect();
        let [line] = lines[..] else { panic!("{name} is not one line: {lines:?}") };
        let merged: List = Parser::new(line.as_bytes()).parse().expect("a structured list");
        let [ListEntry::Item(ours), rest @ ..] = &merged[..] else { panic!("{line:?}") };
        assert_eq!(ours.bare_item.as_string().map(|name| name.as_str()), Some(PLENTY.name()));
        assert!(ours.params.keys().map(|key| key.as_str()).eq(parameters), "{line:?}");
        assert_eq!(rest, theirs, "every sound line's items follow ours, in order");
    }
});
