//! Assembles one kernel and reads the assembler's verdict.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

/// What a kernel uses, and whatever would make it wrong or slow.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// Registers of each thread at launch.
    pub registers: Option<u32>,
    /// Empty for a sound kernel.
    pub faults: Vec<String>,
}

/// Assembles the module in the file `ptx` for `architecture`, into the file `cubin`.
pub fn assemble(ptxas: &Path, ptx: &Path, architecture: &str, cubin: &Path) -> Result<Report> {
    let output = Command::new(ptxas)
        .args(["--verbose", "--gpu-name", architecture, "--output-file"])
        .args([cubin, ptx])
        .output()
        .with_context(|| format!("cannot run {}", ptxas.display()))?;
    let mut report = read_log(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    if !output.status.success() {
        report.faults.push(format!("ptxas failed ({})", output.status));
    }
    if has_call(&fs_err::read_to_string(ptx)?) {
        report.faults.push("calls a function that was not inlined".into());
    }
    Ok(report)
}

fn read_log(log: &str) -> Report {
    let mut report = Report::default();
    for line in log.lines().map(str::trim) {
        if let Some((_, usage)) = line.split_once(": Used ") {
            report.registers = usage.split(' ').next().and_then(|count| count.parse().ok());
        }
        let is_fault = if line.contains("bytes stack frame") {
            line.split(", ").any(|amount| !amount.starts_with("0 bytes"))
        } else {
            // Serialised wgmma and the like are mere notes, told apart by a code such as (C7510).
            let is_note = line.contains("Potential Performance Loss") || line.contains(": (C");
            is_note || !(line.is_empty() || line.starts_with("ptxas info"))
        };
        if is_fault {
            report.faults.push(line.to_owned());
        }
    }
    report
}

fn has_call(ptx: &str) -> bool {
    ptx.lines()
        .filter_map(|line| line.split_whitespace().find(|word| !word.starts_with('@')))
        .any(|opcode| opcode == "call" || opcode == "call.uni")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "\
ptxas info    : Compiling entry function 'evt_warning__a' for 'sm_90a'
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 168 registers, used 2 barriers
";

    #[test]
    fn a_clean_log_gives_registers_and_no_fault() {
        assert_eq!(read_log(CLEAN), Report { registers: Some(168), faults: Vec::new() });
    }

    #[test]
    fn each_cause_of_slowness_is_a_fault() {
        for line in [
            "80 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads",
            "0 bytes stack frame, 40 bytes spill stores, 40 bytes spill loads",
            "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async is serialized",
            "ptxas info    : (C7517) warpgroup.wait is injected in around line 90 by compiler",
            "ptxas warning : Value of minnctapersm is out of range",
            "ptxas a.ptx, line 57; error   : Unknown symbol 'table'",
        ] {
            assert_eq!(read_log(&format!("{CLEAN}{line}\n")).faults, [line]);
        }
    }

    #[test]
    fn calls_are_found_in_code_but_not_in_comments() {
        assert!(has_call("\tcall.uni (retval0), f, (param0);"));
        assert!(has_call("\t@%p1 call f;"));
        assert!(!has_call("\t// call f\n\tmov.b64 %rd1, recall;"));
    }
}
