// How an operation records its gradient. It computes its result as ever, and then:
//
//     if (autograd::needs(x) || autograd::needs(weight)) {
//       autograd::record("scale", result, {x, weight}, {x, weight}, [](autograd::Backward&
//       backward) {
//         if (backward.needs(0)) backward.add(0, backward.gradient() * backward.saved(1));
//         if (backward.needs(1)) backward.add(1, backward.gradient() * backward.saved(0));
//       });
//     }
//
// An operation made only of other differentiable operations records nothing. Nor does a view.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include <tenslet/tensor.hpp>

#include "tensor/history.hpp"

namespace tenslet::autograd {

/// What a rule is given. Inputs and saved tensors are numbered as they were recorded. A needed
/// input gets one call of `add`, `destination` or `accumulation`, or else a gradient of zero.
class Backward {
 public:
  /// The result's gradient, in its shape and dtype but in any layout. It must not be written.
  virtual const Tensor& gradient() const = 0;
  virtual const Tensor& saved(std::size_t number) const = 0;
  virtual bool needs(std::size_t input) const = 0;

  /// Gives an input its gradient, which is cast, and summed along the axes that the input was
  /// broadcast along.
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
/// only those that are saved are checked for changes in place.
using Rule = std::function<void(Backward&)>;

inline bool needs(const std::optional<Tensor>& input) { return input && needs(*input); }

/// For saving a tensor only if a rule will read it.
inline Tensor only_if(bool is_read, const Tensor& tensor) { return is_read ? tensor : Tensor(); }

/// Makes `rule` the history of `result`, a new tensor, in place of any that
/// computing it left. Inputs and saved tensors may be undefined, and the result may be saved.
/// `operation` is a literal.
void record(std::string_view operation, const Tensor& result, const std::vector<Tensor>& inputs,
            const std::vector<Tensor>& saved, Rule rule);

}  // namespace tenslet::autograd
