//! A socket: which side of its connection it is, its address, and whether a reply is due on it.

use profiler_common::fields::Field;
use profiler_common::records::object;

use super::draft::Draft;
use crate::helpers::{self, mix};
use crate::task::Pointer;

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const IPPROTO_TCP: u16 = 6;
/// States, which all families share.
const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const LISTEN: u8 = 10;
/// Where `sun_path` lies in a `sockaddr_un`.
const PATH_OFFSET: u64 = 2;

#[inline(always)]
pub fn sock_of(file: Pointer) -> Pointer {
    file.follow(Field::FileData).follow(Field::Sock)
}

/// `sock` is a `struct sock`. Gives an `object`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn kind_of_socket(sock: u64) -> u32 {
    let sock = Pointer(sock);
    if sock.read::<u8>(Field::SockState) == LISTEN {
        return object::LISTENER;
    }
    match sock.read(Field::SockFamily) {
        AF_INET | AF_INET6 if sock.read::<u16>(Field::PeerPort) == 0 => object::SOCKET,
        // An accepted socket is a clone of its listener, and so has a limit for its backlog.
        AF_INET | AF_INET6 if sock.read::<u32>(Field::MaxBacklog) != 0 => object::CLIENT,
        AF_INET | AF_INET6 => object::PEER,
        AF_UNIX => {
            let (peer, own) = (sock.follow(Field::UnixPeer), sock.follow(Field::UnixAddress));
            // An accepted socket shares its listener's address. A client has none, or one of its own.
            match (peer.follow(Field::UnixAddress).is_null(), own.read::<u32>(Field::UnixSharers)) {
                _ if peer.is_null() => object::SOCKET,
                (true, 0) => object::SOCKET,
                (false, 0 | 1) => object::PEER,
                _ => object::CLIENT,
            }
        }
        _ => object::SOCKET,
    }
}

#[inline(always)]
pub fn has_input(sock: Pointer) -> bool {
    sock.read::<u32>(Field::Received) | sock.read::<u32>(Field::Backlog) != 0
}

/// Whether this side of a TCP connection has spoken last. The kernel's times of both are in ticks, so sequence numbers
/// decide a tie: what was written is not acknowledged, or was so by a segment that no data came with or after.
#[inline(always)]
pub fn awaits_reply(sock: Pointer) -> bool {
    let word = |field| sock.read::<u32>(field);
    sock.read::<u16>(Field::SockProtocol) == IPPROTO_TCP
        && (sock.read::<u8>(Field::SockState) == SYN_SENT
            || sock.read::<u64>(Field::BytesSent) != 0
                && !is_one_way(sock)
                && word(Field::LastSend).wrapping_sub(word(Field::LastReceive)) as i32 >= 0
                && (word(Field::Written) != word(Field::Acknowledged)
                    || word(Field::LastAckSequence) == word(Field::NextToReceive)))
}

/// Whether a TCP client has spoken last, and has been waiting for a while since.
#[inline(always)]
pub fn owes_reply(sock: Pointer) -> bool {
    const A_WHILE_US: u64 = 100_000;
    let word = |field| sock.read::<u32>(field);
    let (sent, received) = (word(Field::SegmentsSent), word(Field::SegmentsReceived));
    let ticks_later = word(Field::LastReceive).wrapping_sub(word(Field::LastSend)) as i32;
    sock.read::<u16>(Field::SockProtocol) == IPPROTO_TCP
        && sock.read::<u8>(Field::SockState) == ESTABLISHED
        && word(Field::MaxBacklog) != 0
        && (ticks_later > 0 || ticks_later == 0 && received > sent)
        && (1..4 * u64::from(sent) + 16).contains(&received.into())
        && helpers::monotonic_ns() / 1000 > sock.read::<u64>(Field::LastPacket) + A_WHILE_US
}

/// Whether it has sent many small messages that got no answer, as a log or a heartbeat does.
#[inline(always)]
fn is_one_way(sock: Pointer) -> bool {
    let [sent, received] =
        [Field::SegmentsSent, Field::SegmentsReceived].map(|field| u64::from(sock.read::<u32>(field)));
    sent > 4 * received + 16 && sock.read::<u64>(Field::BytesSent) < 1024 * sent
}

/// By its peer's address if this side opened it, and else by its own.
#[inline(always)]
pub fn describe(sock: Pointer, draft: &mut Draft) -> u64 {
    let record = &mut draft.record;
    (record.kind, record.family) = (kind_of_socket(sock.0), sock.read(Field::SockFamily));
    let is_peer = record.kind == object::PEER;
    draft.place = 0;
    let hash = match record.family {
        AF_UNIX => {
            let address = if is_peer { sock.follow(Field::UnixPeer) } else { sock }.follow(Field::UnixAddress);
            if !address.is_null() {
                draft.place = address.address_of(Field::UnixName) + PATH_OFFSET;
            }
            mix(address.0, helpers::read_kernel(draft.place + 8))
        }
        AF_INET | AF_INET6 => {
            let peer_port = u16::from_be(sock.read(Field::PeerPort));
            record.number = if is_peer { peer_port } else { sock.read(Field::OwnPort) }.into();
            let address: [u64; 2] = match (record.family == AF_INET, is_peer) {
                (true, true) => [sock.read::<u32>(Field::PeerAddress4).into(), 0],
                (true, false) => [sock.read::<u32>(Field::OwnAddress4).into(), 0],
                (false, true) => sock.read(Field::PeerAddress6),
                (false, false) => sock.read(Field::OwnAddress6),
            };
            record.address = bytemuck::cast(address);
            mix(mix(address[0], address[1]), record.number)
        }
        _ => 0,
    };
    draft.introduce(mix(hash, draft.record.family.into()), |draft| {
        // An abstract name begins with a NUL, and so becomes two parts.
        if draft.place != 0 {
            draft.add_part(draft.place);
            if draft.record.name_bytes == 1 {
                draft.add_part(draft.place + 1);
            }
        }
    })
}
