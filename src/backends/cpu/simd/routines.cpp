// Compiles the routines once for each instruction set: Highway includes this file again for each.
#include "backends/cpu/simd/routines.hpp"

#include <vector>

#include "backends/cpu/simd/targets.hpp"
#include "ir/random.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/routines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/gradients-inl.hpp"
#include "backends/cpu/simd/operations-inl.hpp"
#include "backends/cpu/simd/products-inl.hpp"
#include "backends/cpu/simd/rows-inl.hpp"
#include "backends/cpu/simd/skinny-inl.hpp"
#include "backends/cpu/simd/transfer-inl.hpp"

namespace tenslet::cpu::HWY_NAMESPACE {

/// In quantized_routines.cpp.
const QuantizedRoutines& quantized_routines(WeightFormat format);

const Routines* routines() {
  static const Routines table{
      .name = hwy::TargetName(HWY_TARGET),
      .tile_rows = tile_rows,
      .tile_columns = tile_columns,
      .load = load,
      .store = store,
      .operation = operation,
      .conversion = conversion,
      .random = random,
      .random_bits = random_bits,
      .sum = sum,
      .add_to = add_to,
      .fold = fold,
      .fold_into = fold_into,
      .find_maximum = find_maximum,
      .keep_best = keep_best,
      .add = add,
      .softmax = softmax,
      .normalize = normalize,
      .norm_gradient = norm_gradient,
      .normalizer = normalizer,
      .scale_to_limit = scale_to_limit,
      .multiply = multiply,
      .multiply_skinny = multiply_skinny,
      .quantized = quantized_routines,
      .softmax_update = softmax_update,
      .softmax_finalize = softmax_finalize,
      .drop = drop,
      .column_dots = column_dots,
      .weigh_gradients = weigh_gradients,
  };
  return &table;
}

}  // namespace tenslet::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace tenslet::cpu {

std::vector<const Routines*> usable_routines() {
  // Asking by name leaves Highway's own choice, which other libraries share, as it is.
  [[maybe_unused]] const std::int64_t supported = hwy::SupportedTargets();
  std::vector<const Routines*> tables;
#if (HWY_TARGETS & HWY_AVX3) && HWY_STATIC_TARGET != HWY_AVX3
  if ((supported & HWY_AVX3) != 0) tables.push_back(N_AVX3::routines());
#endif
#if (HWY_TARGETS & HWY_AVX2) && HWY_STATIC_TARGET != HWY_AVX2
  if ((supported & HWY_AVX2) != 0) tables.push_back(N_AVX2::routines());
#endif
#if (HWY_TARGETS & HWY_NEON) && HWY_STATIC_TARGET > HWY_NEON
  if ((supported & HWY_NEON) != 0) tables.push_back(N_NEON::routines());
#endif
  tables.push_back(HWY_STATIC_DISPATCH(routines)());
  return tables;
}

}  // namespace tenslet::cpu
#endif
