//! Why a call failed, on its way to an error handler.

use std::cell::Cell;

use ferrule_core::{Class, Error, ensure};

use crate::code;
use crate::handle::{Held, Kind};
use crate::handler::{Errhandler, Site, Target};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// One pointer wide, so that success costs a single register.
pub(crate) struct Failure(Box<Details>);

struct Details {
    cause: Cause,
    /// The object whose handler hears of it, where the call's arguments do not show that.
    site: Option<Site>,
    /// The handler of an object that the call has freed all the same.
    heir: Option<Target>,
    /// For `MPI_ERR_IN_STATUS`, the code in the first status that has one. The program's handler is given that.
    culprit: Option<i32>,
}

pub(crate) enum Cause {
    Error(Error),
    /// An error code that is returned as it is: a callback's, or one of the tool interface.
    Code(i32),
}

thread_local! {
    /// The code behind the error that is on its way through the core.
    static CARRIED: Cell<Option<i32>> = const { Cell::new(None) };
}

impl Failure {
    fn of(cause: Cause) -> Self {
        Self(Box::new(Details { cause, site: None, heir: None, culprit: None }))
    }

    #[cold]
    pub(crate) fn code(code: i32) -> Self {
        Self::of(Cause::Code(code))
    }

    /// Fails with what a callback returned, unless that is `MPI_SUCCESS`.
    pub(crate) fn check(code: i32) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(Self::code(code)) }
    }

    /// The same failure, for the handler of `site`.
    pub(crate) fn on(mut self, site: Option<Site>) -> Self {
        self.0.site = site;
        self
    }

    /// The same failure, for the `handler` of a `T` that has been freed. That is given the null handle.
    pub(crate) fn on_freed<T: Kind>(mut self, handler: Option<Held<Errhandler>>) -> Self {
        self.0.heir = handler.map(|handler| (handler, T::NULL.into()));
        self
    }

    pub(crate) fn because_of(mut self, code: i32) -> Self {
        self.0.culprit = Some(code);
        self
    }

    pub(crate) fn culprit(&self) -> Option<i32> {
        self.0.culprit
    }

    /// An error that carries what a callback returned through the core, unless that is `MPI_SUCCESS`.
    pub(crate) fn for_core(code: i32) -> Result<(), Error> {
        CARRIED.set(Some(code).filter(|&code| code != 0).or(CARRIED.get()));
        ensure!(code == 0, Other, "a callback returned error code {code}");
        Ok(())
    }

    /// The error code that stands for it, as a failure of `call`.
    pub(crate) fn to_code(&self, call: &str) -> i32 {
        match self.cause() {
            Cause::Code(code) => *code,
            Cause::Error(error) => code::record(call, error),
        }
    }

    /// Whether it is about a request's handle, and not about its operation.
    pub(crate) fn is_bad_request(&self) -> bool {
        self.has_class(Class::Request)
    }

    pub(crate) fn has_class(&self, class: Class) -> bool {
        matches!(self.cause(), Cause::Error(error) if error.class() == class)
    }

    pub(crate) fn cause(&self) -> &Cause {
        &self.0.cause
    }

    pub(crate) fn site(&self) -> Option<Site> {
        self.0.site
    }

    pub(crate) fn heir(&self) -> Option<Target> {
        self.0.heir.clone()
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        Self::of(CARRIED.take().map_or(Cause::Error(error), Cause::Code))
    }
}
