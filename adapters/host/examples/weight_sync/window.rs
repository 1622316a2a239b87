//! Keeps many tensors under way at once, so that neither process waits between two of them.

use std::collections::VecDeque;

use anyhow::Result;
use tensorway::{Description, Endpoint, Request, Status};

use crate::tensor::{Storage, Tensor};

/// Far below the endpoint's limits, which a model with very many tensors could otherwise reach.
const UNDER_WAY_MAX: usize = 256;

/// Posted sends or receives. Each owns its buffer until it has finished.
pub struct Window<S, F> {
    under_way: VecDeque<(Description, Request<S>)>,
    finished: Vec<Tensor<S>>,
    on_finish: F,
}

impl<S: Storage, F: FnMut(Status)> Window<S, F> {
    pub fn new(on_finish: F) -> Self {
        Self {
            under_way: VecDeque::new(),
            finished: Vec::new(),
            on_finish,
        }
    }

    /// Adds a request, and waits for the oldest if the window is now full.
    pub fn push(
        &mut self,
        endpoint: &mut Endpoint,
        description: Description,
        request: Request<S>,
    ) -> Result<()> {
        self.under_way.push_back((description, request));
        self.shrink_to(endpoint, UNDER_WAY_MAX - 1)
    }

    /// Waits for the rest, and returns all the tensors in the order in which they were added.
    pub fn finish(mut self, endpoint: &mut Endpoint) -> Result<Vec<Tensor<S>>> {
        self.shrink_to(endpoint, 0)?;
        Ok(self.finished)
    }

    fn shrink_to(&mut self, endpoint: &mut Endpoint, count: usize) -> Result<()> {
        let excess = self.under_way.len().saturating_sub(count);
        for (description, mut request) in self.under_way.drain(..excess) {
            let (bytes, status) = endpoint.wait(&mut request)?.into_result()?;
            (self.on_finish)(status);
            self.finished.push(Tensor { description, bytes });
        }
        Ok(())
    }
}
