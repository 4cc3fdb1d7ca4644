// What a compiled function reads and changes on the host: which tensors require gradients, what
// their gradients are, and watched values such as the modes and options of modules.
//
// A trace works on copies of all that, and so changes nothing. What it read becomes the conditions
// under which its plan may run, and what it changed is done again after each run. A gradient that
// it read is a further argument of the plan, and one that it left is a further result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "graph/trace.hpp"
#include "tensor/state.hpp"
#include "tensor/watched.hpp"

namespace tenslet {

/// What an `EffectRecorder` found. `arguments` are the defined tensors of a call.
class Effects {
 public:
  /// Whether all that the trace read is the same now. If so, gives the gradients that it read.
  bool apply_to(std::span<const Tensor> arguments, std::vector<Tensor>& gradients) const;

  /// Before a run: clears the gradients that it replaces, so that their memory serves again.
  void begin(std::span<const Tensor> arguments) const;

  /// After a run, with its further results.
  void finish(std::span<const Tensor> arguments, std::span<const Tensor> gradients) const;

 private:
  friend class EffectRecorder;

  enum class Gradient : std::uint8_t { kept, cleared, replaced };

  struct Variable {
    /// Not defined for an argument.
    Tensor captured;
    std::size_t argument = 0;
    Role role_before = Role::constant;
    std::optional<Role> role_after;
    bool reads_gradient = false;
    /// Of the gradient that was read, if there was one.
    std::optional<ir::Operand> layout;
    /// Of that gradient's float32 sum, if it had one. It is the next argument.
    std::optional<ir::Operand> sum_layout;
    Gradient gradient = Gradient::kept;
    /// Whether the gradient is left with a new float32 sum, which is the next result.
    bool leaves_sum = false;

    const Tensor& in(std::span<const Tensor> arguments) const {
      return captured.defined() ? captured : arguments[argument];
    }
    bool uses_gradient() const { return reads_gradient || gradient != Gradient::kept; }
  };

  /// The values are null if the trace did not read it, or did not set it.
  struct Watch {
    std::shared_ptr<WatchedCell> cell;
    detail::WatchedValue::Value before{};
    detail::WatchedValue::Value after{};
  };

  bool are_watched_values_same() const;
  void require_distinct(std::span<const Tensor> arguments) const;

  std::vector<Variable> variables_;
  /// The variables whose gradients are arguments, in the arguments' order.
  std::vector<std::size_t> loaded_;
  /// Those that were set come last.
  std::vector<Watch> watches_;
  /// The count of changes at which the watched values were last found the same.
  mutable std::uint64_t checked_at_ = 0;
};

/// Lives while its thread traces.
class EffectRecorder {
 public:
  EffectRecorder(graph::Trace& trace, std::span<const Tensor> arguments);
  EffectRecorder(const EffectRecorder&) = delete;
  EffectRecorder& operator=(const EffectRecorder&) = delete;
  ~EffectRecorder();

  static EffectRecorder* current() {
    return graph::Trace::current() != nullptr ? innermost() : nullptr;
  }

  /// No two recorders have the same, and none has zero.
  std::uint64_t number() const { return number_; }

  /// What the function is given in place of its arguments.
  const std::vector<Tensor>& placeholders() const { return placeholders_; }

  /// The state itself, if this trace made it.
  detail::TensorState& working_copy(detail::TensorState& state);

  /// For a working copy whose gradient is about to be read, or to be replaced.
  void load_gradient(detail::TensorState& copy);
  void replace_gradient(const detail::TensorState& copy);

  detail::WatchedValue::Value get(const std::shared_ptr<WatchedCell>& cell);
  void set(const std::shared_ptr<WatchedCell>& cell, detail::WatchedValue::Value value);
  /// For a cell whose real value the trace itself has changed.
  void reread(const std::shared_ptr<WatchedCell>& cell);
  /// All that it has read or set so far.
  std::vector<std::shared_ptr<WatchedCell>> cells() const;

  /// Appends the further results.
  Effects finish(std::vector<runtime::View>& results);

 private:
  struct Entry {
    Tensor original;
    Tensor copy;
    std::shared_ptr<autograd::Node> history_before;
    Tensor loaded;
    bool is_replaced = false;
  };

  static EffectRecorder* innermost();

  detail::TensorState& add(const Tensor& original, const runtime::View& view,
                           Effects::Variable variable);
  Effects::Watch& watch_of(const std::shared_ptr<WatchedCell>& cell);

  graph::Trace& trace_;
  EffectRecorder* outer_;
  std::uint64_t number_;
  std::vector<Tensor> placeholders_;
  Effects effects_;
  /// One for each of the effects' variables.
  std::deque<Entry> entries_;
  /// Finds an entry by its copy and, unless it is an argument's, by its original.
  std::unordered_map<const detail::TensorState*, std::size_t> index_;
};

/// The role that an argument's placeholder takes. A plan is keyed on it.
Role role_as_argument(const Tensor& argument);

/// Why a compiled function's result has no gradient.
inline constexpr std::string_view through_compiled_function =
    "a compiled function; call backward inside the function, which may hold a whole step";

}  // namespace tenslet
