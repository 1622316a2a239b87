//! A peer's layout, whatever its lists hold: a walk gives at most the bytes that it was asked for.
//! With sound lists, it gives the same wherever it is cut, and a cover has them all.

use tensorway_core::layout::Layout;
use tensorway_simulator::Choices;

fn number(input: &mut Choices) -> u64 {
    let small = input.below(64) as u64;
    input.pick(&[small, small, small, small.wrapping_neg(), small << 58])
}

/// The offset of each byte.
fn offsets(layout: Layout<'_>, position: u64, length: u64) -> Vec<u64> {
    let (mut cursor, mut offsets) = (layout.walk(position, length), Vec::new());
    for row in cursor.by_ref() {
        assert!((1..=length).contains(&row.bytes.saturating_mul(row.count)));
        for run in 0..row.count {
            let start = row.offset.wrapping_add(run.wrapping_mul(row.stride));
            offsets.extend((0..row.bytes).map(|byte| start.wrapping_add(byte)));
        }
    }
    assert_eq!(offsets.len() as u64 + cursor.remaining(), length);
    offsets
}

pub fn run(bytes: &[u8]) {
    let input = &mut Choices::scripted(bytes);
    let list = Vec::from_iter((0..input.below(12)).map(|_| number(input)));
    let (pairs, (origins, pages)) = (list.as_chunks().0, list.split_at(list.len() / 2));
    let [first, second, position] = [(); 3].map(|()| number(input));
    let layout = input.pick(&[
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
    ]);
    let length = input.below(256) as u64;
    offsets(layout, position, length);
    let mut ranges = Vec::new();
    let _ = layout.cover(length, |start, bytes| {
        ranges.push((start, bytes));
        Ok::<(), ()>(())
    });

    let is_modest = list.iter().chain([&first, &second]).all(|&it| it < 64);
    let is_sorted = !matches!(layout, Layout::Runs { .. }) || pairs.is_sorted_by_key(|it| it[1]);
    if is_modest && is_sorted {
        let (whole, cut) = (offsets(layout, 0, length), position % (length + 1));
        let parts = [offsets(layout, 0, cut), offsets(layout, cut, length - cut)];
        assert_eq!(whole, parts.concat());
        let is_covered = |at: &u64| ranges.iter().any(|it| (it.0..it.0 + it.1).contains(at));
        assert!(whole.iter().all(is_covered));
    }
}
