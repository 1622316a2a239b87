//! Two connected endpoints that one thread drives.

use std::time::{Duration, Instant};

use tensorway::{Address, Completion, Config, Endpoint, Event, Key, Memory, Peer, Request};

pub type Outcome = anyhow::Result<()>;

/// Above the largest message that travels with its envelope.
pub const LARGE: usize = 300_000;

/// A deadline that only a hang reaches.
pub fn soon() -> Instant {
    Instant::now() + Duration::from_secs(30)
}

/// Settings with small tables, and a key that all tests share.
pub fn config() -> Config {
    let mut config = Config::with_key(Key::new("test").unwrap());
    config.limits.peers = 4;
    config.limits.requests = 256;
    config.limits.descriptions = 16;
    config.limits.unexpected_messages = 32;
    config.limits.unexpected_bytes = 256 << 10;
    config
}

pub struct Pair {
    pub client: Endpoint,
    pub server: Endpoint,
    /// The server, as the client knows it.
    pub to_server: Peer,
    /// The client, as the server knows it.
    pub to_client: Peer,
}

impl Pair {
    pub fn new(config: Config) -> anyhow::Result<Self> {
        Self::at(&Address::random(), config)
    }

    /// The server listens at `address`, which chooses the link.
    pub fn at(address: &Address, config: Config) -> anyhow::Result<Self> {
        let (mut client, mut server) = (Endpoint::new(config.clone())?, Endpoint::new(config)?);
        server.listen(address)?;
        let to_server = client.start_connect(&server.listening()[0])?;
        let Event::Joined(to_client) = next_event(&mut server, &mut client) else {
            anyhow::bail!("the client did not join");
        };
        assert_eq!(
            next_event(&mut client, &mut server),
            Event::Joined(to_server)
        );
        Ok(Self {
            client,
            server,
            to_server,
            to_client,
        })
    }

    /// Polls both until neither has anything to do.
    pub fn settle(&mut self) {
        while self.client.poll() | self.server.poll() {}
    }

    /// Finishes a request of the client's and one of the server's.
    pub fn finish<A: Memory, B: Memory>(
        &mut self,
        mut clients: Request<A>,
        mut servers: Request<B>,
    ) -> anyhow::Result<(Completion<A>, Completion<B>)> {
        self.settle();
        let completion = self.client.wait_until(&mut clients, soon())?;
        Ok((completion, self.server.wait_until(&mut servers, soon())?))
    }
}

/// The next event at `endpoint`, for which `other` may have to poll.
pub fn next_event(endpoint: &mut Endpoint, other: &mut Endpoint) -> Event {
    let deadline = soon();
    loop {
        other.poll();
        match endpoint.wait_event(Instant::now() + Duration::from_millis(1)) {
            Ok(event) => return event,
            Err(error) => assert!(Instant::now() < deadline, "{error}"),
        }
    }
}
