#include "engine/bans.hpp"

#include <algorithm>

namespace tenslet::models {

Bans::Bans(const CausalLM::Spec& spec, std::int64_t prompt_length)
    : prompt_length_(prompt_length),
      // As in transformers, a least number of new tokens takes the place of a least length.
      least_length_(spec.generation.min_new_tokens > 0
                        ? prompt_length + spec.generation.min_new_tokens
                        : spec.generation.min_length),
      ngram_size_(spec.generation.no_repeat_ngram_size),
      always_(spec.generation.suppress_tokens),
      at_first_(spec.generation.begin_suppress_tokens),
      end_tokens_(spec.end_tokens) {
  for (const std::vector<std::int32_t>& word : spec.generation.bad_words_ids) {
    if (word.size() > 1) phrases_.push_back(word);
    if (word.size() == 1 && std::ranges::count(end_tokens_, word[0]) == 0) {
      always_.push_back(word[0]);
    }
  }
}

bool Bans::empty() const {
  return least_length_ <= prompt_length_ && ngram_size_ == 0 && always_.empty() &&
         at_first_.empty() && phrases_.empty();
}

std::vector<std::int32_t> Bans::after(std::span<const std::int32_t> text) const {
  std::vector<std::int32_t> banned = always_;
  const auto ban = [&](std::span<const std::int32_t> tokens) {
    banned.insert(banned.end(), tokens.begin(), tokens.end());
  };
  const auto ban_completion = [&](std::span<const std::int32_t> phrase) {
    const std::span start = phrase.first(phrase.size() - 1);
    if (start.size() <= text.size() && std::ranges::equal(start, text.last(start.size()))) {
      ban(phrase.last(1));
    }
  };
  const std::int64_t length = std::ssize(text);
  for (std::int64_t start = 0; ngram_size_ > 0 && start + ngram_size_ <= length; ++start) {
    ban_completion(text.subspan(start, ngram_size_));
  }
  std::ranges::for_each(phrases_, ban_completion);
  if (length < least_length_) ban(end_tokens_);
  if (length == prompt_length_) ban(at_first_);
  std::ranges::sort(banned);
  return banned;
}

bool Bans::may_change_at(std::int64_t length) const {
  return ngram_size_ > 0 || !phrases_.empty() || length == least_length_ ||
         (length == prompt_length_ + 1 && !at_first_.empty());
}

}  // namespace tenslet::models
