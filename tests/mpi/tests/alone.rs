//! What Tensorway promises beyond the standard, so that MPICH is no reference for it.

use tensorway_mpi_tests::{LINKS, Program, stdout_of};

/// Runs a scene of `limits.c`, which checks its own results.
fn assert_passes(scene: &str, level: &str) {
    if let Some(program) = Program::named("limits") {
        for link in LINKS {
            let output = program.on_tensorway(&["-n", "2", "--link", link], &[scene, level]);
            assert_eq!(stdout_of(output), "passed\npassed\n", "{link}");
        }
    }
}

#[test]
fn a_rank_carries_a_hundred_thousand_pending_requests() {
    assert_passes("pending", "single");
    assert_passes("pending", "multiple");
}

#[test]
fn a_blocked_thread_sleeps() {
    assert_passes("sleep", "multiple");
}

#[test]
fn an_unmatched_send_is_cancelled() {
    assert_passes("cancel", "single");
}

#[test]
fn stale_handles_and_bad_arguments_are_errors() {
    assert_passes("refusals", "single");
    assert_passes("refusals", "multiple");
}

#[test]
fn a_killed_peer_is_an_error_return_and_the_others_go_on() {
    let Some(program) = Program::named("endings") else {
        return;
    };
    for (link, level) in LINKS
        .into_iter()
        .flat_map(|it| [(it, "single"), (it, "multiple")])
    {
        let options = ["-n", "4", "--keep-going", "--link", link];
        let output = program.on_tensorway(&options, &["killed", level]);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.stdout, b"survived\n".repeat(3), "{link}: {errors}");
        assert_eq!(output.status.code(), Some(128 + 9));
    }
}

#[test]
fn aborts_and_fatal_errors_end_the_job_and_say_why() {
    let Some(program) = Program::named("endings") else {
        return;
    };
    for (scene, status, reason) in [
        ("abort", 42, "rank 1: MPI_Abort was called with code 42"),
        ("abort-zero", 1, "MPI_Abort was called with code 0"),
        ("fatal", 6, "invalid rank: there is no rank 7 among 2"),
        ("early", 16, "MPI_Init has not been called"),
        ("late", 16, "MPI_Finalize has been called"),
    ] {
        let output = program.on_tensorway(&["-n", "2"], &[scene, "single"]);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(errors.contains(reason), "{scene}: {errors}");
        assert_eq!(output.status.code(), Some(status), "{scene}: {errors}");
    }
}

#[test]
fn too_little_memory_to_start_is_an_error_and_no_abort() {
    let Some(program) = Program::named("endings") else {
        return;
    };
    for level in ["single", "multiple"] {
        let output = program.on_tensorway(&["-n", "1"], &["starved", level]);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{errors}");
        assert!(errors.contains("the library's tables"), "{errors}");
        assert!(errors.lines().all(|it| it.contains("memory")), "{errors}");
    }
}
