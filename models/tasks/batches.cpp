#include "tasks/batches.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tenslet::models {
namespace {

/// The first of 16, 32, 48, 64, 96, 128, 192... that holds `length`. Past 32, two steps to each
/// doubling keep padding under a third of a row.
std::int64_t padded_length(std::int64_t length) {
  const auto power = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(length));
  const std::int64_t step = std::max<std::int64_t>(power / 4, 16);
  return std::max(step, (length + step - 1) / step * step);
}

}  // namespace

std::vector<Batch> plan_batches(const std::vector<std::int64_t>& lengths, std::int64_t max_length,
                                std::int64_t budget) {
  std::vector<std::int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t text) { return lengths[text]; });
  const auto length_for = [&](std::int64_t text) {
    return std::min(padded_length(lengths[text]), max_length);
  };

  std::vector<Batch> batches;
  for (auto next = order.begin(); next != order.end();) {
    const std::int64_t length = length_for(*next);
    const auto shorter = std::partition_point(
        next, order.end(), [&](std::int64_t text) { return length_for(text) == length; });
    // A batch is full, or has a power of two of rows. Shorter texts ride in those left over.
    const auto power = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(shorter - next));
    const std::int64_t rows = std::clamp<std::int64_t>(budget / length, 1, power);
    const auto end = next + std::min<std::int64_t>(rows, order.end() - next);
    batches.push_back({rows, length, {next, end}});
    next = end;
  }
  return batches;
}

}  // namespace tenslet::models
