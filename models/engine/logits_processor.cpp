#include "engine/logits_processor.hpp"

#include <algorithm>
#include <limits>
#include <set>

namespace tenslet::models {
namespace {

using Tokens = std::span<const std::int32_t>;

/// A file may name a token that the model does not have.
void ban(Tokens tokens, std::span<float> logits) {
  for (const std::int32_t token : tokens) {
    if (token >= 0 && token < std::ssize(logits)) {
      logits[token] = -std::numeric_limits<float>::infinity();
    }
  }
}

/// Bans the last token of `phrase` if the text ends with the rest of it.
void ban_completion(Tokens phrase, Tokens text, std::span<float> logits) {
  if (phrase.empty() || phrase.size() - 1 > text.size()) return;
  const Tokens start = phrase.first(phrase.size() - 1);
  if (std::ranges::equal(start, text.last(start.size()))) ban(phrase.last(1), logits);
}

void penalize_repeats(float penalty, Tokens text, std::span<float> logits) {
  for (const std::int32_t token : std::set(text.begin(), text.end())) {
    logits[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  }
}

}  // namespace

void process_logits(const CausalLM::Spec& spec, Tokens text, std::int64_t prompt_length,
                    std::span<float> logits) {
  const GenerationSettings& settings = spec.generation;
  const std::int64_t length = std::ssize(text);
  if (settings.repetition_penalty != 1) {
    penalize_repeats(static_cast<float>(settings.repetition_penalty), text, logits);
  }
  const std::int64_t size = settings.no_repeat_ngram_size;
  for (std::int64_t start = 0; size > 0 && start + size <= length; ++start) {
    ban_completion(text.subspan(start, size), text, logits);
  }
  for (const std::vector<std::int32_t>& word : settings.bad_words_ids) {
    const bool ends_text = word.size() == 1 && std::ranges::count(spec.end_tokens, word[0]) > 0;
    if (!ends_text) ban_completion(word, text, logits);
  }
  // As in transformers, a least number of new tokens takes the place of a least length.
  const std::int64_t least =
      settings.min_new_tokens > 0 ? prompt_length + settings.min_new_tokens : settings.min_length;
  if (length < least) ban(spec.end_tokens, logits);
  ban(settings.suppress_tokens, logits);
  if (length == prompt_length) ban(settings.begin_suppress_tokens, logits);
}

}  // namespace tenslet::models
