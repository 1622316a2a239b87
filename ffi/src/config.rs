//! An endpoint's settings, and the memory that they call for.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::time::Duration;

use tensorway::{Config, Key, TableMemory, Transport};

use crate::arguments::{array, read_sized, text, unknown_flags, write_sized};
use crate::endpoint::{tw_endpoint, with_endpoint};
use crate::error::tw_result::TW_ERROR_UNSUPPORTED;
use crate::error::{Outcome, call, fail, invalid, tw_result};

/// In tw_config: a job's TCP connections are made on joining, and not on first use.
pub const TW_CONNECT_AT_JOIN: u32 = 1 << 5;
/// In tw_config: with no `key` or `key_file`, the key comes from TENSORWAY_KEY or TENSORWAY_KEY_FILE.
pub const TW_KEY_FROM_ENVIRONMENT: u32 = 1 << 6;

/// Which link a job uses. It is passed as a uint32_t.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum tw_transport {
    /// What TENSORWAY_LINK says, or else the fastest that reaches each rank.
    TW_TRANSPORT_AUTO,
    /// Shared memory. A job that would need more is refused.
    TW_TRANSPORT_SHM,
    /// TCP, also within one host.
    TW_TRANSPORT_TCP,
    /// RDMA, also within one host. The library must have been built with it.
    TW_TRANSPORT_VERBS,
}

const TRANSPORTS: [(tw_transport, Option<Transport>); 4] = [
    (tw_transport::TW_TRANSPORT_AUTO, None),
    (tw_transport::TW_TRANSPORT_SHM, Some(Transport::Shm)),
    (tw_transport::TW_TRANSPORT_TCP, Some(Transport::Tcp)),
    (tw_transport::TW_TRANSPORT_VERBS, Some(Transport::Verbs)),
];

/// An endpoint's settings. Start from tw_config_init(), and change fields.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_config {
    /// `sizeof(tw_config)`.
    pub struct_size: usize,
    /// Peers at one time, counting oneself. In a job it is raised to the job's size.
    pub peers: u32,
    /// Links, of which three are built in.
    pub links: u32,
    /// Sends, receives, probes and claims, from posting until they are collected.
    pub requests: u32,
    /// Probes, claims and described sends among those requests.
    pub descriptions: u32,
    /// For each peer, the messages that are stored before a receive takes them.
    pub unexpected_messages: u32,
    /// For each peer, the bytes of those messages.
    pub unexpected_bytes: u32,
    /// How long to wait for a job's other ranks, or for an address to answer.
    pub connect_timeout_ns: u64,
    /// How long a TCP peer's host may give no answer before the peer is lost.
    pub silence_timeout_ns: u64,
    /// How long a wait polls before it sleeps.
    pub spin_ns: u64,
    /// The secret that peers must know to connect, or null. In a job, the job's is used instead.
    pub key: *const c_void,
    /// The secret's length.
    pub key_bytes: usize,
    /// Where the engine's tables go, or null for the heap. It is the endpoint's alone until that
    /// is destroyed. It needs no alignment, and may hold anything.
    pub table_memory: *mut c_void,
    /// Its size, at least `table_bytes` from tw_config_footprint().
    pub table_memory_bytes: usize,
    /// In place of `key`, the path of a file that holds it and that only this user can read, or null.
    pub key_file: *const c_char,
    /// The IP address or network interface at which a job's other hosts reach this rank, or null
    /// for TENSORWAY_INTERFACE or the one by which it reaches rank 0.
    pub network_interface: *const c_char,
    /// A tw_transport.
    pub transport: u32,
    /// TW_CONNECT_AT_JOIN and TW_KEY_FROM_ENVIRONMENT.
    pub flags: u32,
}

/// The most memory that an endpoint takes, whatever its traffic.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_footprint {
    /// Tables in this process.
    pub private_bytes: u64,
    /// The part of those that `table_memory` holds.
    pub table_bytes: u64,
    /// Rings that this process shares with one connected peer.
    pub shared_bytes_per_peer: u64,
    /// Private and shared memory, with every peer connected.
    pub total_bytes: u64,
    /// The part of the private bytes that is taken only when a peer connects over TCP.
    pub tcp_bytes_per_peer: u64,
    /// The part that is taken, and locked, only when a peer connects over RDMA.
    pub rdma_bytes_per_peer: u64,
}

impl tw_config {
    /// Leaves out what pointers lead to.
    fn new(config: &Config) -> Self {
        let (limits, wiring) = (config.limits, &config.wiring);
        let transport = TRANSPORTS.iter().find(|it| it.1 == wiring.link);
        Self {
            struct_size: size_of::<Self>(),
            peers: limits.peers,
            links: limits.links,
            requests: limits.requests,
            descriptions: limits.descriptions,
            unexpected_messages: limits.unexpected_messages,
            unexpected_bytes: limits.unexpected_bytes,
            connect_timeout_ns: config.connect_timeout.as_nanos() as u64,
            silence_timeout_ns: config.silence_timeout.as_nanos() as u64,
            spin_ns: config.spin.as_nanos() as u64,
            key: std::ptr::null(),
            key_bytes: 0,
            table_memory: std::ptr::null_mut(),
            table_memory_bytes: 0,
            key_file: std::ptr::null(),
            network_interface: std::ptr::null(),
            transport: transport.map_or(0, |it| it.0 as u32),
            flags: u32::from(wiring.connect_at_join) * TW_CONNECT_AT_JOIN,
        }
    }

    /// # Safety
    ///
    /// It is as its fields' comments say.
    unsafe fn read_key(&self) -> Outcome<Option<Key>> {
        // SAFETY: the caller's.
        let key = unsafe {
            match (self.key.is_null(), self.key_file.is_null()) {
                (false, false) => return Err(invalid("set only one of `key` and `key_file`")),
                (false, _) => Key::new(array(self.key.cast(), self.key_bytes, "key")?).map(Some),
                (_, false) => Key::from_file(text(self.key_file, "key_file")?.as_ref()).map(Some),
                _ if self.flags & TW_KEY_FROM_ENVIRONMENT != 0 => Key::from_env(),
                _ => Ok(None),
            }
        };
        key.map_err(invalid)
    }

    /// # Safety
    ///
    /// As for [`write_sized`].
    unsafe fn write(self, output: *mut MaybeUninit<Self>, struct_size: usize) -> Outcome {
        // SAFETY: the caller's.
        unsafe {
            write_sized(
                output,
                struct_size,
                Self {
                    struct_size,
                    ..self
                },
            )
        }
    }
}

/// # Safety
///
/// `given` is null, or is as its fields' comments say.
pub(crate) unsafe fn read_config(given: *const tw_config) -> Outcome<Config> {
    let mut config = Config::default();
    if given.is_null() {
        return Ok(config);
    }
    // SAFETY: the caller's, and any bytes are valid as its fields.
    let given = unsafe { read_sized(given, tw_config::new(&config), "config") }?;
    config.limits.peers = given.peers;
    config.limits.links = given.links;
    config.limits.requests = given.requests;
    config.limits.descriptions = given.descriptions;
    config.limits.unexpected_messages = given.unexpected_messages;
    config.limits.unexpected_bytes = given.unexpected_bytes;
    config.connect_timeout = Duration::from_nanos(given.connect_timeout_ns);
    config.silence_timeout = Duration::from_nanos(given.silence_timeout_ns);
    config.spin = Duration::from_nanos(given.spin_ns);
    if given.flags & !(TW_CONNECT_AT_JOIN | TW_KEY_FROM_ENVIRONMENT) != 0 {
        return Err(unknown_flags(given.flags));
    }
    // SAFETY: the caller's.
    config.key = unsafe { given.read_key() }?;
    let Some(transport) = TRANSPORTS.iter().find(|it| it.0 as u32 == given.transport) else {
        let message = format_args!("{} is no transport of this release", given.transport);
        return Err(fail(TW_ERROR_UNSUPPORTED, message));
    };
    config.wiring.link = transport.1;
    config.wiring.connect_at_join = given.flags & TW_CONNECT_AT_JOIN != 0;
    if !given.network_interface.is_null() {
        // SAFETY: the caller's.
        let name = unsafe { text(given.network_interface, "network_interface") }?.trim();
        config.wiring.interface = (!name.is_empty()).then(|| name.into());
    }
    config.table_memory = NonNull::new(given.table_memory.cast())
        // SAFETY: the caller's.
        .map(|start| unsafe { TableMemory::from_raw(start, given.table_memory_bytes) });
    Ok(config)
}

/// Fills in the default settings. `size` is `sizeof *config`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_config_init(
    config: *mut MaybeUninit<tw_config>,
    size: usize,
) -> tw_result {
    // SAFETY: the caller has given its size.
    call(|| unsafe { tw_config::new(&Config::default()).write(config, size) })
}

/// The memory that `config`, or with null the default, calls for. `size` is `sizeof *footprint`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_config_footprint(
    config: *const tw_config,
    footprint: *mut MaybeUninit<tw_footprint>,
    size: usize,
) -> tw_result {
    call(|| {
        // SAFETY: the header's conventions.
        let needs = unsafe { read_config(config) }?.footprint();
        let needs = tw_footprint {
            private_bytes: needs.private_bytes,
            table_bytes: needs.table_bytes,
            shared_bytes_per_peer: needs.shared_bytes_per_peer,
            total_bytes: needs.total_bytes,
            tcp_bytes_per_peer: needs.tcp_bytes_per_peer,
            rdma_bytes_per_peer: needs.rdma_bytes_per_peer,
        };
        // SAFETY: the caller has given its size.
        unsafe { write_sized(footprint, size, needs) }
    })
}

/// The settings in force, with null for each pointer. `size` is `sizeof *config`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_endpoint_config(
    endpoint: tw_endpoint,
    config: *mut MaybeUninit<tw_config>,
    size: usize,
) -> tw_result {
    // SAFETY: the caller has given its size.
    with_endpoint(endpoint, |it| unsafe {
        tw_config::new(it.endpoint.config()).write(config, size)
    })
}
