//! One binary gives the same results on both implementations.

use tensorway_mpi_tests::Program;

/// Each job is its number of ranks and its seed.
fn compare(name: &str, jobs: &[(u32, &str)]) {
    let Some(program) = Program::named(name) else {
        return;
    };
    for &(ranks, seed) in jobs {
        program.assert_same_as_mpich(ranks, &[seed]);
    }
}

#[test]
fn every_send_mode_reaches_every_kind_of_receive() {
    compare("modes", &[(2, "1"), (2, "2")]);
}

#[test]
fn requests_are_tested_cancelled_and_freed_alike() {
    compare("requests", &[(2, "1")]);
}

#[test]
fn random_datatypes_have_the_same_bounds_and_move_the_same_bytes() {
    compare("datatypes", &[(2, "1"), (2, "2"), (2, "3")]);
}

#[test]
fn collectives_agree_on_split_communicators_of_any_size() {
    compare("collectives", &[(1, "1"), (2, "2"), (4, "4"), (5, "3")]);
}

#[test]
fn the_environment_and_the_error_classes_agree() {
    compare("environment", &[(2, "1")]);
}

#[test]
fn threads_share_the_library() {
    compare("threads", &[(2, "1")]);
}

#[test]
fn counts_pass_four_gibibytes() {
    compare("large", &[(2, "1")]);
}

#[test]
fn a_stencil_exchanges_halos_in_every_style() {
    compare("halo", &[(1, "1"), (4, "2")]);
}

#[test]
fn threaded_workers_take_tasks_from_a_master() {
    compare("farm", &[(3, "1")]);
}
