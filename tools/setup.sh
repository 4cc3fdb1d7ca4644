# shellcheck shell=bash
# Installing what ./dev needs. Each function does nothing, quickly, when its part is there already.

venv=${TENSLET_VENV:-$PWD/.venv}

# The tests compile for sm_120, which NVRTC knows from 12.8 on.
oldest_toolkit=12080

say() { printf '\n== %s\n' "$*" >&2; }

die() {
  printf 'dev: %s\n' "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

apt_get() {
  local elevate=()
  if ((EUID != 0)); then
    has sudo || die "this needs root, and there is no sudo: apt-get $*"
    elevate=(sudo)
  fi
  "${elevate[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q "$@" >&2
}

is_debian() { grep -q -s -x ID=debian /etc/os-release; }

# Takes a folder, then apt-get's arguments. With its lists in that folder, it needs no root and
# changes nothing of the system's.
private_apt_get() {
  mkdir -p "$1/lists/partial"
  apt-get -qq -oDir::State::Lists="$1/lists" -oDir::State::status=/dev/null -oDir::Cache="$1" \
    -oAPT::Sandbox::User="$(id -un)" "${@:2}" >&2
}

# Each argument is a package, or COMMAND:PACKAGE where a command from anywhere will do.
need_packages() {
  # On other systems, CMake names whatever is missing.
  has apt-get || return 0
  local wanted missing=()
  for wanted; do
    if [[ $wanted == *:* ]]; then
      has "${wanted%%:*}" || missing+=("${wanted#*:}")
    elif [[ $(dpkg-query -W -f '${db:Status-Status}' "$wanted" 2>/dev/null) != installed* ]]; then
      missing+=("$wanted")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  say "Installing ${missing[*]}"
  apt_get update
  apt_get install -y --no-install-recommends "${missing[@]}"
}

need_build_packages() {
  need_packages g++:g++ cmake:cmake ninja:ninja-build ccache:ccache pkg-config:pkg-config \
    curl-config:libcurl4-openssl-dev ffmpeg:ffmpeg ca-certificates libavcodec-dev libavformat-dev \
    libcli11-dev libfmt-dev libgtest-dev libjpeg-dev libmicrohttpd-dev libpcre2-dev \
    libpng-dev libprotozero-dev librapidcheck-dev libswresample-dev libtiff-dev libutf8proc-dev \
    nlohmann-json3-dev zlib1g-dev ip:iproute2 mpirun:openmpi-bin
}

# Sets `clang_format`. Its versions lay code out differently, so 14 is used wherever it is offered.
need_clang_format() {
  clang_format=clang-format-14
  has $clang_format && return
  if has apt-get; then apt_get update; fi
  apt-cache show $clang_format >/dev/null 2>&1 || clang_format=clang-format
  need_packages $clang_format:$clang_format
}

need_venv() {
  [[ -x $venv/bin/pip ]] && return
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
  python3 -m venv "$venv"
}

need_python_headers() {
  [[ -f $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
    need_packages python3-dev
}

# Takes pip's arguments.
need_python_packages() {
  need_venv
  "$venv/bin/pip" install --quiet --no-index "$@" 2>/dev/null && return
  say "Installing Python packages into $venv"
  "$venv/bin/pip" install "$@"
}

# The major version of the newest CUDA that the driver runs. Without a driver, any will do.
driver_cuda_major() {
  if [[ $(nvidia-smi 2>/dev/null) =~ CUDA\ Version:\ ([0-9]+) ]]; then
    echo "${BASH_REMATCH[1]}"
  else
    echo 13
  fi
}

# Takes a folder, and the driver's major version.
is_usable_toolkit() {
  [[ -f $1/include/cuda.h && -f $1/include/nvrtc.h ]] || return 1
  local version
  version=$(sed -n 's/^#define CUDA_VERSION \([0-9]*\).*/\1/p' "$1/include/cuda.h")
  ((version >= oldest_toolkit && version / 1000 <= $2))
}

# Sets `cuda_root` to a folder that has CUDA's headers and NVRTC: a toolkit, or NVIDIA's wheels.
need_cuda() {
  local major
  major=$(driver_cuda_major)
  # No compiler suits a driver older than 12. The library then says so, and uses the CPU.
  ((major >= 12)) || major=12
  for cuda_root in "${CUDA_HOME:-/usr/local/cuda}" "$PWD/.cuda"; do
    is_usable_toolkit "$cuda_root" "$major" && return
  done

  local wheels=(nvidia-cuda-runtime==13.0.96 nvidia-cuda-nvrtc==13.0.88)
  ((major >= 13)) || wheels=(nvidia-cuda-runtime-cu12==12.9.79 nvidia-cuda-nvrtc-cu12==12.9.86)
  say "Installing CUDA's headers and NVRTC into .cuda (TENSLET_CUDA=OFF does without them)"
  need_venv
  rm -rf .cuda
  "$venv/bin/pip" install --no-deps --target .cuda/wheels "${wheels[@]}"
  # The headers come last, since they are what marks the folder as whole.
  cp -rl .cuda/wheels/nvidia/*/lib .cuda/wheels/nvidia/*/include .cuda
  rm -rf .cuda/wheels
}

# Takes a folder, then packages of conda-forge's.
need_conda_packages() {
  local folder=$1
  shift
  [[ -f $folder/installed && $(<"$folder/installed") == "$*" ]] && return
  say "Installing $* into $folder"
  rm -rf "$folder"
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$folder" \
    "$@" >&2
  echo "$*" >"$folder/installed"
}

# Sets `webgpu_options` for CMake. Mesa has the Vulkan drivers for AMD and Intel, and lavapipe, which
# stands in where there is no GPU.
# shellcheck disable=SC2034
need_webgpu() {
  need_packages libvulkan1 mesa-vulkan-drivers
  if has micromamba; then
    need_conda_packages "$PWD/.webgpu/wgpu" wgpu-native=27.0.4 webgpu-headers
    webgpu_options=(-DTENSLET_WGPU_ROOT="$PWD/.webgpu/wgpu")
  else
    need_venv
    webgpu_options=(-DTENSLET_PIP="$venv/bin/pip")
  fi
}

# Sets `lavapipe` to the manifest of a recent version of that driver. It needs micromamba.
# shellcheck disable=SC2034
need_recent_lavapipe() {
  need_conda_packages "$PWD/.webgpu/lavapipe" 'mesa-lavapipe>=26'
  lavapipe=$(echo "$PWD"/.webgpu/lavapipe/share/vulkan/icd.d/lvp_icd*.json)
}
