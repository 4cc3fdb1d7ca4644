// Scatter: fill the output, sort the source's rows by index, and sum each run of equal indices.
// Batches of few rows are summed without the sort.
#include <algorithm>
#include <utility>

#include "backends/common/lowering.hpp"
#include "backends/common/scatter.hpp"
#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/radix_sort.hpp"
#include "backends/cuda/plan/space.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"

namespace tenslet::cuda {
namespace {

using common::ScatterGeometry;

/// Small tiles spread even a few thousand indices over several blocks.
constexpr RadixSort::Tiling sort_tiling{.items = 4, .max_blocks = 256, .scans_counts = false};

constexpr int threads = 256;
constexpr int resident_blocks = 4;
constexpr int copy_unroll = 4;

/// How many comparisons of indices take as long as the sort's launches, and as sorting one entry.
constexpr std::int64_t sort_comparisons = 100'000'000;
constexpr std::int64_t entry_comparisons = 1000;

/// Gives every row of the output the value that it has if no index names it.
void add_fill(const Planning& planning) {
  if (planning.inputs.size() == 2) return common::add_zero_fill(planning.outputs[0], planning);
  const Space space(planning.inputs.last(1), planning.outputs, {});
  const Axes axes = space.axes(0, space.rank(), space.first_output());
  const int width = space.packet_width(axes, space.first_output());
  Step step = space.begin_step("scatter_copy", "scatter.cuh", axes, width);
  step.definitions +=
      fmt::format("using Kernel = ScatterCopy<Io, {}, {}, {}>;", axes.rank(), threads, copy_unroll);
  step.threads = threads;
  step.grid[0] = std::min(ceil_div(axes.packets(width), std::int64_t{threads} * copy_unroll),
                          std::int64_t{resident_blocks} * planning.target.multiprocessors);
  space.add_layout(step, axes, width);
  planning.plan.steps.push_back(std::move(step));
}

class ScatterPlanner {
 public:
  explicit ScatterPlanner(const Planning& planning)
      : planning_(planning),
        plan_(planning.plan),
        count_(planning.inputs[0].shape[-2]),
        size_(planning.outputs[0].shape[-2]),
        geometry_(element_count(planning.inputs[1].shape) / count_, count_, size_),
        views_(in_one_shape(planning)),
        // Keys are held as indices are.
        space_(std::span(views_).first(views_.size() - 1), std::span(views_).last(1),
               {.reach = geometry_.entries / count_ << geometry_.index_bits}),
        batches_(space_.axes(0, space_.rank() - 2, 0)),
        columns_(space_.axes(space_.rank() - 1, space_.rank(), 0)),
        width_(choose_width()) {}

  /// Without the sort, each packet of a row compares its index with all those of its batch.
  bool needs_sort() const {
    if (count_ > threads || space_.is_wide()) return true;
    return geometry_.entries * columns_.packets(width_) * count_ >
           sort_comparisons + entry_comparisons * geometry_.entries;
  }

  void add_unsorted_sums() {
    Step step = begin_step("scatter_few", "ScatterFew", fmt::format(", {}", threads));
    step.threads = threads;
    step.grid = grid_of(ceil_div(geometry_.entries * columns_.packets(width_), threads));
    add_index_check(step);
    space_.add_divisor(step, round_up(count_, 4));
    plan_.steps.push_back(std::move(step));
  }

  /// Sorting by a key's low digits is enough: batches are in order already, and stay so.
  Place add_sort() {
    RadixSort sort(planning_, 1, geometry_.entries, space_.is_wide(), sort_tiling);
    Step first = begin_step("scatter_entries", "ScatterEntries", ", " + sort.pass_type());
    add_index_check(first);
    sort.add_pass(std::move(first), sort.place_step());
    while (sort.sorted_bits() < geometry_.index_bits) {
      sort.add_pass(sort.count_step(), sort.place_step());
    }
    return sort.entries();
  }

  void add_sums(const Place& sorted) {
    const std::int64_t packets = columns_.packets(width_);
    const Place tree = plan_.scratch(float32, {geometry_.tree_nodes * packets * width_}).place;

    const auto add = [&](const char* name, bool finishes, int level, std::int64_t rows) {
      Step step = begin_step(name, "ScatterSums", fmt::format(", {}, {}", threads, finishes));
      step.threads = threads;
      step.resident_blocks = space_.is_wide() ? 1 : resident_blocks;
      step.grid = grid_of(ceil_div(rows * packets, threads));
      step.parameters.add_address(sorted);
      step.parameters.add_address(tree);
      space_.add_index(step, geometry_.entries);
      space_.add_index(step, level);
      plan_.steps.push_back(std::move(step));
    };
    for (int level = 1; level <= geometry_.top_level; ++level) {
      add("scatter_tree", false, level, geometry_.nodes_at(level));
    }
    add("scatter_runs", true, geometry_.top_level, geometry_.entries);
  }

 private:
  /// The operands as [batch..., rows, width], with enough rows for any of them.
  std::vector<View> in_one_shape(const Planning& planning) const {
    std::vector<View> views(planning.inputs.begin(), planning.inputs.end());
    views.push_back(planning.outputs[0]);
    views[1].shape.push_back(1);
    views[1].strides.push_back(0);
    Shape shape = views[0].shape;
    shape[-2] = std::max(count_, size_);
    for (View& view : views) {
      if (view.shape[-2] == 1) view.strides[-2] = 0;
      view.shape = shape;
    }
    return views;
  }

  /// The source decides, since its loads are the most. The indices are not moved in packets.
  int choose_width() const {
    int width = columns_.vector_width(0);
    for (const View& view : views_) {
      if (view.dtype == float32) width = std::min<int>(width, ir::max_alignment / sizeof(float));
    }
    while (width > columns_.size(0)) width /= 2;
    return width;
  }

  /// A step whose parameters start with a `ScatterProblem`.
  Step begin_step(const char* name, const char* kernel, const std::string& last_arguments) const {
    Step step = space_.begin_step(name, "scatter.cuh", columns_, width_);
    step.definitions +=
        fmt::format("using Kernel = {}<Io, {}{}>;", kernel, batches_.rank(), last_arguments);
    space_.add_layout(step, batches_);
    space_.add_layout(step, columns_, width_);
    for (const View& view : views_) space_.add_index(step, view.strides[-2]);
    space_.add_index(step, size_);
    space_.add_index(step, geometry_.index_bits);
    return step;
  }

  /// The parameters that follow it in a step that reads the indices.
  void add_index_check(Step& step) const {
    step.parameters.add_address({.kind = Place::Kind::fault});
    step.parameters.add_scalar(0);
    space_.add_divisor(step, count_);
  }

  const Planning& planning_;
  Plan& plan_;
  std::int64_t count_;
  std::int64_t size_;
  ScatterGeometry geometry_;
  std::vector<View> views_;
  Space space_;
  Axes batches_;
  Axes columns_;
  int width_;
};

}  // namespace

void add_steps(const ir::Scatter& /*scatter*/, const Planning& planning) {
  add_fill(planning);
  ScatterPlanner planner(planning);
  if (!planner.needs_sort()) return planner.add_unsorted_sums();
  planner.add_sums(planner.add_sort());
}

}  // namespace tenslet::cuda
