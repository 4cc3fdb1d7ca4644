// A case: inputs, and a program that both Tenslet and the reference run on them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/ops.hpp>

#include "cases/harness/input.hpp"
#include "cases/reference/ops.hpp"

namespace tenslet::cases {

using Tensors = std::vector<Tensor>;
using Arrays = std::vector<reference::Array>;

/// Functions from the list of inputs to one result or a vector of them.
struct Program {
  /// One generic lambda serves both sides: `[](auto& x) { return relu(x[0]) + x[1]; }`.
  template <class Function>
  Program(std::string name, const Function& function)
      : Program(std::move(name), function, function) {}

  template <class Run, class Expect>
  Program(std::string name, Run running, Expect expecting)
      : label(std::move(name)),
        run([running = std::move(running)](const Tensors& x) { return Tensors{running(x)}; }),
        expect(
            [expecting = std::move(expecting)](const Arrays& x) { return Arrays{expecting(x)}; }) {}

  std::string label;
  std::function<Tensors(const Tensors&)> run;
  std::function<Arrays(const Arrays&)> expect;
};

/// An answer known in advance, which holds the reference to account as well.
struct Answer {
  /// Of the first result, repeated as needed.
  std::vector<double> values;
  double tolerance = 0;
};

struct Case {
  Program program;
  std::vector<Input> inputs;
  std::optional<Answer> answer{};
  bool signed_zeros = false;
  /// False if the program may get by with views.
  bool launches = true;
  /// For a program that draws random numbers: each call starts from this seed.
  std::optional<std::uint64_t> seed{};
  /// Whether it computes on values as small as float32's subnormals, which WebGPU lets a device
  /// take for zeros. Where one does, they are zeros among the inputs, and may be among the results.
  bool meets_subnormals = false;
};

using Cases = std::vector<Case>;

/// A program for a function's result, and then the gradients of its first `leaves` inputs. The last
/// input is the result's gradient.
Program differentiated(std::string label, std::size_t leaves,
                       const std::function<Tensor(const Tensors&)>& function,
                       const std::function<Arrays(const Arrays&)>& expect);

/// "matmul(float32[2, 3], float32[3, 4])".
std::string to_string(const Case& test);

/// Runs a case on the default device: eagerly and compiled, each twice for equal bits, and
/// replayed on other inputs at other addresses. Returns what was wrong, or nothing.
std::string check(const Case& test);

/// The same with two runs in place of five: one eager, and one compiled.
std::string check_briefly(const Case& test);

/// False under TENSLET_VALUES=0, which is for a driver that computes nothing.
bool checks_values();

/// A sample on the default device.
struct Upload {
  Tensor buffer;
  Tensor view;
};

Upload upload(const Sample& sample);

/// Describes any change to a sample's buffer, other than to the elements of a view that may be
/// written.
std::string damage(const Tensor& buffer, const Sample& sample, bool is_written);

/// Leaves NaN in the blocks that the allocator will hand out next for these sizes.
void poison_free_blocks(const std::vector<std::int64_t>& byte_counts);

}  // namespace tenslet::cases
