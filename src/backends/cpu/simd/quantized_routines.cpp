// Compiles the routines on quantized weights once for each instruction set, as routines.cpp does.
#include "backends/cpu/simd/quantized_routines.hpp"

#include <array>
#include <utility>

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/quantized_routines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/quantized_blocks-inl.hpp"
#include "backends/cpu/simd/quantized_products-inl.hpp"

namespace tenslet::cpu::HWY_NAMESPACE {

template <std::size_t... Formats>
constexpr auto tables_of(std::index_sequence<Formats...>) {
  return std::array{QuantizedRoutines{
      .unpack = unpack<static_cast<WeightFormat>(Formats)>,
      .few_rows = few_row_routines<static_cast<WeightFormat>(Formats), Activations>(),
  }...};
}

const QuantizedRoutines& quantized_routines(WeightFormat format) {
  static constexpr auto tables = tables_of(std::make_index_sequence<weight_format_names.size()>());
  return tables[static_cast<std::size_t>(format)];
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
