// A program: a list of steps, each of which says what Tenslet runs and what the reference expects.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cases/harness/case.hpp"

namespace tenslet::programs {

using cases::Arrays;
using cases::Tensors;
using reference::Array;
using reference::Real;

/// The gradients of a step's first operands, which may still have the shape that they were
/// broadcast to. It is given the operands, the result and the result's gradient, all in float32.
using Rule = std::function<Arrays(const Arrays& x, const Array& y, const Array& g)>;

enum class Kind : std::uint8_t {
  /// Memory from outside, which is passed as an argument.
  argument,
  /// The same, but closed over.
  captured,
  /// A view of an argument that the caller makes, and passes as another.
  alias,
  view,
  /// A view that no gradient passes through.
  detached,
  compute,
  /// Overwrites its first operand, which is also its result. The reference gives the new values.
  write,
};

struct Step {
  Kind kind;
  cases::Program operation;
  /// Positions of earlier steps.
  std::vector<std::size_t> operands{};
  Rule rule{};
  /// These two are of memory from outside.
  std::optional<cases::Input> input{};
  bool is_leaf = false;
};

/// A call of `backward` on one step's result, with another's as the gradient.
struct Pass {
  std::size_t root;
  std::size_t gradient;
};

inline constexpr double learning_rate = 0.25;

struct Program {
  std::uint64_t seed = 0;
  KernelPath path = KernelPath::sm90;
  std::vector<Step> steps;
  /// The steps whose results are returned, before the gradients of all leaves.
  std::vector<std::size_t> results;
  std::vector<Pass> passes;
  /// The leaves that then take a step against their gradients, in place, as an optimizer's would.
  std::vector<std::size_t> updated;
  /// Whether it writes to memory that a gradient may need. `backward` may then throw, but must not
  /// give a wrong gradient.
  bool may_refuse = false;
};

/// The same program on every machine.
Program generate(std::uint64_t seed);

/// A line for each step.
std::string to_string(const Program& program);

}  // namespace tenslet::programs
