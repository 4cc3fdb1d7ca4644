// Sums of products over labelled axes, which einsum and tensordot both are.
#pragma once

#include <string_view>
#include <vector>

#include <tenslet/tensor.hpp>

namespace tenslet::ops {

/// Labels are below this.
inline constexpr int label_count = 64;

/// A tensor with a label for each axis.
struct Labelled {
  Tensor tensor;
  Dims labels;
};

/// Multiplies the operands, and sums over each label that `output` lacks. The axes that share a
/// label have one size, or between operands the size 1. Each label of `output` is some operand's.
Tensor contract(std::string_view operation, std::vector<Labelled> operands, const Dims& output);

}  // namespace tenslet::ops
