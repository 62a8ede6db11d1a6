//! Walking another process's stack, by the tables that compilers make for exceptions.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use ferrule_observe::crash::Registers;
use ferrule_observe::source::Frame;
#[cfg(target_arch = "aarch64")]
use framehop::aarch64::{CacheAarch64 as Cache, UnwindRegsAarch64 as State, UnwinderAarch64 as Unwinder};
#[cfg(not(target_arch = "aarch64"))]
use framehop::x86_64::{CacheX86_64 as Cache, UnwindRegsX86_64 as State, UnwinderX86_64 as Unwinder};
use framehop::{FrameAddress, Module, Unwinder as _};
use memmap2::Mmap;
use nix::unistd::Pid;

use super::objects::{Object, Objects};

const MAX_FRAMES: usize = 256;

/// The memory of a process.
pub(super) struct Memory {
    process: Pid,
    file: File,
    map: String,
}

/// A line of its map.
struct Mapping<'a> {
    addresses: Range<u64>,
    offset: u64,
    /// The device, the inode and the name.
    identity: &'a str,
    name: &'a str,
}

impl<'a> Mapping<'a> {
    /// One that holds code.
    fn parse(line: &'a str) -> Option<Self> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let [addresses, permissions, offset, identity] = Vec::from_iter(line.splitn(4, ' ')).try_into().ok()?;
        let ((start, end), name) = (addresses.split_once('-')?, identity.splitn(3, ' ').nth(2)?.trim_start());
        permissions.contains('x').then_some(Self {
            addresses: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            identity,
            name,
        })
    }
}

impl Memory {
    pub(super) fn of(process: Pid) -> io::Result<Self> {
        let map = String::from_utf8_lossy(&fs::read(format!("/proc/{process}/maps"))?).into();
        Ok(Self { process, file: File::open(format!("/proc/{process}/mem"))?, map })
    }

    fn word(&self, address: u64) -> Result<u64, ()> {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, address).map(|()| u64::from_ne_bytes(bytes)).map_err(drop)
    }

    fn object(&self, mapping: &Mapping, objects: &mut Objects) -> Option<Arc<Object>> {
        let Mapping { addresses, identity, name, .. } = mapping;
        if *name == "[vdso]" {
            let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
            return objects.get(identity, || self.file.read_exact_at(&mut bytes, addresses.start).ok().map(|()| bytes));
        }
        objects.get(identity, || {
            let file = File::open(format!("/proc/{}/root{name}", self.process)).ok()?;
            // SAFETY: the kernel lets nobody write a running program. Writing to a library breaks the ranks too.
            unsafe { Mmap::map(&file) }.ok()
        })
    }

    /// The frames of a thread with these `registers`, innermost first.
    pub(super) fn walk(&self, Registers { pc, sp, fp, lr }: Registers, objects: &mut Objects) -> Vec<Frame> {
        let mappings: Vec<_> = self.map.lines().filter_map(Mapping::parse).collect();
        let mapping_of = |address| mappings.iter().find(|mapping| mapping.addresses.contains(&address));
        let (mut unwinder, mut cache, mut known) = (Unwinder::<Arc<[u8]>>::new(), Cache::new(), Vec::new());
        let has_link_register = cfg!(target_arch = "aarch64");
        let (mut state, mut at) =
            (State::new(if has_link_register { lr } else { pc }, sp, fp), FrameAddress::from_instruction_pointer(pc));
        // After a call of a bad pointer, the return address is still where the call has left it.
        if mapping_of(pc).is_none() {
            let caller = if has_link_register { lr } else { self.word(sp).unwrap_or(0) };
            state = State::new(caller, if has_link_register { sp } else { sp.wrapping_add(8) }, fp);
            at = FrameAddress::from_return_address(caller).unwrap_or(at);
        }
        let mut frames = Vec::new();
        while let Some(mapping) = mapping_of(at.address_for_lookup()).filter(|_| frames.len() < MAX_FRAMES) {
            let offset = at.address_for_lookup() - mapping.addresses.start + mapping.offset;
            let object = self.object(mapping, objects);
            let address = object.as_ref().and_then(|object| object.address_of(offset)).unwrap_or(offset);
            let symbol = object.as_ref().and_then(|object| object.function_at(address)).map(Into::into);
            frames.push(Frame::Machine { object: mapping.name.into(), address, symbol });
            if let Some(object) = object.filter(|_| !known.contains(&mapping.addresses.start)) {
                let bias = at.address_for_lookup().wrapping_sub(address);
                unwinder.add_module(Module::new(
                    String::new(),
                    mapping.addresses.clone(),
                    bias,
                    object.unwinding.clone(),
                ));
                known.push(mapping.addresses.start);
            }
            let caller = unwinder.unwind_frame(at, &mut state, &mut cache, &mut |address| self.word(address));
            let Some(caller) = caller.ok().flatten().and_then(FrameAddress::from_return_address) else { break };
            at = caller;
        }
        frames
    }
}
