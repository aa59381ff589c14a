//! Where a process listens, and which of its addresses a caller tries first.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, fs, io};

use ferry_params::Params;
use if_addrs::{IfAddr, Interface};
use ipnet::IpNet;
use rustix::net::{self, SocketFlags, SocketType, sockopt};

use crate::AuthKey;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The interfaces to offer to other hosts, each by name or subnet. Empty means all.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// The ports to listen on, or any.
    pub ports: Option<RangeInclusive<u16>>,
    /// How long a host may stay silent before it counts as lost.
    pub timeout: Duration,
}

impl From<&Params> for Settings {
    fn from(params: &Params) -> Self {
        Self {
            include: params.btl_tcp_if_include.clone(),
            exclude: params.btl_tcp_if_exclude.clone(),
            ports: Some(params.tcp_ports()).filter(|ports| *ports.start() != 0),
            timeout: Duration::from_secs(params.host_timeout.max(1).into()),
        }
    }
}

/// Written as `host/stack/port/ip,ip`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TcpAddress {
    pub host: String,
    /// Equal for two processes that share a loopback interface.
    pub stack: u64,
    pub port: u16,
    /// The fastest link's come first.
    pub ips: Vec<IpAddr>,
}

impl TcpAddress {
    /// The text, without as many IP addresses as make it longer than `limit`. Those of IPv6 go first.
    pub fn abridged(mut self, limit: usize) -> String {
        self.ips.sort_by_key(IpAddr::is_ipv6);
        while self.to_string().len() > limit && self.ips.pop().is_some() {}
        self.to_string()
    }

    /// The socket addresses to try, the most promising first.
    pub(super) fn routes(&self) -> io::Result<Vec<SocketAddr>> {
        if self.stack == this_stack()? {
            return Ok(vec![(Ipv4Addr::LOCALHOST, self.port).into()]);
        }
        let own: Vec<IpNet> = if_addrs::get_if_addrs()?.iter().map(subnet).collect();
        let mut ips = self.ips.clone();
        // An address that this host has too, such as docker0's, leads back here.
        let leads_back = |ip: &IpAddr| own.iter().any(|net| net.addr() == *ip);
        ips.sort_by_key(|ip| (leads_back(ip), !own.iter().any(|net| net.contains(ip))));
        Ok(ips.into_iter().map(|ip| (ip, self.port).into()).collect())
    }
}

impl fmt::Display for TcpAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ips: Vec<String> = self.ips.iter().map(IpAddr::to_string).collect();
        write!(f, "{}/{:x}/{}/{}", self.host, self.stack, self.port, ips.join(","))
    }
}

impl FromStr for TcpAddress {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let parse = || {
            let [ips, port, stack, host] = text.rsplitn(4, '/').collect::<Vec<_>>()[..] else { return None };
            let ips = ips.split_terminator(',').map(|ip| ip.parse().ok()).collect::<Option<_>>()?;
            Some(Self { host: host.into(), stack: u64::from_str_radix(stack, 16).ok()?, port: port.parse().ok()?, ips })
        };
        parse().ok_or_else(|| failure!("{text:?} is not a TCP address"))
    }
}

/// Opens a nonblocking listener as the settings ask.
pub(super) fn listen(settings: &Settings) -> io::Result<(TcpListener, TcpAddress)> {
    let ips = offered_ips(settings)?;
    let scope: IpAddr = match &ips[..] {
        [] => Ipv4Addr::LOCALHOST.into(),
        ips if ips.iter().any(IpAddr::is_ipv6) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let ports = settings.ports.clone().unwrap_or(0..=0);
    let mut refusal = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for port in ports.clone() {
        match bind((scope, port).into()) {
            Ok(listener) => {
                let port = listener.local_addr()?.port();
                return Ok((listener, TcpAddress { host: ferry_system::host_name(), stack: this_stack()?, port, ips }));
            }
            Err(error) => refusal = error,
        }
    }
    Err(match settings.ports {
        Some(_) => failure!("no port from {} to {} is free: {refusal}", ports.start(), ports.end()),
        None => refusal,
    })
}

pub(super) fn socket_for(place: SocketAddr) -> io::Result<std::os::fd::OwnedFd> {
    let family = if place.is_ipv6() { net::AddressFamily::INET6 } else { net::AddressFamily::INET };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(socket)
}

fn bind(place: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket_for(place)?;
    if place.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    sockopt::set_socket_reuseaddr(&socket, place.port() != 0)?;
    // A caller speaks first, so the kernel can keep silent outsiders to itself.
    super::socket::set_option(&socket, libc::TCP_DEFER_ACCEPT, 30)?;
    net::bind(&socket, &place)?;
    net::listen(&socket, i32::MAX)?;
    Ok(socket.into())
}

fn offered_ips(settings: &Settings) -> io::Result<Vec<IpAddr>> {
    let all = if_addrs::get_if_addrs()?;
    let listed = |list: &[String], interface: &Interface| {
        let names = |entry: &String| entry.parse().is_ok_and(|net: IpNet| net.contains(&interface.ip()));
        list.iter().any(|entry| *entry == interface.name || names(entry))
    };
    let chosen: Vec<&Interface> = all
        .iter()
        .filter(|interface| settings.include.is_empty() || listed(&settings.include, interface))
        .filter(|interface| !listed(&settings.exclude, interface))
        .collect();
    if chosen.is_empty() && !settings.include.is_empty() {
        let present: Vec<String> = all.iter().map(|it| format!("{} ({})", it.name, subnet(it))).collect();
        let (wanted, present) = (settings.include.join(","), present.join(", "));
        return Err(failure!("no interface matches {wanted:?}; this host has {present}"));
    }
    let routable = |interface: &&Interface| !interface.is_loopback() && !interface.is_link_local();
    let mut offered = Vec::from_iter(chosen.into_iter().filter(routable));
    offered.sort_by_cached_key(|interface| (Reverse(megabits_of(&interface.name)), interface.ip().is_ipv6()));
    Ok(offered.into_iter().map(Interface::ip).collect())
}

/// `None` for a link that is down, or of a kind that has no speed.
fn megabits_of(interface: &str) -> Option<u32> {
    // An alias is named like `eth0:1`.
    let device = interface.split(':').next()?;
    fs::read_to_string(format!("/sys/class/net/{device}/speed")).ok()?.trim().parse().ok()
}

/// That of an interface's first address, unless that is only for its link.
pub(crate) fn subnet_of(name: &str) -> Option<IpNet> {
    let all = if_addrs::get_if_addrs().ok()?;
    all.iter().find(|interface| interface.name == name && !interface.is_link_local()).map(|it| subnet(it).trunc())
}

fn subnet(interface: &Interface) -> IpNet {
    let prefix = match &interface.addr {
        IfAddr::V4(address) => address.prefixlen,
        IfAddr::V6(address) => address.prefixlen,
    };
    IpNet::new_assert(interface.ip(), prefix)
}

/// A digest of this boot of the kernel and this network namespace.
fn this_stack() -> io::Result<u64> {
    let boot = fs::read("/proc/sys/kernel/random/boot_id")?;
    let namespace = fs::metadata("/proc/thread-self/ns/net")?.ino();
    Ok(u128::from_le_bytes(AuthKey::derive(&boot, &namespace.to_le_bytes()).0) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_addresses() {
        ferry_fuzz::fuzz(&["node7/3f/40000/10.0.0.7,fd00::1"], |text| {
            let Ok(address) = String::from_utf8_lossy(text).parse::<TcpAddress>() else { return false };
            assert_eq!(address.to_string().parse::<TcpAddress>().unwrap().ips, address.ips);
            true
        });
    }
}
