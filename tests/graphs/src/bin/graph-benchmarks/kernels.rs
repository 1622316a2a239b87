//! The processor's back end, beside what bounds it.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use tensorway::DType::{self, BF16, F16, F32};
use tensorway::flow::Place;
use tensorway::graph::{Graph, Options};
use tensorway::{Flow, Tensor};

/// A feed-forward layer of GPT-2, and enough of those to outgrow every cache.
const DEPTH: u64 = 768;
const WIDTH: u64 = 3072;
const LAYERS: u64 = 32;

/// The seconds of the fastest of some rounds.
fn best(rounds: u32, mut round: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..rounds).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        round().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}

fn filled(flow: &Flow, dtype: DType, shape: &[u64]) -> Result<Tensor> {
    let tensor = flow.full(Place::HOST, dtype, shape, 0.5)?;
    tensor.wait()?;
    Ok(tensor)
}

fn time(output: &Tensor, options: Options, rounds: u32) -> Result<f64> {
    let mut graph = Graph::builder()
        .outputs([output])
        .options(options)
        .compile()?;
    best(rounds, || Ok(graph.run_list([], &[])?[0].wait()?))
}

pub fn all() -> Result<()> {
    let flow = Flow::new()?;
    let vector = filled(&flow, F32, &[1, DEPTH])?;
    for dtype in [F32, BF16, F16] {
        let rows = filled(&flow, dtype, &[LAYERS, DEPTH, WIDTH])?;
        let columns = rows.reshape(&[LAYERS, WIDTH, DEPTH])?.transpose()?;
        let bytes = rows.as_bytes()?;
        let rate = |seconds: f64| format!("{:.1} GB/s", bytes.len() as f64 / seconds / 1e9);
        let read = best(8, || {
            let words = rows.as_bytes()?.as_chunks().0.iter();
            black_box(words.fold(0, |all, &word| all ^ u64::from_ne_bytes(word)));
            Ok(())
        });
        println!("{dtype}: a plain read {}", rate(read?));
        for (name, weights, strides) in [
            ("[k, n]", &rows, [WIDTH, 1]),
            ("[n, k]", &columns, [1, DEPTH]),
        ] {
            let seconds = time(&vector.matmul(weights)?, Options::default(), 8)?;
            print!("  stored as {name}: a vector {}", rate(seconds));
            if dtype == F32 {
                print!(
                    ", by gemm {}",
                    rate(by_gemm(vector.as_slice()?, rows.as_slice()?, strides)?)
                );
            }
            for rows in [4, 32, 33, 128] {
                let matrix = filled(&flow, F32, &[rows, DEPTH])?;
                let seconds = time(&matrix.matmul(weights)?, Options::default(), 2)?;
                let operations = (2 * rows * LAYERS * DEPTH * WIDTH) as f64;
                print!("; {rows} rows {:.0} GFLOP/s", operations / seconds / 1e9);
            }
            println!();
        }
    }
    let x = filled(&flow, F32, &[1 << 20])?;
    let chain = (0..50).try_fold(x.clone(), |it, _| it.mul(0.5)?.add(&x))?;
    for fusion in [true, false] {
        let seconds = time(
            &chain,
            Options {
                fusion,
                reuse: true,
            },
            8,
        )?;
        println!(
            "100 ops on 2^20 elements, fusion {fusion}: {:.1} ms",
            seconds * 1e3
        );
    }
    Ok(())
}

#[allow(unsafe_code)]
fn by_gemm(vector: &[f32], weights: &[f32], [by_row, by_column]: [u64; 2]) -> Result<f64> {
    let (k, n, mut into) = (vector.len(), WIDTH as usize, vec![0.0; WIDTH as usize]);
    best(8, || {
        for layer in weights.chunks_exact(k * n) {
            let (into, left, right) = (into.as_mut_ptr(), layer.as_ptr(), vector.as_ptr());
            let (cs, rs, alone) = (by_row as isize, by_column as isize, gemm::Parallelism::None);
            // SAFETY: either pair of strides stays within a layer, and the vectors have its sizes.
            unsafe {
                gemm::gemm(
                    n, 1, k, into, n as isize, 1, false, left, cs, rs, right, k as isize, 1, 0.0,
                    1.0, false, false, false, alone,
                );
            }
        }
        Ok(())
    })
}
