//! Connections to the job's other ranks: at joining, on first use, and their end at closing.

use std::os::fd::AsFd;
use std::time::Instant;

use rustix::event::epoll;
use tensorway_bootstrap::{Fate, Mesh};
use tensorway_core::CloseState;

use super::Endpoint;
use crate::{BootstrapError, Cause, Peer, SetupError};

impl Endpoint {
    /// Waits for the ranks that are connected on joining, which began at `started`.
    pub(super) fn meet(&mut self, mesh: Mesh, started: Instant) -> Result<(), SetupError> {
        let mut awaited: Vec<Peer> = mesh.undecided().map(|rank| self.peer(rank)).collect();
        // They come first, and have no greeting to wait for.
        for peer in awaited.drain(..mesh.dormant().count()) {
            self.engine.park(peer);
        }
        self.watch(mesh.as_fd())?;
        self.connector.mesh = Some(mesh);
        let met = self.run_until(Some(self.connect_deadline()), |it, _| {
            // Handshakes take several turns, and should not each wait for the clock to move.
            it.poll_after_signal();
            awaited.retain(|&peer| !it.engine.has_ever_joined(peer));
            let lost = awaited
                .iter()
                .find_map(|&peer| Some((peer, it.engine.has_joined(peer).err()?)));
            match lost {
                Some((peer, error)) => Some(Err(it.connector.explain(peer, error))),
                None => awaited.is_empty().then_some(Ok(())),
            }
        });
        let timeout = self.config.connect_timeout;
        let error = match met {
            Some(Ok(())) => return Ok(()),
            Some(Err(error)) if started.elapsed() < timeout => error,
            _ => {
                let mut ranks: Vec<u32> = awaited.iter().map(|peer| peer.slot()).collect();
                ranks.sort_unstable();
                let cause = self
                    .connector
                    .mesh
                    .as_mut()
                    .and_then(Mesh::take_refusal)
                    .map(Box::new);
                BootstrapError::Missing {
                    ranks,
                    timeout,
                    cause,
                }
                .into()
            }
        };
        for rank in 0..self.size() {
            self.forget(self.peer(rank));
        }
        self.drop_mesh();
        Err(error)
    }

    /// The dormant ranks that a request is waiting for.
    pub(super) fn wanted_ranks(&self) -> impl Iterator<Item = u32> {
        let dormant = self.connector.mesh.iter().flat_map(Mesh::dormant);
        dormant.filter(|&rank| self.engine.is_awaited(self.peer(rank)))
    }

    /// Dials the ranks that are wanted, and hands finished connections to their links. Says whether
    /// any rank's fate was decided.
    pub(super) fn connect_ranks(&mut self) -> bool {
        let wanted: Vec<u32> = self.wanted_ranks().collect();
        let Some(mut mesh) = self.connector.mesh.take() else {
            return false;
        };
        wanted.into_iter().for_each(|rank| mesh.connect(rank));
        let mut any = false;
        while let Some((rank, fate)) = mesh.poll(Instant::now()) {
            any = true;
            let peer = self.peer(rank);
            match fate {
                Fate::Connected { socket, is_dialer } => {
                    self.attach(peer, socket, is_dialer);
                    self.engine.unpark(peer);
                }
                Fate::Closed => self.fail(peer, Cause::Closed),
                Fate::Died => self.fail(peer, Cause::Died),
                Fate::Failed(error) => self.fail_dial(peer, error),
            }
        }
        if self.engine.close_state() != CloseState::Open {
            any |= self.release_ranks(&mut mesh);
        }
        if self.connector.mesh.insert(mesh).is_spent() {
            self.drop_mesh();
        }
        any
    }

    /// Whether a close has told the ranks that it has no connection to.
    pub(super) fn has_left_job(&mut self) -> bool {
        self.shm().is_forked() || self.connector.mesh.as_ref().is_none_or(Mesh::has_left)
    }

    /// A close does not wait for a rank that is not connected, unless it has sends for it.
    fn release_ranks(&mut self, mesh: &mut Mesh) -> bool {
        let mut any = false;
        for rank in mesh.undecided().collect::<Vec<_>>() {
            let peer = self.peer(rank);
            if !self.engine.is_awaited(peer) && mesh.give_up_unnoticed(rank) {
                self.fail(peer, Cause::Closed);
                any = true;
            }
        }
        let had_left = mesh.has_left();
        mesh.leave(Instant::now());
        any || mesh.has_left() != had_left
    }

    fn drop_mesh(&mut self) {
        if let Some(mesh) = self.connector.mesh.take() {
            // A forked child's copy of the descriptor would keep it in the set.
            let _ = epoll::delete(&self.epoll, &mesh);
        }
    }
}
