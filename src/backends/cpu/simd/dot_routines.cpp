// Compiles the dot products for the instruction sets that have them, as routines.cpp does.
#include "backends/cpu/simd/dot_routines.hpp"

#include <array>
#include <utility>

#ifdef __aarch64__
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

#define TENSLET_DOT_TARGETS
#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/dot_routines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/simd/bf16_products-inl.hpp"
#include "backends/cpu/simd/int8_products-inl.hpp"

#if HWY_TARGET & TENSLET_INT8_TARGETS
namespace tenslet::cpu::HWY_NAMESPACE {

template <bool Quads, std::size_t... Formats>
const Int8Routines* int8_table(std::index_sequence<Formats...>) {
  static constexpr std::array few_rows{
      few_row_routines<static_cast<WeightFormat>(Formats), ByteActivations<Quads>>()...};
  static constexpr std::array many_rows{
      int8_method<Quads, static_cast<WeightFormat>(Formats)>()...};
  static constexpr Int8Routines table{few_rows, many_rows,
                                      int8_method<Quads, WeightFormat::q8_0, Grouping::channel>()};
  return &table;
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
#endif

#if HWY_TARGET & TENSLET_BF16_TARGETS
namespace tenslet::cpu::HWY_NAMESPACE {

constexpr Bf16Routines bf16_table{.kernel = vector_microkernel(Bf16Tile::depth_unit),
                                  .pack_rows = pack_bf16_rows,
                                  .pack_columns = pack_bf16_columns,
                                  .multiply = for_each_register_tile<Bf16Tile, Bf16Product>,
                                  .pack_quantized = pack_quantized};

}  // namespace tenslet::cpu::HWY_NAMESPACE
#endif

#if HWY_ONCE
namespace tenslet::cpu {
#if HWY_ARCH_X86_64
namespace {

/// Whether it has VNNI for 512 bits, or else in the encoding of AVX2.
bool has_vnni(bool is_wide) {
  unsigned eax = 0;
  unsigned ecx = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, is_wide ? 0 : 1, &eax, &unused, &ecx, &unused) != 0 &&
         (is_wide ? ecx >> 11 & 1 : eax >> 4 & 1) != 0;
}

}  // namespace
#endif

DotRoutines usable_dot_routines([[maybe_unused]] std::int64_t target) {
  [[maybe_unused]] constexpr auto formats = std::make_index_sequence<weight_format_names.size()>();
  DotRoutines found;
#if HWY_TARGETS & HWY_AVX2
  if (target == HWY_AVX2) {
    found.bytes = N_AVX2::int8_table<false>(formats);
    if (has_vnni(false)) found.native_bytes = N_AVX2::int8_table<true>(formats);
  }
#endif
#if HWY_TARGETS & HWY_AVX3
  if (target == HWY_AVX3) {
    found.bytes = N_AVX3::int8_table<false>(formats);
    if (has_vnni(true)) found.native_bytes = N_AVX3::int8_table<true>(formats);
  }
#endif
#if HWY_TARGETS & HWY_AVX3_ZEN4
  // Highway reports this target only for AMD, but Intel's that follows it has all that it uses.
  if (target == HWY_AVX3 && (hwy::SupportedTargets() & (HWY_AVX3_ZEN4 | HWY_AVX3_SPR)) != 0) {
    found.pairs = &N_AVX3_ZEN4::bf16_table;
  }
#endif
#if HWY_ARCH_ARM_A64 && (HWY_TARGETS & HWY_NEON)
  if (target == HWY_NEON && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    found.native_bytes = N_NEON::int8_table<true>(formats);
    if ((getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0) found.pairs = &N_NEON::bf16_table;
  }
#endif
  return found;
}

}  // namespace tenslet::cpu
#endif
