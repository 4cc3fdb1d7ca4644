// Sort, as backends/common/sort.hpp describes it. The rows are cut into pieces that fit a binding.
#include "backends/common/sort.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backends/webgpu/plan/planning.hpp"
#include "backends/webgpu/plan/radix_sort.hpp"
#include "base/arithmetic.hpp"
#include "base/shape.hpp"

namespace tenslet::webgpu {
namespace {

using common::Tournament;

/// Each thread of a bitonic network has at least one pair.
constexpr std::int64_t min_held = std::int64_t{2} * max_threads;

class PieceSort {
 public:
  PieceSort(const ir::Sort& sort, const Space& piece, const Planning& planning)
      : sort_(sort),
        piece_(piece),
        planning_(planning),
        dtype_(planning.inputs[0].dtype),
        rows_(piece.count("row")),
        length_(piece.count("column")),
        kept_(piece.count("kept")),
        key_words_(dtype_ == int64 ? 2 : 1) {}

  void add() const {
    if (const auto tournament = Tournament::choose(length_, kept_, capacity())) {
      add_tournament(*tournament);
    } else if (length_ <= capacity()) {
      add_network({.length = length_, .candidates = length_});
    } else {
      add_radix_sort();
    }
  }

 private:
  /// What a bitonic network sorts, and where its first entries go.
  struct Network {
    /// A level of a tournament. Without one it is the input.
    std::optional<View> level{};
    std::int64_t length;
    std::int64_t candidates;
    /// The first entries of the level above, if only those under them are candidates.
    std::optional<View> winners{};
    std::int64_t upper_length = 1;
    /// Without this they go to the outputs.
    std::optional<View> result{};
  };

  /// An array's vec3u takes as much room as a vec4u.
  std::int64_t entry_bytes() const { return 8 * key_words_; }
  /// What the standard's least workgroup memory holds.
  std::int64_t capacity() const { return Target().workgroup_bytes / entry_bytes(); }

  View reserve_entries(std::int64_t length) const {
    return planning_.plan.scratch(uint32, {rows_, length, 1 + key_words_});
  }

  /// A step that is built on shaders/sort_keys.wgsl.
  Step& add_pass(const std::string& name, const Space& space) const {
    Step& step = add_step(name, name + ".wgsl", space, planning_);
    step.define("dtype", std::string(to_string(dtype_)));
    step.define("key_words", key_words_);
    for (const char* operand : {"input0", "indices", "level", "winners", "result"}) {
      step.define(std::string("has_") + operand,
                  std::ranges::count(space.operands, operand, &Operand::name) > 0);
    }
    step.add_parameter("flip", sort_.descending ? -1 : 0);
    return step;
  }

  void add_network(const Network& network) const {
    Space space = network.level
                      ? piece_.with_only({}, {})
                      : piece_.with_only({"input0", "input1"}, {"output0", "output1", "indices"});
    if (network.level) space.add_list("level", *network.level);
    if (network.winners) space.add_list("winners", *network.winners);
    if (network.result) space.add_list("result", *network.result).is_written = true;

    const std::int64_t size = power_of_two(network.candidates, capacity());
    const std::int64_t held = std::max(size, min_held);
    const std::int64_t bits = std::countr_zero(static_cast<std::uint64_t>(size));
    Step& step = add_pass("sort_network", space);
    step.define("held", held);
    step.add_parameter("size", size);
    step.add_parameter("length", network.length);
    step.add_parameter("candidates", network.candidates);
    step.add_parameter("upper_length", network.upper_length);
    step.set_packets_per_thread(held / max_threads);
    step.set_instructions(bits * bits);
    step.set_grid(ceil_div(rows_, held / size), max_threads, held * entry_bytes());
  }

  void add_tournament(const Tournament& tournament) const {
    const int top = tournament.top_level();
    std::vector<std::optional<View>> levels(1);
    for (int level = 1; level <= top; ++level) {
      const std::int64_t length = tournament.length_at(level);
      const View entries = reserve_entries(length);
      Space space =
          level == 1 ? piece_.with_only({"input0", "input1"}, {}) : piece_.with_only({}, {});
      if (const std::optional<View>& below = levels.back()) space.add_list("level", *below);
      space.add_list("result", entries).is_written = true;
      Step& step = add_pass("sort_tournament", space);
      step.add_parameter("length", tournament.length_at(level - 1));
      step.add_parameter("upper_length", length);
      step.set_packets_per_thread(tournament.fan());
      step.set_grid(ceil_div(rows_ * length, max_threads), max_threads);
      levels.emplace_back(entries);
    }

    Network network{.length = 1, .candidates = tournament.length_at(top)};
    for (int level = top; level >= 0; --level) {
      network.level = levels[level];
      network.upper_length = std::exchange(network.length, tournament.length_at(level));
      network.winners = std::exchange(network.result, std::nullopt);
      if (level > 0) network.result = reserve_entries(kept_);
      add_network(network);
      network.candidates = kept_ * tournament.fan();
    }
  }

  /// A key of two words is sorted by its low one, and then by its high one.
  void add_radix_sort() const {
    RadixSort sort(rows_, length_, planning_);
    const auto with_lists = [&](Labels read, Labels written) {
      Space space = piece_;
      sort.add_lists(space);
      return space.with_only(read, written);
    };
    for (std::int64_t word = 0; word < key_words_; ++word) {
      Step& step = add_pass("sort_entries", with_lists({"input0", "input1"}, {"keys", "values"}));
      step.define("word", word);
      step.set_grid(ceil_div(rows_ * length_, max_threads), max_threads);
      sort.add_passes(std::min(32, 8 * static_cast<int>(size_of(dtype_))));
    }
    add_pass("sort_results",
             with_lists({"input0", "input1", "values"}, {"output0", "output1", "indices"}))
        .set_grid(ceil_div(rows_ * kept_, max_threads), max_threads);
  }

  const ir::Sort& sort_;
  const Space& piece_;
  const Planning& planning_;
  DType dtype_;
  std::int64_t rows_;
  std::int64_t length_;
  std::int64_t kept_;
  std::int64_t key_words_;
};

}  // namespace

void add_steps(const ir::Sort& sort, const Planning& planning) {
  const View& input = planning.inputs[0];
  const Space::Run rows{"row", input.rank() - 1};
  Space space;
  add_words(space, "input", input, {rows, {"column"}});
  add_words(space, "output", planning.outputs[0], {rows, {"kept"}});
  space.write("indices", planning.outputs[1], {rows, {"kept"}});
  // No step reads this. It has the pieces cut so that their lists fit too.
  const View room{
      {.dtype = uint32, .shape = input.shape, .strides = contiguous_strides(input.shape)}, {}};
  space.read("room", room, {rows, {"column"}});
  space.simplify("row", "room");
  for_each_piece("sort", space, {"row"}, planning, [&](Space piece) {
    piece.use_single_elements();
    PieceSort(sort, piece, planning).add();
  });
}

}  // namespace tenslet::webgpu
