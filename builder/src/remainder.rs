//! Makes `%` of floats exact, as it is on the host.
//!
//! LLVM computes it for the GPU as `x - trunc(x / y) * y`, which is wrong once the quotient is
//! rounded, and has no option for anything else. `core` has no `trunc`, so outside inline assembly
//! each truncation of a float belongs to a remainder. The instruction that takes its result also
//! has `x` and `y`, and is replaced.

use std::borrow::Cow;
use std::collections::HashSet;

use anyhow::{Result, bail};

const TRUNCATIONS: [&str; 2] = ["cvt.rzi.f32.f32", "cvt.rzi.f64.f64"];

/// `ptx`, as rustc wrote it, with a long division in place of each remainder.
pub(crate) fn make_exact(ptx: &str) -> Result<Cow<'_, str>> {
    if !TRUNCATIONS.iter().any(|truncation| ptx.contains(truncation)) {
        return Ok(ptx.into());
    }
    let mut exact = String::with_capacity(ptx.len());
    // The function's registers that hold a truncated quotient, of either sign.
    let (mut quotients, mut in_assembly) = (HashSet::new(), false);
    for line in ptx.lines() {
        let mut words = line.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty());
        let (opcode, operands) = (words.next().unwrap_or_default(), words.collect::<Vec<_>>());
        let is_quotient = |operand: &&str| quotients.contains(*operand);
        let (operation, ty) = opcode.rsplit_once('.').unwrap_or_default();
        let mut replacement = None;
        match (operation, &operands[..]) {
            (_, [edge, "inline", "asm"]) => in_assembly = *edge == "begin",
            _ if in_assembly => {}
            _ if line == "}" => quotients.clear(),
            (_, [to, _]) if TRUNCATIONS.contains(&opcode) => drop(quotients.insert(*to)),
            (_, all) if !all.iter().any(is_quotient) => {}
            ("neg", [to, _]) => drop(quotients.insert(*to)),
            ("fma.rn", [to, quotient, y, x] | [to, y, quotient, x]) if is_quotient(quotient) => {
                replacement = Some(long_division(ty, to, x, y));
            }
            ("add.rn" | "sub.rn", [to, x, quotient] | [to, quotient, x])
                if is_quotient(quotient) =>
            {
                replacement = Some(long_division(ty, to, x, "1.0"));
            }
            _ => bail!("cannot make `%` of floats exact on the GPU: LLVM wrote `{}`", line.trim()),
        }
        exact.extend([replacement.as_deref().unwrap_or(line), "\n"]);
    }
    Ok(exact.into())
}

/// Doubles `|y|` while it fits in `|x|`, and then subtracts it wherever it fits as it is halved
/// again. Each step is exact, as the two numbers are within a factor of 2.
fn long_division(ty: &str, to: &str, x: &str, y: &str) -> String {
    format!(
        "\t{{
        .reg .{ty} dividend, rest, divisor, step, twice;
        .reg .pred goes, fits;
        mov.{ty} dividend, {x};
        mov.{ty} divisor, {y};
        abs.{ty} rest, dividend;
        abs.{ty} divisor, divisor;
        testp.finite.{ty} goes, rest;
        setp.gt.and.{ty} goes, divisor, 0.0, goes;
        @!goes mov.{ty} rest, {nan};
        mov.{ty} twice, divisor;
        doubling:
        mov.{ty} step, twice;
        add.rn.{ty} twice, step, step;
        setp.le.{ty} fits, twice, rest;
        @fits bra doubling;
        halving:
        setp.ge.{ty} fits, rest, step;
        @fits sub.rn.{ty} rest, rest, step;
        mul.rn.{ty} step, step, 0.5;
        setp.ge.{ty} goes, rest, divisor;
        @goes bra halving;
        copysign.{ty} {to}, dividend, rest;
        }}",
        nan = if ty == "f32" { "0f7FC00000" } else { "0d7FF8000000000000" },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_remainder_is_replaced() {
        let truncation = "\tcvt.rzi.f32.f32 \t%r4, %r3;\n";
        let forms = [
            ("\tneg.f32 \t%r5, %r4;\n", "\tfma.rn.f32 \t%r6, %r5, %r2, %r1;\n", "%r2"),
            ("", "\tfma.rn.f32 \t%r6, %r4, 0fC0400000, %r1;\n", "0fC0400000"),
            ("", "\tsub.rn.f32 \t%r6, %r1, %r4;\n", "1.0"),
        ];
        for (kept, last, y) in forms {
            let exact = format!("{truncation}{kept}{}\n", long_division("f32", "%r6", "%r1", y));
            assert_eq!(make_exact(&format!("{truncation}{kept}{last}")).unwrap(), exact);
        }
        assert!(make_exact(&format!("{truncation}\tmul.rn.f32 \t%r6, %r4, %r2;\n")).is_err());
    }

    #[test]
    fn a_truncation_in_assembly_is_no_remainder() {
        let ptx = "\t// begin inline asm\n\tcvt.rzi.f32.f32 %r4, %r1;\n\t// end inline asm\n\
                   \tsub.rn.f32 \t%r6, %r1, %r4;\n";
        assert_eq!(make_exact(ptx).unwrap(), ptx);
    }
}
