//! What the link asks of the kernel, and how it copes with a refusal.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use rustix::process::{Uid, geteuid};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tensorway::{Endpoint, MemoryKind};

use crate::harness::{Held, Outcome, PAIRS, Rank, Role, assert_same, noise, scenarios, skip};
use crate::scenarios::death::a_death_is_known_100_ms_later;
use crate::scenarios::layouts::Huge;
use crate::scenarios::{stalls, waiting};

scenarios! {
    2 => a_busy_senders_transfer_finishes_without_its_polling,
    2 => a_busy_senders_message_past_4_gib_is_read_across_processes,
    5 => a_busy_sender_succeeds_though_its_receiver_has_since_left,
    2 => without_the_cross_process_read_transfers_finish_and_the_report_says_why,
    2 => a_cross_process_read_that_is_refused_later_leaves_the_work_to_the_sender,
    2 => without_the_cross_process_read_a_borrowed_receive_still_returns,
    2 => without_membarrier_no_wake_up_is_lost,
    2 => a_refused_membarrier_is_in_both_reports,
    2 => a_membarrier_that_is_refused_later_loses_no_wake_up,
    2 => another_user_is_refused_and_named,
    2 => a_death_is_known_100_ms_later,
    2 => a_killed_process_leaves_nothing_in_the_file_system,
}

const NO_READS: &str = "this system refuses process_vm_readv";

/// Makes a system call fail in this process from now on, as a container's profile does.
fn refuse(call: libc::c_long) -> Outcome {
    let filter = SeccompFilter::new(
        [(call, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

fn note(rank: &Rank, about: &str) -> Option<String> {
    let mut notes = rank.report.notes.iter();
    notes.find(|note| note.contains(about)).cloned()
}

/// Joins a job whose ranks read each other if the system lets any process do so.
fn join_readable(role: &Role) -> Result<Option<Rank>> {
    // Yama lets only ancestors read by default. A kernel without it refuses this call.
    let _ = rustix::process::set_ptracer(rustix::process::PTracer::Any);
    let rank = role.join()?;
    Ok(note(&rank, "cannot be read").is_none().then_some(rank))
}

/// Rank 1 sends on every path. It is stopped from its post until rank 0 has either received the
/// message, or only posted its receive.
fn send_while_stopped(mut rank: Rank, length: usize, needs_sender: bool) -> Outcome {
    let (other, message) = (rank.other(), noise(9, length));
    for kinds @ (from, to) in PAIRS {
        if rank.is_last() {
            let send = rank.post_send((other, 0), Held::new(from, message.clone()))?;
            rank.freeze()?;
            rank.finish(send)?.result()?;
        } else {
            let mut receive = rank.post_receive(other, Held::zeroed(to, length))?;
            rank.await_frozen(1)?;
            let is_stuck = needs_sender && from == MemoryKind::Ordinary;
            if is_stuck {
                let deadline = std::time::Instant::now() + std::time::Duration::from_millis(20);
                assert!(rank.wait_until(&mut receive, deadline).is_err());
                rank.thaw(1)?;
            }
            let (bytes, status) = rank.finish(receive)?.into_result()?;
            assert_same(&bytes, &message, kinds);
            assert_eq!(status.method, rank.promised(kinds, length)?);
            if !is_stuck {
                rank.thaw(1)?;
            }
        }
        rank.barrier()?;
    }
    rank.close()
}

fn a_busy_senders_transfer_finishes_without_its_polling(role: Role) -> Outcome {
    match join_readable(&role)? {
        Some(rank) => send_while_stopped(rank, 64 << 20, false),
        None => skip(NO_READS),
    }
}

fn a_busy_senders_message_past_4_gib_is_read_across_processes(role: Role) -> Outcome {
    let Some(mut rank) = join_readable(&role)? else {
        return skip(NO_READS);
    };
    let (other, kinds) = (rank.other(), PAIRS[0]);
    if rank.is_last() {
        let send = rank.post_send((other, 0), Huge::source(role.link, kinds.0))?;
        rank.freeze()?;
        rank.finish(send)?.result()?;
    } else {
        rank.await_frozen(1)?;
        Huge::receive(&mut rank, kinds)?;
        rank.thaw(1)?;
    }
    rank.close()
}

fn a_busy_sender_succeeds_though_its_receiver_has_since_left(role: Role) -> Outcome {
    let Some(mut rank) = join_readable(&role)? else {
        return skip(NO_READS);
    };
    let length = 1 << 20;
    if !rank.is_first() {
        let (first, (_, to)) = (rank.peer(0), PAIRS[rank.rank() as usize - 1]);
        let receive = rank.post_receive(first, Held::zeroed(to, length))?;
        assert_same(
            &rank.finish(receive)?.into_result()?.0,
            &noise(0, length),
            to,
        );
        return Ok(());
    }
    let mut sends = Vec::new();
    for (receiver, (from, _)) in (1..).zip(PAIRS) {
        let peer = rank.peer(receiver);
        sends.push(rank.post_send((peer, 0), Held::noise(from, 0, length))?);
    }
    (1..5).try_for_each(|receiver| rank.await_exit(receiver))?;
    for send in sends {
        rank.finish(send)?.result()?;
    }
    rank.close()
}

fn without_the_cross_process_read_transfers_finish_and_the_report_says_why(role: Role) -> Outcome {
    refuse(libc::SYS_process_vm_readv)?;
    let rank = role.join()?;
    let why = note(&rank, "cannot be read").unwrap_or_default();
    assert!(why.contains("not permitted"), "{why}");
    send_while_stopped(rank, 5 << 20, true)
}

fn a_cross_process_read_that_is_refused_later_leaves_the_work_to_the_sender(role: Role) -> Outcome {
    let rank = role.join()?;
    refuse(libc::SYS_process_vm_readv)?;
    send_while_stopped(rank, 5 << 20, true)
}

fn without_the_cross_process_read_a_borrowed_receive_still_returns(role: Role) -> Outcome {
    refuse(libc::SYS_process_vm_readv)?;
    stalls::a_borrowed_receive_returns_from_a_stopped_peer_and_is_not_written_afterwards(role)
}

fn without_membarrier_no_wake_up_is_lost(role: Role) -> Outcome {
    if role.member.rank() == 1 {
        refuse(libc::SYS_membarrier)?;
    }
    waiting::no_wake_up_is_lost_when_waits_never_spin(role)
}

fn a_refused_membarrier_is_in_both_reports(role: Role) -> Outcome {
    if role.member.rank() == 1 {
        refuse(libc::SYS_membarrier)?;
    }
    let mut rank = role.join()?;
    assert!(note(&rank, "membarrier").is_some());
    rank.barrier()?;
    rank.close()
}

/// A server may enter its sandbox only after it has connected.
fn a_membarrier_that_is_refused_later_loses_no_wake_up(role: Role) -> Outcome {
    let rank = waiting::join_sleepy(&role)?;
    refuse(libc::SYS_membarrier)?;
    waiting::rally(rank, waiting::wait)
}

fn another_user_is_refused_and_named(role: Role) -> Outcome {
    if !geteuid().is_root() {
        return skip("only root can act as a second user");
    }
    let mut rank = role.join()?;
    let (other, address) = (rank.other(), role.member.address_of(0));
    if rank.is_first() {
        rank.listen(&address)?;
    } else {
        rustix::thread::set_thread_uid(Uid::from_raw(65534))?;
        let error = Endpoint::new(role.config())?.connect(&address).unwrap_err();
        assert!(error.to_string().contains("another user"), "{error}");
    }
    rank.barrier()?;
    assert!(rank.peers().all(|peer| peer == other));
    rank.close()
}

/// What this process has open or mapped, and that has a name in the file system.
fn files() -> Result<BTreeSet<PathBuf>> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let mapped = maps
        .lines()
        .filter_map(|it| Some(it[it.find(" /")? + 1..].into()));
    let open = std::fs::read_dir("/proc/self/fd")?;
    let open = open.filter_map(|entry| entry.ok()?.path().read_link().ok());
    let is_named =
        |path: &PathBuf| path.is_absolute() && !path.to_string_lossy().starts_with("/memfd:");
    Ok(mapped.chain(open).filter(is_named).collect())
}

fn a_killed_process_leaves_nothing_in_the_file_system(role: Role) -> Outcome {
    let before = files()?;
    let mut rank = role.join()?;
    let (other, address) = (rank.other(), role.member.address_of(1));
    let _send = rank.post_send((other, 0), Held::zeroed(MemoryKind::Mappable, 1 << 20))?;
    if rank.is_last() {
        rank.listen(&address)?;
    }
    assert_eq!(files()?, before);
    if rank.is_last() {
        return rank.freeze();
    }
    rank.await_frozen(1)?;
    assert!(rank.listen(&address).is_err());
    rank.kill(1)?;
    // A socket with a path would outlive its process, and be in the way.
    Ok(rank.listen(&address)?)
}
