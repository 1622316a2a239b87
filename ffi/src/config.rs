//! An endpoint's settings, and the memory that they call for.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::time::Duration;

use tensorway::{Config, Key, TableMemory};

use crate::arguments::{array, read_sized, write_sized};
use crate::endpoint::{tw_endpoint, with_endpoint};
use crate::error::{Outcome, call, invalid, tw_result};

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
}

impl tw_config {
    /// Leaves out the key and the memory.
    pub(crate) fn new(config: &Config) -> Self {
        let limits = config.limits;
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
        }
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
    if !given.key.is_null() {
        // SAFETY: the caller's.
        let secret = unsafe { array(given.key.cast::<u8>(), given.key_bytes, "key") }?;
        config.key = Some(Key::new(secret).map_err(invalid)?);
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
        };
        // SAFETY: the caller has given its size.
        unsafe { write_sized(footprint, size, needs) }
    })
}

/// The settings in force, without the key and the memory. `size` is `sizeof *config`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_endpoint_config(
    endpoint: tw_endpoint,
    config: *mut MaybeUninit<tw_config>,
    size: usize,
) -> tw_result {
    // SAFETY: the caller has given its size.
    with_endpoint(endpoint, |it| unsafe {
        tw_config::new(&it.config).write(config, size)
    })
}
