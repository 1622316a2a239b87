//! A client of the PMI-1 wire protocol, which Hydra's `mpiexec` and `srun --mpi=pmi2` both serve.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::net::{SendFlags, send};

use crate::{Error, job, socket};

/// How long the launcher may take over an answer that does not depend on other ranks.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const LINE_BYTES_MAX: u64 = 4096;

/// A launcher serves each process once, so what has been done with it is the process's business.
static LAUNCHER: Mutex<Launcher> = Mutex::new(Launcher {
    place: None,
    called: None,
    is_spent: false,
});

struct Launcher {
    /// The rank and the size that a call has brought.
    place: Option<(u32, u32)>,
    called: Option<Pmi>,
    is_spent: bool,
}

/// Calls a launcher that serves at a port, the first time, and gives the rank and the size.
pub(crate) fn call(server: &str, id: u32) -> Result<(u32, u32), Error> {
    let mut launcher = LAUNCHER.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(place) = launcher.place {
        return Ok(place);
    }
    let stream =
        TcpStream::connect(server).map_err(|it| Error::system("connect to PMI_PORT", it))?;
    let mut pmi = Pmi::over(stream.into());
    pmi.ask(&format!("initack pmiid={id}"), "initack")?;
    let settings = [pmi.read("set")?, pmi.read("set")?, pmi.read("set")?].join(" ");
    let number = |name| field(&settings, name).and_then(|it| it.parse::<u32>().ok());
    let place = number("rank")
        .zip(number("size"))
        .filter(|(rank, size)| rank < size);
    let place = place.ok_or_else(|| Error::Launcher(format!("it gave no rank: {settings:?}")))?;
    (launcher.place, launcher.called) = (Some(place), Some(pmi));
    Ok(place)
}

/// A session with the launcher's store.
pub(crate) struct Pmi {
    socket: BufReader<File>,
    /// The name of the job's part of the store.
    pub space: String,
}

impl Pmi {
    fn over(socket: OwnedFd) -> Self {
        Self {
            socket: BufReader::new(socket.into()),
            space: String::new(),
        }
    }

    pub fn open() -> Result<Self, Error> {
        let mut launcher = LAUNCHER.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(&mut launcher.is_spent, true) {
            return Err(Error::Launcher("it lets a process join only once".into()));
        }
        let mut pmi = match launcher.called.take() {
            Some(pmi) => pmi,
            None => Self::over(inherited(job::number("PMI_FD")?)?),
        };
        pmi.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let answer = pmi.ask("get_my_kvsname", "my_kvsname")?;
        pmi.space = field(&answer, "kvsname").unwrap_or_default().into();
        Ok(pmi)
    }

    /// Others see the value after the next barrier. It must hold no space.
    pub fn put(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let request = format!(
            "put kvsname={} key=tensorway-{name} value={value}",
            self.space
        );
        self.ask(&request, "put_result").map(drop)
    }

    pub fn get(&mut self, name: &str) -> Result<String, Error> {
        let request = format!("get kvsname={} key=tensorway-{name}", self.space);
        let answer = self.ask(&request, "get_result")?;
        Ok(field(&answer, "value").unwrap_or_default().into())
    }

    pub fn enter_barrier(&mut self) -> Result<(), Error> {
        self.write("barrier_in")
    }

    /// Whether all ranks have entered the barrier by `until`.
    pub fn leave_barrier(&mut self, until: Instant) -> Result<bool, Error> {
        if !self.has_news(until) {
            return Ok(false);
        }
        self.read("barrier_out").map(|_| true)
    }

    /// Without this the launcher takes the process's exit for a crash.
    pub fn finish(mut self) -> Result<(), Error> {
        self.ask("finalize", "finalize_ack").map(drop)
    }

    fn ask(&mut self, request: &str, answer: &str) -> Result<String, Error> {
        self.write(request)?;
        self.read(answer)
    }

    fn write(&mut self, request: &str) -> Result<(), Error> {
        // One write, because Slurm takes each read for one request.
        let line = format!("cmd={request}\n");
        rustix::io::retry_on_intr(|| {
            send(self.socket.get_ref(), line.as_bytes(), SendFlags::NOSIGNAL)
        })
        .map(drop)
        .map_err(|cause| Error::system("write to the launcher's PMI socket", cause))
    }

    fn has_news(&self, until: Instant) -> bool {
        !self.socket.buffer().is_empty() || socket::wait(&[self.socket.get_ref().as_fd()], until)
    }

    fn read(&mut self, command: &str) -> Result<String, Error> {
        if !self.has_news(Instant::now() + ANSWER_TIMEOUT) {
            return Err(Error::Launcher(format!("it sent no {command}")));
        }
        let mut line = String::new();
        let read = (&mut self.socket).take(LINE_BYTES_MAX).read_line(&mut line);
        read.map_err(|cause| Error::system("read from the launcher's PMI socket", cause))?;
        // The line itself stays out of errors, since it may hold the key.
        match (field(&line, "cmd"), field(&line, "rc")) {
            (None, _) => Err(Error::Launcher("it hung up".into())),
            (Some(other), _) if other != command => Err(Error::Launcher(format!(
                "it sent {other} instead of {command}"
            ))),
            (_, None | Some("0")) => Ok(line),
            (_, Some(code)) => Err(Error::Launcher(format!("its {command} has code {code}"))),
        }
    }
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = line.split_whitespace().filter_map(|it| it.split_once('='));
    fields.find(|it| it.0 == name).map(|it| it.1)
}

/// A copy of a descriptor that the launcher left open.
#[allow(unsafe_code)]
fn inherited(number: u32) -> Result<OwnedFd, Error> {
    let number = i32::try_from(number).unwrap_or(i32::MAX);
    // SAFETY: The number is not -1, and is used only to make a copy, which closes nothing and fails
    // if no such descriptor is open. By PMI's convention it stays open for this library's use.
    let copy = unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned();
    copy.map_err(|cause| Error::system("use the descriptor that PMI_FD names", cause))
}
