// Products with Q4_0 weights. Their peer multiplies by the same matrix in the row's dtype.
#include <cmath>
#include <cstdint>
#include <vector>

#include <tenslet/tenslet.hpp>

#include "workload.hpp"

namespace tenslet::bench {

Workload quantized_linear_workload(const Row& row) {
  const std::int64_t m = row.sizes[0];
  const std::int64_t n = row.sizes[1];
  const std::int64_t k = row.sizes[2];
  const double deviation = 1 / std::sqrt(static_cast<double>(k));
  const QuantizedWeight weight = quantize_weight(randn({n, k}, row.dtype, row.device) * deviation);
  const auto weights = static_cast<double>(n * k);
  const auto sample = [=] {
    const SettingsScope path(row.settings.path);
    const Tensor x = randn({m, k}, row.dtype, row.device);
    const std::int64_t step = 1 + n / sampled_columns;
    return NamedTensors{{"x", x},
                        {"weight", dequantize_weight(weight).slice(0, 0, n, step).contiguous()},
                        {"result", quantized_linear(x, weight).slice(1, 0, n, step).contiguous()}};
  };
  return {.inputs = {{"x", {m, k}},
                     {.name = "weight",
                      .shape = {n, k},
                      .deviation = deviation,
                      .make = [=] { return weight.data.clone(); }}},
          .result = {"result", {m, n}},
          .flops = 2 * static_cast<double>(m) * weights,
          .call =
              [=](const std::vector<Tensor>& in) {
                return quantized_linear(in[0], {in[1], n, k});
              },
          .unread_bytes = weights * static_cast<double>(size_of(row.dtype)) -
                          static_cast<double>(weight.data.numel()),
          .sample = sample};
}

}  // namespace tenslet::bench
