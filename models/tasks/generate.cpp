#include <algorithm>

#include <tenslet/models/generate.hpp>
#include <tenslet/models/interrupt.hpp>

#include "engine/logits_processor.hpp"
#include "fail.hpp"

namespace tenslet::models {
namespace {

/// The caller's options, and the model's where those are left out. To give any is to ask for
/// sampling, whatever the model says.
SamplingOptions resolve(SamplingOptions options, const GenerationSettings& model) {
  const bool is_given = options.temperature || options.top_k || options.top_p;
  const auto fill = [&](auto& option, const auto& setting, const char* key) {
    if (option) return;
    model.require_valid(key);
    option = setting;
  };
  if (!model.refusal.empty()) throw UnsupportedError(model.refusal);
  if (!is_given) model.require_valid("do_sample");
  if (!is_given && !model.do_sample.value_or(true)) options.temperature = 0;
  fill(options.temperature, model.temperature, "temperature");
  if (options.temperature == 0) return options;

  if (!model.sampling_refusal.empty()) throw UnsupportedError(model.sampling_refusal);
  fill(options.top_k, model.top_k, "top_k");
  fill(options.top_p, model.top_p, "top_p");
  return options;
}

}  // namespace

std::vector<std::int32_t> generate(const CausalLM& model, std::span<const std::int32_t> prompt,
                                   std::int64_t max_tokens, const SamplingOptions& sampling,
                                   const std::function<bool(std::int32_t)>& on_token) {
  const CausalLM::Spec spec = model.spec();
  std::vector<std::int32_t> text(prompt.begin(), prompt.end());
  if (text.empty() && spec.start_token) text = {*spec.start_token};
  if (text.empty()) {
    fail<ArgumentError>("generate: this model has no start token, so it needs a prompt");
  }
  const std::int64_t prompt_length = std::ssize(text);
  if (max_tokens < 0 || max_tokens > spec.positions - prompt_length) {
    fail<ArgumentError>(
        "generate: the model holds {} tokens in all, but the prompt has {} and {} more were asked "
        "for",
        spec.positions, prompt_length, max_tokens);
  }

  Sampler sample(resolve(sampling, spec.generation));
  CausalLM::Decoder decoder(model);
  while (std::ssize(text) < prompt_length + max_tokens) {
    InterruptScope::poll();
    auto logits = decoder.feed(std::span(text).subspan(decoder.length())).to_vector<float>();
    process_logits(spec, text, prompt_length, logits);
    const std::int32_t token = text.emplace_back(sample(logits));
    if ((on_token && !on_token(token)) || std::ranges::count(spec.end_tokens, token) > 0) break;
  }
  return {text.begin() + prompt_length, text.end()};
}

}  // namespace tenslet::models
