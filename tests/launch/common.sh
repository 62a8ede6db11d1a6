# shellcheck shell=bash
# What the launch tests share. Source this file with the test's arguments: PREFIX [CHECK...].

prefix=$(realpath "${1:?usage: ${0##*/} PREFIX [CHECK...]}")
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
# shellcheck source=tests/tally.sh
source "$here/../tally.sh"
PATH=$prefix/bin:$PATH
cd "$scratch" || exit

# Stands in for ssh: every host is this machine.
# shellcheck disable=SC2034 # For the tests.
rsh=$here/local-rsh

# compile NAME: builds NAME.c of this directory into ./NAME.
compile() {
    mpicc -g -Wall -Werror -pthread "$here/$1.c" -o "$scratch/$1" || exit
}

# run STATUS COMMAND...: runs COMMAND, which must exit with STATUS, and keeps all that it prints for `has` and `lacks`.
run() {
    local status=0
    output=$(timeout -k 5 120 "${@:2}" 2>&1) || status=$?
    echo "$output"
    ((status == $1)) || { echo "the status is $status, not $1" && false; }
}

# has PATTERN...: each extended regular expression matches a line of the last output.
has() {
    local pattern
    for pattern; do
        grep -Eq -- "$pattern" <<<"$output" || { echo "nothing matches: $pattern" && return 1; }
    done
}

lacks() {
    ! grep -E -- "$1" <<<"$output"
}

# run_checks PREFIX [CHECK...]: runs those of the functions named check_*, or all. With together=1 they run at once,
# which suits checks that mostly wait.
run_checks() {
    local name names=("${@:2}") jobs=()
    ((${#names[@]})) || mapfile -t names < <(compgen -A function check_ | cut -d_ -f2-)
    for name in "${names[@]}"; do
        if [[ ${together-} ]]; then
            check "$name" "check_$name" &
            jobs+=($!)
        else
            check "$name" "check_$name"
        fi
    done
    for job in "${jobs[@]}"; do
        if wait "$job"; then passed=$((passed + 1)); else failed=$((failed + 1)); fi
    done
    tally
}
