# shellcheck shell=bash
# Cross-compiles the core for 64-bit Arm, and tests it under QEMU. That proves values, not speed.

# Ubuntu keeps its packages for Arm on other mirrors.
can_cross_compile() { is_debian && [[ $(uname -m) == x86_64 ]]; }

# Takes a folder, into which it unpacks what the core and its tests need on 64-bit Arm.
need_aarch64_packages() {
  need_packages aarch64-linux-gnu-g++:g++-aarch64-linux-gnu qemu-aarch64:qemu-user
  local folder=$1 package options=(-oAPT::Architecture=arm64 -oAPT::Architectures=arm64) packages
  # The name of fmt's library holds its version.
  packages=("$(dpkg-query -W -f '${Depends}' libfmt-dev | grep -o 'libfmt[0-9]\+')"
    libfmt-dev libgtest-dev librapidcheck-dev nlohmann-json3-dev)
  [[ -f $folder/installed && $(<"$folder/installed") == "${packages[*]}" ]] && return
  say "Unpacking ${packages[*]} for Arm into $folder"
  rm -rf "$folder"
  private_apt_get "$folder/apt" "${options[@]}" update
  (cd "$folder/apt" && private_apt_get "$folder/apt" "${options[@]}" download "${packages[@]}")
  for package in "$folder"/apt/*.deb; do dpkg-deb --extract "$package" "$folder"; done
  rm -rf "$folder/apt"
  echo "${packages[*]}" >"$folder/installed"
}


# Takes one of QEMU's processors, the routines that it must be offered, and filters for the case
# table and for the CPU's own tests.
run_on_arm() {
  local qemu=(qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu "$1")
  TENSLET_REQUIRE=cpu TENSLET_SIMD=$2 "${qemu[@]}" build-aarch64/bin/tenslet_cases \
    --gtest_brief=1 --gtest_filter="$3" &&
    "${qemu[@]}" build-aarch64/bin/tenslet_cpu_tests --gtest_brief=1 --gtest_filter="$4"
}

test_aarch64() {
  can_cross_compile || die "cross-compiling needs Debian on x86-64"
  stage "Cross-compiling for Arm"
  need_build_packages
  need_aarch64_packages "${cache:?}/aarch64"
  configure aarch64 -DCMAKE_FIND_ROOT_PATH="$cache/aarch64"
  cmake --build --preset aarch64 --parallel "${cores:?}" >&2

  stage "A share of the tests under QEMU"
  # What differs by processor: vector routines, conversions, and the products beneath each model.
  local vectors='cpu/unary_*:cpu/cast_float*:cpu/integers.*:cpu/reduce_*.kinds:cpu/norm_*.arguments'
  vectors+=':cpu/softmax_*.short_rows'
  local products='cpu/matmul_*.few_rows:cpu/matmul_*.bias_gelu:cpu/attention_*.grouped_heads'
  products+=':cpu/conv_*.common'
  local one_product=cpu/matmul_bfloat16.few_rows newest failed=0
  run_on_arm max,sve=off NEON_BF16 "$products" 'Dots*/NEON_BF16' &
  newest=$!
  # These lack the bfloat16 dot product, and then the int8 one too, and trap if it is used.
  run_on_arm neoverse-n1 NEON_DOT "$vectors:$one_product" \
    'Dots.MultiplyEveryFormat*/NEON_DOT:Formats*/NEON_DOT:Math*/NEON_DOT' || failed=1
  run_on_arm cortex-a72 NEON "$one_product" 'Decoding.Quantized*/NEON' || failed=1
  wait $newest || failed=1
  ((failed == 0)) || die "the tests failed on Arm"
}
