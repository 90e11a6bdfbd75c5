use std::time::Duration;

use rl_actix::{Limiter, rate_limited};

const SEARCH: Limiter = Limiter::sliding_window("search", 20, Duration::from_secs(60));
const DAILY: Limiter = Limiter::sliding_window("daily", 90, Duration::from_secs(86_400));

#[actix_web::get("/")]
#[rate_limited(search, daily, limit = 50)]
async fn handler() -> String {
    String::new()
}

fn main() {}
