# shellcheck shell=bash
# The cache of software written elsewhere, which all checkouts share. Source this file.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/ferrule
mkdir -p "$cache"

# once DIRECTORY COMMAND...: runs COMMAND in a new DIRECTORY, unless an earlier run has succeeded there.
once() {
    local directory=$1
    shift
    (
        set -e
        flock 9
        [[ -e $directory/.complete ]] && exit
        echo "Fetching $directory" >&2
        rm -rf "$directory"
        mkdir "$directory"
        cd "$directory"
        "$@" >&2 9>&-
        touch .complete
    ) 9>"$directory.lock"
}

# unpack PACKAGE...: unpacks Debian packages here. Installing them would change the machine's default MPI.
unpack() {
    apt-get -qq -o APT::Sandbox::User=root download "$@"
    for package in *.deb; do
        dpkg -x "$package" .
        rm "$package"
    done
}

# unpack_with_needs PACKAGE...: the same, with the packages that they need and this machine lacks.
unpack_with_needs() {
    local needs
    mapfile -t needs < <(apt-get --simulate --no-install-recommends install "$@" | awk '$1 == "Inst" { print $2 }')
    unpack "$@" "${needs[@]}"
}

# need_conda NAME PACKAGE...: makes $cache/NAME/env, an environment with packages from conda-forge.
need_conda() {
    if [[ ! -e $cache/$1/.complete ]] && ! command -v micromamba >/dev/null; then
        echo "This needs micromamba, to download ${*:2} from conda-forge." >&2
        return 1
    fi
    once "$cache/$1" micromamba create --quiet --yes --prefix "$cache/$1/env" --channel conda-forge "${@:2}"
}
