//! Buffered sends. The copies are on the heap, and the attached buffer's size is their budget.

use std::rc::Rc;

use tensorway::{Endpoint, Outgoing, RequestId};

use crate::abi;
use crate::boundary::{Access, Address, Data};
use crate::failure::{Result, fail};
use crate::library::Library;

pub struct Attachment {
    pub address: Address,
    pub bytes: u64,
    /// The sends that may not have finished, each with what it takes of the budget.
    sends: Vec<(RequestId, u64)>,
    used: u64,
    /// How many sends call for a sweep, which keeps an unlimited buffer from piling up copies.
    sweep_at: usize,
}

impl Attachment {
    pub fn new(address: Address, bytes: u64) -> Self {
        Self {
            address,
            bytes,
            sends: Vec::new(),
            used: 0,
            sweep_at: 0,
        }
    }

    fn has_room(&self, cost: u64) -> bool {
        self.address.value() == abi::BUFFER_AUTOMATIC || cost <= self.bytes - self.used
    }

    /// Drops the sends that have finished. Their calls have returned, so nobody hears of a failure.
    fn sweep(&mut self, endpoint: &mut Endpoint) -> Result {
        endpoint.poll();
        for (posted, cost) in std::mem::take(&mut self.sends) {
            if endpoint.by_id().is_finished(posted)? {
                endpoint.by_id().detach(posted)?;
                self.used -= cost;
            } else {
                self.sends.push((posted, cost));
            }
        }
        self.sweep_at = 2 * self.sends.len();
        Ok(())
    }
}

impl Library {
    pub fn send_buffered(&mut self, to: &Outgoing<'_>, data: &Data) -> Result {
        let bytes = data.bytes();
        let cost = bytes + abi::BSEND_OVERHEAD;
        if let Some(attachment) = &mut self.attachment
            && (!attachment.has_room(cost) || attachment.sends.len() > attachment.sweep_at)
        {
            attachment.sweep(&mut self.endpoint)?;
        }
        if !self.attachment.as_ref().is_some_and(|it| it.has_room(cost)) {
            return Err(fail!(
                ERR_BUFFER,
                "no attached buffer has room for {bytes} bytes and MPI_BSEND_OVERHEAD"
            ));
        }
        if let Some(posted) = self.post_send(to, data.copy()?)?
            && let Some(attachment) = &mut self.attachment
        {
            attachment.sends.push((posted, cost));
            attachment.used += cost;
            // The program takes it as sent, so it must not wait in a link that gathers frames.
            self.endpoint.poll();
        }
        Ok(())
    }
}

impl Access {
    /// Waits until every buffered send has finished.
    pub fn flush_buffered(&mut self) -> Result {
        let world = Rc::clone(&self.communicators.world);
        let mut result = Ok(());
        while let Some(attachment) = &mut self.attachment
            && let Some((posted, cost)) = attachment.sends.pop()
        {
            attachment.used -= cost;
            result = result.and(self.conclude(posted, &world, None));
        }
        result
    }
}
