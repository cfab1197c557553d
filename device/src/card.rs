//! Kinds of GPU, for planning as if on another.

use crate::Error;
use evt_core::__private::Target;
use std::fmt;
use std::str::FromStr;

/// A kind of GPU to stand in for; see [`Options::card`](crate::Options::card).
///
/// Its name, which [`parse`](str::parse) and the variable `EVT_CARD` take, is its architecture and then any
/// other number of multiprocessors.
///
/// ```
/// # use evt_device::Card;
/// assert_eq!("sm_89:58".parse::<Card>().unwrap(), Card::SM_89.sms(58));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Card {
    /// Ten times the major number, and the minor.
    pub(crate) capability: u32,
    pub(crate) sms: u32,
    /// The most that a block may have. A multiprocessor has 1 KiB more for each block.
    pub(crate) shared_bytes: u32,
}

const KNOWN: [Card; 6] =
    [Card::SM_80, Card::SM_86, Card::SM_89, Card::SM_90, Card::SM_100, Card::SM_120];

impl Card {
    /// An A100: 108 multiprocessors, and 163 KiB of shared memory for a block.
    pub const SM_80: Self = Self::new(80, 108, 163);
    /// An RTX 3090: 82, and 99 KiB.
    pub const SM_86: Self = Self::new(86, 82, 99);
    /// An RTX 4090: 128, and 99 KiB.
    pub const SM_89: Self = Self::new(89, 128, 99);
    /// An H100 without its own instructions: 132, and 227 KiB.
    pub const SM_90: Self = Self::new(90, 132, 227);
    /// A B200: 148, and 227 KiB.
    pub const SM_100: Self = Self::new(100, 148, 227);
    /// An RTX 5090: 170, and 99 KiB.
    pub const SM_120: Self = Self::new(120, 170, 99);

    const fn new(capability: u32, sms: u32, shared_kib: u32) -> Self {
        Self { capability, sms, shared_bytes: shared_kib << 10 }
    }

    /// The same with this many multiprocessors.
    pub const fn sms(self, sms: u32) -> Self {
        Self { sms, ..self }
    }

    /// The one that `EVT_CARD` names, if it is set.
    pub(crate) fn of_environment() -> Result<Option<Self>, Error> {
        let name = std::env::var_os("EVT_CARD").filter(|name| !name.is_empty());
        name.map(|name| Self::named("EVT_CARD", &name.to_string_lossy())).transpose()
    }

    fn named(operand: &'static str, name: &str) -> Result<Self, Error> {
        let (architecture, sms) = name.split_once(':').map_or((name, None), |x| (x.0, Some(x.1)));
        let card = KNOWN.into_iter().find(|card| architecture == format!("sm_{}", card.capability));
        let sms = |card: &Self| sms.map_or(Some(card.sms), |x| x.parse().ok().filter(|&x| x > 0));
        card.and_then(|card| Some(card.sms(sms(&card)?))).ok_or_else(|| {
            let expected = "sm_80, sm_86, sm_89, sm_90, sm_100 or sm_120, and perhaps a number of \
                            multiprocessors, as in sm_89:58";
            Error::argument(operand, expected, format_args!("`{name}`"))
        })
    }

    /// The latest that it runs, Hopper's own aside.
    pub(crate) const fn target(&self) -> Target {
        match self.capability {
            ..89 => Target::Sm80,
            89 => Target::Sm89,
            _ => Target::Sm90,
        }
    }
}

impl fmt::Display for Card {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "sm_{}:{}", self.capability, self.sms)
    }
}

impl FromStr for Card {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::named("card", name)
    }
}
