//! The functions that make datatypes. Where a function has a `D`, that is the type of its strides or
//! displacements, and `IN_BYTES` says whether they count bytes or extents of the old datatype.

use std::ffi::c_int;

use crate::abi::{self, Count, Handle};
use crate::boundary::{Array, Out, enter, required};
use crate::datatype::{Datatype, Datatypes, List};
use crate::failure::{Result, fail};

fn make(made: Out<Handle>, build: impl FnOnce(&Datatypes) -> Result<Datatype>) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let (made, datatype) = (required(made)?, build(&library.datatypes)?);
        made.set(library.datatypes.add(datatype));
        Ok(())
    })
}

fn bytes<const IN_BYTES: bool>(distance: impl Count, old: &Datatype) -> Result<i64> {
    if IN_BYTES {
        Ok(distance.into())
    } else {
        old.distance(distance.into())
    }
}

pub extern "C" fn contiguous<C: Count>(count: C, old: Handle, made: Out<Handle>) -> c_int {
    make(made, |all| {
        let old = all.get(old)?;
        old.repeated(0, count.checked()?, old.extent())
    })
}

pub extern "C" fn vector<const IN_BYTES: bool, C: Count, D: Count>(
    count: C,
    length: C,
    stride: D,
    old: Handle,
    made: Out<Handle>,
) -> c_int {
    make(made, |all| {
        let old = all.get(old)?;
        let block = old.repeated(0, length.checked()?, old.extent())?;
        block.repeated(0, count.checked()?, bytes::<IN_BYTES>(stride, old)?)
    })
}

fn listed<const IN_BYTES: bool>(
    lengths: impl IntoIterator<Item = impl Count>,
    displacements: &[impl Count],
    old: &Datatype,
) -> Result<Datatype> {
    let mut list = List::default();
    for (length, &displacement) in lengths.into_iter().zip(displacements) {
        list.add(
            old,
            bytes::<IN_BYTES>(displacement, old)?,
            length.checked()?,
        )?;
    }
    list.finish()
}

pub extern "C" fn indexed<const IN_BYTES: bool, C: Count, D: Count>(
    count: C,
    lengths: Array<C>,
    displacements: Array<D>,
    old: Handle,
    made: Out<Handle>,
) -> c_int {
    make(made, |all| {
        let count = count.checked()?;
        let lengths = lengths.required(count)?.iter().copied();
        listed::<IN_BYTES>(lengths, displacements.required(count)?, all.get(old)?)
    })
}

pub extern "C" fn indexed_block<const IN_BYTES: bool, C: Count, D: Count>(
    count: C,
    length: C,
    displacements: Array<D>,
    old: Handle,
    made: Out<Handle>,
) -> c_int {
    make(made, |all| {
        let displacements = displacements.required(count.checked()?)?;
        listed::<IN_BYTES>(std::iter::repeat(length), displacements, all.get(old)?)
    })
}

pub extern "C" fn structure<C: Count>(
    count: C,
    lengths: Array<C>,
    displacements: Array<i64>,
    fields: Array<Handle>,
    made: Out<Handle>,
) -> c_int {
    make(made, |all| {
        let (count, mut list) = (count.checked()?, List::default());
        let blocks = lengths
            .required(count)?
            .iter()
            .zip(displacements.required(count)?);
        for ((length, &displacement), &field) in blocks.zip(fields.required(count)?) {
            list.add(all.get(field)?, displacement, length.checked()?)?;
        }
        list.finish_struct()
    })
}

pub extern "C" fn subarray<C: Count>(
    dimensions: c_int,
    sizes: Array<C>,
    lengths: Array<C>,
    starts: Array<C>,
    order: c_int,
    old: Handle,
    made: Out<Handle>,
) -> c_int {
    make(made, |all| {
        let count = dimensions.checked()?;
        if count == 0 || !matches!(order, abi::ORDER_C | abi::ORDER_FORTRAN) {
            return Err(fail!(ERR_ARG, "a subarray needs a dimension and an order"));
        }
        let lists = [
            sizes.required(count)?,
            lengths.required(count)?,
            starts.required(count)?,
        ];
        let mut slice = all.get(old)?.clone();
        for step in 0..count as usize {
            let index = if order == abi::ORDER_C {
                count as usize - 1 - step
            } else {
                step
            };
            let [size, length, start]: [i64; 3] = lists.map(|list| list[index].into());
            if !(0..=size).contains(&length) || !(0..=size - length).contains(&start) {
                return Err(fail!(
                    ERR_ARG,
                    "dimension {index} of the subarray is outside its array"
                ));
            }
            let row = slice.repeated(slice.distance(start)?, length as u64, slice.extent())?;
            slice = row.resized(0, slice.distance(size)?)?;
        }
        Ok(slice)
    })
}

pub extern "C" fn resized(old: Handle, lower: i64, extent: i64, made: Out<Handle>) -> c_int {
    make(made, |all| all.get(old)?.resized(lower, extent))
}

pub extern "C" fn duplicate(old: Handle, made: Out<Handle>) -> c_int {
    make(made, |all| all.get(old).cloned())
}
