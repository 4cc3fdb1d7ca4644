// Scatter without float atomics: fill the output, sort the source's rows by index, and sum each run
// of equal indices. A problem that outgrows a binding is solved piece by piece.
#include <algorithm>
#include <utility>

#include "backends/common/lowering.hpp"
#include "backends/common/scatter.hpp"
#include "backends/webgpu/plan/planning.hpp"
#include "backends/webgpu/plan/radix_sort.hpp"
#include "base/arithmetic.hpp"
#include "base/shape.hpp"

namespace tenslet::webgpu {
namespace {

using common::ScatterGeometry;

/// Plans one piece, in which everything fits a binding.
class PieceScatter {
 public:
  PieceScatter(Space piece, const Planning& planning)
      : planning_(planning),
        space_(std::move(piece)),
        geometry_(space_.count("batch"), space_.count("row"), space_.count("picked")),
        sort_(1, geometry_.entries, planning) {
    space_.add_axis("node", 1 + geometry_.tree_nodes);
    sort_.add_lists(space_);
    space_.operands.push_back(
        scratch_operand(space_, "tree", float32, space_.axes_of({"node", "column"}), planning));
  }

  void add_entries(std::int64_t size) const {
    Step& step = add_pass("scatter_entries", {"index0", "index1"}, {"keys", "values"});
    step.define("index_words", planning_.inputs[1].dtype == int64 ? 2 : 1);
    step.add_parameter("size", size);
    step.add_parameter("first_picked", space_.axis("picked").first);
    step.add_parameter("index_bits", geometry_.index_bits);
    step.add_scalars(1);
    step.add_fault();
    step.set_grid(ceil_div(geometry_.entries, max_threads), max_threads);
  }

  /// Sorting by a key's low digits is enough: batches are in order already, and stay so.
  void add_sort() {
    sort_.add_passes(geometry_.index_bits);
    for (const char* name : {"keys", "values"}) space_.remove_operand(name);
    sort_.add_lists(space_);
  }

  void add_sums() const {
    const auto finish = [&](Step& step, bool finishes, int level, std::int64_t items) {
      step.define("finishes", finishes);
      step.define("has_addend",
                  finishes && std::ranges::count(space_.operands, "addend", &Operand::name) > 0);
      step.add_parameter("index_bits", geometry_.index_bits);
      step.add_parameter("level", level);
      step.add_parameter("items", items);
      // A node sums all its children, but the runs together read each row at most once.
      step.set_packets_per_thread(finishes ? 1 : 1 << ScatterGeometry::fan_bits);
      step.set_grid(ceil_div(items * packets_in(space_.count("column")), max_threads), max_threads);
    };
    for (int level = 1; level <= geometry_.top_level; ++level) {
      finish(add_pass("scatter_sums", {"source", "keys", "values"}, {"tree"}), false, level,
             geometry_.nodes_at(level));
    }
    finish(add_pass("scatter_sums", {"source", "keys", "values", "tree", "addend"}, {"output"}),
           true, geometry_.top_level, geometry_.entries);
  }

 private:
  Step& add_pass(const std::string& name, Labels read, Labels written) const {
    return add_step(name, name + ".wgsl", space_.with_only(read, written), planning_);
  }

  const Planning& planning_;
  Space space_;
  ScatterGeometry geometry_;
  RadixSort sort_;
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
  for_each_piece("scatter", slice, {"batch", "picked", "column"}, planning,
                 [&](const Space& piece) {
                   PieceScatter scatter(piece, planning);
                   scatter.add_entries(slice.count("picked"));
                   scatter.add_sort();
                   scatter.add_sums();
                 });
}

}  // namespace

void add_steps(const ir::Scatter& /*scatter*/, const Planning& planning) {
  const View& output = planning.outputs.front();
  const View* addend = planning.inputs.size() > 2 ? &planning.inputs[2] : nullptr;
  const auto fill = [&](const View& view) {
    if (addend != nullptr) return add_conversion(*addend, view, planning);
    common::add_zero_fill(view, planning);
  };
  const Space whole = space_of(planning, addend, output);
  if (slices_of("scatter", whole, {"row"}, planning.target).size() == 1) {
    fill(output);
    return add_slice(whole, planning);
  }

  // Slices of the source add to totals in turn, which are rounded only at the end.
  const bool is_wide = output.dtype == float32;
  const View totals = is_wide ? output : planning.plan.scratch(float32, output.shape);
  fill(totals);
  const Space summed = space_of(planning, &totals, totals);
  for (const Space& slice : slices_of("scatter", summed, {"row"}, planning.target)) {
    add_slice(slice, planning);
  }
  if (!is_wide) add_conversion(totals, output, planning);
}

}  // namespace tenslet::webgpu
