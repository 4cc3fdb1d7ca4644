// A kernel that has a row on the chip can also do what another would read that row again for.
//
// This comes before fusion, which might join a Map that needs the loss to one that its gradient
// needs, and so tie the two apart.
#include <algorithm>
#include <deque>

#include "graph/passes.hpp"
#include "graph/schedule.hpp"

namespace tenslet::graph {
namespace {

/// How far back a partner is looked for, which keeps the pass linear.
constexpr std::size_t max_distance = 1024;

/// With the axes before the last merged into as few as possible.
ir::Operand as_rows(ir::Operand layout) {
  ir::merge_axes({&layout, 1}, 0, layout.rank() - 1);
  return layout;
}

bool is_column_sum(const Node& node) {
  const auto* reduce = std::get_if<ir::Reduce>(&node.primitive);
  return reduce != nullptr && reduce->kind == ir::Reduce::Kind::sum && node.inputs.size() == 1 &&
         reduce->prologue == ir::Expr::identity(ir::Type::f32) &&
         node.outputs.front().layout.rank() == 1;
}

/// Whether the first axis of `columns` is the last of `rows`, and they are otherwise the same.
bool are_columns_of(Ref columns, const Ref& rows) {
  for (Dims* dims : {&columns.layout.shape, &columns.layout.strides}) {
    std::rotate(dims->begin(), dims->begin() + 1, dims->end());
  }
  return columns.buffer == rows.buffer && columns.offset == rows.offset &&
         as_rows(columns.layout) == as_rows(rows.layout);
}

class RowFuser {
 public:
  explicit RowFuser(Graph& graph) : graph_(graph), schedule_(schedule_of(graph)) {}

  void run() {
    // Each join takes one node away, at or before `at`.
    for (std::size_t at = 0; at < schedule_.size();) {
      if (!join_loss(at) && !join_column_sum(at)) ++at;
    }
    if (schedule_.size() < graph_.nodes.size()) apply_schedule(graph_, schedule_);
  }

 private:
  /// A cross-entropy that gives a gradient finds the losses too, so the one before it is needless.
  bool join_loss(std::size_t at) {
    const Node& gradient = *schedule_[at];
    const auto* loss = std::get_if<ir::CrossEntropy>(&gradient.primitive);
    if (loss == nullptr || !loss->wants_gradient) return false;

    const ir::Primitive wanted = ir::CrossEntropy{.ignored = loss->ignored};
    for (std::size_t other = at; other-- > at - std::min(at, max_distance);) {
      const Node& forward = *schedule_[other];
      if (forward.primitive != wanted || forward.inputs[0] != gradient.inputs[0] ||
          forward.inputs[1] != gradient.inputs[1]) {
        continue;
      }
      Node& joined = made_.emplace_back(gradient);
      joined.name = forward.name + ", " + gradient.name;
      std::ranges::copy(forward.outputs, joined.outputs.begin());
      return join_siblings(graph_, schedule_, other, at, joined);
    }
    return false;
  }

  /// The sum of the rows of a norm's gradient is the gradient of the bias that was added before it.
  bool join_column_sum(std::size_t at) {
    const Node& sum = *schedule_[at];
    if (!is_column_sum(sum)) return false;
    const AccessSet accesses(graph_, sum);
    for (std::size_t other = at; other-- > at - std::min(at, max_distance);) {
      if (!accesses.conflicts_with(*schedule_[other])) continue;
      std::optional<Node> joined = with_sums(*schedule_[other], sum);
      if (!joined) return false;
      schedule_[other] = &made_.emplace_back(std::move(*joined));
      schedule_.erase(schedule_.begin() + static_cast<std::ptrdiff_t>(at));
      return true;
    }
    return false;
  }

  std::optional<Node> with_sums(const Node& node, const Node& sum) const {
    const auto* norm = std::get_if<ir::NormGradient>(&node.primitive);
    if (norm == nullptr || norm->wants_sums) return std::nullopt;
    const Ref& rows = node.outputs.front();
    // The terms are added unrounded, which the caller must not be able to tell.
    const bool is_hidden = graph_.buffers[rows.buffer].kind == Buffer::Kind::temporary;
    if (!are_columns_of(sum.inputs.front(), rows) || (!is_hidden && rows.layout.dtype != float32)) {
      return std::nullopt;
    }
    const auto is_in_the_way = [&](const Ref& ref) {
      return graph_.overlap(ref, sum.outputs.front()) != Overlap::none;
    };
    if (std::ranges::any_of(node.inputs, is_in_the_way) ||
        std::ranges::any_of(node.outputs, is_in_the_way)) {
      return std::nullopt;
    }

    Node joined = node;
    joined.name += ", " + sum.name;
    std::get<ir::NormGradient>(joined.primitive).wants_sums = true;
    joined.outputs.push_back(sum.outputs.front());
    if (!graph_.context->backend().supports(joined.problem())) return std::nullopt;
    return joined;
  }

  Graph& graph_;
  Schedule schedule_;
  std::deque<Node> made_;
};

}  // namespace

void fuse_row_kernels(Graph& graph) { RowFuser(graph).run(); }

}  // namespace tenslet::graph
