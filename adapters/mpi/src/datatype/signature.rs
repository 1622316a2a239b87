//! The sequence of basic elements in a datatype, which `MPI_Get_elements` counts.

use std::rc::Rc;

/// A basic element has no parts.
#[derive(Default)]
pub struct Signature {
    pub bytes: u64,
    elements: u64,
    parts: Vec<(u64, Rc<Signature>)>,
}

impl Signature {
    pub fn basic(bytes: u64) -> Self {
        Self {
            bytes,
            elements: 1,
            parts: Vec::new(),
        }
    }

    /// Adds `count` of `part`, unless the size would pass that of an `MPI_Count`.
    pub fn append(&mut self, count: u64, part: &Rc<Self>) -> Option<()> {
        let bytes = self.bytes.checked_add(count.checked_mul(part.bytes)?)?;
        self.bytes = i64::try_from(bytes).ok()? as u64;
        self.elements += count * part.elements;
        match self.parts.last_mut() {
            _ if part.bytes == 0 => {}
            Some((before, last)) if Rc::ptr_eq(last, part) => *before += count,
            _ => self.parts.push((count, Rc::clone(part))),
        }
        Some(())
    }

    /// The elements in `bytes` of repeats, unless those end inside one.
    pub fn elements_in(&self, bytes: u64) -> Option<u64> {
        self.convert(bytes, |it| it.bytes, |it| it.elements)
    }

    /// The bytes that `elements` of repeats take.
    pub fn bytes_of(&self, elements: u64) -> Option<u64> {
        self.convert(elements, |it| it.elements, |it| it.bytes)
    }

    fn convert(&self, mut rest: u64, from: fn(&Self) -> u64, to: fn(&Self) -> u64) -> Option<u64> {
        let (mut level, mut total) = (self, 0_u64);
        while rest > 0 {
            total = total.checked_add(rest.checked_div(from(level))?.checked_mul(to(level))?)?;
            rest %= from(level);
            let mut parts = level.parts.iter();
            while rest > 0 {
                let (count, part) = parts.next()?;
                let Some(after) = rest.checked_sub(count * from(part)) else {
                    level = part;
                    break;
                };
                (rest, total) = (after, total.checked_add(count * to(part))?);
            }
        }
        Some(total)
    }
}
