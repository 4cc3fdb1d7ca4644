#include "tensor/effect_recorder.hpp"

#include <algorithm>
#include <atomic>
#include <functional>
#include <utility>

#include "base/check.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/history.hpp"

namespace tenslet {
namespace {

using detail::TensorState;

thread_local constinit EffectRecorder* thread_recorder = nullptr;

bool is_same_handle(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() && &a.state() == &b.state();
}

/// A leaf's gradient and that gradient's float32 sum, as they are between two backward calls.
std::pair<Tensor, Tensor> gradient_and_sum(const Tensor& leaf) {
  std::pair<Tensor, Tensor> found;
  autograd::update_gradient(leaf.state(), [&](const Tensor& gradient) {
    if (gradient.defined()) found = {gradient, gradient.state().float32_sum};
    return Tensor(gradient);
  });
  return found;
}

bool has_layout(const Tensor& tensor, const std::optional<ir::Operand>& layout) {
  return tensor.defined() ? view_of(tensor).layout == layout : !layout;
}

void change_role(const Tensor& tensor, Role role) {
  TensorState& state = tensor.state();
  if (role != Role::computed) {
    state.leave_base();
    state.role = role;
    return;
  }
  TensorState& base = state.base != nullptr ? *state.base : state;
  if (base.role == Role::leaf) return;
  base.role = Role::computed;
  base.history = autograd::refusal(through_compiled_function);
}

}  // namespace

Role role_as_argument(const Tensor& argument) {
  if (!argument.requires_grad()) return Role::constant;
  return argument.is_leaf() ? Role::leaf : Role::computed;
}

bool Effects::are_watched_values_same() const {
  const std::atomic_ref checked_at(checked_at_);
  const std::uint64_t now = WatchedCell::change_count();
  if (checked_at.load() == now) return true;
  const auto differs = [](const Watch& watch) {
    return watch.before != nullptr && !watch.cell->holds(watch.before);
  };
  if (std::ranges::any_of(watches_, differs)) return false;
  checked_at.store(now);
  return true;
}

bool Effects::apply_to(std::span<const Tensor> arguments, std::vector<Tensor>& gradients) const {
  if (!are_watched_values_same()) return false;
  for (const Variable& variable : variables_) {
    const Tensor& tensor = variable.in(arguments);
    if (variable.captured.defined() && tensor.state().role != variable.role_before) return false;
    if (variable.reads_gradient && !variable.layout && tensor.grad().defined()) return false;
  }
  gradients.clear();
  for (const std::size_t at : loaded_) {
    const Variable& variable = variables_[at];
    auto [gradient, sum] = gradient_and_sum(variable.in(arguments));
    if (!has_layout(gradient, variable.layout) || !has_layout(sum, variable.sum_layout))
      return false;
    gradients.push_back(std::move(gradient));
    if (sum.defined()) gradients.push_back(std::move(sum));
  }
  return true;
}

/// The trace kept a gradient for each variable, which is only right if they are different tensors.
void Effects::require_distinct(std::span<const Tensor> arguments) const {
  for (const Variable& given : variables_) {
    if (given.captured.defined()) break;
    if (!given.uses_gradient()) continue;
    for (const Variable& other : variables_) {
      const bool is_twice = &other != &given && other.uses_gradient() &&
                            is_same_handle(given.in(arguments), other.in(arguments));
      require<UnsupportedError>(!is_twice,
                                "compile: the function uses the gradient of its tensor argument "
                                "{}, and also reaches that tensor in another way; use only one",
                                given.argument);
    }
  }
}

void Effects::begin(std::span<const Tensor> arguments) const {
  require_distinct(arguments);
  for (const Variable& variable : variables_) {
    if (variable.gradient == Gradient::kept || variable.reads_gradient) continue;
    variable.in(arguments).set_grad({});
  }
}

void Effects::finish(std::span<const Tensor> arguments, std::span<const Tensor> gradients) const {
  auto next = gradients.begin();
  for (const Variable& variable : variables_) {
    const Tensor& tensor = variable.in(arguments);
    if (variable.role_after) change_role(tensor, *variable.role_after);
    const bool is_kept = variable.gradient == Gradient::kept;
    if (is_kept && !variable.leaves_sum) continue;
    const auto update = [&](const Tensor& present) {
      Tensor left = is_kept ? present : Tensor();
      if (variable.gradient == Gradient::replaced) left = *next++;
      const Tensor sum = variable.leaves_sum ? *next++ : Tensor();
      if (left.defined()) left.state().float32_sum = sum;
      return left;
    };
    // By reference it takes no allocation, which could fail when the step has run already.
    autograd::update_gradient(tensor.state(), std::cref(update));
  }
  for (auto watch = watches_.rbegin(); watch != watches_.rend() && watch->after; ++watch) {
    watch->cell->store(watch->after);
  }
}

EffectRecorder::EffectRecorder(graph::Trace& trace, std::span<const Tensor> arguments)
    : trace_(trace), outer_(thread_recorder) {
  static std::atomic<std::uint64_t> count = 0;
  number_ = ++count;
  // Looking at an argument during the trace would capture its storage.
  const EagerScope eager;
  for (std::size_t at = 0; at < arguments.size(); ++at) {
    const Role role = role_as_argument(arguments[at]);
    std::size_t first = role == Role::leaf ? 0 : at;
    while (!is_same_handle(arguments[first], arguments[at])) ++first;
    if (first == at) {
      add(arguments[at], trace.placeholders()[at], {.argument = at, .role_before = role});
    }
    Tensor placeholder = first == at ? entries_.back().copy : placeholders_[first];
    placeholders_.push_back(std::move(placeholder));
  }
  thread_recorder = this;
}

EffectRecorder::~EffectRecorder() { thread_recorder = outer_; }

EffectRecorder* EffectRecorder::innermost() { return thread_recorder; }

TensorState& EffectRecorder::add(const Tensor& original, const runtime::View& view,
                                 Effects::Variable variable) {
  const auto copy = std::make_shared<TensorState>(view, number_);
  copy->role = variable.role_before;
  if (copy->role == Role::computed) {
    copy->history = autograd::refusal(
        "a tensor that was computed outside this compiled function, or an argument that is a "
        "view of a leaf; compute it inside, or detach it");
  }
  index_.emplace(copy.get(), entries_.size());
  entries_.push_back({.original = original, .copy = Tensor(copy), .history_before = copy->history});
  effects_.variables_.push_back(std::move(variable));
  return *copy;
}

TensorState& EffectRecorder::working_copy(TensorState& state) {
  if (state.recorder == number_) return state;
  const auto found = index_.find(&state);
  if (found != index_.end()) return entries_[found->second].copy.state();

  const Tensor original(state.shared_from_this());
  TensorState& copy = add(original, state.view, {.captured = original, .role_before = state.role});
  index_.emplace(&state, entries_.size() - 1);
  copy.base = state.base;
  copy.is_detached = state.is_detached;
  copy.is_strided = state.is_strided;
  return copy;
}

void EffectRecorder::load_gradient(TensorState& copy) {
  const auto found = index_.find(&copy);
  if (found == index_.end()) return;
  Entry& entry = entries_[found->second];
  Effects::Variable& variable = effects_.variables_[found->second];
  if (entry.is_replaced || std::exchange(variable.reads_gradient, true)) return;

  std::optional<runtime::View> present;
  std::optional<runtime::View> sum;
  {
    const EagerScope eager;
    const Tensor& gradient = entry.original.state().gradient;
    if (!gradient.defined()) return;
    present = view_of(gradient);
    if (gradient.state().float32_sum.defined()) sum = view_of(gradient.state().float32_sum);
  }
  variable.layout = present->layout;
  effects_.loaded_.push_back(found->second);
  entry.loaded = make_tensor(trace_.add_argument(*present));
  copy.gradient = entry.loaded;
  if (!sum) return;
  variable.sum_layout = sum->layout;
  entry.loaded.state().float32_sum = make_tensor(trace_.add_argument(*sum));
}

void EffectRecorder::replace_gradient(const TensorState& copy) {
  const auto found = index_.find(&copy);
  if (found != index_.end()) entries_[found->second].is_replaced = true;
}

Effects::Watch& EffectRecorder::watch_of(const std::shared_ptr<WatchedCell>& cell) {
  std::vector<Effects::Watch>& watches = effects_.watches_;
  const auto found = std::ranges::find(watches, cell, &Effects::Watch::cell);
  return found != watches.end() ? *found : watches.emplace_back(Effects::Watch{.cell = cell});
}

detail::WatchedValue::Value EffectRecorder::get(const std::shared_ptr<WatchedCell>& cell) {
  Effects::Watch& watch = watch_of(cell);
  if (watch.after) return watch.after;
  if (!watch.before) watch.before = cell->load();
  return watch.before;
}

void EffectRecorder::set(const std::shared_ptr<WatchedCell>& cell,
                         detail::WatchedValue::Value value) {
  watch_of(cell).after = std::move(value);
}

void EffectRecorder::reread(const std::shared_ptr<WatchedCell>& cell) {
  Effects::Watch& watch = watch_of(cell);
  if (watch.before) watch.before = cell->load();
}

std::vector<std::shared_ptr<WatchedCell>> EffectRecorder::cells() const {
  std::vector<std::shared_ptr<WatchedCell>> cells;
  cells.reserve(effects_.watches_.size());
  for (const Effects::Watch& watch : effects_.watches_) cells.push_back(watch.cell);
  return cells;
}

Effects EffectRecorder::finish(std::vector<runtime::View>& results) {
  for (std::size_t at = 0; at < entries_.size(); ++at) {
    const Entry& entry = entries_[at];
    const TensorState& copy = entry.copy.state();
    Effects::Variable& variable = effects_.variables_[at];
    if (copy.role != variable.role_before || copy.history != entry.history_before) {
      variable.role_after = copy.role;
    }
    if (!copy.gradient.defined()) {
      if (entry.is_replaced) variable.gradient = Effects::Gradient::cleared;
      continue;
    }
    const bool is_new = !is_same_handle(copy.gradient, entry.loaded);
    if (is_new) {
      variable.gradient = Effects::Gradient::replaced;
      results.push_back(view_of(copy.gradient));
    }
    const Tensor& sum = copy.gradient.state().float32_sum;
    variable.leaves_sum = sum.defined() && (is_new || !variable.sum_layout);
    if (variable.leaves_sum) results.push_back(view_of(sum));
  }
  std::ranges::partition(effects_.watches_, [](const auto& watch) { return !watch.after; });
  return std::move(effects_);
}

}  // namespace tenslet
