// The products in bfloat16 and int8 on each instruction set, against sums in float64. Activations
// are chosen so that rounding them to int8 loses nothing, which leaves only float32's error. Every
// problem also runs on several numbers of threads, which must change no bit.
#include <bit>
#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include "backends/cpu/discover.hpp"
#include "backends/cpu/simd/dot_routines.hpp"
#include "cpu/rig.hpp"
#include "ops/random_weight.hpp"

#ifdef __x86_64__
#include "backends/cpu/simd/amx.hpp"
#include "cpu/emulated_amx.hpp"
#endif

namespace tenslet::cpu {
namespace {

using Element = std::function<double(std::int64_t row, std::int64_t column)>;

std::vector<const Routines*> routines_with_dots() {
  std::vector<const Routines*> tables = usable_routines();
  std::erase_if(tables, [](const Routines* simd) { return simd->int8_dots == nullptr; });
#ifdef __x86_64__
  const auto found = std::ranges::find_if(tables, &Routines::bf16_dots);
  if (found != tables.end()) tables.push_back(&amx::extend<EmulatedAmx>(**found, "EmulatedAMX"));
#endif
  return tables;
}

double rounded_to_bf16(double value) {
  const auto bits = std::bit_cast<Word>(static_cast<float>(value));
  return std::bit_cast<float>((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
}

Element elements_of(const Memory& memory, const ir::Operand& matrix) {
  return [&memory, strides = matrix.strides](std::int64_t row, std::int64_t column) {
    const std::int64_t at = row * strides[0] + column * strides[1];
    return std::bit_cast<float>(memory[at / 2] >> at % 2 * 16 << 16);
  };
}

/// Rows of bfloat16 whose every four have a 127, times a power of two for each `group`.
Memory whole_activations(std::int64_t m, std::int64_t k, std::int64_t group) {
  std::minstd_rand random(1);
  Memory memory(m * k / 2);
  int exponent = 0;
  for (std::int64_t at = 0; at < m * k; ++at) {
    if (at % group == 0) exponent = static_cast<int>(random() % 3);
    const int code = static_cast<int>(random() % 255) - 127;
    const int value = at % 4 == 0 ? (code < 0 ? -127 : 127) : code;
    memory[at / 2] |=
        ir::word(std::ldexp(static_cast<float>(value), -exponent)) >> 16 << at % 2 * 16;
  }
  return memory;
}

class Dots : public EachTarget {
 protected:
  /// The problem's inputs are a and b, and its output is dense and f32.
  static void expect_product(const ir::Problem& problem, const Memory& a, const Memory& b,
                             const Element& b_at) {
    const Shape& shape = problem.outputs[0].shape;
    const std::int64_t k = problem.inputs[0].shape[1];
    const Memory c = same_on_any_threads(simd(), problem, {a, b});
    const Element a_at = elements_of(a, problem.inputs[0]);
    std::vector<double> rows(shape[0] * k);
    std::vector<double> column(k);
    for (std::int64_t at = 0; at < shape[0] * k; ++at) rows[at] = a_at(at / k, at % k);
    for (std::int64_t j = 0; j < shape[1]; ++j) {
      for (std::int64_t step = 0; step < k; ++step) column[step] = b_at(step, j);
      for (std::int64_t i = 0; i < shape[0]; ++i) {
        double sum = 0;
        double magnitude = 0;
        for (std::int64_t step = 0; step < k; ++step) {
          sum += rows[i * k + step] * column[step];
          magnitude += std::abs(rows[i * k + step] * column[step]);
        }
        ASSERT_NEAR(std::bit_cast<float>(c[i * shape[1] + j]), sum, 0x1p-20 * magnitude)
            << "at " << i << ", " << j << " of " << to_string(shape) << ", of depth " << k;
      }
    }
  }

  /// Activations have a scale for each `group`.
  static void expect_quantized(const QuantizedWeight& weight, const std::vector<double>& values,
                               std::int64_t m, std::int64_t group, bool rounds_weights) {
    const ir::Problem problem{ir::QuantizedMatmul{.format = weight.format},
                              {dense({m, weight.in}, bfloat16), dense(weight.data.shape(), uint8)},
                              {dense({m, weight.out})}};
    expect_product(problem, whole_activations(m, weight.in, group), memory_of(weight.data),
                   [&](std::int64_t step, std::int64_t column) {
                     const double value = values[column * weight.in + step];
                     return rounds_weights ? rounded_to_bf16(value) : value;
                   });
  }

  static bool has_amx() { return simd().bf16_dots != nullptr && simd().bf16_dots->outruns_groups; }
};

TEST_P(Dots, MultiplyBFloat16InAnyLayout) {
  // Ragged tiles on every side, one and several slices, and shared and private packing.
  for (const Shape& sizes : {Shape{9, 17, 1}, {17, 63, 47}, {49, 100, 1031}, {300, 70, 530}}) {
    const Shape a{sizes[0], sizes[2]};
    const Shape b{sizes[2], sizes[1]};
    const auto spaced = [](const Shape& shape) {
      return ir::Operand{bfloat16, shape, {2 * shape[1] + 1, 2}};
    };
    for (const auto& [left, right] : {std::pair{dense(a, bfloat16), transposed(b, bfloat16)},
                                      std::pair{transposed(a, bfloat16), dense(b, bfloat16)},
                                      std::pair{spaced(a), spaced(b)}}) {
      const Memory weights = random_memory(right, 2);
      expect_product({ir::Matmul{}, {left, right}, {dense(sizes.slice(0, 2))}},
                     random_memory(left, 1), weights, elements_of(weights, right));
    }
  }
}

TEST_P(Dots, MultiplyEveryFormatByFewAndManyRows) {
  for (const WeightFormat format : all_weight_formats) {
    SCOPED_TRACE(to_string(format));
    const RandomWeight random(format, 75, 1184);
    for (const std::int64_t m : {1, 7, 13, 35}) {
      expect_quantized(random.weight, random.values, m, 32, has_amx() && m > 16);
    }
  }
}

TEST_P(Dots, TakeLongerGroupsOnlyIfEachChannelHasOneScale) {
  constexpr std::int64_t n = 75;
  constexpr std::int64_t k = 672;
  constexpr std::int64_t block_bytes = 34;
  std::minstd_rand random(1);
  std::vector<std::uint8_t> blocks;
  std::vector<double> values;
  for (std::int64_t at = 0; at < n * k; ++at) {
    // The float16 1 + row / 1024.
    const std::int64_t row = at / k;
    if (at % 32 == 0) blocks.insert(blocks.end(), {static_cast<std::uint8_t>(row), 0x3C});
    blocks.push_back(static_cast<std::uint8_t>(random()));
    values.push_back(static_cast<std::int8_t>(blocks.back()) *
                     (1 + static_cast<double>(row) / 1024));
  }
  const auto weight = [&] {
    return from_gguf_blocks(tensor(blocks, Shape{n, k / 32 * block_bytes}, Device("cpu")),
                            WeightFormat::q8_0);
  };
  for (const std::int64_t m : {13, 16, 49}) expect_quantized(weight(), values, m, k, false);

  // The last group of the last row is doubled.
  blocks[blocks.size() - block_bytes + 1] = 0x40;
  for (std::int64_t at = n * k - 32; at < n * k; ++at) values[at] *= 2;
  expect_quantized(weight(), values, 49, 32, has_amx());
}

TEST_P(Dots, AKernelIsNamedForEachProductThatItMayRun) {
  const Shape blocks = RandomWeight(WeightFormat::q8_0, 16, 128).weight.data.shape();
  const ir::Problem problem{ir::QuantizedMatmul{.format = WeightFormat::q8_0},
                            {dense({40, 128}, bfloat16), dense(blocks, uint8)},
                            {dense({40, 16})}};
  EXPECT_EQ(make_backend(simd(), 1)->prepare(problem)->name,
            has_amx() ? "matmul_int8_or_matmul_bf16" : "matmul_int8");
}

INSTANTIATE_TEST_SUITE_P(, Dots, testing::ValuesIn(routines_with_dots()),
                         [](const auto& target) { return target.param->name; });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Dots);

}  // namespace
}  // namespace tenslet::cpu
