//! Free and pro plans, by the minute and the month, on every route with no annotations.
//!
//! `PORT` picks the port (8080), and `REDIS_URL` counts on Redis instead of in memory.

mod common;

use std::{io, time::Duration};

use actix_web::{
    App, HttpMessage, HttpRequest, HttpResponse, HttpServer, Result, error::ErrorUnauthorized, get,
    web,
};
use rl_actix::{Caller, Key, KeyBy, Limiter, Meter, Period, RateLimited, TrustedProxies};
use serde_json::{Value, json};

// The limits declared here are an anonymous caller's.
const MINUTE: Limiter = Limiter::sliding_window("minute", 3, Duration::from_secs(60));
const MONTH: Limiter = Limiter::calendar("month", 100, Period::Month);
const FLOOD: Limiter = Limiter::sliding_window("flood", 6_000, Duration::from_secs(60));

#[derive(Clone, Copy, PartialEq)]
enum Plan {
    Free,
    Pro,
    Partner,
}

/// Stands in for a database, which holds the hash of each API key and never the key.
async fn find_customer(api_key: Key) -> Result<(u64, Plan)> {
    match api_key.to_string().as_str() {
        "h:cd693d84fc697cca8be6f2e257d60ebd" => Ok((1, Plan::Free)), // demo-free
        "h:097bf19ff0f77ec81a27db66ed9ead87" => Ok((2, Plan::Pro)),  // demo-pro
        "h:6d70574814ef2c4c83e8c67dc43602f2" => Ok((3, Plan::Partner)), // demo-partner
        _ => Err(ErrorUnauthorized("unknown API key\n")),
    }
}

async fn identify(req: &HttpRequest, trusted: &TrustedProxies) -> Result<Caller> {
    let Some(api_key) = req.headers().get("x-api-key") else {
        return Ok(Caller::new(trusted.resolve(req)));
    };
    let (id, plan) = find_customer(Key::secret(api_key)).await?;
    req.extensions_mut().insert(plan);
    // By customer, so that a new API key does not bring a new quota.
    let customer = Caller::new(("customer", id));
    Ok(match plan {
        Plan::Free => customer.limit(MINUTE, 10).limit(MONTH, 1_000),
        Plan::Pro => customer.limit(MINUTE, 600).limit(MONTH, 1_000_000),
        Plan::Partner => Caller::exempt(),
    })
}

#[get("/usage")]
async fn usage(req: HttpRequest, meter: Meter) -> Result<web::Json<Value>> {
    if req.extensions().get() == Some(&Plan::Partner) {
        return Ok(web::Json(json!({ "unlimited": true })));
    }
    let mut usage = json!({});
    for limiter in [MINUTE, MONTH] {
        let quota = meter.peek(limiter).await?;
        usage[limiter.name()] = json!({ "limit": quota.limit(), "remaining": quota.remaining() });
    }
    Ok(web::Json(usage))
}

#[actix_web::main]
async fn main() -> io::Result<()> {
    tracing_subscriber::fmt::init();
    let store = common::store().await?;
    let trusted = TrustedProxies::new(["127.0.0.1"])?;
    // A failed lookup spends nothing of a plan, so this is what bounds guessing at API keys.
    let addresses = RateLimited::new(&store, [], trusted.clone()).flood(FLOOD).name("addresses");
    let who = KeyBy::caller(async move |req| identify(req, &trusted).await);
    let plans = RateLimited::new(&store, [MINUTE, MONTH], who)
        .name("plans")
        .skip_if(|req| req.path() == "/usage")
        .refund_if(|status| status.is_server_error());

    let server = HttpServer::new(move || {
        App::new()
            .wrap(plans.clone())
            .wrap(addresses.clone())
            .service(usage)
            .route("/forecast", web::get().to(async || "sunny\n"))
            .route("/broken", web::get().to(HttpResponse::InternalServerError))
    })
    .workers(2)
    .bind(common::address()?)?;
    let address = server.addrs()[0];
    println!("Try it with no key, demo-free, demo-pro and demo-partner:");
    println!("  curl -i -H 'x-api-key: demo-free' 'http://{address}/{{forecast,broken,usage}}'");
    server.run().await
}
