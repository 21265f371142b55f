#!/usr/bin/env bash
# dependency.sh NAME [FOLDER]: makes sure that .deps/ holds the source archive of abseil, json,
# simdjson or googletest, and unpacks it as FOLDER if that is given.

set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

name=${1:?usage: dependency.sh NAME [FOLDER]}
folder=${2:-}

# Debian's source package holds the same release, though not always in the same bytes.
case $name in
  abseil)
    version=20220623.1 debian=abseil keep=('*')
    url=https://github.com/abseil/abseil-cpp/archive/refs/tags/$version.tar.gz
    checksums=(91ac87d30cc6d79f9ab974c51874a704de9c2647c40f6932597329a282217ba8
      abfe2897f3a30edaa74bc34365afe3c2a3cd012091a97dc7e008f7016adcd5fe)
    ;;
  json)
    version=3.11.2 debian=nlohmann-json3 keep=('*/single_include' '*/LICENSE.MIT')
    url=https://github.com/nlohmann/json/archive/refs/tags/v$version.tar.gz
    checksums=(d69f9deb6a75e2580465c6c4c5111b89c4dc2fa94e3a85fcd2ffcd9a143d9273)
    ;;
  simdjson)
    version=3.0.1 debian=simdjson keep=('*/singleheader/simdjson.*' '*/LICENSE')
    url=https://github.com/simdjson/simdjson/archive/refs/tags/v$version.tar.gz
    checksums=(156b1bc5eb0561b2bd166b46d191fd3d95a3e709cc63761477d3b7aec2b6e9ed)
    ;;
  googletest)
    version=1.12.1 debian=googletest keep=('*')
    url=https://github.com/google/googletest/archive/refs/tags/release-$version.tar.gz
    checksums=(81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2)
    ;;
  *) die "no dependency is called '$name'" ;;
esac
archive=$ROOT/.deps/$name-$version.tar.gz

# Each of these leaves download.tar.gz in the current folder, or fails.
from_upstream() {
  curl --fail --silent --show-error --location --connect-timeout 10 --max-time 90 \
    --output download.tar.gz "$url"
}

# Asks the distribution's own mirrors, with a private apt state, so that it needs no root.
from_apt() {
  local list apt=(timeout --foreground 90 apt-get -qq -o "Dir::State::Lists=$PWD/lists"
    -o "Dir::Cache=$PWD/cache" -o "Dir::Etc::SourceParts=$PWD/sources"
    -o Dir::Etc::SourceList=/dev/null -o "APT::Sandbox::User=$(id -un)")
  mkdir -p lists/partial cache sources
  for list in /etc/apt/sources.list /etc/apt/sources.list.d/{debian,ubuntu}.sources; do
    [[ -f $list ]] || continue
    sed -E '/^deb-src /d; s/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$list" \
      >"sources/${list##*/}"
  done
  "${apt[@]}" update && "${apt[@]}" source --download-only "$debian" >/dev/null &&
    mv "${debian}_$version.orig.tar.gz" download.tar.gz
}

is_pinned_release() {
  local checksum
  checksum=$(sha256sum download.tar.gz | cut -d' ' -f1)
  [[ " ${checksums[*]} " == *" $checksum "* ]] && return
  say "the download is not $name $version: its SHA-256 is $checksum"
  return 1
}

fetch() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  say "fetching $name $version"
  { from_upstream && is_pinned_release; } || { from_apt && is_pinned_release; } ||
    die "cannot fetch $name: install it, or save $url as $archive"
  mkdir -p kept "$ROOT/.deps"
  tar -xzf download.tar.gz -C kept --no-same-owner --wildcards "${keep[@]}"
  (cd kept && tar -czf ../kept.tar.gz -- *)
  copy_atomically kept.tar.gz "$archive"
)

[[ -f $archive ]] || fetch
if [[ -n $folder && ! -d $folder ]]; then
  rm -rf "$folder.partial"
  mkdir -p "$folder.partial"
  tar -xzf "$archive" -C "$folder.partial" --no-same-owner --strip-components=1 ||
    die "$archive is damaged: delete it, and it will be fetched again"
  mv -T "$folder.partial" "$folder"
fi
