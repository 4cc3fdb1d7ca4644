#!/usr/bin/env bash
# Takes a command line of GCC's, and runs it with precompiled.hpp precompiled. That saves a third of
# a typical source's time. ccache calls it on a miss, so the cache's keys and compile_commands.json
# know nothing of it, as they would if CMake precompiled the header for each of the targets.
set -euo pipefail

[[ " $* " == *" -std=c++"* && -f build.ninja ]] || exec "$@"

# GCC uses a precompiled header only under the flags that made it.
flags=()
for word; do
  case $word in -O* | -f* | -g* | -std=* | -pthread | -D_[A-Z]* | -DGTEST*) flags+=("$word") ;; esac
done
source=$(dirname "$0")/precompiled.hpp
header=precompiled/$(cat "$source" - <<<"$1 ${flags[*]}" | cksum | cut -d' ' -f1).hpp

mkdir -p precompiled
{
  flock 9
  if [[ ! -f $header.gch ]]; then
    cp "$source" "$header"
    "$1" "${flags[@]}" "$header" -o "$header.partial"
    mv "$header.partial" "$header.gch"
  fi
} 9>"$header.lock"
exec "$@" -include "$header"
