// The backward pass. It first walks the whole history, and so finds every fault before it changes
// anything. It then runs the nodes from the latest to the earliest, which fixes the order of sums.
#include "autograd/engine.hpp"

#include <algorithm>
#include <functional>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "autograd/arithmetic.hpp"
#include "autograd/record.hpp"
#include "autograd/sum.hpp"
#include "base/check.hpp"
#include "graph/trace.hpp"
#include "runtime/overlap.hpp"
#include "tensor/checkpoint.hpp"

namespace tenslet::autograd {
namespace {

/// What a node holds for the backward pass, which frees it by taking it.
struct Task {
  std::shared_ptr<Node> node;
  std::vector<Edge> inputs;
  SavedTensors saved;
  Rule rule;
};

class Sums {
 public:
  void expect(const Edge& edge) {
    sums_.try_emplace(key_of(edge), edge).first->second.expect(edge);
  }

  Sum& of(const Edge& edge) { return sums_.at(key_of(edge)); }

  /// Nothing if no edge leads to that result.
  std::optional<Sum> take(const Node& node, std::size_t result) {
    auto entry = sums_.extract(&node.results[result]);
    return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
  }

  /// Calls `on_complete` once the leaf has all its terms, which is at once if it expects none.
  void watch(const detail::TensorState* leaf, std::function<void()> on_complete) {
    if (!sums_.contains(leaf)) return on_complete();
    watchers_.emplace(leaf, std::move(on_complete));
  }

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
    if (const auto watcher = watchers_.find(edge.leaf.get()); watcher != watchers_.end()) {
      watcher->second();
    }
  }

 private:
  static const void* key_of(const Edge& edge) {
    return edge.node ? static_cast<const void*>(&edge.node->results[edge.result]) : edge.leaf.get();
  }

  std::unordered_map<const void*, Sum> sums_;
  std::unordered_map<const void*, std::function<void()>> watchers_;
};

/// One run of a rule. Terms are added only afterwards, since two inputs may have one base, and the
/// rule may not yet have written what it claimed for the other.
class Step final : public Backward {
 public:
  Step(const Task& task, std::vector<Tensor> gradients, Sums& sums)
      : task_(task), gradients_(std::move(gradients)), sums_(sums), terms_(task.inputs.size()) {}

  const Tensor& gradient(std::size_t result) const override {
    return numbered("result", gradients_, result);
  }
  const Tensor& saved(std::size_t number) const override {
    return numbered("saved tensor", task_.saved.tensors, number).tensor();
  }
  bool needs(std::size_t input) const override { return edge_of(input).is_needed(); }

  void add(std::size_t input, const Tensor& gradient) override {
    if (!needs(input) || !gradient.defined()) return;
    require(Sum::accepts(edge_of(input), gradient),
            "backward: the rule of {} must give input {} a float gradient {}, but gave {} {}",
            task_.node->operation, input, edge_of(input).layout().shape, gradient.dtype(),
            gradient.shape());
    terms_[input] = gradient;
  }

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
  template <class Item>
  const Item& numbered(std::string_view kind, const std::vector<Item>& items,
                       std::size_t number) const {
    require(number < items.size(), "backward: the rule of {} asked for {} {}, but recorded only {}",
            task_.node->operation, kind, number, items.size());
    return items[number];
  }

  const Edge& edge_of(std::size_t input) const { return numbered("input", task_.inputs, input); }

  Accumulation claim(std::size_t input, bool can_add, bool in_place) {
    const Edge& edge = edge_of(input);
    require(
        edge.is_needed(),
        "backward: the rule of {} asked where to write the gradient of input {}, which needs none",
        task_.node->operation, input);
    if (auto claimed = sums_.of(edge).claim(edge, can_add, in_place)) {
      terms_[input] = Tensor();
      return *claimed;
    }
    return {.destination = terms_[input].emplace(empty_for(edge))};
  }

  const Task& task_;
  std::vector<Tensor> gradients_;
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
  for (const Saved& saved : node.saved.tensors) require_unchanged(node.operation, saved);
}

/// All the nodes behind `root`, the latest last.
std::vector<Task> take_history(const Edge& root, bool retain, Sums& sums) {
  // Of two threads that share a history, only one may free it.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::vector<Task> tasks;
  std::unordered_set<const void*> seen;
  const auto follow = [&](const Edge& edge) {
    if (!edge.is_needed()) return;
    if (edge.leaf) require_passable(edge);
    if (edge.node && seen.insert(edge.node.get()).second) {
      require_passable(edge);
      const Checkpoint* checkpoint = edge.node->saved.checkpoint.get();
      if (checkpoint != nullptr && seen.insert(checkpoint).second) checkpoint->require_unchanged();
      tasks.push_back({.node = edge.node});
    }
    sums.expect(edge);
  };
  follow(root);
  std::size_t visited = 0;
  while (visited < tasks.size()) std::ranges::for_each(tasks[visited++].node->inputs, follow);
  for (Task& task : tasks) {
    Node& node = *task.node;
    task.inputs = retain ? node.inputs : std::exchange(node.inputs, {});
    task.saved = retain ? node.saved : std::exchange(node.saved, {});
    task.rule = retain ? node.rule : std::exchange(node.rule, {});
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

void run_rule(Task& task, Sums& sums) {
  const Node& node = *task.node;
  if (const auto checkpoint = std::move(task.saved.checkpoint)) {
    task.saved.tensors = checkpoint->take(task.saved.position);
  }
  // A saved tensor may be a gradient that this very pass has added to.
  for (const Saved& saved : task.saved.tensors) require_unchanged(node.operation, saved);
  std::vector<Tensor> gradients(node.results.size());
  for (std::size_t result = 0; result < gradients.size(); ++result) {
    if (const std::optional<Sum> sum = sums.take(node, result)) gradients[result] = sum->total();
  }
  const SettingsScope precision(node.settings.precision);
  const SettingsScope path(node.settings.path);
  Step step(task, std::move(gradients), sums);
  if (task.rule) {
    task.rule(step);
  } else {
    step.add(0, step.gradient(0));
  }
  step.finish();
}

void run(Task& task, Sums& sums) {
  if (!task.node->written) {
    run_rule(task, sums);
  } else if (std::optional<Sum> sum = sums.take(*task.node, 0)) {
    undo_write(task, *sum, sums);
  }
  for (const Edge& edge : task.inputs) {
    if (edge.is_needed()) sums.count_down(edge);
  }
}

Edge edge_to_root(const Tensor& root, const Tensor& gradient) {
  require<UnsupportedError>(
      !Checkpoint::is_running(),
      "backward: cannot be called inside a checkpointed function, which runs twice");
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

void run_backward(const Tensor& result, const Tensor& gradient, bool retain_graph,
                  std::span<const Tensor> leaves,
                  const std::function<void(std::size_t)>& on_complete) {
  const Edge root = edge_to_root(result, gradient);
  const NoGradScope no_grad;
  Sums sums;
  std::vector<Task> tasks = take_history(root, retain_graph, sums);
  for (std::size_t at = 0; at < leaves.size(); ++at) {
    const GradScope enabled(true);
    sums.watch(edge_to(leaves[at]).leaf.get(), [&on_complete, at] { on_complete(at); });
  }

  // The caller's gradient is only borrowed, and might be a leaf's that is about to grow.
  const Saved given(gradient);
  const Tensor seed =
      gradient.defined() ? given.tensor() : empty(result.shape(), result.dtype(), result.device());
  if (!gradient.defined()) fill(seed, 1);
  sums.of(root).add(root, seed);
  sums.count_down(root);
  for (; !tasks.empty(); tasks.pop_back()) {
    require_unchanged("the given gradient", given);
    run(tasks.back(), sums);
  }
}

}  // namespace

void backward(const Tensor& root, std::span<const Tensor> leaves,
              const std::function<void(std::size_t)>& on_complete) {
  run_backward(root, {}, false, leaves, on_complete);
}

}  // namespace tenslet::autograd

namespace tenslet {

void Tensor::backward(const Tensor& gradient, bool retain_graph) const {
  autograd::run_backward(*this, gradient, retain_graph, {}, {});
}

}  // namespace tenslet
