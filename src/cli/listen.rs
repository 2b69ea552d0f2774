//! The sockets that `run` listens on.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
};

use anyhow::Context;
use socket2::{Domain, Socket, Type};

/// `[::]` means every address of both families, or of IPv4 alone on a kernel without IPv6. So one setting serves any
/// cluster.
pub fn bind(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            return bind(flag, (Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket.and_then(|socket| listen(socket, address)),
    };
    listener.with_context(|| format!("give {flag} a free address of this machine, in place of {address}"))
}

fn listen(socket: Socket, address: SocketAddr) -> io::Result<TcpListener> {
    if address.is_ipv6() {
        // The default comes from a sysctl, which some nodes change.
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    Ok(socket.into())
}
