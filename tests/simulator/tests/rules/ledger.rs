//! Gives each message bytes of its own, and checks that the right receive gets them.

use tensorway_core::{Outgoing, Status};
use tensorway_simulator::Contact;

/// The bytes of the message with this number. None is one that a blank buffer has.
pub fn bytes(message: usize, length: usize) -> Vec<u8> {
    let byte = |position| (message + position * (1 + message / 163)) % 163;
    (0..length).map(|position| byte(position) as u8).collect()
}

struct Message {
    /// Its sender, context and tag. Messages that agree in these go to receives in posting order.
    stream: (Contact, u32, u64),
    length: usize,
    /// The number of the receive that got it.
    taker: Option<usize>,
}

/// Messages and receives, each numbered from 0 as they are posted.
#[derive(Default)]
pub struct Ledger {
    messages: Vec<Message>,
    receives: usize,
}

impl Ledger {
    pub fn add_message(&mut self, by: Contact, to: &Outgoing, length: usize) -> usize {
        self.messages.push(Message {
            stream: (by, to.context, to.tag),
            length,
            taker: None,
        });
        self.messages.len() - 1
    }

    pub fn add_receive(&mut self) -> usize {
        self.receives += 1;
        self.receives - 1
    }

    /// Checks that a receive got a message of `sender` that no other did, and in its turn.
    pub fn check(&mut self, receive: usize, sender: Contact, status: Status, got: &[u8]) {
        // Nothing tells empty messages apart.
        if got.is_empty() {
            return;
        }
        let stream = (sender, status.context, status.tag);
        let all = self.messages.iter_mut().enumerate();
        let mut alike = Vec::from_iter(all.filter(|(_, it)| it.stream == stream));
        let found = alike
            .iter()
            .position(|(number, it)| it.taker.is_none() && got == bytes(*number, it.length))
            .expect("the receive has the bytes of a message with its envelope");
        alike[found].1.taker = Some(receive);
        let takers = Vec::from_iter(alike.iter().filter_map(|(_, it)| it.taker));
        assert!(
            takers.is_sorted(),
            "the messages went to the receives {takers:?}"
        );
    }
}
