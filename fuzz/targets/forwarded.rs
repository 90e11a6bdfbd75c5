//! Forwarded headers: any bytes at all, and a true chain of proxies after any bytes.

#![no_main]

use std::{
    cell::RefCell,
    net::{IpAddr, Ipv4Addr},
};

use actix_web::{dev::ServiceRequest, http::header::HeaderName, test::TestRequest};
use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use rl_actix::{TrustedProxies, Unreadable};
use rl_fuzz::header_value;

const TRUSTED: [&str; 2] = ["10.0.0.0/8", "fd00::/8"];
const PROXY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const STRANGER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
const MAX_HOPS: usize = 64;

fn is_trusted(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.octets()[0] == 10,
        IpAddr::V6(ip) => ip.octets()[0] == 0xfd,
    }
}

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    header: Header,
    /// The header's lines as the client sent them.
    forged: Vec<&'a [u8]>,
    /// What each proxy then added.
    chain: Vec<Entry<'a>>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Header {
    XForwardedFor { hops: u8 },
    Forwarded { hops: u8 },
    XRealIp,
    CloudFront,
}

#[derive(Arbitrary, Debug)]
struct Entry<'a> {
    address: Address,
    port: Option<u16>,
    brackets: bool,
    quotes: bool,
    on_new_line: bool,
    spaced: bool,
    /// `Forwarded` repeats the `Host` that the client sent, before or after `for`.
    host: Option<(bool, &'a [u8])>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Address {
    Proxy,
    Mapped(Ipv4Addr),
    Any(IpAddr),
}

impl Address {
    fn ip(self) -> IpAddr {
        match self {
            Self::Proxy => PROXY,
            Self::Mapped(ip) => ip.to_ipv6_mapped().into(),
            Self::Any(ip) => ip,
        }
    }
}

thread_local! {
    // One for all inputs, because a test request is never freed.
    static REQUEST: RefCell<ServiceRequest> = RefCell::new(TestRequest::default().to_srv_request());
}

impl Header {
    fn name(self) -> HeaderName {
        HeaderName::from_static(match self {
            Self::XForwardedFor { .. } => "x-forwarded-for",
            Self::Forwarded { .. } => "forwarded",
            Self::XRealIp => "x-real-ip",
            Self::CloudFront => "cloudfront-viewer-address",
        })
    }

    /// `None` if it holds a single address.
    fn hops(self) -> Option<usize> {
        match self {
            Self::XForwardedFor { hops } | Self::Forwarded { hops } => {
                Some(usize::from(hops) % (MAX_HOPS + 1))
            }
            Self::XRealIp | Self::CloudFront => None,
        }
    }

    fn resolve(self, peer: IpAddr, lines: &[Vec<u8>]) -> Result<IpAddr, Unreadable> {
        let trusted = TrustedProxies::new(TRUSTED).unwrap();
        let trusted = trusted.header(self.name()).hops(self.hops().unwrap_or(0));
        REQUEST.with_borrow_mut(|request| {
            let head = request.head_mut();
            head.peer_addr = Some((peer, 1).into());
            head.headers.clear();
            lines.iter().for_each(|line| head.headers.append(self.name(), header_value(line)));
            let client = trusted.resolve(request.request());
            client.ip().ok_or_else(|| client.reason().unwrap())
        })
    }

    /// What the chain alone decides. `None` if the walk goes on to the left of it.
    fn client_of(self, chain: &[Entry<'_>]) -> Option<Result<IpAddr, Unreadable>> {
        let mut from_right = chain.iter().rev().map(|entry| entry.address.ip().to_canonical());
        let Some(hops) = self.hops() else { return from_right.next().map(Ok) };
        let client = from_right.take(MAX_HOPS + 1).skip(hops).find(|&ip| !is_trusted(ip));
        client.map(Ok).or((chain.len() > MAX_HOPS).then_some(Err(Unreadable::TooManyHops)))
    }
}

impl Entry<'_> {
    fn spell(&self, header: Header) -> Vec<u8> {
        let ip = self.address.ip();
        let port = self.port.map_or(String::new(), |port| format!(":{port}"));
        let node = match header {
            Header::CloudFront => format!("{ip}:{}", self.port.unwrap_or(443)),
            _ if ip.is_ipv6() && (self.brackets || self.port.is_some()) => format!("[{ip}]{port}"),
            _ => format!("{ip}{port}"),
        };
        let Header::Forwarded { .. } = header else { return node.into() };
        let client = if self.quotes { format!("For=\"{node}\"") } else { format!("for={node}") };
        let Some((host_first, host)) = self.host else { return client.into() };
        let mut quoted = b"host=\"".to_vec();
        for &byte in host {
            quoted.extend(matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([byte]));
        }
        quoted.push(b'"');
        if host_first { [quoted, client.into()] } else { [client.into(), quoted] }.join(&b';')
    }

    fn add_to(&self, lines: &mut Vec<Vec<u8>>, header: Header) {
        match lines.last_mut().filter(|_| !self.on_new_line) {
            Some(line) => {
                line.extend(if self.spaced { &b" ,\t "[..] } else { b"," });
                line.extend(self.spell(header));
            }
            None => lines.push(self.spell(header)),
        }
    }
}

fn check_any_lines(header: Header, lines: &[Vec<u8>]) {
    assert_eq!(header.resolve(STRANGER, lines), Ok(STRANGER), "a stranger's header was read");
    let found = header.resolve(PROXY, lines);
    if let Ok(ip) = found {
        assert_eq!(ip, ip.to_canonical(), "one client has two spellings");
        let has_entries = lines.iter().flatten().any(u8::is_ascii_hexdigit);
        assert!(!(header.hops().is_some() && has_entries && is_trusted(ip)), "{ip} is a proxy");
    }
    // Once the walk has ended, earlier lines change nothing.
    for first in 1..lines.len() {
        let sooner = header.resolve(PROXY, &lines[first..]);
        if sooner != Ok(PROXY) && sooner != Err(Unreadable::AllTrusted) {
            assert_eq!(found, sooner);
        }
    }
}

fuzz_target!(|input: Input<'_>| {
    let Input { header, forged, chain } = input;
    let forged: Vec<_> = forged.iter().take(8).map(|line| line.to_vec()).collect();
    check_any_lines(header, &forged);

    let resolve_after = |mut lines| {
        chain.iter().for_each(|entry| entry.add_to(&mut lines, header));
        header.resolve(PROXY, &lines)
    };
    match header.client_of(&chain) {
        Some(client) => assert_eq!([resolve_after(forged), resolve_after(vec![])], [client; 2]),
        None if chain.is_empty() => assert_eq!(resolve_after(vec![]), Ok(PROXY)),
        None => assert_eq!(resolve_after(vec![]), Err(Unreadable::AllTrusted)),
    }
});
