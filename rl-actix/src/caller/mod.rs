//! Who is metered: proxies, the forwarded walk, keys.

mod address;
mod forwarded;
mod ip;
mod key;
mod key_by;
mod proxies;
#[cfg(test)]
mod tests;

pub use address::{ClientAddress, Unreadable};
pub use key::{Key, ToKey};
pub(crate) use key_by::Source;
pub use key_by::{Caller, KeyBy};
pub use proxies::TrustedProxies;
pub(crate) use proxies::{Networks, Remark};
