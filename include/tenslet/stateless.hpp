// What makes a module of a function, so that it can take its place in a Sequential.
#pragma once

#include <tuple>
#include <utility>

#include <tenslet/export.hpp>
#include <tenslet/module.hpp>

namespace tenslet::nn {

/// A layer that calls `function` on its inputs, followed by arguments that are fixed when it is
/// made:
///
///     using ReLU = Stateless<relu>;
///     struct Softmax : Stateless<softmax, int> {
///       explicit Softmax(int axis = -1) : Stateless(axis) {}
///     };
template <auto function, class... Arguments>
class TENSLET_API Stateless : public Module {
 public:
  explicit Stateless(Arguments... arguments) : arguments_(std::move(arguments)...) {}

  template <class... Inputs>
  auto operator()(const Tensor& x, const Inputs&... others) const
      -> decltype(function(x, others..., std::declval<const Arguments&>()...)) {
    const auto call = [&](const Arguments&... fixed) { return function(x, others..., fixed...); };
    return std::apply(call, arguments_);
  }

  const std::tuple<Arguments...>& arguments() const { return arguments_; }

 private:
  std::tuple<Arguments...> arguments_;
};

}  // namespace tenslet::nn
