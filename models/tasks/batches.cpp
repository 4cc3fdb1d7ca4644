// Each batch starts with the longest sequence that is left. Its rows are filled first-fit
// decreasing, for each of a few lengths of row, and the length that costs least for a token wins.
#include "tasks/batches.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace tenslet::models {
namespace {

/// Attention's kernels work on tiles of this many queries and keys.
constexpr std::int64_t tile = 64;
/// Rows of up to this many times the longest sequence are tried.
constexpr std::int64_t max_stretch = 4;

/// The first number from `count` on a scale with `steps` to each doubling, and none below `least`.
std::int64_t round_up(std::int64_t count, std::int64_t steps, std::int64_t least) {
  const auto power = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(count));
  const std::int64_t step = std::max(power / (2 * steps), least);
  return (count + step - 1) / step * step;
}

/// The sequences of one length that are left, as a range of the sorted list.
struct Group {
  std::int64_t length;
  std::int64_t next;
  std::int64_t end;
};

/// A batch, and what would be left after it.
struct Candidate {
  Batch batch;
  /// Longest first.
  std::vector<Group> left;
  std::int64_t tokens = 0;

  /// For a token. Beside a token's products, a pair of a query and a key costs about 1 / (4 width),
  /// and twice that under a mask that differs from query to query. Both figures are estimates.
  double cost(std::int64_t width) const {
    const auto side = static_cast<double>(round_up(batch.length, batch.length, tile));
    const double attention = side * side / static_cast<double>((batch.slots > 1 ? 2 : 4) * width);
    return static_cast<double>(batch.rows) * (static_cast<double>(batch.length) + attention) /
           static_cast<double>(tokens);
  }
};

void fill_row(Candidate& candidate, bool is_shared) {
  Batch& batch = candidate.batch;
  std::vector<Group>& left = candidate.left;
  Batch::Place place{.row = batch.rows++};
  do {
    const auto fits =
        std::ranges::lower_bound(left, batch.length - place.column, std::greater(), &Group::length);
    if (fits == left.end()) break;
    place.sequence = fits->next++;
    batch.places.push_back(place);
    ++place.slot;
    place.column += fits->length;
    if (fits->next == fits->end) left.erase(fits);
  } while (is_shared);
  batch.slots = std::max(batch.slots, place.slot);
  candidate.tokens += place.column;
}

Candidate fill(std::vector<Group> left, std::int64_t length, bool is_shared, std::int64_t budget) {
  Candidate candidate{.batch = {.length = length}, .left = std::move(left)};
  Batch& batch = candidate.batch;
  const std::int64_t most_rows = std::max<std::int64_t>(budget / length, 1);
  while (batch.rows < most_rows && !candidate.left.empty()) fill_row(candidate, is_shared);
  batch.slots = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(batch.slots));
  if (batch.rows == most_rows && batch.rows > 1) return candidate;

  // A full batch's shape follows from its length. Any other could have many, so it takes coarser
  // steps.
  const std::int64_t coarse = round_up(length, 2, 16);
  if (batch.rows == 1 || batch.rows * coarse <= budget) batch.length = coarse;
  batch.rows = std::min(round_up(batch.rows, 2, 1), std::max(budget / batch.length, batch.rows));
  if (batch.slots > 1) batch.slots = std::max(batch.slots, batch.length / 16);
  return candidate;
}

}  // namespace

std::vector<Batch> plan_batches(std::span<const std::int64_t> lengths, std::int64_t budget,
                                std::int64_t width) {
  std::vector<std::int64_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t at) { return lengths[at]; });
  std::vector<Group> left;
  for (std::int64_t at = 0; at < std::ssize(order); ++at) {
    const std::int64_t length = lengths[order[at]];
    if (left.empty() || left.back().length != length) left.push_back({length, at, at});
    ++left.back().end;
  }

  std::vector<Batch> batches;
  while (!left.empty()) {
    const std::int64_t longest = left.front().length;
    Candidate best = fill(left, round_up(longest, 8, 8), /*is_shared=*/false, budget);
    const std::int64_t limit = std::min(budget, std::max(max_stretch * longest, 2 * tile));
    for (std::int64_t length = round_up(longest, 2, tile); length <= limit;
         length = round_up(length + 1, 2, tile)) {
      Candidate shared = fill(left, length, /*is_shared=*/true, budget);
      if (shared.cost(width) < best.cost(width)) best = std::move(shared);
    }
    for (Batch::Place& place : best.batch.places) place.sequence = order[place.sequence];
    batches.push_back(std::move(best.batch));
    left = std::move(best.left);
  }
  return batches;
}

}  // namespace tenslet::models
