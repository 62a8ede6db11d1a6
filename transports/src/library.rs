//! C libraries that are loaded at run time.

/// Declares a table of a library's functions, with a `load` that fills it. The library is never unloaded.
macro_rules! functions {
    ($table:ident $file:literal; $($name:ident($($parameter:ty),*) $(-> $result:ty)?;)+) => {
        pub(super) struct $table {
            $(pub(super) $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)+
        }

        impl $table {
            fn load() -> Result<Self, String> {
                let failed = |error: libloading::Error| format!("cannot load {error}");
                // SAFETY: the library's initialisers may run at any time, and the signatures are its header's.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new($file).map_err(failed)?);
                    Ok(Self { $($name: *library.get(concat!(stringify!($name), "\0").as_bytes()).map_err(failed)?,)+ })
                }
            }
        }
    };
}
pub(crate) use functions;
