# shellcheck shell=bash
# Counts the checks of a test script. Source this file; `scratch` is then a directory that is removed at the end.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
passed=0 failed=0

# check NAME COMMAND...: runs COMMAND in a subshell that stops at its first failure, and shows its output if it fails.
check() {
    local name=$1 status log=$scratch/check-$BASHPID.log
    shift
    # As a condition, the subshell would ignore `set -e`.
    (
        set -eo pipefail
        "$@"
    ) >"$log" 2>&1 </dev/null
    status=$?
    if ((status == 0)); then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAIL $name (status $status)"
        tail -n 12 "$log" | sed 's/^/    /'
    fi
    return "$status"
}

# Prints the counts, and fails unless something ran and all of it passed.
tally() {
    echo "${0##*/}: $passed passed, $failed failed"
    ((passed > 0 && failed == 0))
}
