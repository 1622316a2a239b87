//! Keys in files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tensorway_bootstrap::Key;

fn read(contents: &[u8], mode: u32) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
    let key = Key::from_file(file.path()).map_err(|error| error.to_string())?;
    Ok(key.reveal().unwrap().into())
}

#[test]
fn line_ends_spaces_and_a_byte_order_mark_are_no_part_of_the_key() {
    for contents in ["Ab c", "Ab c\n", "\u{feff}Ab c\r\n", "\n  Ab c\t\r\n\r\n"] {
        assert_eq!(read(contents.as_bytes(), 0o400).as_deref(), Ok("Ab c"));
    }
}

#[test]
fn a_file_that_is_open_to_others_or_holds_no_one_line_is_refused() {
    for (contents, mode, words) in [
        (b"secret".as_slice(), 0o640, "chmod 600"),
        (b"secret", 0o602, "chmod 600"),
        (b" \r\n", 0o600, "is empty"),
        (b"secret\nsecret", 0o600, "one line"),
        (b"\xff\xfes\0", 0o600, "not UTF-8"),
        (&[b'x'; 4097], 0o600, "longer than"),
    ] {
        let message = read(contents, mode).unwrap_err();
        assert!(
            message.contains(words) && !message.contains("secret"),
            "{message}"
        );
    }
}
