// Quantizing the linear layers of a tree, and the embedding whose table is quantized.
#include <set>
#include <utility>
#include <vector>

#include <tenslet/quantized_layers.hpp>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "ir/quantized.hpp"
#include "nn/projection.hpp"

namespace tenslet::nn {

void quantize(Module& module, WeightFormat format) {
  require<UnsupportedError>(graph::Trace::current() == nullptr,
                            "quantize: a compiled function cannot convert a module; do it outside");
  const TiedWeights tied(module);
  // Everything that can fail comes before the first change.
  std::vector<std::pair<Projection, QuantizedWeight>> changes;
  std::set<const Tensor*> seen;
  for (const auto& [name, layer] : module.projections()) {
    const Tensor& weight = layer.weight();
    if (!seen.insert(&weight).second || !is_float(weight.dtype()) || !layer.parts().empty() ||
        tied.contains(weight) || layer.shape()[1] % ir::quantized::group_columns != 0) {
      continue;
    }
    const bool is_transposed = layer.order() == Projection::Order::in_out;
    changes.emplace_back(layer, quantize_weight(is_transposed ? weight.T() : weight, format));
  }
  require(!changes.empty(),
          "quantize: the module has no linear layer whose weight is a float matrix, is not tied, "
          "and has a multiple of {} inputs",
          ir::quantized::group_columns);
  for (const auto& [layer, weight] : changes) layer.set_parts({{weight}});
}

void quantize(Module& module, std::string_view format) {
  quantize(module, parse_weight_format(format));
}

QuantizedEmbedding::QuantizedEmbedding(const QuantizedWeight& table) : form_(table) {
  add_buffer("weight", std::exchange(form_.data, {}));
}

Tensor QuantizedEmbedding::operator()(const Tensor& ids) const {
  return quantized_embedding(ids, table());
}

QuantizedWeight QuantizedEmbedding::table() const {
  QuantizedWeight whole = form_;
  whole.data = *weight_;
  return whole;
}

}  // namespace tenslet::nn
