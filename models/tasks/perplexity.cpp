#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include <tenslet/models/interrupt.hpp>
#include <tenslet/models/quantization.hpp>
#include <tenslet/ops.hpp>

#include "fail.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t default_context = 512;
/// The logits of so many tokens exist at once, however long a window is.
constexpr std::int64_t scored_together = 256;

std::optional<std::int32_t> start_token_of(const Tokenizer& tokenizer) {
  const Tokens tokens = tokenizer.tokenize("a", {.offsets = true});
  if (tokens.ids.empty() || tokens.offsets.front().sequence >= 0) return {};
  return tokens.ids.front();
}

/// The negative log-likelihood of each token that the second half of a window predicts.
std::vector<float> losses_of(const CausalLM& model, const std::vector<std::int32_t>& window) {
  const std::int64_t length = std::ssize(window);
  const Tensor ids = tensor(window, {}, model.device());
  const Tensor hidden = model.hidden_states(ids.unsqueeze(0), std::nullopt).select(0, 0);
  std::vector<Tensor> losses;
  for (std::int64_t first = length / 2; first < length - 1; first += scored_together) {
    const std::int64_t last = std::min(first + scored_together, length - 1);
    losses.push_back(cross_entropy(model.logits(hidden.slice(0, first, last)),
                                   ids.slice(0, first + 1, last + 1),
                                   {.reduction = Reduction::none}));
  }
  return concat(losses).to_vector<float>();
}

}  // namespace

Perplexity perplexity(const CausalLM& model, const Tokenizer& tokenizer, std::string_view text,
                      const PerplexityOptions& options) {
  const std::int64_t positions = model.spec().positions;
  const std::int64_t context = options.context.value_or(std::min(default_context, positions));
  if (context < 3 || context > positions) {
    fail<ArgumentError>("perplexity: expected a context from 3 to the model's {}, but got {}",
                        positions, context);
  }
  if (model.is_training()) {
    fail<ArgumentError>("perplexity: expected a model in evaluation mode, which has no dropout");
  }
  const std::vector<std::int32_t> ids = tokenizer.encode(text, {.split_special_tokens = true});
  const std::int64_t windows = std::ssize(ids) / context;
  if (windows == 0) {
    fail<ArgumentError>(
        "perplexity: the text has {} tokens, but a window has {}. Give a longer text, or a shorter "
        "context",
        ids.size(), context);
  }

  const NoGradScope no_grad;
  const std::optional<std::int32_t> start = start_token_of(tokenizer);
  Perplexity result{.context = context};
  // Welford's running mean and sum of squared deviations.
  double mean = 0;
  double deviations = 0;
  for (auto first = ids.begin(); result.windows < windows; first += context) {
    InterruptScope::poll();
    std::vector<std::int32_t> window(first, first + context);
    window.front() = start.value_or(window.front());
    for (const double loss : losses_of(model, window)) {
      const double step = loss - mean;
      mean += step / static_cast<double>(++result.tokens);
      deviations += step * (loss - mean);
    }
    ++result.windows;
    const auto count = static_cast<double>(result.tokens);
    result.value = std::exp(mean);
    result.standard_error = result.value * std::sqrt(deviations / count / std::max(count - 1, 1.0));
    if (options.on_progress) options.on_progress(result, windows);
  }
  return result;
}

}  // namespace tenslet::models
