//! Drops the kernel's broadcasts whose results are unused, which neither LLVM nor ptxas may.
//!
//! A shuffle that LLVM could drop is one that it could also move under a branch that only some lanes
//! take. So each has side effects, and those that only show ptxas a uniform value carry a mark.

use std::collections::HashMap;

const MARK: &str = "// evt-if-used";

/// `ptx`, as rustc wrote it, less each marked instruction whose first operand nothing else names.
pub(crate) fn drop_unused(ptx: &str) -> String {
    let mut kept = String::with_capacity(ptx.len());
    // Each function numbers its registers anew.
    for function in ptx.split_inclusive("\n}\n") {
        let marked = function.lines().filter_map(marked_result);
        let mut mentions: HashMap<_, _> = marked.map(|register| (register, 0)).collect();
        for register in registers(function) {
            mentions.entry(register).and_modify(|count| *count += 1);
        }
        let is_used = |line: &&str| marked_result(line).is_none_or(|result| mentions[result] > 1);
        kept.extend(function.split_inclusive('\n').filter(is_used));
    }
    kept
}

fn marked_result(line: &str) -> Option<&str> {
    registers(line.trim_end().strip_suffix(MARK)?).next()
}

fn registers(text: &str) -> impl Iterator<Item = &str> {
    text.split('%').skip(1).filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric()).next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_marked_result_that_its_function_never_reads_is_dropped() {
        let unused = "\tshfl %r1, %r9; // evt-if-used\n";
        let rest = "\tshfl %r2, %r9;\n\tshfl %r3, %r9; // evt-if-used\n\tst [%r10], %r3;\n}\n\
                    \tst [%r1], 0;\n}\n";
        assert_eq!(drop_unused(&format!("{unused}{rest}")), rest);
    }
}
