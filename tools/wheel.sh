# shellcheck shell=bash
# Builds the manylinux wheel: one for Python 3.12 and later, with its libraries and their licences.

# shellcheck source=tools/wheel_libraries.sh
source tools/wheel_libraries.sh

# The oldest Python that the wheel serves, with the tools that build it.
wheel_python=$cache/wheel/python

# Every library that auditwheel may copy into the wheel, and the package that has its licence.
declare -A bundled_libraries=(
  [libavcodec]=ffmpeg [libavformat]=ffmpeg [libavutil]=ffmpeg [libswresample]=ffmpeg
  [libcurl]=curl [libmicrohttpd]=libmicrohttpd [libtiff]=tiff
  [libcrypto]=libssl-dev [libssl]=libssl-dev [libfmt]=libfmt-dev [libjpeg]=libjpeg-dev
  [libLerc]=liblerc-dev [liblzma]=liblzma-dev [libpcre2]=libpcre2-dev [libpng16]=libpng-dev
  [libutf8proc]=libutf8proc-dev [libwebp]=libwebp-dev [libzstd]=libzstd-dev
)
header_only_packages=(libcli11-dev libprotozero-dev nlohmann-json3-dev)

need_wheel_tools() {
  is_debian || die "the wheel is built on Debian, from its source packages"
  has micromamba || die "the wheel needs micromamba, for Python 3.12 and wgpu-native's licences"
  need_build_packages
  need_webgpu
  need_conda_packages "$wheel_python" python=3.12 pip
  # pip's own environment for the build has a new path each time, which would defeat ccache.
  local requirements
  mapfile -t requirements < <("$wheel_python/bin/python" -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")')
  venv=$wheel_python need_python_packages --constraint tools/requirements.txt "${requirements[@]}" \
    abi3audit==0.0.26 auditwheel==6.8.2 patchelf==0.19.3.0 wheel
}

# Takes a package, and the folder of licences. Debian's files refer to the common ones by path.
copy_licences_of() {
  if [[ -d $minimal/licences/$1 ]]; then
    cp -r "$minimal/licences/$1" "$2"
    return
  fi
  local copyright=/usr/share/doc/$1/copyright common
  install -D --mode 644 "$copyright" "$2/${1%-dev}/copyright"
  for common in /usr/share/common-licenses/*; do
    if grep -q -E "$common([^-.[:alnum:]]|\.?$|\. )" "$copyright"; then cp "$common" "$2/${1%-dev}"; fi
  done
}

# Takes the folder of an unpacked wheel.
add_licences() {
  local folder library name package
  folder=$(echo "$1"/*.dist-info)/licenses/bundled
  mkdir "$folder" "$folder"/{highway,nanobind,wgpu-native}
  for library in "$1"/tenslet.libs/*; do
    name=$(basename "$library")
    package=${bundled_libraries[${name%%-*}]:-}
    [[ -n $package ]] || die "the wheel would hold $name: check its licence, and list it in tools/wheel.sh"
    copy_licences_of "$package" "$folder"
  done
  for package in "${header_only_packages[@]}"; do copy_licences_of "$package" "$folder"; done

  cp build-wheel/highway-*/LICENSE* "$folder/highway"
  local packages=$wheel_python/lib/python3.12/site-packages
  cp "$packages"/nanobind-*.dist-info/licenses/LICENSE "$folder/nanobind"
  sed '/\*\//q' "$packages/nanobind/ext/robin_map/include/tsl/robin_map.h" >"$folder/nanobind/robin-map"
  # They include those of every Rust crate in it.
  package=$(grep -h -o -P '"extracted_package_dir": "\K[^"]+' .webgpu/wgpu/conda-meta/wgpu-native-*)
  cp "$package"/info/licenses/* "$folder/wgpu-native"

  cp tools/wheel_notice.txt "$folder/README"
  basename --suffix .dsc "$minimal_sources"/*.dsc | sed 's/_/ /; s/^/  /' >>"$folder/README"
}

# Into dist/, beside the sources that whoever publishes the wheel must offer under the LGPL.
wheel() {
  stage "The wheel's tools and libraries"
  need_wheel_tools
  need_minimal_libraries

  stage "Building the wheel"
  local PATH=$wheel_python/bin:$PATH stages=build-wheel/stages options
  mapfile -t options < <(compiler_options)
  options+=("${webgpu_options[@]:?}" -DCMAKE_PREFIX_PATH="$minimal")
  rm -rf $stages
  # ccache's keys hold the compiler's name, and Python would choose g++ where CMake chooses c++.
  CXX=${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=${cores:?} python -m pip wheel --no-deps \
    --no-build-isolation --wheel-dir $stages/built -Cbuild-dir=build-wheel \
    "${options[@]/#-D/-Ccmake.define.}" . >&2

  stage "Bundling its libraries"
  LD_LIBRARY_PATH=$minimal/lib auditwheel repair --wheel-dir $stages/repaired $stages/built/*.whl
  python -m wheel unpack --dest $stages/unpacked $stages/repaired/*.whl >&2
  add_licences $stages/unpacked/*
  rm -rf dist/tenslet-*-abi3-manylinux*.whl dist/sources
  mkdir -p dist/sources
  cp "$minimal_sources"/{ffmpeg,libmicrohttpd}_* tools/wheel_libraries.sh dist/sources
  python -m wheel pack --dest-dir dist $stages/unpacked/* >&2
  abi3audit --strict dist/tenslet-*-abi3-manylinux*.whl
  du --human-readable dist/tenslet-*-abi3-manylinux*.whl
}
