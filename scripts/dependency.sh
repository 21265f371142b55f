#!/usr/bin/env bash
# dependency.sh NAME [FOLDER]: makes sure that .deps/ holds the source archive of abseil, json
# or googletest, and unpacks it as FOLDER if that is given.

set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

name=${1:?usage: dependency.sh NAME [FOLDER]}
folder=${2:-}

# `version` is the release to take from upstream, and `least` is Ubuntu 22.04's.
case $name in
  abseil)
    version=20220623.1 least=20210324 package=abseil keep=('*')
    url=https://github.com/abseil/abseil-cpp/archive/refs/tags/$version.tar.gz
    checksum=91ac87d30cc6d79f9ab974c51874a704de9c2647c40f6932597329a282217ba8
    ;;
  json)
    version=3.11.2 least=3.10 package=nlohmann-json3 keep=('*/single_include' '*/LICENSE.MIT')
    url=https://github.com/nlohmann/json/archive/refs/tags/v$version.tar.gz
    checksum=d69f9deb6a75e2580465c6c4c5111b89c4dc2fa94e3a85fcd2ffcd9a143d9273
    ;;
  googletest)
    version=1.12.1 least=1.11 package=googletest keep=('*')
    url=https://github.com/google/googletest/archive/refs/tags/release-$version.tar.gz
    checksum=81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2
    ;;
  *) die "no dependency is called '$name'" ;;
esac

# Each of these leaves the file `download` in the current folder, or fails.
from_upstream() {
  local found
  curl --fail --silent --show-error --location --connect-timeout 10 --max-time 90 \
    --output download "$url" || return
  found=$(sha256sum download | cut -d' ' -f1)
  [[ $found == "$checksum" ]] && return
  say "the download is not $name $version: its SHA-256 is $found"
  return 1
}

# Takes whichever release the distribution has, and sets `version` to it. apt checks it against the
# distribution's signature. A private apt state needs no root.
from_apt() {
  local list main parts apt=(timeout --foreground 90 apt-get -qq -o "Dir::State::Lists=$PWD/lists"
    -o "Dir::Cache=$PWD/cache" -o "Dir::Etc::SourceParts=$PWD/sources"
    -o Dir::Etc::SourceList=/dev/null -o "APT::Sandbox::User=$(id -un)"
    -o Acquire::http::Timeout=15 -o Acquire::Retries=1)
  mkdir -p lists/partial cache sources
  eval "$(apt-config shell main Dir::Etc::SourceList/f parts Dir::Etc::SourceParts/d)"
  for list in "${main:-}" "${parts:-}"{debian,ubuntu}.sources; do
    [[ -f $list ]] || continue
    sed -E '/^deb-src /d; s/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$list" \
      >"sources/${list##*/}"
  done
  "${apt[@]}" update || true # One suite that answers is enough.
  "${apt[@]}" source --download-only "$package" >/dev/null || return
  local release=("$package"_*.orig.tar.?z)
  version=${release[0]##*[_~]}
  version=${version%.orig.tar.*}
  is_at_least "$version" "$least" && mv "${release[0]}" download && return
  say "the distribution has $name $version, and $least is needed"
  return 1
}

fetch() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  say "fetching $name"
  wanted=$ROOT/.deps/$name-$version.tar.gz
  from_upstream || from_apt || die "cannot fetch $name: install it, or save $url as $wanted"
  mkdir -p kept "$ROOT/.deps"
  tar -xf download -C kept --no-same-owner --wildcards "${keep[@]}"
  (cd kept && tar -czf ../kept.tar.gz -- *)
  copy_atomically kept.tar.gz "$ROOT/.deps/$name-$version.tar.gz"
)

newest_archive() { printf '%s\n' "$ROOT/.deps/$name"-*.tar.gz | sort --version-sort | sed -n '$p'; }

[[ -f $(newest_archive) ]] || fetch
archive=$(newest_archive)
if [[ -n $folder && ! -d $folder ]]; then
  rm -rf "$folder.partial"
  mkdir -p "$folder.partial"
  tar -xzf "$archive" -C "$folder.partial" --no-same-owner --strip-components=1 ||
    die "$archive is damaged: delete it, and it will be fetched again"
  mv -T "$folder.partial" "$folder"
fi
