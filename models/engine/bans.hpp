// The tokens that a model's GenerationSettings forbid at each point of a text.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <tenslet/models/causal_lm.hpp>

namespace tenslet::models {

class Bans {
 public:
  Bans(const CausalLM::Spec& spec, std::int64_t prompt_length);

  /// Whether nothing is ever banned.
  bool empty() const;
  /// What may not follow `text`, in order. A file may name tokens that the model does not have.
  std::vector<std::int32_t> after(std::span<const std::int32_t> text) const;
  /// Whether that can differ between a text of this length and the same text less its last token.
  bool may_change_at(std::int64_t length) const;

 private:
  std::int64_t prompt_length_;
  std::int64_t least_length_;
  std::int64_t ngram_size_;
  std::vector<std::int32_t> always_;
  std::vector<std::int32_t> at_first_;
  std::vector<std::int32_t> end_tokens_;
  /// Each has several tokens.
  std::vector<std::vector<std::int32_t>> phrases_;
};

}  // namespace tenslet::models
