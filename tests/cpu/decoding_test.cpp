// The kernels of language models on each instruction set, against sums in float64. Every problem
// also runs on several numbers of threads, which must change no bit.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "cpu/rig.hpp"
#include "ops/random_weight.hpp"

namespace tenslet::cpu {
namespace {

constexpr Word nan = 0xFFFFFFFF;

double value_at(const Memory& memory, std::int64_t at) { return std::bit_cast<float>(memory[at]); }

class Decoding : public EachTarget {
 protected:
  static Memory run(const ir::Problem& problem, const std::vector<Memory>& inputs,
                    const std::vector<Word>& scalars = {}, std::size_t in_place = 0) {
    return same_on_any_threads(simd(), problem, inputs, scalars, in_place);
  }
};

TEST_P(Decoding, EveryFormatUnpacksExactly) {
  constexpr std::int64_t rows = 75;
  constexpr std::int64_t columns = 416;
  const Memory indices{74, 0, 24, 9, 24};
  for (const WeightFormat format : all_weight_formats) {
    const RandomWeight random(format, rows, columns);
    const ir::Operand packed = dense(random.weight.data.shape(), uint8);
    const Memory data = memory_of(random.weight.data);
    const Memory all = run({ir::Dequantize{format}, {packed}, {dense({rows, columns})}}, {data});
    for (std::int64_t at = 0; at < rows * columns; ++at) {
      ASSERT_EQ(value_at(all, at), static_cast<float>(random.values[at])) << to_string(format);
    }
    const Memory some =
        run({ir::Dequantize{format}, {packed, dense({5}, int32)}, {dense({5, columns})}},
            {data, indices}, {rows});
    for (std::int64_t at = 0; at < 5 * columns; ++at) {
      ASSERT_EQ(some[at], all[indices[at / columns] * columns + at % columns]) << to_string(format);
    }
  }
}

TEST_P(Decoding, QuantizedProductsOfFewAndManyRows) {
  constexpr std::int64_t n = 107;
  constexpr std::int64_t k = 544;
  ir::Expr epilogue;
  epilogue.results = {epilogue.apply(ir::Op::add, epilogue.input(0, ir::Type::f32),
                                     epilogue.input(1, ir::Type::f32))};
  for (const WeightFormat format : all_weight_formats) {
    const RandomWeight random(format, n, k);
    const ir::Operand packed = dense(random.weight.data.shape(), uint8);
    for (const std::int64_t m : {1, 7, 35}) {
      const Memory x = random_memory(dense({m, k}), 1);
      const Memory bias = random_memory(dense({n}), 2);
      const Memory y = run({ir::QuantizedMatmul{epilogue, format},
                            {dense({m, k}), packed, {float32, {m, n}, {0, 1}}},
                            {dense({m, n})}},
                           {x, memory_of(random.weight.data), bias});
      for (std::int64_t at = 0; at < m * n; ++at) {
        double sum = value_at(bias, at % n);
        double magnitude = std::abs(sum);
        for (std::int64_t step = 0; step < k; ++step) {
          const double term = value_at(x, at / n * k + step) * random.values[at % n * k + step];
          sum += term;
          magnitude += std::abs(term);
        }
        ASSERT_NEAR(value_at(y, at), sum, 0x1p-21 * magnitude) << to_string(format) << ' ' << m;
      }
    }
  }
}

TEST_P(Decoding, PrefillAndDecodingShareACall) {
  constexpr std::int64_t key_heads = 2;
  constexpr std::int64_t group = 3;
  constexpr std::int64_t heads = key_heads * group;
  constexpr std::int64_t dim = 20;
  constexpr std::int64_t page = 16;
  constexpr std::int64_t entries = 140;
  constexpr std::int64_t batch = 5;
  // Splits of two blocks, a prefill of three tasks, an idle sequence, and two tokens of padding.
  const Memory lengths{2200, 130, 7, 0, 300};
  const Memory starts{0, 1, 151, 151, 152, 154};
  constexpr std::int64_t tokens = 156;
  Memory table(batch * entries);
  std::iota(table.rbegin(), table.rend(), 0);

  const ir::Operand queries = dense({tokens, heads, dim});
  const ir::Operand fresh = dense({tokens, key_heads, dim});
  const ir::Operand cache = dense({batch * entries, key_heads, page, dim});
  const Memory q = random_memory(queries, 0);
  const std::vector<Memory> news{random_memory(fresh, 1), random_memory(fresh, 2)};
  std::vector<Memory> caches{random_memory(cache, 3), random_memory(cache, 4)};
  const auto slot = [&](std::int64_t sequence, std::int64_t head, std::int64_t position) {
    const std::int64_t number = table[sequence * entries + position / page];
    return ((number * key_heads + head) * page + position % page) * dim;
  };
  for (std::int64_t at = 0; at < batch * key_heads; ++at) {
    for (std::int64_t unused = lengths[at / key_heads]; unused < entries * page; ++unused) {
      for (Memory& memory : caches) {
        std::fill_n(&memory[slot(at / key_heads, at % key_heads, unused)], dim, nan);
      }
    }
  }

  for (const std::int64_t window : {1, 37, 200, 1 << 30}) {
    const Memory result =
        run({ir::CachedAttention{},
             {queries, fresh, fresh, dense({batch}, int32), dense({batch, entries}, int32), cache,
              cache, dense({batch + 1}, int32)},
             {queries, cache, cache}},
            {q, news[0], news[1], lengths, table, caches[0], caches[1], starts},
            {ir::word(0.75F), static_cast<Word>(window)}, ir::CachedAttention::key_cache);
    for (std::int64_t row = 0; row < starts.back() * heads; ++row) {
      const std::int64_t sequence =
          std::ranges::upper_bound(starts, row / heads) - starts.begin() - 1;
      const std::int64_t head = row % heads / group;
      const std::int64_t length = lengths[sequence];
      const auto element = [&](int which, std::int64_t position, std::int64_t column) {
        if (position < length)
          return value_at(caches[which], slot(sequence, head, position) + column);
        const std::int64_t token = starts[sequence] + position - length;
        return value_at(news[which], (token * key_heads + head) * dim + column);
      };
      const std::int64_t end = length + row / heads - starts[sequence] + 1;
      std::vector<double> sums(dim);
      double total = 0;
      for (std::int64_t key = std::max<std::int64_t>(0, end - window); key < end; ++key) {
        double score = 0;
        for (std::int64_t at = 0; at < dim; ++at)
          score += value_at(q, row * dim + at) * element(0, key, at);
        const double weight = std::exp(0.75 * score);
        total += weight;
        for (std::int64_t at = 0; at < dim; ++at) sums[at] += weight * element(1, key, at);
      }
      for (std::int64_t at = 0; at < dim; ++at) {
        ASSERT_NEAR(value_at(result, row * dim + at), sums[at] / total, 2e-6)
            << "window " << window << ", token " << row / heads;
      }
    }
    const auto padding = result.begin() + starts.back() * heads * dim;
    EXPECT_EQ(std::count(padding, result.end(), 0), result.end() - padding);
  }
}

TENSLET_ON_EACH_TARGET(Decoding);

}  // namespace
}  // namespace tenslet::cpu
