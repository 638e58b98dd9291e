# Sets $mirror to DEBIAN_MIRROR, or else to apt's own. The scripts beside this one source it.
# shellcheck shell=bash disable=SC2016  # apt expands it
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | sed -n '\|/debian/$|p' | sort -u | sed -n 1p)}
[ -n "$mirror" ] || { echo "$0: apt knows no Debian mirror: set DEBIAN_MIRROR" >&2; exit 1; }
