// What the copies of a Projection share, and how it is turned to FP8.
#pragma once

#include <memory>
#include <optional>

#include <tenslet/nn.hpp>
#include <tenslet/quantize.hpp>

#include "tensor/journal.hpp"

namespace tenslet::nn {

struct [[gnu::visibility("hidden")]] Projection::State {
  /// What `bound_input` was told.
  struct Source {
    LayerNorm norm;
    Projection previous;
    double gain;
  };

  /// The tensors that take the weight's place, each in the shape that it is registered with.
  struct Fp8 {
    Quantized weight;
    /// Undefined if each row of the input gets its own.
    Tensor input_scale;
  };

  Tensor weight;
  std::optional<Tensor> bias;
  Order order;
  std::optional<Source> source{};
  /// A Mode, so that a compiled function that saw the float weight is traced again.
  Mode is_converted{false};
  Tensor weight_scale{};
  Tensor input_scale{};

  /// A view of the weight or of its scale as [out, in] or [out, 1], or the way back.
  Tensor oriented(const Tensor& tensor) const {
    return order == Order::in_out ? tensor.T() : tensor;
  }

  /// Computes them, and changes nothing.
  Fp8 prepare_fp8() const;
  void adopt(const Fp8& tensors);
};

}  // namespace tenslet::nn
