use std::time::Duration;

use rl_actix::Limiter;

const NO_TOKENS: Limiter = Limiter::sliding_window("search", 0, Duration::from_secs(60));
const NO_WINDOW: Limiter = Limiter::sliding_window("search", 20, Duration::ZERO);
const NO_REFILL: Limiter = Limiter::token_bucket("search", 20, 0, Duration::from_secs(1));
const BAD_NAME: Limiter = Limiter::sliding_window("a;b", 20, Duration::from_secs(60));

fn main() {}
