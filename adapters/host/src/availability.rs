//! Which links and devices can be used on this machine.

use tensorway_shm::ShmLink;
use tensorway_tcp::TcpLink;

use crate::Buffer;

/// Whether a link or a device can be used here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Availability {
    /// The name that settings and commands know it by.
    pub name: &'static str,
    /// What it offers, or why it is unavailable.
    pub state: Result<String, String>,
}

/// Tries each link of this build.
pub fn links() -> Vec<Availability> {
    let shm = ShmLink::<Buffer>::new(1).map_err(|error| error.to_string());
    let tcp = TcpLink::<Buffer>::new(1, Default::default()).map_err(|error| error.to_string());
    vec![
        Availability {
            name: "self",
            state: Ok("messages to oneself".into()),
        },
        Availability {
            name: "shm",
            state: shm.map(|_| "processes of this user on this host".into()),
        },
        Availability {
            name: "tcp",
            state: tcp.map(|_| "processes on any host, over IPv4 and IPv6".into()),
        },
        Availability {
            name: "verbs",
            state: crate::endpoint::rdma::availability(),
        },
    ]
}

/// Tries each device of this build.
pub fn devices() -> Vec<Availability> {
    let state = Ok(format!("large copies use {}", tensorway_shm::copy_kernel()));
    let kinds = [
        vec![Availability {
            name: "host",
            state,
        }],
        #[cfg(feature = "cuda-any-version")]
        crate::cuda::availability(),
        #[cfg(feature = "wgpu")]
        crate::device::wgpu::availability(),
    ];
    kinds.concat()
}
