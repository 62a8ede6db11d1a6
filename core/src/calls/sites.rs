//! Numbers for the places at which the program calls MPI.

use std::panic::Location;
use std::sync::{LazyLock, Mutex};

use ferrule_observe::python::Line;
use ferrule_observe::source::{Frame, Site};
use rustc_hash::FxHashMap;

use super::stack::Shortcut;
use super::{lock, with_writer};

/// Names a [`Site`] within this process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SiteId(pub(super) u32);

/// The sites by number, and the reverse. The first is the unknown one.
struct Sites {
    all: Vec<Site>,
    numbers: FxHashMap<Site, SiteId>,
}

static SITES: LazyLock<Mutex<Sites>> =
    LazyLock::new(|| Mutex::new(Sites { all: vec![Site::default()], numbers: FxHashMap::default() }));

impl SiteId {
    #[cold]
    pub(crate) fn of(site: Site) -> Self {
        let Sites { all, numbers } = &mut *lock(&SITES);
        *numbers.entry(site).or_insert_with_key(|site| {
            all.push(site.clone());
            let number = all.len() as u32 - 1;
            with_writer(|writer| writer.define_site(number, site));
            Self(number)
        })
    }

    pub(crate) fn site(self) -> Site {
        lock(&SITES).all[self.0 as usize].clone()
    }
}

/// The site of a Rust program's call.
pub(super) fn in_rust(name: &str, location: Option<&Location<'_>>) -> Site {
    let frame = location.map(|at| Frame::Source { file: at.file().into(), line: at.line(), function: None });
    Site { call: Some(name.into()), frame }
}

/// The sites that one thread has met.
#[derive(Default)]
pub(super) struct Met {
    in_machine_code: Shortcut<SiteId>,
    /// By the addresses of the call's name and of the source, and by the line.
    in_source: FxHashMap<(usize, usize, u32), SiteId>,
}

impl Met {
    /// The site of a call through the C library.
    ///
    /// # Safety
    ///
    /// As for [`Shortcut::find`].
    #[inline(always)]
    pub(super) unsafe fn in_c(&mut self, name: &'static str, anchor: usize) -> SiteId {
        let number = |frame| SiteId::of(Site { call: Some(name.into()), frame });
        match Line::current() {
            Some(line) => {
                let key = (name.as_ptr().addr(), line.key().0, line.key().1);
                *self.in_source.entry(key).or_insert_with(|| number(Some(line.keep())))
            }
            // SAFETY: the caller answers for the anchor.
            None => unsafe { self.in_machine_code.find(name, anchor, number) },
        }
    }

    #[inline(always)]
    pub(super) fn in_rust(&mut self, name: &'static str, location: Option<&'static Location<'static>>) -> SiteId {
        let key = (name.as_ptr().addr(), location.map_or(0, |location| std::ptr::from_ref(location).addr()), 0);
        *self.in_source.entry(key).or_insert_with(|| SiteId::of(in_rust(name, location)))
    }
}
