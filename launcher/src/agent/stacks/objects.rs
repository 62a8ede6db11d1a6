//! What walking a stack needs of programs and libraries. Each is read once for all ranks.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use framehop::ExplicitModuleSectionInfo;
use object::{Object as _, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

/// By the device, the inode and the name that a memory map gives.
#[derive(Default)]
pub(in crate::agent) struct Objects(HashMap<String, Option<Arc<Object>>>);

impl Objects {
    /// The object with this `identity`. If it is new, `bytes` gives its contents.
    pub(super) fn get<B: std::ops::Deref<Target = [u8]>>(
        &mut self,
        identity: &str,
        bytes: impl FnOnce() -> Option<B>,
    ) -> Option<Arc<Object>> {
        self.0.entry(identity.into()).or_insert_with(|| Object::read(&bytes()?).map(Arc::new)).clone()
    }
}

/// An ELF file. Its addresses are those that a debugger knows.
pub(super) struct Object {
    /// Each segment's bytes in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    /// The functions, in the order of their addresses.
    symbols: Vec<(Range<u64>, Box<str>)>,
    pub(super) unwinding: ExplicitModuleSectionInfo<Arc<[u8]>>,
}

impl Object {
    fn read(bytes: &[u8]) -> Option<Self> {
        let file = object::File::parse(bytes).ok()?;
        let span = |start: u64, len: u64| start..start.saturating_add(len);
        let place = |name| file.section_by_name(name).map(|section| span(section.address(), section.size()));
        let contents = |name| file.section_by_name(name)?.data().ok().map(Arc::from);
        let functions =
            file.symbols().chain(file.dynamic_symbols()).filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
        let mut symbols: Vec<_> =
            functions.filter_map(|it| Some((span(it.address(), it.size()), it.name().ok()?.into()))).collect();
        symbols.sort_by_key(|(span, _)| span.start);
        Some(Self {
            segments: file.segments().map(|it| (span(it.file_range().0, it.file_range().1), it.address())).collect(),
            symbols,
            unwinding: ExplicitModuleSectionInfo {
                text_svma: place(".text"),
                got_svma: place(".got"),
                eh_frame_svma: place(".eh_frame"),
                eh_frame: contents(".eh_frame"),
                eh_frame_hdr_svma: place(".eh_frame_hdr"),
                eh_frame_hdr: contents(".eh_frame_hdr"),
                ..ExplicitModuleSectionInfo::default()
            },
        })
    }

    /// The address of the byte at an `offset` in the file.
    pub(super) fn address_of(&self, offset: u64) -> Option<u64> {
        let (bytes, address) = self.segments.iter().find(|(bytes, _)| bytes.contains(&offset))?;
        Some(address.wrapping_add(offset - bytes.start))
    }

    pub(super) fn function_at(&self, address: u64) -> Option<&str> {
        let (span, name) = self.symbols[..self.symbols.partition_point(|(span, _)| span.start <= address)].last()?;
        span.contains(&address).then_some(name)
    }
}
