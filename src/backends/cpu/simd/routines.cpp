// Compiles the routines once for each instruction set: Highway includes this file again for each.
#include "backends/cpu/simd/routines.hpp"

#include <vector>

#include "backends/cpu/simd/dot_routines.hpp"
#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/routines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/attention-inl.hpp"
#include "backends/cpu/simd/epilogue-inl.hpp"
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
      .fast_operation = fast_operation,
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
      .finish_linear = finish_linear,
      .quantized = quantized_routines,
      .softmax_update = softmax_update,
      .softmax_finalize = softmax_finalize,
      .row_softmax_update = row_softmax_update,
      .row_softmax_finalize = row_softmax_finalize,
      .drop = drop,
      .column_dots = column_dots,
      .weigh_gradients = weigh_gradients,
  };
  return &table;
}

}  // namespace tenslet::cpu::HWY_NAMESPACE

#if HWY_ONCE
#if HWY_ARCH_X86_64
#include "backends/cpu/simd/amx.hpp"
#endif

namespace tenslet::cpu {
namespace {

/// Adds a target's table with each set of dot products that the processor has, best first.
[[maybe_unused]] void add_tables(std::int64_t target, const Routines& plain,
                                 std::vector<Routines>& tables) {
  const DotRoutines dots = usable_dot_routines(target);
  const bool is_arm = target == HWY_NEON;
  if (dots.pairs != nullptr) {
    const Routines all =
        plain.with_dots(is_arm ? "NEON_BF16" : "AVX3_BF16", dots.native_bytes, dots.pairs);
#if HWY_ARCH_X86_64
    if (const Routines* tiles = amx::routines(all)) tables.push_back(*tiles);
#endif
    tables.push_back(all);
  }
  if (dots.native_bytes != nullptr) {
    const char* name = is_arm ? "NEON_DOT" : target == HWY_AVX3 ? "AVX3_VNNI" : "AVX2_VNNI";
    // Intel's vectors multiply bfloat16 more slowly than float32. ZEN4 is reported only for AMD.
    const bool outruns_pairs =
        dots.pairs != nullptr && !is_arm && (hwy::SupportedTargets() & HWY_AVX3_ZEN4) == 0;
    tables.insert(tables.end() - (outruns_pairs ? 1 : 0),
                  plain.with_dots(name, dots.native_bytes, nullptr));
  }
  tables.push_back(plain.with_dots(plain.name, dots.bytes, nullptr));
}

std::vector<Routines> make_tables() {
  // Asking by name leaves Highway's own choice as it is.
  [[maybe_unused]] const std::int64_t supported = hwy::SupportedTargets() | HWY_STATIC_TARGET;
  std::vector<Routines> tables;
#if HWY_TARGETS & HWY_AVX3
  if ((supported & HWY_AVX3) != 0) add_tables(HWY_AVX3, *N_AVX3::routines(), tables);
#endif
#if HWY_TARGETS & HWY_AVX2
  if ((supported & HWY_AVX2) != 0) add_tables(HWY_AVX2, *N_AVX2::routines(), tables);
#endif
#if HWY_TARGETS & HWY_NEON
  if ((supported & HWY_NEON) != 0) add_tables(HWY_NEON, *N_NEON::routines(), tables);
#endif
#if (HWY_STATIC_TARGET & (HWY_AVX3 | HWY_AVX2 | HWY_NEON)) == 0
  tables.push_back(*HWY_STATIC_DISPATCH(routines)());
#endif
  return tables;
}

}  // namespace

std::vector<const Routines*> usable_routines() {
  // Never destroyed, since other threads may still compute while the process exits.
  static const auto& tables = *new std::vector<Routines>(make_tables());
  std::vector<const Routines*> pointers;
  for (const Routines& table : tables) pointers.push_back(&table);
  return pointers;
}

}  // namespace tenslet::cpu
#endif
