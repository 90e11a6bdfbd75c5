//! The server under load. Its windows are short, so that callers come and go many times over.

use std::{env, fs, io, time::Duration};

use actix_web::{App, HttpServer, get, web};
use rl_actix::{Limiter, RateLimited, Store, TrustedProxies, rate_limited};
use serde::{Deserialize, Serialize};

pub const WINDOW: Duration = Duration::from_secs(2);
pub const STEADY: Limiter = Limiter::sliding_window("steady", 20, WINDOW);
pub const SCARCE: Limiter = Limiter::sliding_window("scarce", 2, WINDOW);
const FLOOD: Limiter = Limiter::sliding_window("flood", 60, WINDOW).fail_local();

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Stats {
    pub resident_kib: usize,
    pub callers_held: usize,
}

#[get("/wait")]
#[rate_limited(scarce, max_wait = WINDOW * 3 / 2)]
async fn wait() -> &'static str {
    "waited\n"
}

#[get("/stats")]
async fn stats(store: web::Data<Store>) -> io::Result<web::Json<Stats>> {
    let status = fs::read_to_string("/proc/self/status")?;
    let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let resident_kib = resident
        .and_then(|size| size.split_whitespace().next()?.parse().ok())
        .ok_or_else(|| io::Error::other("/proc/self/status has no RssAnon"))?;
    Ok(web::Json(Stats { resident_kib, callers_held: store.callers_held() }))
}

#[actix_web::main]
pub async fn run() -> io::Result<()> {
    tracing_subscriber::fmt::init();
    let store = match env::var("REDIS_URL") {
        Ok(url) => Store::redis(url).await?,
        Err(_) => Store::memory().await,
    };
    let limits = RateLimited::new(&store, [STEADY], TrustedProxies::new(["127.0.0.1"])?)
        .flood(FLOOD)
        .exclude(["/stats"]);
    let server = HttpServer::new(move || {
        App::new()
            .app_data(web::Data::new(store.clone()))
            .wrap(limits.clone())
            .service((wait, stats))
            .route("/", web::get().to(async || "hello\n"))
    })
    // So that a request is dropped when its client hangs up.
    .h1_allow_half_closed(false)
    .workers(2)
    .bind(("127.0.0.1", 0))?;
    println!("curl -i http://{}/", server.addrs()[0]);
    server.run().await
}
