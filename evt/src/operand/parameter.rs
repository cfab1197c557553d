//! Plain host values as operands.

use super::signature::{
    Bindings, FieldType, Kind, MAX_FIELDS, Operand, OperandType, ParameterType,
};
use crate::element::Value;
use crate::fold::Sum;
use crate::node::Full;

/// A small host value that an epilogue function receives as itself, such as an activation with
/// its slope. A CUDA graph keeps the value that it was captured with.
///
/// `f32`, `i32`, `u32` and `bool` are parameters, and [`derive(Parameter)`](macro@crate::Parameter)
/// makes one of a struct of up to 14 of those. It cannot be implemented by hand.
pub trait Parameter: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    const NAME: &'static str;
    #[doc(hidden)]
    const FIELDS: &'static [(&'static str, FieldType)];

    #[doc(hidden)]
    fn to_words(self) -> [u32; MAX_FIELDS];
    #[doc(hidden)]
    fn from_words(words: [u32; MAX_FIELDS]) -> Self;

    /// Refuses a bad value before the launch, saying what was expected.
    fn check(&self) -> Result<(), &'static str> {
        Ok(())
    }
}

macro_rules! primitives {
    ($($name:ident $field:ident)*) => {$(
        impl Parameter for $name {
            const NAME: &'static str = stringify!($name);
            const FIELDS: &'static [(&'static str, FieldType)] = &[("", FieldType::$field)];

            #[inline(always)]
            fn to_words(self) -> [u32; MAX_FIELDS] {
                let mut words = [0; _];
                words[0] = self.to_word();
                words
            }
            #[inline(always)]
            fn from_words(words: [u32; MAX_FIELDS]) -> Self {
                Self::from_word(words[0])
            }
        }
    )*};
}
primitives!(f32 F32 i32 I32 u32 U32 bool Bool);

#[diagnostic::do_not_recommend]
impl<P: Parameter> Operand for P {
    const TYPE: OperandType = OperandType::new::<f32, Full>(Kind::Parameter);
    const PARAMETER: Option<ParameterType> = Some(ParameterType {
        name: P::NAME,
        fields: P::FIELDS,
        check: |words| P::from_words(words).check(),
    });
    type Fold = Sum;

    #[inline(always)]
    fn bind(index: usize, bindings: &impl Bindings) -> Self {
        P::from_words(bindings.words(index))
    }
}
