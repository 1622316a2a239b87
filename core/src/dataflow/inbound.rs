//! A receive as a value: its envelope gives the metadata, and its bytes the data.

use super::exchange::Stage;
use super::records::Maker;
use super::{Carrier, Compute, Exchange, Flow, Store, Value};
use crate::link::Method;
use crate::{DType, Description, Engine, Error, Meta, Pattern, Place, Status};

/// Bounds the memory that receives hold on a guess.
const SPARES_MAX: u32 = 32;

impl<P: Compute<Store: Carrier<P>>> Exchange<P> {
    /// The tensor that the next message from `from` holds, in `place`. A message with no dtype is
    /// a vector of bytes.
    ///
    /// With an `expected` dtype and shape, those are known at once. A message that says otherwise,
    /// or that says nothing and has another length, is rejected and fails the value.
    pub fn receive(
        &mut self,
        flow: &Flow<P>,
        engine: &mut Engine<P>,
        from: Pattern,
        place: Place,
        expected: Option<&Meta>,
    ) -> Result<Value<P>, Error> {
        self.check_room()?;
        flow.check_room(1, 0, 0)?;
        let claim = match engine.claim(from) {
            Err(refusal @ (Error::Full { .. } | Error::Closing)) => return Err(refusal),
            claim => claim,
        };
        let (value, promise) = flow.open(Maker::Transfer);
        if let Some(meta) = expected {
            let _ = flow.learn(value.record(), &meta.on(place));
        }
        let number = self.open(promise);
        match claim {
            Ok(request) => {
                let transfer = &mut self.transfers[number];
                (transfer.request, transfer.place) = (request, place);
                self.claims += 1;
                if self.has_ended(engine, number, Stage::Claiming) {
                    self.accept(flow, engine, number);
                } else if let bytes @ 1.. = expected.map_or(self.last_bytes, Meta::bytes)
                    && place == Place::HOST
                    && self.spares < SPARES_MAX
                    && let Some(spare) = flow.store.spare(bytes)
                {
                    self.spares += 1;
                    engine.lend_spare(request, spare);
                }
            }
            // The loss of a peer fails the value, whether it is known already or not.
            Err(error) => self.end(flow, number, Some(error.into())),
        }
        Ok(value)
    }

    /// Reads a claim's envelope, and has its bytes brought into a new buffer.
    pub(super) fn accept(&mut self, flow: &Flow<P>, engine: &mut Engine<P>, number: u32) {
        let transfer = &mut self.transfers[number];
        let (id, place, cause) = (transfer.request, transfer.place, transfer.failure.take());
        let value = transfer.result.value();
        let mut is_failure = false;
        self.claims -= 1;
        let mut is_filled = false;
        if let Some((spare, holds_message)) = engine.take_spare(id) {
            self.spares -= 1;
            is_filled = holds_message;
            match is_filled {
                true => transfer.result.draft().set(flow.store.data(spare)),
                false => Self::discard(flow, spare),
            }
        }
        let read = engine.read_envelope(id, |status, description| {
            flow.store.note(value.slot(), status, description.header());
            value.record().maker.set(Maker::Message);
            is_failure = status.failure.is_some();
            (self.was_large, self.last_bytes) = (status.method != Method::Eager, status.length);
            Self::describe(flow, value, place, status, description)
        });
        flow.do_chores();
        let buffer = match read {
            Ok(Some(described)) if is_filled => {
                engine.release_filled(id);
                return self.end(flow, number, described.err());
            }
            Ok(Some(described)) => described.and_then(|()| {
                flow.store
                    .allocate(engine, &value.meta().unwrap_or(Meta::EMPTY))
            }),
            other => {
                let error = other.err().unwrap_or(Error::StaleRequest);
                let cause = cause.filter(|_| error == Error::Cancelled);
                return self.end(flow, number, cause.or_else(|| Some(error.into())));
            }
        };
        let (buffer, failure) = match buffer {
            Ok(buffer) => (buffer, None),
            // Rejecting it would tell a sender that still waits that its failure had not arrived.
            Err(failure) if is_failure => (flow.store.buffer(engine, None), Some(failure)),
            Err(failure) => {
                let _ = engine.reject(id);
                return self.end(flow, number, Some(failure));
            }
        };
        if let Err(refused) = engine.receive_claimed(id, buffer) {
            let _ = engine.reject(id);
            Self::discard(flow, refused.buffer);
            self.end(flow, number, failure.or(Some(refused.reason.into())));
        } else if failure.is_some() {
            let _ = engine.detach(id);
            self.end(flow, number, failure);
        } else if self.has_ended(engine, number, Stage::Receiving) {
            self.land(flow, engine, number);
        }
    }

    fn describe(
        flow: &Flow<P>,
        value: &Value<P>,
        place: Place,
        status: &Status,
        description: &Description,
    ) -> Result<(), P::Failure> {
        if let Some(code) = status.failure {
            return Err(P::Store::reported(status.peer, code, description.header()));
        }
        let meta = match (description.meta(), value.meta()) {
            (Some(meta), _) => meta,
            (None, Some(expected)) if expected.bytes() == status.length => return Ok(()),
            (None, _) => Meta::vector(DType::U8, status.length),
        };
        if !value.is_described() {
            flow.store.admit(&meta)?;
        }
        flow.learn(value.record(), &meta.on(place))
    }

    pub(super) fn land(&mut self, flow: &Flow<P>, engine: &mut Engine<P>, number: u32) {
        let transfer = &self.transfers[number];
        let error = match engine.take(transfer.request) {
            Ok(Some(completion)) => {
                transfer
                    .result
                    .draft()
                    .set(flow.store.data(completion.buffer));
                completion.error
            }
            _ => Some(Error::StaleRequest),
        };
        self.end(flow, number, error.map(Into::into));
    }

    #[inline]
    pub(super) fn discard(flow: &Flow<P>, buffer: P::Buffer) {
        if let Some(data) = flow.store.data(buffer) {
            flow.store.discard(data);
        }
    }
}
