//! `tensorway run`, Hydra's `mpiexec`, and the environment of `torchrun`.

use std::process::Command;

use crate::support::{Host, assert_all_say, expected, reports, skip};

#[test]
fn sixty_four_ranks_finish_an_all_to_all_on_each_link() {
    let Some(host) = Host::alone() else { return };
    for (link, listening) in [("shm", ""), ("TCP", "127.0.0.1")] {
        let job = host.start(&format!("$TENSORWAY run -n 64 --link {link} $PROGRAM"));
        assert_eq!(reports([job]), expected(&[listening; 64]));
    }
}

#[test]
fn a_rank_that_ends_before_joining_fails_the_others_before_their_deadlines() {
    let Some(host) = Host::alone() else { return };
    for (link, absent) in [("shm", 0), ("shm", 2), ("tcp", 0), ("tcp", 2)] {
        let job = host.start(&format!(
            "PATIENCE=3600 $TENSORWAY run -n 3 --keep-going --link {link} \
             sh -c '[ $TENSORWAY_RANK = {absent} ] || exec $PROGRAM'"
        ));
        let reports = reports([job]);
        assert_eq!(reports.len(), 2);
        // The second to fail may have been connecting to the first.
        let names_it =
            |it: &String| it.contains(&absent.to_string()) && it.contains("ended before");
        assert!(reports.iter().any(names_it), "{reports:?}");
    }
}

/// The start of a command line for Hydra, which `HYDRA_MPIEXEC` names if it is not on the path.
fn mpiexec() -> Option<String> {
    let program = std::env::var("HYDRA_MPIEXEC").unwrap_or("mpiexec.hydra".into());
    if Command::new(&program).arg("--version").output().is_err() {
        skip("MPICH's mpiexec.hydra is not installed");
        return None;
    }
    Some(format!("{program} -hosts localhost"))
}

#[test]
fn ranks_under_mpiexec_need_no_settings_and_listen_on_no_network() {
    let Some((mpiexec, host)) = mpiexec().zip(Host::alone()) else {
        return;
    };
    for options in ["", "-pmi-port"] {
        let job = host.start(&format!(
            "{mpiexec} {options} -n 4 $PROGRAM && echo '> passed' >&2"
        ));
        assert_eq!(
            reports([job]),
            [expected(&[""; 4]), vec!["passed".into()]].concat()
        );
    }
    let job = host.start(&format!("TENSORWAY_LINK=' Tcp ' {mpiexec} -n 3 $PROGRAM"));
    assert_eq!(reports([job]), expected(&["127.0.0.1"; 3]));
}

#[test]
fn ranks_under_mpiexec_on_two_hosts_take_their_key_from_its_store() {
    let Some((mpiexec, [first, second])) = mpiexec().zip(Host::pair()) else {
        return;
    };
    let ranks = format!(
        "-n 2 $PROGRAM : -n 2 {} $PROGRAM",
        second.enter_from_other_host()
    );
    let job = first.start(&format!("TENSORWAY_INTERFACE=eth1 {mpiexec} {ranks}"));
    assert_eq!(
        reports([job]),
        expected(&["10.0.1.1", "10.0.1.1", "10.0.1.2", "10.0.1.2"])
    );

    // Only the last of the first host's addresses leads to it.
    second.run("ip -4 address flush dev eth0 && ip -4 address flush dev eth1");
    let job = first.start(&format!("{mpiexec} {ranks}"));
    assert_eq!(
        reports([job]),
        expected(&["fd00::1", "fd00::1", "fd00::2", "fd00::2"])
    );
}

#[test]
fn a_rank_that_never_joins_under_mpiexec_is_named() {
    let Some((mpiexec, host)) = mpiexec().zip(Host::alone()) else {
        return;
    };
    let job = host.start(&format!(
        "PATIENCE=2 {mpiexec} -n 1 $PROGRAM : -n 1 sleep 10"
    ));
    assert_all_say(&reports([job]), 1, "ranks [1] did not join");
}

fn torch_rank(rank: u32, local_ranks: u32) -> String {
    format!(
        "RANK={rank} WORLD_SIZE=4 LOCAL_WORLD_SIZE={local_ranks} MASTER_ADDR=first MASTER_PORT=29500 $PROGRAM"
    )
}

#[test]
fn ranks_under_torchrun_on_one_host_need_no_key_and_listen_on_no_network() {
    let Some(host) = Host::alone() else { return };
    let ranks = (0..4).map(|rank| host.start(&torch_rank(rank, 4)));
    assert_eq!(reports(ranks), expected(&[""; 4]));
}

#[test]
fn ranks_under_torchrun_on_two_hosts_meet_beside_its_port() {
    let Some(hosts) = Host::pair() else { return };
    let start =
        |rank, script: &str| hosts[rank as usize / 2].start(&format!("TENSORWAY_KEY=k {script}"));
    let mut ranks = vec![start(0, &torch_rank(0, 2))];
    let listening = hosts[0].run("until ss -Htln | grep .; do sleep 0.05; done");
    assert!(
        listening.contains(":29711") && !listening.contains(":29500"),
        "{listening}"
    );
    ranks.extend((1..4).map(|rank| start(rank, &torch_rank(rank, 2))));
    assert_eq!(
        reports(ranks),
        expected(&["10.0.0.1", "10.0.0.1", "10.0.0.2", "10.0.0.2"])
    );
}

#[test]
fn a_launcher_without_pmi_is_not_taken_for_many_jobs_of_one() {
    let Some(host) = Host::alone() else { return };
    let rank = |rank, more| {
        host.start(&format!(
            "SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS=2 {more} $PROGRAM"
        ))
    };
    assert_all_say(&reports([rank(0, "")]), 1, "--mpi=pmi2");
    let ranks = [0, 1].map(|it| rank(it, "TENSORWAY_ADDRESS=shm:job"));
    assert_eq!(reports(ranks), expected(&[""; 2]));
}
