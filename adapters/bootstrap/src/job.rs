//! A group of ranks, and how a launcher tells each process which one it is.

use std::env::{self, VarError};
use std::sync::Arc;

use crate::{Address, Error, Key, random_bytes};

const RANK: &str = "TENSORWAY_RANK";
const SIZE: &str = "TENSORWAY_SIZE";
const JOB: &str = "TENSORWAY_JOB";
const KEY: &str = "TENSORWAY_KEY";

/// Leaves room in a socket name for the prefix and any rank.
const ID_BYTES_MAX: usize = 80;

/// A fixed number of ranks that share a key and know each other's addresses.
#[derive(Clone, Debug)]
pub struct Job {
    id: Arc<str>,
    size: u32,
    key: Key,
}

impl Job {
    /// A job of `size` ranks with a random id and, independent of it, a random key.
    pub fn new(size: u32) -> Result<Self, Error> {
        if size == 0 {
            return Err(Error::EmptyJob);
        }
        Ok(Self {
            id: hex::encode(random_bytes::<16>()).into(),
            size,
            key: Key::random(),
        })
    }

    /// What the process with this rank needs in order to take part.
    ///
    /// # Panics
    ///
    /// If `rank` is not below the job's size.
    pub fn member(&self, rank: u32) -> Member {
        let size = self.size;
        assert!(rank < size, "a job of size {size} has no rank {rank}");
        let job = self.clone();
        Member { job, rank }
    }
}

/// One rank's view of its [`Job`].
#[derive(Clone, Debug)]
pub struct Member {
    job: Job,
    rank: u32,
}

impl Member {
    /// Reads what [`environment`](Self::environment) wrote, or gives `None` in a process that has
    /// none of those variables.
    pub fn from_env() -> Result<Option<Self>, Error> {
        let variables = [RANK, SIZE, JOB, KEY];
        if variables.iter().all(|name| env::var_os(name).is_none()) {
            return Ok(None);
        }
        let (rank, size) = (number(RANK)?, number(SIZE)?);
        if size == 0 {
            return Err(invalid(SIZE, "is 0, but a job needs at least one rank"));
        }
        if rank >= size {
            let problem = format!("is {rank}, but must be below {SIZE}, which is {size}");
            return Err(invalid(RANK, problem));
        }
        let id: Arc<str> = text(JOB)?.into();
        if id.len() > ID_BYTES_MAX || id.contains(char::is_control) {
            let problem = format!("must be at most {ID_BYTES_MAX} bytes of printable text");
            return Err(invalid(JOB, problem));
        }
        let key = Key::new(text(KEY)?)?;
        let job = Job { id, size, key };
        Ok(Some(Self { job, rank }))
    }

    /// This member's number, from 0.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// How many ranks the job has.
    pub fn size(&self) -> u32 {
        self.job.size
    }

    /// The job's key.
    pub fn key(&self) -> &Key {
        &self.job.key
    }

    /// Where the given rank of this job listens.
    pub fn address_of(&self, rank: u32) -> Address {
        Address::of_rank(&self.job.id, rank)
    }

    /// The variables that make a process this member.
    ///
    /// They include the key. Pass them as an environment, which other users cannot read, and never
    /// on a command line, which they can.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        // Nothing is lost: a job's key is either random text or was read as text.
        let key = String::from_utf8_lossy(self.job.key.secret());
        vec![
            (RANK, self.rank.to_string()),
            (SIZE, self.job.size.to_string()),
            (JOB, self.job.id.to_string()),
            (KEY, key.into_owned()),
        ]
    }
}

fn text(variable: &'static str) -> Result<String, Error> {
    match env::var(variable).as_deref().map(str::trim) {
        Ok("") => Err(invalid(variable, "is empty")),
        Ok(value) => Ok(value.into()),
        Err(VarError::NotUnicode(_)) => Err(invalid(variable, "is not UTF-8")),
        Err(VarError::NotPresent) => Err(invalid(
            variable,
            format!("is not set; a rank needs all of {RANK}, {SIZE}, {JOB} and {KEY}"),
        )),
    }
}

fn number(variable: &'static str) -> Result<u32, Error> {
    let value = text(variable)?;
    value.parse().map_err(|_| {
        let problem = format!("is {value:?}, not a whole number from 0 to {}", u32::MAX);
        invalid(variable, problem)
    })
}

fn invalid(variable: &'static str, problem: impl Into<String>) -> Error {
    let problem = problem.into();
    Error::Environment { variable, problem }
}
