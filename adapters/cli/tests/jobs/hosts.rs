//! Jobs that span two hosts.

use crate::support::{Host, assert_all_say, expected, reports};
use crate::unlaunched::start;

/// Makes a key file, and gives the setting that names it.
fn key_file(host: &Host) -> String {
    let path = host.folder.path().join("key").display().to_string();
    host.run(&format!("$TENSORWAY key {path} && ! $TENSORWAY key {path}"));
    format!("TENSORWAY_KEY_FILE={path}")
}

#[test]
fn ranks_share_memory_on_a_host_and_listen_where_the_others_reach_them() {
    let Some(hosts) = Host::pair() else { return };
    let key = key_file(&hosts[0]);
    for (address, interface, [first, second]) in [
        // On its own host this name is 127.0.1.1.
        ("tcp:first:7000", "", ["10.0.0.1", "10.0.0.2"]),
        ("tcp:10.0.1.1:7000", "", ["10.0.1.1", "10.0.1.2"]),
        ("tcp:[fd00::1]:7000", "", ["fd00::1", "fd00::2"]),
        ("tcp:first:7000", "' ETH1 '", ["10.0.1.1", "10.0.1.2"]),
    ] {
        let more = format!("{key} TENSORWAY_INTERFACE={interface}");
        let ranks =
            [3, 1, 0, 2].map(|rank| start(&hosts[rank as usize % 2], rank, 4, address, &more));
        assert_eq!(reports(ranks), expected(&[first, second, first, second]));
    }
}

#[test]
fn a_setting_that_the_hosts_cannot_meet_ends_the_join_on_both() {
    let Some([first, second]) = Host::pair() else {
        return;
    };
    let run = |setting| {
        reports([
            start(&first, 0, 2, "tcp:first:7000", "TENSORWAY_KEY=k"),
            start(
                &second,
                1,
                2,
                "tcp:first:7000",
                &format!("TENSORWAY_KEY=k {setting}"),
            ),
        ])
    };
    assert_all_say(&run("TENSORWAY_LINK=shm"), 2, "rank 1 shares no memory");
    let said = run("TENSORWAY_INTERFACE=ib0");
    assert!(
        said[0].contains("ranks [1] ended") && said[1].contains("eth1 (10.0.1.2)"),
        "{said:?}"
    );
}

#[test]
fn a_first_send_fails_when_the_host_of_a_rank_that_never_answered_falls_silent() {
    let Some([first, second]) = Host::pair() else {
        return;
    };
    // The greeting of 49 bytes shows that the dial has arrived.
    let compute = "COMPUTE='until ss -Htn | grep \"^ESTAB *49 \"; do sleep 0.05; done; ip address flush dev eth0'";
    let said = reports([
        start(&first, 0, 2, "tcp:first:7000", "TENSORWAY_KEY=k SILENCE=2"),
        start(
            &second,
            1,
            2,
            "tcp:first:7000",
            &format!("TENSORWAY_KEY=k {compute}"),
        ),
    ]);
    assert_all_say(&said, 1, "answered at its address");
}

#[test]
fn perf_measures_between_two_hosts() {
    let Some([first, second]) = Host::pair() else {
        return;
    };
    let perf = |rank| {
        format!(
            "TENSORWAY_RANK={rank} TENSORWAY_SIZE=2 TENSORWAY_ADDRESS=tcp:first:7000 TENSORWAY_KEY=k \
             $TENSORWAY perf --json --sizes 8,1M --seconds 0.2"
        )
    };
    let other = second.start(&format!("{} && echo '> passed' >&2", perf(1)));
    let report: serde_json::Value = serde_json::from_str(&first.run(&perf(0))).unwrap();
    assert_eq!(report["link"], "tcp");
    assert_eq!(report["results"][1]["bytes"], 1 << 20);
    assert_eq!(reports([other]), ["passed"]);
}
