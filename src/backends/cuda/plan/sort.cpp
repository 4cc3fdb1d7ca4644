// Sort, as backends/common/sort.hpp describes it.
#include "backends/common/sort.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cuda/plan/along_axis.hpp"
#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/radix_sort.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

using common::Tournament;

/// What a network's entries take of shared memory. With the rest, that stays under 48 KiB.
constexpr std::int64_t tile_bytes = 32 << 10;
constexpr int max_network_items = 8;
constexpr int min_network_threads = 128;
constexpr int round_threads = 256;

class SortPlanner {
 public:
  SortPlanner(const ir::Sort& sort, const Planning& planning)
      : sort_(sort),
        planning_(planning),
        along_(planning),
        key_bits_(8 * static_cast<int>(size_of(planning.inputs[0].dtype))),
        kept_(planning.outputs[0].shape[-1]) {}

  void add() const {
    const std::int64_t length = along_.length();
    if (const auto tournament = Tournament::choose(length, kept_, capacity())) {
      add_tournament(*tournament);
    } else if (length <= capacity()) {
      add_network({.length = length}, length, std::nullopt);
    } else {
      add_radix_sort();
    }
  }

 private:
  /// As kernels/sort_network.cuh has it.
  struct Level {
    /// None for the input.
    std::optional<Place> entries{};
    std::int64_t length;
    std::int64_t upper_length = 0;
  };

  std::int64_t entry_bytes() const { return key_bits_ > 32 ? 16 : 8; }
  std::int64_t capacity() const { return tile_bytes / entry_bytes(); }

  Place reserve_entries(std::int64_t length) const {
    return planning_.plan.reserve(along_.rows() * length * entry_bytes());
  }

  static void add_address(Step& step, const std::optional<Place>& place) {
    if (place) return step.parameters.add_address(*place);
    step.parameters.add(std::uint64_t{0});
  }

  /// A step whose parameters start with a `SortProblem`.
  Step begin_step(const char* name, const char* header, const char* kernel,
                  const std::string& last_arguments) const {
    Step step = along_.begin_step(name, header);
    step.definitions +=
        fmt::format("using Kernel = {}<SortProblem<Rows>, {}>;", kernel, last_arguments);
    step.parameters.add(static_cast<std::uint32_t>(kept_));
    step.parameters.add(static_cast<std::uint32_t>(sort_.descending));
    return step;
  }

  /// One whose parameters go on with a `Level`.
  Step begin_level_step(const char* name, const char* kernel, const Level& level,
                        const std::string& last_arguments) const {
    Step step = begin_step(name, "sort_network.cuh", kernel,
                           fmt::format("{}, {}", !level.entries, last_arguments));
    add_address(step, level.entries);
    step.parameters.add(static_cast<std::uint32_t>(level.length));
    step.parameters.add(static_cast<std::uint32_t>(level.upper_length));
    return step;
  }

  /// Returns where the level's first entries go, unless that is the outputs.
  std::optional<Place> add_network(const Level& level, std::int64_t candidates,
                                   const std::optional<Place>& winners) const {
    const auto size = static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(candidates)));
    const int items = std::min(size, max_network_items);
    const int members = size / items;
    const int threads = std::max(members, min_network_threads);
    std::optional<Place> result;
    if (level.entries) result = reserve_entries(kept_);

    Step step = begin_level_step(
        "sort_network", "SortRows", level,
        fmt::format("{}, {}, {}, {}", winners.has_value(), threads, members, items));
    add_address(step, winners);
    add_address(step, result);
    step.parameters.add(static_cast<std::uint32_t>(candidates));
    step.threads = threads;
    step.grid = grid_of(ceil_div(along_.rows(), threads / members));
    planning_.plan.steps.push_back(std::move(step));
    return result;
  }

  void add_tournament(const Tournament& tournament) const {
    std::vector<Level> levels{{.length = along_.length()}};
    for (int number = 1; number <= tournament.top_level(); ++number) {
      const std::int64_t length = tournament.length_at(number);
      const Place entries = reserve_entries(length);
      levels.back().upper_length = length;
      Step step = begin_level_step("sort_tournament", "PlayRound", levels.back(),
                                   std::to_string(round_threads));
      step.parameters.add_address(entries);
      step.threads = round_threads;
      step.grid = grid_of(ceil_div(along_.rows() * length, round_threads));
      planning_.plan.steps.push_back(std::move(step));
      levels.push_back({.entries = entries, .length = length});
    }
    for (std::optional<Place> winners; !levels.empty(); levels.pop_back()) {
      const Level& level = levels.back();
      winners = add_network(level, winners ? kept_ * tournament.fan() : level.length, winners);
    }
  }

  void add_radix_sort() const {
    // The blocks make one wave, so that each reads the counts only once. With three on a
    // multiprocessor, 16 entries to a thread spill on sm_90.
    constexpr int resident_blocks = 3;
    RadixSort sort(planning_, along_.rows(), along_.length(), key_bits_ > 32,
                   {.items = key_bits_ > 32 ? 7 : 14,
                    .max_blocks = std::int64_t{resident_blocks} * planning_.target.multiprocessors,
                    .scans_counts = true,
                    .resident_blocks = resident_blocks});
    while (sort.sorted_bits() < key_bits_) {
      const bool is_first = sort.sorted_bits() == 0;
      const bool is_last = sort.sorted_bits() + common::RadixGeometry::digit_bits == key_bits_;
      Step count =
          is_first ? begin_step("sort_count", "sort_keys.cuh", "CountElements", sort.pass_type())
                   : sort.count_step();
      Step place = is_first || is_last
                       ? begin_step("sort_place", "sort_keys.cuh", "PlaceElements",
                                    fmt::format("{}, {}, {}", sort.pass_type(), is_first, is_last))
                       : sort.place_step();
      sort.add_pass(std::move(count), std::move(place));
    }
  }

  const ir::Sort& sort_;
  const Planning& planning_;
  AlongAxis along_;
  int key_bits_;
  std::int64_t kept_;
};

}  // namespace

void add_steps(const ir::Sort& sort, const Planning& planning) {
  SortPlanner(sort, planning).add();
}

}  // namespace tenslet::cuda
