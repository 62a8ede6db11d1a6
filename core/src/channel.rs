//! The numbering of a process's [channels](crate::runtime), each of which has an engine and a lock of its own.

/// One of a process's channels. It talks only to the channel with the same number in other processes.
#[derive(Clone, Copy)]
pub(crate) struct Channel {
    number: u8,
    count: u8,
}

impl Channel {
    /// The most that `FERRULE_CHANNELS` allows.
    pub(crate) const MOST: usize = 16;

    /// The first of so many.
    pub(crate) fn first_of(count: usize) -> Self {
        assert!((1..=Self::MOST).contains(&count));
        Self { number: 0, count: count as u8 }
    }

    /// The channels after this one.
    pub(crate) fn later(self) -> impl Iterator<Item = Self> {
        (self.number + 1..self.count).map(move |number| Self { number, ..self })
    }

    #[inline(always)]
    pub(crate) fn number(self) -> usize {
        usize::from(self.number) % Self::MOST
    }

    /// How many the process has.
    #[inline(always)]
    pub(crate) fn count(self) -> usize {
        self.count.into()
    }

    /// Into how many equal parts the ids of requests and contexts are divided, so that no two channels share one.
    #[inline(always)]
    pub(crate) fn parts(self) -> u32 {
        u32::from(self.count).next_power_of_two()
    }
}
