# shellcheck shell=bash
# What the package builders share. Source this file with their arguments: STAGE VERSION DIRECTORY.

usage="usage: ${0##*/} STAGE VERSION DIRECTORY"
stage=$(realpath "${1:?$usage}")
# shellcheck disable=SC2034 # For the builders.
version=${2:?$usage}
out=$(realpath -m "${3:?$usage}")
root=$(realpath "$(dirname "$0")/..")
summary='MPI 5.0 library that runs programs built for MPICH or Open MPI unchanged'
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
shopt -s nullglob
umask 022
mkdir -p "$out"
export summary

# copy_installation PREFIX: the stage without its debugging information, with the licences and the manual.
copy_installation() {
    mkdir -p "$1/share/doc/ferrule"
    cp -RP "$stage/." "$1"
    cp -R "$root"/{LICENSE-*,*.md,docs} "$1/share/doc/ferrule"
    find "$1"/{lib,bin/mpiexec,bin/ferrule} -type f ! -name '*.pc' -exec strip --strip-debug {} +
}

# carry_hwloc PREFIX: adds hwloc and what that needs, where only Ferrule's own commands look.
carry_hwloc() {
    local private=$1/lib/ferrule-private library package
    mkdir "$private"
    for library in $(ldd "$1/bin/mpiexec" | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|gcc_s|dl|rt|pthread)\.so/ { print $3 }'); do
        cp -L "$library" "$private"
        package=$(dpkg -S "*/${library##*/}" | cut -d: -f1 | head -n 1)
        cp "/usr/share/doc/$package/copyright" "$1/share/doc/ferrule/$package.copyright"
    done
    # An RPATH, unlike a RUNPATH, also serves the libraries that hwloc itself needs.
    # shellcheck disable=SC2016
    patchelf --force-rpath --set-rpath '$ORIGIN/../lib/ferrule-private' "$1"/bin/{mpiexec,ferrule}
}
