// The sweep: shapes that nobody chose, to find where the rules that pick a kernel fail.
#include <fmt/core.h>

#include <array>
#include <cmath>
#include <random>

#include "rows.hpp"

namespace tenslet::bench {
namespace {

constexpr std::size_t linear_count = 54;
constexpr std::size_t batched_count = 12;
constexpr std::size_t attention_count = 34;
/// No shape may fall under this share of its peer's speed.
constexpr double least_ratio = 0.6;
/// They keep a row to a millisecond or so, and a wave of rows within a small card.
constexpr double most_flops = 5e11;
constexpr double most_elements = 2e8;

/// The standard fixes the generator's numbers, but not those of its distributions.
class Sizes {
 public:
  /// As likely in one octave as in another.
  std::int64_t between(double least, double most) {
    const double fraction = static_cast<double>(random_()) * 0x1p-32;
    return static_cast<std::int64_t>(least * std::pow((most + 1) / least, fraction));
  }

  /// Mostly as the widths of layers are, but one in six is any number at all.
  std::int64_t width(double least, double most) {
    const std::int64_t step = among(std::array<std::int64_t, 6>{1, 8, 8, 64, 64, 128});
    return (between(least, most) + step - 1) / step * step;
  }

  template <class Choices>
  typename Choices::value_type among(const Choices& choices) {
    return choices[random_() % choices.size()];
  }

 private:
  std::mt19937 random_{8};
};

bool fits(double batch, double m, double n, double k) {
  return 2 * batch * m * n * k <= most_flops && batch * (m * n + m * k + n * k) <= most_elements;
}

double real(std::int64_t size) { return static_cast<double>(size); }

}  // namespace

std::vector<Row> sweep_rows() {
  Sizes sizes;
  std::vector<Row> rows;
  const auto add = [&](Kind kind, const Dims& dims, const char* peer) {
    rows.push_back({fmt::format("sweep-{:02}", rows.size()), kind, dims, peer, least_ratio});
  };
  while (rows.size() < linear_count) {
    const Dims dims{sizes.between(2, 32768), sizes.width(64, 16384), sizes.width(64, 16384)};
    if (fits(1, real(dims[0]), real(dims[1]), real(dims[2]))) add(Kind::linear, dims, "cuBLAS");
  }
  while (rows.size() < linear_count + batched_count) {
    const Dims dims{sizes.between(2, 512), sizes.between(16, 2048), sizes.width(32, 2048),
                    sizes.width(32, 1024)};
    if (fits(real(dims[0]), real(dims[1]), real(dims[2]), real(dims[3]))) {
      add(Kind::batched, dims, "cuBLAS");
    }
  }
  constexpr std::array<std::int64_t, 12> head_sizes{32, 40, 48,  64,  64,  64,
                                                    80, 96, 128, 128, 160, 256};
  while (rows.size() < linear_count + batched_count + attention_count) {
    const Dims dims{sizes.between(1, 64), sizes.between(2, 32), sizes.between(32, 4096),
                    sizes.among(head_sizes)};
    const Kind kind = sizes.among(std::array{Kind::attention, Kind::causal_attention});
    const double elements = real(dims[0] * dims[1] * dims[2] * dims[3]);
    if (4 * elements * real(dims[2]) <= most_flops && 4 * elements <= most_elements) {
      add(kind, dims, "fastest attention");
    }
  }
  return rows;
}

}  // namespace tenslet::bench
