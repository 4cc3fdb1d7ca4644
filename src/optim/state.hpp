// What an optimizer keeps, and what its parts share.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/optim.hpp>

#include "optim/for_each_builder.hpp"
#include "optim/rules.hpp"

namespace tenslet::optim {

struct Member {
  Tensor parameter;
  /// Whether it has been stepped or loaded. Until then it costs no memory.
  bool has_state = false;
  /// One for each of the rule's slots.
  List slots;
  /// Defined for a half-precision parameter. It is float32, or as remainders.hpp has it.
  Tensor master;
  /// The rank that keeps its state and updates it.
  int owner = 0;
};

struct Group {
  std::unique_ptr<const Rule> rule;
  std::vector<Member> members;
  Tensor lr;
  /// int32 [members].
  Tensor steps;
  bool compacts_masters = false;
};

struct Optimizer::State {
  std::string_view name() const { return groups.front().rule->name; }
  bool is_sharded() const { return broadcast != nullptr; }
  bool owns(const Member& member) const { return member.owner == rank; }

  std::vector<Group> groups;
  Tensor steps;
  /// An int32 zero. Its key in a `state_dict` names the optimizer.
  Tensor tag;
  /// If the state is sharded: this process's rank, and how tensors get the values of rank `root`.
  int rank = 0;
  std::function<void(const List& tensors, int root)> broadcast;
};

/// Each parameter once, without those that are views of another, whose gradient holds theirs.
List distinct_parameters(std::string_view operation, const List& parameters);

/// Throws ArgumentError if any two elements of the tensors share an address.
void require_apart(std::string_view operation, const List& tensors, std::string_view plural,
                   std::string_view advice);

/// Throws ArgumentError unless the parameters are float leaves on one device that do not overlap.
void require_parameters(std::string_view operation, const List& parameters);

/// Throws UnsupportedError inside `compile`.
void require_eager(std::string_view operation);

/// Throws ArgumentError unless it is a float tensor of one element.
void require_float_scalar(std::string_view operation, std::string_view name, const Tensor& value);

/// Throws ArgumentError if a parameter is no longer a float, or has left its state's shape.
void require_unchanged(const Group& group);

/// The master, or the half-precision weight where that is not its rounding. Reading both notices
/// any write to the parameter, from whatever path, inside a replay or not.
inline Term master_if_current(Term master, Term weight, DType dtype) {
  const Term rounded = apply(dtype == float16 ? ir::Op::round_f16 : ir::Op::round_bf16, master);
  return where(equal(rounded, weight), master, weight);
}

/// float32, with the parameter's order in memory.
Tensor empty_state(const Tensor& parameter, Device device);

/// Gives members the state that they lack, in the order in memory of their parameters. It runs at
/// once, even inside `compile`, and changes no value that a step would read.
void provide_state(const Group& group, std::span<Member* const> members);

/// Sets the state of members that have one to what it is before their first step.
void reset_state(const Group& group, std::span<Member* const> members);

/// How gradients enter an update, if they do at all. Each is a float32 scalar, or is not defined.
struct GradientScaling {
  explicit GradientScaling(Device device);

  /// Whether the step is taken. There is no term if it always is.
  std::optional<Term> is_taken(ForEachBuilder& builder) const;

  Tensor norm;
  /// Undoes the loss scale, and clips.
  Tensor factor;
  /// 1, or 0 to skip the step. Defined under a loss scale.
  Tensor is_finite;
  /// 0, or at least 1 to skip the step, since an index was out of range. Defined on a GPU.
  Tensor index_fault;
  /// [3], which holds the last three, so that they take one of WebGPU's few bindings.
  Tensor scalars;
};

/// Reads the gradients once. `scale` need not be defined.
GradientScaling measure(std::string_view operation, List gradients, Device device,
                        std::optional<double> max_norm, const Tensor& scale);

/// Steps optimizers together. With a `scale`, they skip a step whose gradients are not finite. What
/// `finalize` launches is part of the step, of which nothing is queued if this throws.
GradientScaling step_all(std::span<const Optimizer> optimizers, const StepOptions& options,
                         const Tensor& scale,
                         const std::function<void(const GradientScaling&)>& finalize = {});

/// Throws UnsupportedError, with `advice`, if the state is sharded.
void require_whole(std::string_view operation, const Optimizer::State& state,
                   std::string_view advice);

/// The keys of the state that the member at `position` has, or would be given.
std::vector<std::string> keys_of(const Group& group, const Member& member, std::size_t position);

/// The `state_dict`, without the parameters that other ranks own. Compact masters are made whole.
NamedTensors own_state_dict(Optimizer::State& state);

/// What a key's value must be like.
struct Form {
  DType dtype;
  Shape shape;

  bool describes(const Tensor& value) const {
    return value.dtype() == dtype && value.shape() == shape;
  }
};

/// Throws an ArgumentError that lists the keys that are missing, extra, misshapen or mistyped.
void require_keys(const std::map<std::string, Form>& forms, const NamedTensors& values);

/// Gives tensors new storage on `device`, so that compiled functions trace again. If it throws,
/// nothing has changed.
void move_all(const List& tensors, Device device);

}  // namespace tenslet::optim
