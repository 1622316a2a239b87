//! Layout cursors against a naive expansion into one offset for each byte.

use fastrand::Rng;
use tensorway_core::layout::Layout;

const SEEDS: u64 = 2000;

fn walked(layout: Layout<'_>, position: usize, length: usize) -> Vec<u64> {
    let mut offsets = Vec::new();
    let mut cursor = layout.walk(position as u64, length as u64);
    for row in cursor.by_ref() {
        for run in 0..row.count {
            let start = row.offset.wrapping_add(run.wrapping_mul(row.stride));
            offsets.extend(run_of(start, row.bytes));
        }
    }
    assert_eq!(cursor.remaining(), 0);
    offsets
}

fn run_of(start: u64, bytes: u64) -> impl Iterator<Item = u64> {
    (0..bytes).map(move |byte| start.wrapping_add(byte))
}

/// Walks the whole layout, and ranges that start and end anywhere.
fn assert_expands_to(layout: Layout<'_>, expected: &[u64], random: &mut Rng) {
    assert_eq!(walked(layout, 0, expected.len()), expected, "{layout:?}");
    for _ in 0..8 {
        let position = random.usize(..=expected.len());
        let length = random.usize(..=expected.len() - position);
        assert_eq!(
            walked(layout, position, length),
            expected[position..][..length],
            "{layout:?}"
        );
    }
}

fn signed(random: &mut Rng) -> u64 {
    random.i64(-1000..1000) as u64
}

#[test]
fn a_contiguous_cursor_reaches_past_32_bits() {
    let rows: Vec<_> = Layout::Contiguous.walk(5 << 32, 7 << 32).collect();
    assert_eq!(
        rows,
        [tensorway_core::layout::Row::single(5 << 32, 7 << 32)]
    );
}

#[test]
fn strided_cursors_agree_with_nested_loops() {
    for mut random in (0..SEEDS).map(Rng::with_seed) {
        let run_bytes = random.u64(1..9);
        let dimensions: Vec<_> = (0..random.usize(1..5))
            .map(|_| [random.u64(1..5), signed(&mut random)])
            .collect();
        let mut starts = vec![0_u64];
        for &[count, stride] in &dimensions {
            let steps =
                |start: u64| (0..count).map(move |it| start.wrapping_add(it.wrapping_mul(stride)));
            starts = starts.into_iter().flat_map(steps).collect();
        }
        let expected: Vec<_> = starts
            .into_iter()
            .flat_map(|start| run_of(start, run_bytes))
            .collect();
        assert_expands_to(
            Layout::Strided {
                run_bytes,
                dimensions: &dimensions,
            },
            &expected,
            &mut random,
        );
    }
}

#[test]
fn uneven_run_cursors_agree_with_nested_loops() {
    for mut random in (0..SEEDS).map(Rng::with_seed) {
        let extent = signed(&mut random);
        let (mut runs, mut once) = (Vec::new(), Vec::new());
        for _ in 0..random.usize(1..12) {
            let offset = signed(&mut random);
            once.extend(run_of(offset, random.u64(0..9)));
            runs.push([offset, once.len() as u64]);
        }
        let shifts = (0..random.u64(1..4)).map(|repeat| repeat.wrapping_mul(extent));
        let expected: Vec<_> = shifts
            .flat_map(|shift| once.iter().map(move |it| it.wrapping_add(shift)))
            .collect();
        assert_expands_to(
            Layout::Runs {
                runs: &runs,
                extent,
            },
            &expected,
            &mut random,
        );
    }
}

#[test]
fn page_cursors_agree_with_nested_loops() {
    for mut random in (0..SEEDS).map(Rng::with_seed) {
        let (page_bytes, slice_bytes) = (random.u64(16..5000), random.u64(1..17));
        let origins: Vec<_> = (0..random.usize(1..4))
            .map(|_| random.u64(..1 << 48))
            .collect();
        let pages: Vec<_> = (0..random.usize(1..9))
            .map(|_| random.u64(..1 << 32))
            .collect();
        let mut expected = Vec::new();
        for origin in &origins {
            for page in &pages {
                expected.extend(run_of(origin + page * page_bytes, slice_bytes));
            }
        }
        let layout = Layout::Pages {
            origins: &origins,
            pages: &pages,
            page_bytes,
            slice_bytes,
        };
        assert_expands_to(layout, &expected, &mut random);
    }
}

fn garbage(random: &mut Rng) -> u64 {
    match random.u8(..4) {
        0 => random.u64(..3),
        1 => random.u64(..40),
        2 => u64::MAX - random.u64(..3),
        _ => random.u64(..) >> random.u32(..64),
    }
}

#[test]
fn garbage_lists_never_panic_stall_or_yield_too_much() {
    for mut random in (0..20 * SEEDS).map(Rng::with_seed) {
        let list: Vec<_> = (0..random.usize(..10))
            .map(|_| garbage(&mut random))
            .collect();
        let (pairs, (origins, pages)) = (list.as_chunks().0, list.split_at(list.len() / 2));
        let [first, second, position, length] = [(); 4].map(|()| garbage(&mut random));
        for layout in [
            Layout::Contiguous,
            Layout::Strided {
                run_bytes: first,
                dimensions: pairs,
            },
            Layout::Runs {
                runs: pairs,
                extent: first,
            },
            Layout::Pages {
                origins,
                pages,
                page_bytes: first,
                slice_bytes: second,
            },
        ] {
            let (mut cursor, mut remaining) = (layout.walk(position, length), length);
            for row in cursor.by_ref().take(50) {
                let bytes = row.bytes.checked_mul(row.count);
                assert!(
                    bytes.is_some_and(|it| (1..=remaining).contains(&it)),
                    "{layout:?} {row:?}"
                );
                remaining -= row.bytes * row.count;
            }
            assert_eq!(cursor.remaining(), remaining);
        }
    }
}
