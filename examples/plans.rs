//! Plans by the minute and the month, which starts on each customer's billing day. One plan pays for
//! what it uses past its quota, and reports cost prepaid credits. There is a usage page, a warning at 80%
//! and a job that prints invoices.
//!
//! `PORT` picks the port (8080). `REDIS_URL`, `STORE_FILE` or `DATABASE_URL` picks a store other than
//! memory.
//! `LIMITS_FILE` names a file of live settings to follow. `ADMIN_PASSWORD` guards the admin page; without
//! it, one is made up and printed.

mod common;
#[path = "common/staff.rs"]
mod staff;

use std::{
    env, io,
    net::IpAddr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use actix_web::{
    App, HttpMessage, HttpRequest, HttpResponse, HttpServer, Result,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    error::ErrorUnauthorized,
    get,
    middleware::{Next, from_fn},
    rt, web,
};
use rl_actix::{
    Caller, Key, KeyBy, Limiter, Meter, Period, RateLimited, Store, StoreError, ToKey,
    TrustedProxies, rate_limited,
};
use serde_json::{Value, json};

// The limits declared here are an anonymous caller's, except that it has no credits.
const MINUTE: Limiter = Limiter::sliding_window("minute", 3, Duration::from_secs(60));
const MONTH: Limiter = Limiter::calendar("month", 100, Period::Month);
const CREDITS: Limiter = Limiter::calendar("credits", 1, Period::Lifetime);
const FLOOD: Limiter = Limiter::sliding_window("flood", 6_000, Duration::from_secs(60));
/// The requests in a month that the metered plan's fee covers.
const INCLUDED: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Plan {
    Free,
    Pro,
    /// It is never refused for the month, and is billed for the overage.
    Metered,
    Partner,
}

#[derive(Clone, Copy)]
struct Customer {
    id: u64,
    plan: Plan,
    /// In seconds since 1970.
    subscribed_at: u64,
    /// All that it has ever bought. A top-up raises this.
    credits_bought: u64,
}

/// Stands in for a database, which holds the hash of each API key and never the key.
const CUSTOMERS: [(&str, Customer); 4] = [
    ("h:cd693d84fc697cca8be6f2e257d60ebd", customer(1, Plan::Free)), // demo-free
    ("h:097bf19ff0f77ec81a27db66ed9ead87", customer(2, Plan::Pro)),  // demo-pro
    ("h:6d70574814ef2c4c83e8c67dc43602f2", customer(3, Plan::Partner)), // demo-partner
    ("h:2f5cf18efb2daf2ae53b3d3dd4c21b5e", customer(4, Plan::Metered)), // demo-metered
];

const fn customer(id: u64, plan: Plan) -> Customer {
    // 31 January 2025, at 10:00 UTC.
    Customer { id, plan, subscribed_at: 1_738_317_600, credits_bought: 12 }
}

async fn find_customer(api_key: Key) -> Option<Customer> {
    let hash = api_key.to_string();
    CUSTOMERS.into_iter().find(|(known, _)| *known == hash).map(|(_, customer)| customer)
}

/// Turns away a wrong API key, and lets a request with none through as anonymous.
///
/// This is a layer of its own because a `KeyBy::caller` lookup runs only for requests that spend
/// something, and live settings can change which those are.
async fn authenticate(
    req: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse> {
    if let Some(api_key) = req.headers().get("x-api-key").map(Key::secret) {
        let Some(customer) = find_customer(api_key).await else {
            return Ok(req.error_response(ErrorUnauthorized("unknown API key\n")));
        };
        req.extensions_mut().insert(customer);
    }
    Ok(next.call(req).await?.map_into_boxed_body())
}

fn caller_of(req: &HttpRequest, trusted: &TrustedProxies) -> Caller {
    let customer = req.extensions().get::<Customer>().copied();
    customer.map_or_else(|| anonymous(trusted.resolve(req)), with_plan)
}

/// What support staff may type on the admin page: a customer's id, an address or an API key.
async fn caller_named(text: &str) -> Result<Option<Caller>> {
    Ok(match (text.parse::<u64>(), text.parse::<IpAddr>()) {
        (Ok(id), _) => {
            CUSTOMERS.into_iter().find(|(_, it)| it.id == id).map(|(_, it)| with_plan(it))
        }
        (_, Ok(address)) => Some(anonymous(address)),
        _ => find_customer(Key::secret(text)).await.map(with_plan),
    })
}

fn anonymous(address: impl ToKey) -> Caller {
    Caller::new(address).limit(CREDITS, 0)
}

fn with_plan(customer: Customer) -> Caller {
    // By customer, so that a new API key does not bring a new quota.
    let caller = Caller::new(("customer", customer.id))
        .anchor(MONTH, UNIX_EPOCH + Duration::from_secs(customer.subscribed_at))
        .limit(CREDITS, customer.credits_bought);
    match customer.plan {
        Plan::Free => caller.limit(MINUTE, 10).limit(MONTH, 1_000),
        Plan::Pro => caller.limit(MINUTE, 600).limit(MONTH, 1_000_000),
        Plan::Metered => caller.limit(MINUTE, 600).limit(MONTH, INCLUDED).soft(MONTH),
        Plan::Partner => Caller::exempt(),
    }
}

// The middleware's `refund_if` gives back only its own limiters' tokens, so a price needs one too.
#[get("/report")]
#[rate_limited(credits, cost = 5, refund_if = |status| status.is_server_error())]
async fn report() -> &'static str {
    "a sunny year\n"
}

#[get("/usage")]
async fn usage(customer: Option<web::ReqData<Customer>>, meter: Meter) -> Result<web::Json<Value>> {
    if customer.is_some_and(|customer| customer.plan == Plan::Partner) {
        return Ok(web::Json(json!({ "unlimited": true })));
    }
    let mut usage = json!({});
    for limiter in [MINUTE, MONTH, CREDITS] {
        let quota = meter.peek(limiter).await?;
        usage[limiter.name()] = json!({ "limit": quota.limit(), "used": quota.used() });
        if limiter == MONTH {
            usage["month"]["resets_at"] = json!(quota.resets_at().map(as_text));
        }
    }
    Ok(web::Json(usage))
}

fn as_text(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).map_or_else(|error| error.to_string(), |time| time.to_string())
}

/// Prints each customer's latest invoice. A real service would save it, under the period's start.
async fn print_invoices(store: &Store) -> Result<(), StoreError> {
    for (_, Customer { id, plan, .. }) in CUSTOMERS {
        if let Some(month) = store.closed_periods(MONTH, ("customer", id)).await?.first() {
            let (start, end, used) = (as_text(month.start()), as_text(month.end()), month.used());
            let overage = if plan == Plan::Metered { used.saturating_sub(INCLUDED) } else { 0 };
            println!(
                "Invoice for customer {id}, {start} to {end}: {used} requests, {overage} extra"
            );
        }
    }
    Ok(())
}

async fn bill_every_day(store: Store) {
    loop {
        if let Err(error) = print_invoices(&store).await {
            tracing::error!("the invoices wait until tomorrow: {error}");
        }
        rt::time::sleep(Duration::from_secs(86_400)).await;
    }
}

#[actix_web::main]
async fn main() -> io::Result<()> {
    tracing_subscriber::fmt::init();
    let store = common::store().await?;
    let trusted = TrustedProxies::new(["127.0.0.1"])?;
    // A wrong API key never reaches the plans, so this is what bounds guessing at keys.
    let addresses = RateLimited::new(&store, [], trusted.clone()).flood(FLOOD).name("addresses");
    let who = KeyBy::caller(async move |req| Ok(caller_of(req, &trusted)));
    let plans = RateLimited::new(&store, [MINUTE, MONTH], who)
        .name("plans")
        .exclude(["/admin/*"])
        .skip_if(|req| req.path() == "/usage")
        .refund_if(|status| status.is_server_error());
    store.on_decision(|event| {
        if let Some(customer) = event.key().filter(|_| event.limiter() == MONTH.name())
            && event.crossed(0.8)
        {
            // One replica is told, once in a month. A real service would queue an email here.
            tracing::warn!("{customer} has used 80% of its month");
        }
    });
    if let Some(file) = env::var_os("LIMITS_FILE") {
        store.watch(file).await?;
    }
    store.follow().await?;
    let admin = staff::admin(&store).find_with(caller_named);
    rt::spawn(bill_every_day(store.clone()));

    let server = HttpServer::new(move || {
        // The last `wrap` is the outermost.
        App::new()
            .wrap(plans.clone())
            .wrap(from_fn(authenticate))
            .wrap(addresses.clone())
            .service(web::scope("/admin/limits").service(admin.clone()))
            .service(usage)
            .service(report)
            .route("/forecast", web::get().to(async || "sunny\n"))
            .route("/broken", web::get().to(HttpResponse::InternalServerError))
    })
    .workers(2)
    // An HTTP/1 client that hangs up then cancels its request.
    .h1_allow_half_closed(false)
    .bind(common::address()?)?;
    let address = server.addrs()[0];
    println!("Try it with no key, demo-free, demo-pro, demo-metered and demo-partner:");
    println!(
        "  curl -i -H 'x-api-key: demo-free' 'http://{address}/{{forecast,report,broken,usage}}'"
    );
    println!("Find the customers 1 to 4 at http://{address}/admin/limits");
    server.run().await
}
