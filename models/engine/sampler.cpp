#include <tenslet/models/generate.hpp>

#include "engine/sampling.hpp"
#include "fail.hpp"

namespace tenslet::models {

Sampler::Sampler(const SamplingOptions& options) : options_(options) {
  options.validate();
  if (adjusts_logits(options)) {
    fail<ArgumentError>(
        "Sampler: it takes no penalty and no logit_bias. Apply them to the logits, or use "
        "generate");
  }
}

std::int32_t Sampler::operator()(const Tensor& logits) {
  if (logits.rank() != 1 || logits.size(0) == 0) {
    fail<ArgumentError>("Sampler: expected logits [vocabulary], but got {}",
                        to_string(logits.shape()));
  }
  const Device device = logits.device();
  const Tensor& uploaded = std::get<0>(settings_);
  if (!uploaded.defined() || uploaded.device() != device) {
    const RowSampling row{.options = &options_};
    settings_ = upload_sampling({&row, 1}, 1, device);
  }
  const Tensor draw = tensor(std::vector{static_cast<std::int32_t>(draws_)}, {}, device);
  const auto token =
      SamplingView(settings_).sample(logits.detach().unsqueeze(0), draw).item<std::int32_t>();
  if (token < 0) throw logits_not_finite();
  ++draws_;
  return token;
}

std::int32_t Sampler::operator()(std::span<const float> logits) {
  return (*this)(from_bytes(std::as_bytes(logits), {std::ssize(logits)}, float32, "cpu"));
}

}  // namespace tenslet::models
