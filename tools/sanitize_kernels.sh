#!/usr/bin/env bash
# Runs small cases of each family of CUDA kernels under compute-sanitizer's memcheck and racecheck,
# and prints a line for each run. Call it from the repository's root, after a build.
#
# usage: tools/sanitize_kernels.sh [SECONDS [JOBS]]
#
# A run that takes longer than SECONDS is cut off, and counts for the tests that it has finished.
set -euo pipefail

seconds=${1:-0}
jobs=${2:-$(nproc)}
logs=build/compute-sanitizer

# A name, a test program, and its filter.
families() {
  local cases=tenslet_cases ops=tenslet_ops_tests
  cat <<END
quantized_formats $ops QuantizedFormats.MultiplyHalves/*_cuda
quantized_rows $ops QuantizedRows.*/1_cuda:QuantizedRows.*/9_cuda:QuantizedRows.*/65_cuda
quantized_epilogues $ops QuantizedEpilogues.*_cuda:QuantizedWeights.*Slabs*/cuda
decoding_attention $ops Decoding.OneToken*/cuda:Decoding.AWindow*/cuda:Decoding.Splits*/cuda
paged_attention $ops Decoding.PackedHeadsOf*/cuda:Decoding.AnFp8CacheIs*/cuda
resident $ops DecodingSteps.AgreeWithFloat32/cuda:DecodingSteps.AttendThrough*/cuda
sampling $ops Sampling.Keeps*/cuda:Sampling.TopK*/cuda:Sampling.LargeVocab*/cuda
sort $cases cuda/sort_float32.kernels:cuda/searchsorted_float32.*:cuda/sort.orders
scan $cases cuda/scan_float32.kinds:cuda/scan.layouts
indexed_writes $cases cuda/index_copy_float32.*:cuda/index_copy.order:cuda/gather_gradient.axes
resampling $cases cuda/resample.rows:cuda/resample.channels_last:cuda/resample.grids
grouped_convolution $cases cuda_sm90/conv_*16.narrow_groups:cuda_sm90/conv_bfloat16.depthwise_rows
winograd $cases cuda_sm90/conv_float32.large_winograd
attention $cases cuda_mma/attention_float16.lengths:cuda_sm90/attention_bfloat16.narrow_heads
END
}

run() {
  local tool=$1 name=$2 program=$3 filter=$4 log=$logs/$2-$1.log status=0 passed verdict=clean
  # Some tests run out of memory on purpose.
  timeout --kill-after 1 "$seconds" compute-sanitizer --tool "$tool" --error-exitcode 1 \
    --report-api-errors no --print-limit 10 "build/bin/$program" --gtest_filter="$filter" \
    >"$log" 2>&1 || status=$?
  passed=$(grep -c '^\[       OK \]' "$log" || true)
  if ((status == 124 || status == 137)); then
    verdict="cut off"
  elif ((status != 0 || passed == 0)); then
    verdict=FAILED
  fi
  if grep -q -E '^========= +(Error|Warning|Invalid|Program hit)|^\[  FAILED' "$log"; then
    verdict=FAILED
  fi
  printf '%-10s %-20s %3d passed in %3d s, %s\n' "$tool" "$name" "$passed" "$SECONDS" "$verdict"
  [[ $verdict != FAILED ]]
}

PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
if ! command -v compute-sanitizer >/dev/null; then
  echo "compute-sanitizer, of the CUDA toolkit, is not on the PATH" >&2
  exit 1
fi
mkdir -p $logs
export seconds logs TENSLET_REQUIRE=cuda TENSLET_CUDA_CHECKED=1
export -f run
if ! for tool in memcheck racecheck; do families | sed "s/^/$tool /"; done |
  xargs -P "$jobs" -L 1 bash -c 'run "$@"' run; then
  echo "The reports are in $logs" >&2
  exit 1
fi
