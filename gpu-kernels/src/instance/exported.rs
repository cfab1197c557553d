//! What a library that is compiled on demand gives the host.
#![cfg(not(target_arch = "nvptx64"))]

use super::{Description, Family, Instance, InstanceVisitor};
use evt_core::__private::Walker;

/// One line, with its tree's walk if `ON_CPU` asked for it.
///
/// It crosses between two builds, whose layouts agree because their compiler and sources are the same.
#[derive(Clone, Copy, Debug)]
pub struct Exported {
    pub description: &'static Description,
    pub cpu: Option<Walker>,
}

impl Exported {
    /// The last line of `F`.
    pub fn of<F: Family, const ON_CPU: bool>() -> Option<Self> {
        struct Last<const ON_CPU: bool>(Option<Exported>);

        impl<const ON_CPU: bool> InstanceVisitor for Last<ON_CPU> {
            fn visit<I: Instance>(&mut self) {
                let cpu = if const { ON_CPU } { Some(Walker::of::<I::Epilogue>()) } else { None };
                self.0 = Some(Exported { description: I::DESCRIPTION, cpu });
            }
        }

        let mut last = Last::<ON_CPU>(None);
        F::for_each_instance(&mut last);
        last.0
    }
}
