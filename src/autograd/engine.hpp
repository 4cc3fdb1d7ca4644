#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include <tenslet/tensor.hpp>

namespace tenslet::autograd {

/// `root.backward()`, which calls `on_complete` with the position of each of `leaves` as soon as it
/// will add no more to that one's gradient. Those that it never reaches come first.
void backward(const Tensor& root, std::span<const Tensor> leaves,
              const std::function<void(std::size_t)>& on_complete);

}  // namespace tenslet::autograd
