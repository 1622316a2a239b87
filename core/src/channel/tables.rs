//! The transition tables. They are pure functions, and the driver carries out what they say.

use crate::device::Direction;

/// Where an operation stands: one side of a transfer that involves a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    /// It waits to be matched, and for its stream to pass its mark.
    Submitted,
    /// A receive has yet to open the transfer, or a send waits for an outbox or a bridge to be tried.
    Agreeing,
    /// A receive waits for a chunk to be announced, or a send for its predecessor.
    Waiting,
    /// It is in line for a slot.
    Queued,
    /// All its bytes are in chunks, which are under way.
    Draining,
    /// Its outcome is known, but it has chunks, owes a frame, or waits for its predecessor.
    Ending,
    /// It has left its channel.
    Done,
}

/// What the driver does as an operation changes its stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    /// Nothing but the change.
    Proceed,
    /// A receive opens the transfer, and a send chooses its channel.
    Agree,
    /// It takes its place in the order of completion.
    Enter,
    /// A send that was to travel with its envelope drops its chunk, and is announced instead.
    Recall,
    /// Its request succeeds.
    Complete,
    /// Its request fails with its device's error, and the peer is told.
    GiveUp,
    /// Its request has ended for another reason, so its chunks fail.
    WindDown,
    /// Its request finishes.
    Finish,
}

/// What the guards of [`advance`] look at.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    pub is_send: bool,
    /// The request's outcome has been decided.
    pub is_over: bool,
    pub has_failed: bool,
    /// A small send that is staged before it is matched.
    pub is_early: bool,
    pub is_matched: bool,
    pub has_passed: bool,
    pub is_agreed: bool,
    /// Some bytes could go into a chunk now.
    pub has_bytes: bool,
    pub is_all_cut: bool,
    pub has_chunks: bool,
    /// The request owes a frame, or its frames have yet to leave.
    pub is_owing: bool,
    pub predecessor: Stage,
}

/// The table of operations, which all channels share. The first row that fits is taken.
pub(super) fn advance(stage: Stage, it: Facts) -> Option<(Stage, Action)> {
    use Action::*;
    use Stage::*;
    Some(match stage {
        // Failures keep the order too.
        Ending if !it.has_chunks && !it.is_owing && it.predecessor == Done => (Done, Finish),
        Ending | Done => return None,
        _ if it.is_over => (Ending, WindDown),
        // Until it is matched, no receive could hear of a send's failure.
        _ if it.has_failed && it.is_matched => (Ending, GiveUp),

        Submitted if it.is_early => (Queued, Proceed),
        // No slot is ever held for a user's kernel, on this side or the other.
        Submitted if it.is_matched && it.has_passed => (Agreeing, Agree),
        // A send enters the order only now, so that its successors wait for nothing but slots.
        Agreeing if it.is_agreed && it.is_send => (Waiting, Enter),
        Agreeing if it.is_agreed => (Waiting, Proceed),
        // A later send never holds a slot that an earlier one waits for.
        Waiting if it.is_send && matches!(it.predecessor, Waiting | Queued) => return None,
        // A receive follows its sender's order instead: the sender may hold its only slot.
        Waiting if it.has_bytes => (Queued, Enter),
        // The outbox and the local copy hand a receive its chunks.
        Waiting if it.is_all_cut => (Draining, Proceed),
        Queued | Draining if !it.is_early && !it.is_matched => (Submitted, Recall),
        Queued if it.is_all_cut => (Draining, Proceed),
        Queued if !it.has_bytes => (Waiting, Proceed),
        Draining if it.is_matched && !it.has_chunks => (Ending, Complete),
        _ => return None,
    })
}

/// One side of one way for chunks to travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Channel {
    /// From a device to a host slot, or straight from host memory, and on through the link.
    StagedSend,
    /// From the link to a host slot and on to a device, or straight to host memory.
    StagedReceive,
    /// From a device to its outbox, where the peer fetches it.
    OutboxSend,
    /// From a peer's outbox to a device.
    OutboxReceive,
    /// From the user's buffer, on a device or not, through the link to the other user's.
    DirectSend,
    /// The other side of that.
    DirectReceive,
    /// Either side of one device copy within an engine.
    Local,
}

/// Where a chunk stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    /// It has its room in a slot.
    Taken,
    /// The device copies it.
    Copying,
    /// Its bytes are in the sender's slot.
    Filled,
    /// The receiver knows of it.
    Told,
    /// The receiver knows of it, and its link may read it.
    Offered,
    /// It is granted, and arrives in frames.
    Filling,
    /// The link moves it.
    Moving,
    /// Its bytes are in the receiver's slot, which waits for its other chunks.
    Landed,
    /// It has failed, and the device still copies it.
    Spoilt,
    /// It has failed, and the link is yet to be asked to revoke its offer.
    Revoking,
    /// It has failed, and the peer may read it until it answers.
    Forsaken,
    /// It has failed, and the link is yet to be asked to abort its move.
    Aborting,
    /// It has failed, and the link is yet to let go of it.
    Releasing,
    /// Its room is free.
    Gone,
}

/// What happens to a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Event {
    /// Its copy has been given to the device.
    Launched,
    /// It needs no copy, because this end is host memory or the link reaches it.
    InPlace,
    /// Its announcement or its grant has been written, after those of the chunks before it.
    Told,
    /// The same, with a token by which the peer's link may read it.
    Offered,
    /// Its offer will not be used.
    Voided,
    /// Its move has been given to the link.
    Started,
    /// The engine has copied all its bytes to or from frames.
    Passed,
    /// The device, the link or the outbox's reader has let go of it.
    Ended,
    /// Its operation has failed or been recalled.
    Failed,
    /// The link has been asked to let go of it, and has not yet.
    Asked,
    /// The connection is over.
    Lost,
}

impl Step {
    /// Every one, to walk the tables.
    pub const ALL: [Self; 14] = [
        Self::Taken,
        Self::Copying,
        Self::Filled,
        Self::Told,
        Self::Offered,
        Self::Filling,
        Self::Moving,
        Self::Landed,
        Self::Spoilt,
        Self::Revoking,
        Self::Forsaken,
        Self::Aborting,
        Self::Releasing,
        Self::Gone,
    ];
}

impl Event {
    /// Every one, to walk the tables.
    pub const ALL: [Self; 11] = [
        Self::Launched,
        Self::InPlace,
        Self::Told,
        Self::Offered,
        Self::Voided,
        Self::Started,
        Self::Passed,
        Self::Ended,
        Self::Failed,
        Self::Asked,
        Self::Lost,
    ];
}

impl Channel {
    /// Every one, to walk the tables.
    pub const ALL: [Self; 7] = [
        Self::StagedSend,
        Self::StagedReceive,
        Self::OutboxSend,
        Self::OutboxReceive,
        Self::DirectSend,
        Self::DirectReceive,
        Self::Local,
    ];

    pub(super) fn staged(direction: Direction) -> Self {
        match direction {
            Direction::Send => Self::StagedSend,
            Direction::Receive => Self::StagedReceive,
        }
    }

    pub(super) fn is_direct(self) -> bool {
        matches!(self, Self::DirectSend | Self::DirectReceive)
    }

    /// The step to which `event` takes a chunk. With none, the event does not concern it.
    pub fn next(self, step: Step, event: Event) -> Option<Step> {
        match self {
            Self::StagedSend => staged_send(step, event),
            Self::StagedReceive => staged_receive(step, event),
            Self::OutboxSend => outbox_send(step, event),
            Self::DirectSend => direct_send(step, event),
            Self::DirectReceive => direct_receive(step, event),
            Self::OutboxReceive | Self::Local => one_copy(step, event),
        }
    }
}

fn staged_send(step: Step, event: Event) -> Option<Step> {
    use Step::*;
    Some(match (step, event) {
        (Taken, Event::Launched) => Copying,
        (Taken, Event::InPlace) | (Copying, Event::Ended) => Filled,
        // Only now, because the peer may read an offer at once, and takes a slot for what it is told.
        (Filled, Event::Told) | (Offered, Event::Voided) => Told,
        (Filled, Event::Offered) => Offered,
        (Told | Offered, Event::Started) => Moving,
        // An early send's chunk travels with its envelope, and is never announced.
        (Filled | Told, Event::Passed) | (Moving, Event::Ended) => Gone,

        (Taken | Filled | Told, Event::Failed) => Gone,
        (Copying, Event::Failed) => Spoilt,
        (Offered, Event::Failed) => Revoking,
        (Revoking, Event::Asked) => Forsaken,
        // The peer has begun to read, and only a move's end says when it has stopped.
        (Revoking | Forsaken, Event::Started) | (Moving, Event::Failed) => Aborting,
        (Revoking | Forsaken, Event::Voided | Event::Lost) => Gone,
        (Aborting, Event::Asked) => Releasing,
        (Spoilt | Aborting | Releasing, Event::Ended) => Gone,
        _ => return None,
    })
}

fn staged_receive(step: Step, event: Event) -> Option<Step> {
    use Step::*;
    Some(match (step, event) {
        (Taken, Event::Told) => Filling,
        (Taken, Event::Started) => Moving,
        // A stored message needs no grant.
        (Taken | Filling, Event::Passed) | (Moving, Event::Ended) => Landed,
        (Landed, Event::Launched) => Copying,
        (Landed, Event::InPlace) | (Copying, Event::Ended) => Gone,

        // Frames for a request that is ending are dropped, so nothing writes a slot that was filling.
        (Taken | Filling | Landed, Event::Failed) => Gone,
        (Copying, Event::Failed) => Spoilt,
        (Moving, Event::Failed) => Aborting,
        (Aborting, Event::Asked) => Releasing,
        (Spoilt | Aborting | Releasing, Event::Ended) => Gone,
        _ => return None,
    })
}

fn outbox_send(step: Step, event: Event) -> Option<Step> {
    use Step::*;
    Some(match (step, event) {
        (Taken, Event::Launched) => Copying,
        (Copying, Event::Ended) => Filled,
        // Only now, so that the peer never copies what a failed copy left.
        (Filled, Event::Told) => Told,
        (Told, Event::Ended) => Gone,

        (Taken | Filled, Event::Failed) => Gone,
        (Copying, Event::Failed) => Spoilt,
        // The peer frees every slot that it was told of, even for a receive that has ended.
        (Told, Event::Failed) => Forsaken,
        (Spoilt | Forsaken, Event::Ended) | (Forsaken, Event::Lost) => Gone,
        _ => return None,
    })
}

fn direct_send(step: Step, event: Event) -> Option<Step> {
    use Step::*;
    Some(match (step, event) {
        (Taken, Event::InPlace) => Filled,
        (Filled, Event::Told) => Told,
        // The grant says that the receiver's NIC has its buffer.
        (Told, Event::Started) => Moving,
        // Nothing was offered, so the link has nothing to let go of before that.
        (Taken | Filled | Told, Event::Failed) => Gone,
        _ => return direct_move(step, event),
    })
}

fn direct_receive(step: Step, event: Event) -> Option<Step> {
    match (step, event) {
        (Step::Taken, Event::Started) => Some(Step::Moving),
        (Step::Taken, Event::Failed) => Some(Step::Gone),
        _ => direct_move(step, event),
    }
}

fn direct_move(step: Step, event: Event) -> Option<Step> {
    use Step::*;
    Some(match (step, event) {
        // The NIC may still be at the buffer, so it cannot go back before the link has flushed.
        (Moving, Event::Failed) => Aborting,
        (Aborting, Event::Asked) => Releasing,
        (Moving | Aborting | Releasing, Event::Ended) => Gone,
        _ => return None,
    })
}

fn one_copy(step: Step, event: Event) -> Option<Step> {
    use Step::*;
    Some(match (step, event) {
        (Taken, Event::Launched) => Copying,
        (Copying, Event::Ended) => Gone,

        (Taken, Event::Failed) => Gone,
        (Copying, Event::Failed) => Spoilt,
        (Spoilt, Event::Ended) => Gone,
        _ => return None,
    })
}

/// A row of a table that has been taken, for [`Platform::observe`](crate::Platform::observe).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Transition {
    /// An operation has left this stage.
    Operation(Stage, Action),
    /// A chunk has left this step.
    Chunk(Channel, Step, Event),
}
