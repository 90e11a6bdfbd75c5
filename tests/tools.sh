# shellcheck shell=bash
# Finds or installs the programs that the tests and CI run. Other scripts source it.
# What Debian does not supply goes under target/tools/. Progress goes to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/target/tools

have() {
  command -v "$1" >/dev/null
}

# from_debian PACKAGE...
from_debian() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get)
  have apt-get || return 1
  if [[ $(id -u) != 0 ]]; then
    have sudo || return 1
    apt=(sudo "${apt[@]}")
  fi
  echo "Installing $* with apt-get"
  # One unreachable source fails the update, yet the packages may still install.
  "${apt[@]}" update || true
  "${apt[@]}" install -y --no-install-recommends "$@"
} >&2

# from_conda_forge NAME PACKAGE...: their programs go in $tools/NAME/bin.
from_conda_forge() {
  have micromamba || return 1
  echo "Installing ${*:2} from conda-forge in $tools/$1"
  micromamba create -y -q -p "$tools/$1" --override-channels -c conda-forge "${@:2}"
} >&2

# need PROGRAM DEBIAN_PACKAGE [CONDA_FORGE_PACKAGE]: puts PROGRAM on PATH, or says how to.
need() {
  PATH=$PATH:/usr/sbin:$tools/$1/bin
  have "$1" || from_debian "$2" || true
  have "$1" || { (($# == 3)) && from_conda_forge "$1" "$3"; } || true
  have "$1" && return
  echo "This needs $1 on PATH. Debian has it in the package $2${3:+, and conda-forge in $3}." >&2
  return 1
}

# Puts the programs that tests/interop/requirements.txt pins on PATH.
need_python_packages() {
  local pins=$root/tests/interop/requirements.txt prefix=$tools/python
  if ! cmp -s "$pins" "$prefix/installed"; then
    need python3 python3-venv
    python3 -m venv --clear "$prefix"
    "$prefix/bin/pip" install --quiet --disable-pip-version-check --no-deps -r "$pins"
    cp "$pins" "$prefix/installed"
  fi >&2
  PATH=$prefix/bin:$PATH
}

# Puts the programs that tests/interop/package-lock.json pins on PATH.
need_npm_packages() {
  local pins=$root/tests/interop/package-lock.json prefix=$tools/npm
  need npm npm
  if ! cmp -s "$pins" "$prefix/installed"; then
    mkdir -p "$prefix"
    cp "$pins" "$root/tests/interop/package.json" "$prefix"
    npm ci --prefix "$prefix" --ignore-scripts --no-audit --no-fund
    cp "$pins" "$prefix/installed"
  fi >&2
  PATH=$prefix/node_modules/.bin:$PATH
}
