#!/bin/sh
# rustc, with whatever a test asks for by these variables.
if [ -n "${TEST_OTHER_COMPILER-}" ]; then
    [ "$1" != -vV ] || { rustc -vV | sed 's/^commit-date: .*/commit-date: 2000-01-01/'; exit; }
    set -- "$@" --cfg=other_compiler
fi
[ -n "${EVT_ENTRY-}" ] || exec rustc "$@"

# Another build's Cargo may replace these files at any time.
case "$*" in */libraries/target/*) echo "a kernel links Cargo's own files" >&2; exit 1 ;; esac
# Someone saves a file just as its kernel starts to compile.
[ ! -e "${TEST_SAVED_FILE-}.new" ] || mv "$TEST_SAVED_FILE.new" "$TEST_SAVED_FILE"
[ -n "${TEST_RUNS_ALONE-}" ] || exec rustc "$@"
mkdir "$TEST_RUNS_ALONE" && rustc "$@" && rmdir "$TEST_RUNS_ALONE"
