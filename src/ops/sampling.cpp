#include "ir/sampling.hpp"

#include <array>
#include <string_view>

#include <tenslet/ops.hpp>
#include <tenslet/sampling.hpp>

#include "base/check.hpp"
#include "ops/checks.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {

Tensor sample(const Tensor& logits, const SampleSettings& settings) {
  ops::require_float("sample", "logits", logits.dtype());
  require(logits.rank() == 2, "sample: logits must be [rows, vocabulary], but are {}",
          logits.shape());
  require(logits.size(1) > 0 && logits.size(1) <= ir::sampling::max_vocabulary,
          "sample: the vocabulary must have from 1 to {} tokens, but logits are {}",
          ir::sampling::max_vocabulary, logits.shape());
  const auto checked = [&](std::string_view name, const Tensor& setting, DType dtype,
                           const Shape& shape) {
    require(setting.defined(), "sample: {} must be {} {}, but is undefined", name, dtype, shape);
    require(setting.dtype() == dtype && setting.shape() == shape,
            "sample: {} must be {} {}, but is {} {}", name, dtype, shape, setting.dtype(),
            setting.shape());
    return setting;
  };
  const Shape rows{logits.size(0)};
  const std::array inputs{logits,
                          checked("temperature", settings.temperature, float32, rows),
                          checked("top_k", settings.top_k, int32, rows),
                          checked("top_p", settings.top_p, float32, rows),
                          checked("min_p", settings.min_p, float32, rows),
                          checked("seed", settings.seed, int32, {rows[0], 2}),
                          checked("counter", settings.counter, int32, rows)};
  Tensor tokens = empty(rows, int32, logits.device());
  dispatch("sample", ir::Sample{}, inputs, {&tokens, 1});
  return tokens;
}

}  // namespace tenslet
