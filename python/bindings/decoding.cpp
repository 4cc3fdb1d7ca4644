// What generating text needs: 4-bit weights, RoPE and a KV cache. Python's QuantizedWeight is a
// named tuple, so that `compile` can take it apart, and tenslet/_quantize.py makes it.
#include <nanobind/stl/tuple.h>

#include "binding.hpp"

namespace tenslet::python {

template <>
struct Form<QuantizedWeight> {
  using Type = std::tuple<Tensor, std::int64_t, std::int64_t>;
  static QuantizedWeight take(const Type& given) {
    return {std::get<0>(given), std::get<1>(given), std::get<2>(given)};
  }
};

void bind_decoding(nb::module_& module) {
  def(
      module, "_quantize_weight", [](const Tensor& weight) { return quantize_weight(weight).data; },
      "weight"_a);
  def(module, "dequantize_weight", &dequantize_weight,
      "The matrix [out, in] that a QuantizedWeight stands for, in a float dtype.", "weight"_a,
      "dtype"_a = float32);
  def(module, "quantized_linear", &quantized_linear,
      "x @ weight.T + bias, for a float x [..., in] and a QuantizedWeight [out, in].", "x"_a,
      "weight"_a, "bias"_a = nb::none());
  def(module, "rope", &rope,
      "Rotary position embedding of x [..., dim], by cos and sin [..., pairs].\n\n"
      "Column i and column i + pairs turn together, and any later columns stay as they are.",
      "x"_a, "cos"_a, "sin"_a);
  def(
      module, "attention_with_kv_cache",
      [](const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& key_cache,
         const Tensor& value_cache, const Tensor& lengths, std::optional<float> scale,
         std::optional<std::int64_t> window) {
        return attention_with_kv_cache(q, k, v, key_cache, value_cache, lengths,
                                       {.scale = scale, .window = window});
      },
      "Writes k and v into the caches, in place, and gives q's causal attention to them.\n\n"
      "The caches are [batch, key_heads, capacity, dim]. `lengths`, int32 [batch], says how many\n"
      "tokens each sequence has in them already. A token attends to at most `window` tokens.",
      "q"_a, "k"_a, "v"_a, "key_cache"_a, "value_cache"_a, "lengths"_a, "scale"_a = nb::none(),
      "window"_a = nb::none());
}

}  // namespace tenslet::python
