#include "training/objective.hpp"

#include <numeric>
#include <utility>

#include "fail.hpp"
#include "random.hpp"

namespace tenslet::models {

void require_length_within(std::int64_t positions, const TrainerOptions& options) {
  if (options.length <= positions) return;
  fail<ArgumentError>("training: expected a length from 1 to the model's {}, but got {}", positions,
                      options.length);
}

std::vector<std::int64_t> shuffled(std::int64_t count, std::uint64_t seed) {
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t at = 1; at < order.size(); ++at) {
    std::swap(order[at], order[random_bits(seed, at) % (at + 1)]);
  }
  return order;
}

}  // namespace tenslet::models
