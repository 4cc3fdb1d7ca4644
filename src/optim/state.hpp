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
  /// Defined for a half-precision parameter.
  Tensor master;
};

struct Group {
  std::unique_ptr<const Rule> rule;
  std::vector<Member> members;
  Tensor lr;
  /// int32 [members].
  Tensor steps;
};

struct Optimizer::State {
  std::string_view name() const { return groups.front().rule->name; }

  std::vector<Group> groups;
  Tensor steps;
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

/// Gives members the state that they lack, in the order in memory of their parameters. It runs at
/// once, even inside `compile`, and changes no value that a step would read.
void provide_state(const Group& group, std::span<Member* const> members);

/// Sets the state of members that have one to what it is before their first step.
void reset_state(const Group& group, std::span<Member* const> members);

/// What is done to every gradient on its way into an update. Each is a scalar, or is not defined.
struct Treatment {
  Tensor norm;
  /// Undoes the loss scale, and clips.
  Tensor factor;
  /// A float32 1, or 0 to skip the step. Defined under a loss scale.
  Tensor is_finite;
};

/// Reads the gradients once. `scale` need not be defined.
Treatment measure(std::string_view operation, List gradients, Device device,
                  std::optional<double> max_norm, const Tensor& scale);

/// Steps optimizers together. With a `scale`, they skip a step whose gradients are not finite. What
/// `conclude` launches is part of the step, of which nothing is queued if this throws.
Treatment step_all(std::span<const Optimizer> optimizers, const StepOptions& options,
                   const Tensor& scale, const std::function<void(const Treatment&)>& conclude = {});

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
