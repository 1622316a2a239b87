//! A KV cache of a real model's shape, and made-up contents that its receiver can check.

use anyhow::Result;
use clap::ValueEnum;
use tensorway::{Lease, Pool};
use tokio::sync::Semaphore;

pub const PAGE_TOKENS: u32 = 16;

/// One request's pages.
pub type Pages = Lease<u64>;

#[derive(Clone, Copy, ValueEnum)]
pub enum Model {
    /// Llama-3.1-8B: 6,900 tokens are 27,648 pages of 32 KiB
    Llama8b,
    /// Llama-3.1-70B on one rank of eight: 6,900 tokens are 69,120 pages of 4 KiB
    Llama70b,
}

/// A pool that requests queue for.
pub struct Cache {
    pool: Pool<u64>,
    free: Semaphore,
    /// The pages in each layer.
    pub capacity: u32,
    /// The bytes of one page in every layer.
    pub column_bytes: u64,
}

impl Cache {
    /// Room for so many prompts of `tokens`.
    pub fn new(model: Model, prompts: u32, tokens: u32) -> Result<Self> {
        // Keys and values each count as a layer.
        let (layers, page_bytes) = match model {
            Model::Llama8b => (2 * 32, 32 << 10),
            Model::Llama70b => (2 * 80, 4 << 10),
        };
        let capacity = prompts * tokens.div_ceil(PAGE_TOKENS);
        Ok(Self {
            pool: Pool::new(layers, capacity as usize, page_bytes / size_of::<u64>())?,
            free: Semaphore::new(capacity as usize),
            capacity,
            column_bytes: (layers * page_bytes) as u64,
        })
    }

    /// Waits its turn for `count` pages in each layer.
    pub async fn lease(&self, count: u32) -> Result<Pages> {
        self.free.acquire_many(count).await?.forget();
        Ok(self.pool.lease(count as usize)?)
    }

    pub fn release(&self, pages: Pages) {
        let count = pages.pages().len();
        drop(pages);
        self.free.add_permits(count);
    }
}

/// Stands in for the model: gives each word a value that no other word of any request has.
pub fn compute(request: u64, pages: &mut Pages) {
    for (layer, index, first) in first_words(request, pages) {
        for (word, value) in pages.page_mut(layer, index).iter_mut().zip(first..) {
            *word = value;
        }
    }
}

/// Whether every word is what [`compute`] made it.
pub fn verify(request: u64, pages: &Pages) -> bool {
    first_words(request, pages).all(|(layer, index, first)| {
        let words = pages.page(layer, index).iter().zip(first..);
        words.fold(0, |wrong, (word, value)| wrong | (word ^ value)) == 0
    })
}

fn first_words(request: u64, pages: &Pages) -> impl Iterator<Item = (usize, usize, u64)> + use<> {
    let count = pages.pages().len();
    let first_word = move |page: usize| (request + 1) << 40 | (page as u64) << 12;
    (0..pages.layers() * count).map(move |page| (page / count, page % count, first_word(page)))
}
