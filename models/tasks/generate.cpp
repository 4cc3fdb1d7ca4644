#include <memory>

#include <tenslet/models/generate.hpp>

#include "engine/scheduler_lease.hpp"

namespace tenslet::models {

std::vector<std::int32_t> generate(const CausalLM& model, std::span<const std::int32_t> prompt,
                                   std::int64_t max_tokens, const SamplingOptions& sampling,
                                   const std::function<bool(std::int32_t)>& on_token) {
  const Request request{
      .prompt = {prompt.begin(), prompt.end()}, .max_tokens = max_tokens, .sampling = sampling};
  const auto sequence = std::make_shared<Sequence>(request, model.spec());
  SchedulerLease(model)->run_alone(
      sequence, [&](const Token& token) { return !on_token || on_token(token.id); });
  return {sequence->tokens.begin() + sequence->prompt_length, sequence->tokens.end()};
}

}  // namespace tenslet::models
