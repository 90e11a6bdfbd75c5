//! What the examples read from their environment.

use std::{env, io, net::SocketAddr};

use rl_actix::Store;

/// Loopback, on `PORT` (8080).
pub fn address() -> io::Result<SocketAddr> {
    let port = env::var("PORT").map_or(Ok(8080), |port| port.parse());
    let port = port.map_err(|cause| io::Error::other(format!("PORT: {cause}")))?;
    Ok(([127, 0, 0, 1], port).into())
}

/// Redis if `REDIS_URL` is set, and otherwise memory.
pub async fn store() -> io::Result<Store> {
    Ok(match env::var("REDIS_URL") {
        Ok(url) => Store::redis(url).await?,
        Err(_) => Store::memory().await,
    })
}
