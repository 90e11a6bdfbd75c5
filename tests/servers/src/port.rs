//! Loopback ports that stay ours while no server listens on them.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the ephemeral range, so the kernel gives none of them to an outgoing connection.
const CANDIDATES: Range<u16> = 20_000..32_000;

/// A claim on a TCP port.
///
/// The UDP port of the same number is the lock: every process that uses this crate honours
/// it, it leaves the TCP port to the server, and it ends with its holder.
#[derive(Debug)]
pub(crate) struct Port {
    number: u16,
    _lock: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        let random = RandomState::new();
        (0..1000)
            .map(|attempt| random.hash_one(attempt) % CANDIDATES.len() as u64)
            .find_map(|offset| Self::claim(CANDIDATES.start + offset as u16))
            .unwrap_or_else(|| panic!("no free loopback port in {CANDIDATES:?}"))
    }

    fn claim(number: u16) -> Option<Self> {
        let address = (Ipv4Addr::LOCALHOST, number);
        let _lock = UdpSocket::bind(address).ok()?;
        TcpListener::bind(address).ok()?;
        Some(Self { number, _lock })
    }

    pub(crate) fn number(&self) -> u16 {
        self.number
    }
}
