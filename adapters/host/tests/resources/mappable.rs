//! The mappable allocator.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use tensorway::Mappable;

use crate::alone;
use crate::support::Outcome;

/// How much of the process's mappable memory the system backs.
fn backed_bytes() -> anyhow::Result<u64> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let path = entry?.path();
        if path
            .read_link()?
            .to_string_lossy()
            .contains("tensorway-data")
        {
            return Ok(path.metadata()?.blocks() * 512);
        }
    }
    anyhow::bail!("there is no mappable memory")
}

#[test]
fn blocks_are_zeroed_after_reuse_and_never_overlap() -> Outcome {
    let _alone = alone();
    let mut random = fastrand::Rng::with_seed(1);
    let mut live: Vec<(Mappable<u8>, u8)> = Vec::new();
    for _ in 0..2000 {
        let bits = random.u32(..23);
        let (mut block, fill) = (Mappable::zeroed(random.usize(..1 << bits))?, random.u8(1..));
        assert!(block[..] == vec![0; block.len()]);
        block.fill(fill);
        live.push((block, fill));
        if live.len() > 20 {
            let (block, fill) = live.swap_remove(random.usize(..live.len()));
            assert!(block[..] == vec![fill; block.len()]);
        }
    }
    Ok(())
}

#[test]
fn a_large_block_goes_back_to_the_system_when_it_is_freed() -> Outcome {
    let _alone = alone();
    let mut block = Mappable::<u8>::zeroed(64 << 20)?;
    block.fill(1);
    let backed = backed_bytes()?;
    drop(block);
    assert!(backed - backed_bytes()? >= 64 << 20);
    Ok(())
}

#[test]
fn an_absurd_size_is_refused_before_anything_is_backed() -> Outcome {
    let _alone = alone();
    let _kept = Mappable::<u8>::zeroed(1)?;
    let before = backed_bytes()?;
    for len in [1 << 45, usize::MAX / 8, usize::MAX / 8 + 2, usize::MAX] {
        let error = Mappable::<u64>::zeroed(len).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    }
    assert_eq!(backed_bytes()?, before);
    Ok(())
}
