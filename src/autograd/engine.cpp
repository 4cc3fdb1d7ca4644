// The backward pass. It first walks the whole history, and so finds every fault before it changes
// anything. It then runs the nodes from the latest to the earliest, which fixes the order of sums.
#include <algorithm>
#include <functional>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "autograd/arithmetic.hpp"
#include "autograd/record.hpp"
#include "autograd/sum.hpp"
#include "base/check.hpp"
#include "graph/trace.hpp"
#include "runtime/overlap.hpp"

namespace tenslet::autograd {
namespace {

/// What a node holds for the backward pass, which frees it by taking it.
struct Task {
  std::shared_ptr<Node> node;
  std::vector<Edge> inputs;
  std::vector<Saved> saved;
};

class Sums {
 public:
  /// Whether the edge is the first to lead where it does.
  bool expect(const Edge& edge) {
    const auto [entry, is_first] = sums_.try_emplace(key_of(edge), edge);
    entry->second.expect(edge);
    return is_first;
  }

  Sum& of(const Edge& edge) { return sums_.at(key_of(edge)); }
  Sum take(const Node& node) { return std::move(sums_.extract(&node).mapped()); }

  /// Once a leaf has all its terms it gets their sum, so that the memory goes early.
  void count_down(const Edge& edge) {
    if (!of(edge).count_down() || !edge.leaf) return;
    Sum sum = std::move(sums_.extract(key_of(edge)).mapped());
    // It may have been frozen since the forward pass.
    if (edge.leaf->role != Role::leaf) return;
    update_gradient(*edge.leaf, [&](const Tensor& present) {
      if (!present.defined()) return sum.own_total().detach();
      const bool has_repeats = runtime::overlaps_itself(view_of(present).layout);
      Tensor next = has_repeats ? present.clone() : present;
      accumulate(next, sum.total());
      return next;
    });
  }

 private:
  static const void* key_of(const Edge& edge) {
    return edge.node ? static_cast<const void*>(edge.node.get()) : edge.leaf.get();
  }

  std::unordered_map<const void*, Sum> sums_;
};

/// One run of a rule. Terms are added only afterwards, since two inputs may have one base, and the
/// rule may not yet have written what it claimed for the other.
class Step final : public Backward {
 public:
  Step(const Task& task, Tensor gradient, Sums& sums)
      : task_(task), gradient_(std::move(gradient)), sums_(sums), terms_(task.inputs.size()) {}

  const Tensor& gradient() const override { return gradient_; }
  const Tensor& saved(std::size_t number) const override { return task_.saved.at(number).tensor(); }
  bool needs(std::size_t input) const override { return task_.inputs.at(input).is_needed(); }

  void add(std::size_t input, const Tensor& gradient) override { terms_.at(input) = gradient; }

  Tensor destination(std::size_t input) override { return claim(input, false, false).destination; }

  Accumulation accumulation(std::size_t input, bool can_work_in_place) override {
    return claim(input, true, can_work_in_place);
  }

  void finish() {
    for (std::size_t input = 0; input < terms_.size(); ++input) {
      if (!needs(input)) continue;
      const Edge& edge = task_.inputs[input];
      if (!terms_[input]) fill(destination(input), 0);
      Sum& sum = sums_.of(edge);
      sum.release();
      if (terms_[input]->defined()) sum.add(edge, *terms_[input]);
    }
  }

 private:
  Accumulation claim(std::size_t input, bool can_add, bool in_place) {
    const Edge& edge = task_.inputs.at(input);
    if (auto claimed = sums_.of(edge).claim(edge, can_add, in_place)) {
      terms_[input] = Tensor();
      return *claimed;
    }
    return {.destination = terms_[input].emplace(empty_for(edge))};
  }

  const Task& task_;
  Tensor gradient_;
  Sums& sums_;
  /// For each input that the rule has served, what is still to be added, if anything.
  std::vector<std::optional<Tensor>> terms_;
};

void require_unchanged(std::string_view operation, const Saved& saved) {
  if (!saved.has_changed()) return;
  fail(
      "backward: {} needs a tensor {} that has since been changed in place, or that shares its "
      "storage with one that has; change a clone, or change it after backward",
      operation, saved.tensor().shape());
}

void require_passable(const Edge& edge) {
  if (edge.leaf) {
    const runtime::View& now = edge.leaf->view;
    require(now.layout == edge.base && now.storage->context().device() == edge.device,
            "backward: a leaf {} has been cast, moved or reshaped since it was used",
            edge.base.shape);
    return;
  }
  const Node& node = *edge.node;
  require<UnsupportedError>(node.refusal.empty(), "backward: no gradient can pass through {}",
                            node.refusal);
  require(!node.is_freed,
          "backward: the history of {} was freed by an earlier backward; compute it again, or ask "
          "that call to retain_graph",
          node.operation);
  for (const Saved& saved : node.saved) require_unchanged(node.operation, saved);
}

/// All the nodes behind `root`, the latest last.
std::vector<Task> take_history(const Edge& root, bool retain, Sums& sums) {
  // Of two threads that share a history, only one may free it.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::vector<Task> tasks;
  const auto follow = [&](const Edge& edge) {
    if (!edge.is_needed()) return;
    const bool is_first = sums.expect(edge);
    if (is_first || edge.leaf) require_passable(edge);
    if (is_first && edge.node) tasks.push_back({.node = edge.node});
  };
  follow(root);
  std::size_t visited = 0;
  while (visited < tasks.size()) std::ranges::for_each(tasks[visited++].node->inputs, follow);
  for (Task& task : tasks) {
    Node& node = *task.node;
    task.inputs = retain ? node.inputs : std::exchange(node.inputs, {});
    task.saved = retain ? node.saved : std::exchange(node.saved, {});
    node.is_freed = !retain;
  }
  std::ranges::sort(tasks, {}, [](const Task& task) { return task.node->number; });
  return tasks;
}

/// The part that was written has the source's gradient, and the rest has the earlier value's.
void undo_write(const Task& task, Sum& sum, Sums& sums) {
  const Edge& source = task.inputs[0];
  const Edge& earlier = task.inputs[1];
  const Tensor part = part_of(sum.own_total(), task.node->written);
  const Tensor term = source.is_needed() && earlier.is_needed() ? part.clone() : part;
  if (earlier.is_needed()) {
    fill(part, 0);
    sums.of(earlier).adopt(earlier, sum.own_total());
  }
  if (source.is_needed()) sums.of(source).add(source, term);
}

void run(const Task& task, Sums& sums) {
  const Node& node = *task.node;
  Sum sum = sums.take(node);
  if (node.written) {
    undo_write(task, sum, sums);
  } else {
    // A saved tensor may be a gradient that this very pass has added to.
    for (const Saved& saved : task.saved) require_unchanged(node.operation, saved);
    const SettingsScope precision(node.settings.precision);
    const SettingsScope path(node.settings.path);
    Step step(task, sum.total(), sums);
    if (node.rule) {
      node.rule(step);
    } else {
      step.add(0, step.gradient());
    }
    step.finish();
  }
  for (const Edge& edge : task.inputs) {
    if (edge.is_needed()) sums.count_down(edge);
  }
}

Edge edge_to_root(const Tensor& root, const Tensor& gradient) {
  require(root.requires_grad(),
          "backward: this tensor {} requires no gradient: nothing that it was computed from does, "
          "or gradients were disabled",
          root.shape());
  if (graph::Trace::current() == nullptr) graph::require_real("backward", view_of(root));
  if (gradient.defined()) {
    require(gradient.shape() == root.shape() && is_float(gradient.dtype()) &&
                gradient.device() == root.device(),
            "backward: expected a float gradient {} on {}, but got {} {} on {}", root.shape(),
            root.device(), gradient.dtype(), gradient.shape(), gradient.device());
  } else {
    require(root.numel() == 1, "backward: shape {} has not one element, so it needs a gradient",
            root.shape());
  }
  const GradScope enabled(true);
  return edge_to(root);
}

}  // namespace

void record(std::string_view operation, const Tensor& result, const std::vector<Tensor>& inputs,
            const std::vector<Tensor>& saved, Rule rule) {
  auto node = std::make_shared<Node>(operation);
  node->inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) node->inputs.push_back(edge_to(input));
  node->saved = std::vector<Saved>(saved.begin(), saved.end());
  node->rule = std::move(rule);
  set_history(result, std::move(node));
}

}  // namespace tenslet::autograd

namespace tenslet {

void Tensor::backward(const Tensor& gradient, bool retain_graph) const {
  using namespace autograd;
  const Edge root = edge_to_root(*this, gradient);
  const NoGradScope no_grad;
  Sums sums;
  std::vector<Task> tasks = take_history(root, retain_graph, sums);

  // The caller's gradient is only borrowed, and might be a leaf's that is about to grow.
  const Saved given(gradient);
  const Tensor seed = gradient.defined() ? given.tensor() : empty(shape(), dtype(), device());
  if (!gradient.defined()) fill(seed, 1);
  sums.of(root).add(root, seed);
  sums.count_down(root);
  for (; !tasks.empty(); tasks.pop_back()) {
    require_unchanged("the given gradient", given);
    run(tasks.back(), sums);
  }
}

}  // namespace tenslet
