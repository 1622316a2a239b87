//! The part of the meeting that every rank but 0 plays.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use super::{Call, Lines, Message, ROLL_CALL, Roster, Venue, outward_address};
use crate::{Error, Outcome, socket};

/// How long after its deadline a rank still waits for rank 0 to say who is missing.
const LAST_WORD: Duration = Duration::from_secs(2);

pub(super) fn call_first(call: &Call<'_>, mut venue: Venue) -> Result<Roster, Error> {
    let (mut lines, size) = (Lines::new()?, call.member.size() as usize);
    let answer = loop {
        lines.add(0, reach(call, &mut venue)?)?;
        lines.tell_all(&[Message::Card(call.card())]);
        // A crowd of callers may have pushed this one out, or rank 0 is being restarted.
        if let Some(answer) = hear(call, &mut lines, call.deadline)? {
            break answer;
        }
    };
    let plan = match answer {
        Message::Plan(plan) if plan.groups.len() == size => plan,
        _ => return Err(Error::NotTensorway),
    };
    let (mut roster, listening) = call.follow(&plan, &venue, outward_address(&lines, 0))?;
    if let Some(address) = listening {
        lines.tell_all(&[Message::Listening(address)]);
        roster.directory = match hear(call, &mut lines, Instant::now() + call.timeout)? {
            Some(Message::Directory(directory)) if directory.len() == size => directory,
            Some(_) => return Err(Error::NotTensorway),
            None => return Err(Error::Ended { ranks: vec![0] }),
        };
        roster.lines = (!plan.connect_at_join).then_some(lines);
    }
    Ok(roster)
}

/// Dials all of rank 0's addresses at once, and takes the first that it answers at.
fn reach(call: &Call<'_>, venue: &mut Venue) -> Result<OwnedFd, Error> {
    let Venue {
        switchboard,
        addresses,
        ..
    } = venue;
    for (ticket, address) in (0..).zip(&*addresses) {
        switchboard.dial(address, ticket, call.deadline);
    }
    let (mut open, mut refusal) = (addresses.len(), None);
    loop {
        let (ticket, error) = match switchboard.poll(Instant::now()) {
            Some(Outcome::Connected { socket, .. }) => {
                (0..addresses.len() as u64).for_each(|ticket| switchboard.hang_up(ticket));
                return Ok(socket);
            }
            Some(Outcome::Failed { ticket, error }) => (ticket.unwrap_or(0), error),
            None => {
                call.member.check_alive(0..1)?;
                let roll_call_at = Instant::now() + ROLL_CALL;
                let until = switchboard
                    .wake_at()
                    .map_or(roll_call_at, |it| it.min(roll_call_at));
                socket::wait(&[switchboard.as_fd()], until);
                continue;
            }
        };
        let error = match error {
            // A cluster may publish a host's name only once that host has started.
            Error::UnknownHost { address, .. } if Instant::now() < call.deadline => {
                std::thread::sleep(ROLL_CALL);
                switchboard.dial(&address, ticket, call.deadline);
                continue;
            }
            Error::UnknownHost { .. } | Error::NobodyListening(_) | Error::NoAnswer(_) => refusal
                .take()
                .unwrap_or_else(|| call.missing(vec![0], Some(error))),
            error => error,
        };
        open -= 1;
        if open == 0 {
            return Err(error);
        }
        refusal = Some(error);
    }
}

/// Rank 0's next message, or nothing if it has hung up.
fn hear(call: &Call<'_>, lines: &mut Lines, deadline: Instant) -> Result<Option<Message>, Error> {
    loop {
        return match lines.next().map(|it| it.1) {
            Some(Some(Message::Missing(ranks))) => Err(call.missing(ranks, None)),
            Some(Some(Message::Ended(ranks))) => Err(Error::Ended { ranks }),
            Some(Some(Message::Refused(reason))) => Err(Error::Refused(reason)),
            Some(message) => Ok(message),
            None if socket::wait(&[lines.as_fd()], deadline + LAST_WORD) => continue,
            None => Err(call.missing(vec![0], None)),
        };
    }
}
