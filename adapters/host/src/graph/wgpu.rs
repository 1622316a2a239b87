//! Binds wgpu's runner to flows.

use std::ops::Range;
use std::task::Poll;

use tensorway_wgpu::graph::{Located, WgpuRunner};
use tensorway_wgpu::wgpu::Buffer;

use super::{Backend, Binding};
use crate::flow::{Failure, Promise, Storage};

impl Located for Storage {
    fn locate(&self) -> Option<(&Buffer, Range<u64>)> {
        self.wgpu()
    }
}

impl Located for Binding {
    fn locate(&self) -> Option<(&Buffer, Range<u64>)> {
        self.storage.locate()
    }
}

impl Backend for WgpuRunner {
    fn upload(&mut self, from: &[u8], into: &Binding) -> Result<(), Failure> {
        Self::upload(self, from, into).map_err(Failure::new)
    }

    fn copy(&mut self, from: &Storage, into: &Binding) -> Result<(), Failure> {
        Self::copy(self, from, into).map_err(Failure::new)
    }

    fn download(&mut self, from: Storage, mut into: Promise) {
        let mut download = match Self::download(self, &from) {
            Ok(download) => download,
            Err(error) => return into.fail(Failure::new(error)),
        };
        let mut result = into.later();
        into.flow().keep_polling(move || {
            let store = |bytes: &[u8]| result.bytes().map(|it| it.copy_from_slice(bytes));
            let Poll::Ready(outcome) = download.poll(store) else {
                return false;
            };
            match outcome.map_err(Failure::new).flatten() {
                Ok(()) => result.later().finish(),
                Err(failure) => result.fail(failure),
            }
            true
        });
    }
}
