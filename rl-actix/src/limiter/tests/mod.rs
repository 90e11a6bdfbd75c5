mod declarations;
mod edges;
mod kept;
mod model;
mod properties;

use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);

/// Midnight UTC on 1 January 2030.
const START: u64 = 1_893_456_000 * super::SECOND;
