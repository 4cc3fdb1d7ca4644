// Scatter without float atomics: fill the output, sort the source's rows by index, and sum each run
// of equal indices. A problem that outgrows a binding is solved piece by piece.
#include <algorithm>
#include <bit>
#include <utility>

#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"
#include "base/shape.hpp"
#include "ir/indexer.hpp"

namespace tenslet::webgpu {
namespace {

// As shaders/sort_place.wgsl and shaders/scatter_sums.wgsl have them.
constexpr int digit_bits = 8;
static_assert(1 << digit_bits == max_threads);
constexpr std::int64_t sort_bytes = std::int64_t{4} * max_threads * (1 + max_threads / 32);
constexpr int fan_bits = 4;

/// Each workgroup of the sort reads the counts of all.
constexpr std::int64_t max_sort_groups = 256;
constexpr std::int64_t min_sort_share = std::int64_t{2} * max_threads;
/// The tree grows until no run can have more nodes than this at its top.
constexpr std::int64_t max_top_nodes = 64;

/// Plans one piece, in which everything fits a binding.
class PieceScatter {
 public:
  PieceScatter(Space piece, const Planning& planning)
      : planning_(planning),
        space_(std::move(piece)),
        entries_(space_.count("batch") * space_.count("row")),
        share_(
            std::max(min_sort_share, round_up(ceil_div(entries_, max_sort_groups), max_threads))),
        index_bits_(static_cast<int>(std::bit_width<std::uint64_t>(space_.count("picked")))) {
    std::int64_t nodes = 1;
    while (space_.count("row") >> top_ * fan_bits > max_top_nodes) {
      nodes += entries_ >> ++top_ * fan_bits;
    }
    space_.add_axis("entry", entries_);
    space_.add_axis("digit", ceil_div(entries_, share_) * max_threads);
    space_.add_axis("node", nodes);
    space_.add_axis("single");
    for (const char* name : {"keys", "values", "sorted_keys", "sorted_values"}) {
      add_list(name, "entry");
    }
    add_list("counts", "digit");
    space_.operands.push_back(
        planning.scratch(space_, "tree", float32, space_.axes_of({"node", "column"})));
  }

  void add_entries(std::int64_t size) const {
    Step& step = add_step("scatter_entries", {"index0", "index1"}, {"keys", "values"});
    step.define("index_words", planning_.inputs[1].dtype == int64 ? 2 : 1);
    step.add_parameter("size", size);
    step.add_parameter("first_picked", space_.axis("picked").first);
    step.add_parameter("index_bits", index_bits_);
    step.define("indexer", static_cast<std::int64_t>(ir::Indexer::scatter));
    step.add_fault();
    step.set_grid(ceil_div(entries_, max_threads), max_threads);
  }

  /// Sorting by a key's low digits is enough: batches are in order already, and stay so.
  void add_sort() {
    for (int shift = 0; shift < index_bits_; shift += digit_bits) {
      const auto finish = [&](Step& step) {
        step.add_parameter("share", share_);
        step.add_parameter("shift", shift);
        step.set_grid(ceil_div(entries_, share_), max_threads, sort_bytes);
      };
      finish(add_step("sort_count", {"keys"}, {"counts"}));
      finish(
          add_step("sort_place", {"keys", "values", "counts"}, {"sorted_keys", "sorted_values"}));
      std::swap(space_.operand("keys").place, space_.operand("sorted_keys").place);
      std::swap(space_.operand("values").place, space_.operand("sorted_values").place);
    }
  }

  void add_sums() const {
    const auto finish = [&](Step& step, bool finishes, int level, std::int64_t items) {
      step.define("finishes", finishes);
      step.define("has_addend",
                  finishes && std::ranges::count(space_.operands, "addend", &Operand::name) > 0);
      step.add_parameter("index_bits", index_bits_);
      step.add_parameter("level", level);
      step.add_parameter("items", items);
      step.set_grid(ceil_div(items * packets_in(space_.count("column")), max_threads), max_threads);
    };
    for (int level = 1; level <= top_; ++level) {
      finish(add_step("scatter_sums", {"source", "keys", "values"}, {"tree"}), false, level,
             entries_ >> level * fan_bits);
    }
    finish(add_step("scatter_sums", {"source", "keys", "values", "tree", "addend"}, {"output"}),
           true, top_, entries_);
  }

 private:
  /// An array that shaders reach an element at a time.
  void add_list(const char* name, Label label) {
    Operand list = planning_.scratch(space_, name, uint32, space_.axes_of({label}));
    list.along = "single";
    space_.operands.push_back(std::move(list));
  }

  /// A step with those of the named operands that exist.
  Step& add_step(const std::string& name, Labels read, Labels written) const {
    Space own{.axes = space_.axes};
    for (Operand operand : space_.operands) {
      operand.is_written = std::ranges::count(written, operand.name) > 0;
      if (operand.is_written || std::ranges::count(read, operand.name) > 0) {
        own.operands.push_back(std::move(operand));
      }
    }
    return planning_.add_step(name, name + ".wgsl", own);
  }

  const Planning& planning_;
  Space space_;
  std::int64_t entries_;
  /// The entries of one workgroup of the sort.
  std::int64_t share_;
  /// Enough for the count of the output's rows itself.
  int index_bits_;
  int top_ = 0;
};

/// `addend` may be null.
Space space_of(const Planning& planning, const View* addend, const View& output) {
  const View& source = planning.inputs[0];
  const View& indices = planning.inputs[1];
  const Space::Run batch{"batch", indices.rank() - 1};
  Space space;
  space.read("source", source, {batch, {"row"}, {"column"}});
  add_words(space, "index", indices, {batch, {"row"}});
  if (addend != nullptr) space.read("addend", *addend, {batch, {"picked"}, {"column"}});
  space.write("output", output, {batch, {"picked"}, {"column"}});

  // No step reads this. It has the pieces cut so that their lists and their trees fit too.
  View room{{.dtype = uint8, .shape = indices.shape, .strides = contiguous_strides(indices.shape)},
            {}};
  for (std::int64_t& stride : room.strides) stride *= 4 + 2 * packets_in(source.shape[-1]);
  space.read("room", room, {batch, {"row"}});
  space.simplify("batch", "room");
  return space;
}

void add_slice(const Space& slice, const Planning& planning) {
  std::int64_t most_bytes = 0;
  for_each_piece(
      "scatter", slice, {"batch", "picked", "column"}, planning, [&](const Space& piece) {
        const std::int64_t shared_bytes = planning.plan.workspace_bytes;
        PieceScatter scatter(piece, planning);
        scatter.add_entries(slice.count("picked"));
        scatter.add_sort();
        scatter.add_sums();
        most_bytes =
            std::max(most_bytes, std::exchange(planning.plan.workspace_bytes, shared_bytes));
      });
  planning.plan.workspace_bytes = std::max(planning.plan.workspace_bytes, most_bytes);
}

}  // namespace

void add_steps(const ir::Scatter& /*scatter*/, const Planning& planning) {
  const View& output = planning.outputs.front();
  const View* addend = planning.inputs.size() > 2 ? &planning.inputs[2] : nullptr;
  const auto fill = [&](const View& view) {
    if (addend != nullptr) return add_conversion(*addend, view, planning);
    ir::Map zero;
    zero.body.results = {zero.body.constant(0.0F)};
    add_steps(zero, {planning.target, planning.plan, {}, {&view, 1}});
  };
  const Space whole = space_of(planning, addend, output);
  if (slices_of("scatter", whole, {"row"}, planning.target).size() == 1) {
    fill(output);
    return add_slice(whole, planning);
  }

  // Slices of the source add to totals in turn, which are rounded only at the end.
  const bool is_wide = output.dtype == float32;
  const View totals = is_wide ? output : planning.scratch_view(float32, output.shape);
  fill(totals);
  const Space summed = space_of(planning, &totals, totals);
  for (const Space& slice : slices_of("scatter", summed, {"row"}, planning.target)) {
    add_slice(slice, planning);
  }
  if (!is_wide) add_conversion(totals, output, planning);
}

}  // namespace tenslet::webgpu
