// The FP8 kernels. A row's dtype is that of its tensors that are not FP8.
#include <cmath>

#include <tenslet/quantize.hpp>

#include "workload.hpp"

namespace tenslet::bench {

Workload fp8_linear_workload(const Row& row) {
  const std::int64_t m = row.sizes[0];
  const std::int64_t n = row.sizes[1];
  const std::int64_t k = row.sizes[2];
  // Quantizing spreads normal values about this widely, with their largest near 448.
  constexpr double spread = 80;
  const double weight_scale = 1 / (spread * std::sqrt(static_cast<double>(k)));
  return {.inputs = {{"x", {m, k}, {sampled_rows}, spread, false, float8_e4m3},
                     {"weight", {n, k}, {sampled_columns}, spread, false, float8_e4m3},
                     {"x_scale", {}, {}, 1 / spread, false, float32},
                     {"weight_scale", {}, {}, weight_scale, false, float32}},
          .result = {"result", {m, n}, {sampled_rows, sampled_columns}},
          .flops = 2 * static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k),
          .call = [dtype = row.dtype](const std::vector<Tensor>& in) {
            return scaled_linear({in[0], in[2]}, {in[1], in[3]}, {}, dtype);
          }};
}

Workload fp8_quantize_workload(const Row& row) {
  // The scale depends on every element, so a check can leave none out.
  return {.inputs = {{"x", row.sizes}},
          .result = {.name = "result", .shape = row.sizes, .dtype = float8_e4m3},
          .call = [](const std::vector<Tensor>& in) { return quantize(in[0]).data; }};
}

}  // namespace tenslet::bench
