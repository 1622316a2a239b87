//! The one source of every decision in a run.

/// Decisions drawn from a seed, or from a fuzzer's bytes for as long as they last.
pub struct Choices {
    script: Option<std::vec::IntoIter<u8>>,
    random: fastrand::Rng,
}

impl Choices {
    /// Draws everything from `seed`.
    pub fn seeded(seed: u64) -> Self {
        Self {
            script: None,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Draws from `bytes`, and then from a fixed seed, so that the healed phase is still fair.
    pub fn scripted(bytes: &[u8]) -> Self {
        Self {
            script: Some(Vec::from(bytes).into_iter()),
            ..Self::seeded(0)
        }
    }

    /// Whether there was a script, and it has run out.
    pub fn is_spent(&self) -> bool {
        self.script.as_ref().is_some_and(|script| script.len() == 0)
    }

    /// A number below `bound`, which is above zero.
    pub fn below(&mut self, bound: usize) -> usize {
        match &mut self.script {
            Some(script) if script.len() > 0 => {
                let bytes =
                    script.take((bound - 1).checked_ilog(256).map_or(0, |n| n as usize + 1));
                bytes.fold(0, |number, byte| number << 8 | usize::from(byte)) % bound
            }
            _ => self.random.u64(..bound as u64) as usize,
        }
    }

    /// True once in `count` times, and never if that is zero.
    pub fn one_in(&mut self, count: usize) -> bool {
        count > 0 && self.below(count) == count - 1
    }

    /// One of `options`, of which there is at least one.
    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// One of `options`, if there are any.
    pub fn any<T: Copy>(&mut self, options: &[T]) -> Option<T> {
        (!options.is_empty()).then(|| self.pick(options))
    }
}
