//! Everything that exists between `MPI_Init` and `MPI_Finalize`.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::rc::Rc;
use std::thread::ThreadId;

use tensorway::bindings::check_room;
use tensorway::{Claim, Mappable};

use crate::boundary::{Data, EndpointPointer};
use crate::buffered::{Attachment, Scope};
use crate::communicator::{Communicator, Communicators};
use crate::datatype::Datatypes;
use crate::failure::{Handler, Result, fail};
use crate::request::Entry;
use crate::table::Table;

pub struct Library {
    pub endpoint: EndpointPointer,
    pub communicators: Communicators,
    pub requests: Table<Entry>,
    /// What matched probes have taken.
    pub messages: Table<(Claim, Rc<Communicator>)>,
    pub datatypes: Datatypes,
    /// What `MPI_Alloc_mem` has given out, by address.
    pub allocations: BTreeMap<usize, Mappable<u8>>,
    pub attachments: BTreeMap<Scope, Attachment>,
    /// Every handler that a handle may name. They hold nothing, so none is ever removed.
    pub handlers: Vec<Handler>,
    /// Room for a collective's partial results, which is kept for the next.
    pub spare: Data,
    pub thread_level: c_int,
    pub main_thread: ThreadId,
}

impl Library {
    pub fn new(endpoint: EndpointPointer, thread_level: c_int) -> Result<Self> {
        let requests = Table::with_capacity(endpoint.limits().requests as usize);
        let requests = requests.filter(|_| check_room(0).is_ok()).ok_or_else(|| {
            fail!(
                ERR_NO_MEM,
                "there is no room for the library's tables; see ulimit -d and -v"
            )
        })?;
        Ok(Self {
            communicators: Communicators::new(&endpoint),
            requests,
            messages: Table::new(),
            datatypes: Datatypes::new()?,
            allocations: BTreeMap::new(),
            attachments: BTreeMap::new(),
            handlers: vec![Handler::Fatal, Handler::Abort, Handler::Return],
            spare: Data::EMPTY,
            thread_level,
            main_thread: std::thread::current().id(),
            endpoint,
        })
    }
}
