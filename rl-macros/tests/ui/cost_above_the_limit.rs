use std::time::Duration;

use rl_actix::{Limiter, rate_limited};

const SEARCH: Limiter = Limiter::sliding_window("search", 20, Duration::from_secs(60));
const PAGE: u64 = 7;

#[actix_web::get("/")]
#[rate_limited(search, cost = 3 * PAGE)]
async fn handler() -> String {
    String::new()
}

fn main() {}
