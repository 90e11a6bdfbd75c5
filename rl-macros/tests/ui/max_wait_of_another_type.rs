use std::time::Duration;

use rl_actix::{Limiter, rate_limited};

const SEARCH: Limiter = Limiter::sliding_window("search", 20, Duration::from_secs(60));

#[actix_web::get("/")]
#[rate_limited(search, max_wait = 5)]
async fn handler() -> String {
    String::new()
}

fn main() {}
