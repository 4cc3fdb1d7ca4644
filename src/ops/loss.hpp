#pragma once

#include <string_view>

#include <tenslet/ops.hpp>

namespace tenslet::ops {

/// Throws for `batchmean`, which only kl_div takes.
void require_plain_reduction(std::string_view operation, Reduction reduction);

/// The mean or the sum of the losses, or they themselves.
Tensor reduce_losses(const Tensor& losses, Reduction reduction);

}  // namespace tenslet::ops
