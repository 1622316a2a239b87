//! Keys, addresses, and a job's passage through the environment.

use std::process::Command;

use tensorway_bootstrap::{Address, Error, Job, Key, Member};

#[test]
fn an_empty_key_and_an_empty_job_are_refused() {
    assert!(matches!(Key::new(""), Err(Error::EmptyKey)));
    assert!(matches!(Job::new(0), Err(Error::EmptyJob)));
}

#[test]
fn addresses_are_read_as_people_type_them() {
    let address: Address = " SHM:Cache-1\n".parse().unwrap();
    assert_eq!(address.to_string(), "shm:Cache-1");
    let random = Address::random();
    assert_eq!(random.to_string().parse::<Address>().unwrap(), random);
    assert_ne!(random, Address::random());
}

#[test]
fn a_bad_address_says_what_is_wrong() {
    for (text, reason) in [
        ("cache", "no scheme"),
        ("udp:cache", "scheme is unknown"),
        ("shm: ", "empty"),
        ("shm:a\0b", "control character"),
        (&format!("shm:{}", "x".repeat(108)), "107 bytes"),
    ] {
        let message = text.parse::<Address>().unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn members_agree_on_addresses_and_show_no_key() {
    let job = Job::new(2).unwrap();
    let (first, second) = (job.member(0), job.member(1));
    assert_eq!(first.address_of(1), second.address_of(1));
    assert_ne!(first.address_of(0), first.address_of(1));
    let (name, key) = first.environment().pop().unwrap();
    assert_eq!(name, "TENSORWAY_KEY");
    assert!(!format!("{first:?} {}", first.address_of(0)).contains(&key));
}

/// What `Member::from_env` makes of these variables, learnt from a copy of this program.
fn read_in_child(variables: &[(&str, String)]) -> String {
    let output = Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            "the_environment_describes_a_member",
            "--nocapture",
        ])
        .env_clear()
        .env("READ_MEMBER", "1")
        .envs(variables.iter().cloned())
        .output();
    String::from_utf8(output.unwrap().stderr).unwrap()
}

#[test]
fn the_environment_describes_a_member() {
    if std::env::var_os("READ_MEMBER").is_some() {
        return match Member::from_env() {
            Ok(member) => eprint!("{:?}", member.map(|member| member.environment())),
            Err(error) => eprint!("{error}"),
        };
    }
    assert_eq!(read_in_child(&[]), "None");

    let good = Job::new(3).unwrap().member(2).environment();
    let mut padded = good.clone();
    for (_, value) in &mut padded {
        *value = format!(" {value}\n");
    }
    assert_eq!(read_in_child(&padded), format!("Some({good:?})"));

    for (variable, value) in [
        ("TENSORWAY_RANK", Some("3")),
        ("TENSORWAY_RANK", Some("-1")),
        ("TENSORWAY_SIZE", Some("0")),
        ("TENSORWAY_JOB", Some("x".repeat(81).as_str())),
        ("TENSORWAY_KEY", Some(" ")),
        ("TENSORWAY_SIZE", None),
        ("TENSORWAY_KEY", None),
    ] {
        let mut bad = good.clone();
        bad.retain(|(name, _)| *name != variable);
        bad.extend(value.map(|value| (variable, value.into())));
        let message = read_in_child(&bad);
        assert!(
            message.contains(&format!("variable {variable}")),
            "{message}"
        );
    }
}
