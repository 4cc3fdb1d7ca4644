// Gradients of your own, and activation checkpointing. All of it works inside `compile` too.
//
// An operation computes its result as ever, and then gives its gradient's rule:
//
//     if (autograd::needs(x) || autograd::needs(weight)) {
//       autograd::record("scale", result, {x, weight}, {x, weight}, [](autograd::Backward& back) {
//         if (back.needs(0)) back.add(0, back.gradient() * back.saved(1));
//         if (back.needs(1)) back.add(1, back.gradient() * back.saved(0));
//       });
//     }
//
// An operation made only of other differentiable operations records nothing. Nor does a view.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet::autograd {

/// What a rule is given. Results, inputs and saved tensors are numbered as they were recorded. A
/// needed input gets one call of `add`, `destination` or `accumulation`, or else a gradient of
/// zero.
class Backward {
 public:
  /// A result's gradient, in its shape and dtype but in any layout. It must not be written. Of
  /// several results, one that no gradient has reached gives a tensor that is not defined.
  virtual const Tensor& gradient(std::size_t result) const = 0;
  const Tensor& gradient() const { return gradient(0); }
  virtual const Tensor& saved(std::size_t number) const = 0;
  virtual bool needs(std::size_t input) const = 0;

  /// Gives an input its gradient, which is cast, and summed along the axes that the input was
  /// broadcast along. If the input does not broadcast to its shape, `backward` throws
  /// ArgumentError.
  virtual void add(std::size_t input, const Tensor& gradient) = 0;

  /// A tensor of the input's shape and dtype, for the rule to overwrite with its gradient. It is
  /// laid out like the input, and where it can be, it is already a part of the final gradient.
  virtual Tensor destination(std::size_t input) = 0;

  /// The same, for a kernel that can also add: it writes its gradient plus `addend`, if that is
  /// defined, to `destination`. The two may be the same view only if it can work in place.
  struct Accumulation {
    Tensor destination;
    Tensor addend;
  };
  virtual Accumulation accumulation(std::size_t input, bool can_work_in_place) = 0;

 protected:
  ~Backward() = default;
};

/// Runs with gradients disabled, and with the Settings of the forward pass. It captures no tensor:
/// only those that are saved are checked for changes in place, and freed by `checkpoint`.
using Rule = std::function<void(Backward&)>;

/// Whether gradients are enabled, and the tensor is defined and requires one.
TENSLET_API bool needs(const Tensor& input);
inline bool needs(const std::optional<Tensor>& input) { return input && needs(*input); }

/// For saving a tensor only if a rule will read it.
inline Tensor only_if(bool is_read, const Tensor& tensor) { return is_read ? tensor : Tensor(); }

/// Makes `rule` the history of `result`, a new tensor, in place of any that computing it left.
/// Inputs and saved tensors may be undefined, and the result may be saved. `operation` is a
/// literal.
TENSLET_API void record(std::string_view operation, const Tensor& result,
                        const std::vector<Tensor>& inputs, const std::vector<Tensor>& saved,
                        Rule rule);

/// The same for several results, of which those that are undefined or not floats get no history.
/// The rule runs once, when all their gradients are complete.
TENSLET_API void record(std::string_view operation, const std::vector<Tensor>& results,
                        const std::vector<Tensor>& inputs, const std::vector<Tensor>& saved,
                        Rule rule);

class Checkpoint;

/// `checkpoint` without its types. While one lives, the thread's operations save nothing for their
/// gradients, and `backward` calls `recompute`, which must do what was done meanwhile.
class TENSLET_API CheckpointScope {
 public:
  explicit CheckpointScope(std::function<void()> recompute);
  CheckpointScope(const CheckpointScope&) = delete;
  CheckpointScope& operator=(const CheckpointScope&) = delete;
  ~CheckpointScope();

 private:
  std::shared_ptr<Checkpoint> checkpoint_;
};

}  // namespace tenslet::autograd

namespace tenslet {

using Tensors = std::vector<Tensor>;
using CustomForward = std::function<Tensors(const Tensors& inputs)>;
using CustomBackward =
    std::function<Tensors(const Tensors& inputs, const Tensors& outputs, const Tensors& gradients)>;

/// Gives a function that computes `forward`, and whose inputs get their gradients from `backward`.
///
/// `backward` is given a gradient for each float output, which is zeros if none has reached it. It
/// returns one for each input, in that input's shape, where an undefined tensor stands for zeros.
/// Any other count or shape makes `Tensor::backward` throw ArgumentError. What `forward` closes
/// over gets its ordinary gradient. If `forward` writes to an input, the call throws ArgumentError.
TENSLET_API CustomForward custom_gradient(CustomForward forward, CustomBackward backward);

/// Gives a function that computes what `function` does, with the same gradients, but keeps only
/// copies of its arguments for them. `backward` then calls `function` a second time.
///
/// - Arguments and the result may have any types, and `function` may close over any tensors.
/// - The second call draws the same random numbers. Where the first wrote to a tensor from outside,
///   as batch norm does, the second works on a copy of what that held before.
/// - `backward` throws ArgumentError if a tensor that the first call read has been changed in
///   place, or if the second reads other tensors, uses other numbers or indices, or runs other
///   operations.
/// - Inside it, `backward`, a write that gives a history to a tensor from outside, and the replay
///   of a compiled function throw UnsupportedError.
template <class Function>
auto checkpoint(Function function) {
  return [kept = std::make_shared<Function>(std::move(function))](const auto&... arguments) {
    const autograd::CheckpointScope scope([kept, arguments...] { (*kept)(arguments...); });
    return (*kept)(arguments...);
  };
}

}  // namespace tenslet
