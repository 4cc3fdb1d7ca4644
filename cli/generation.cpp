#include "generation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include <tenslet/error.hpp>

#include "texts.hpp"

namespace tenslet::cli {

std::vector<Option> GenerationArguments::options(std::vector<Option> others) {
  const std::vector<Option> own{
      {"--system", "TEXT", "A chat's system prompt (default: its template's)", &system},
      {"--temperature", "T", "0 always takes the likeliest token (default: 1)",
       &sampling.temperature},
      {"--top-k", "K", "Draw from the K likeliest tokens; 0 for all (default: 50)",
       &sampling.top_k},
      {"--top-p", "P", "Draw from the fewest tokens that add up to P (default: 1)",
       &sampling.top_p},
      {"--min-p", "P", "Drop tokens under P times as likely as the best (default: 0)",
       &sampling.min_p},
      {"--repetition-penalty", "X", "Above 1, discourages the tokens so far (default: 1)",
       &sampling.repetition_penalty},
      {"--presence-penalty", "X", "Taken from the logit of a token once generated (default: 0)",
       &sampling.presence_penalty},
      {"--frequency-penalty", "X", "The same, for each time that it was (default: 0)",
       &sampling.frequency_penalty},
      {"--seed", "N", "0 or more repeats a run (default: a new one each time)", &seed},
      {"--cache-dtype", "DTYPE", "fp8 keeps the KV cache in 8 bits (default: the model's dtype)",
       &cache_dtype},
  };
  others.insert(others.end(), own.begin(), own.end());
  return source.options(others);
}

models::Request GenerationArguments::request() const {
  if (max_tokens.value_or(0) < 0) throw ArgumentError("--max-tokens must not be negative");
  sampling.validate();
  models::Request result{.max_tokens = max_tokens, .sampling = sampling};
  result.sampling.seed = seed >= 0 ? seed : std::random_device()();
  return result;
}

models::EngineOptions GenerationArguments::engine_options() const {
  models::EngineOptions result{.max_sequences = 1};
  if (cache_dtype == "fp8") {
    result.cache_dtype = float8_e4m3;
  } else if (!cache_dtype.empty()) {
    throw UsageError(fmt::format("--cache-dtype takes fp8, but got '{}'", cache_dtype));
  }
  return result;
}

std::vector<models::ChatMessage> GenerationArguments::first_messages() const {
  if (!system) return {};
  if (const auto fault = text_fault(*system)) throw UsageError(fmt::format("--system: {}", *fault));
  return {{.role = "system", .content = system}};
}

AnswerText AnswerText::of_turn(const Decoder& decoder) {
  AnswerText answer(decoder.tokenizer);
  answer.silent_tokens_ = decoder.model->spec().end_tokens;
  return answer;
}

AnswerText AnswerText::after(const Decoder& decoder, std::span<const std::int32_t> prompt) {
  AnswerText answer(decoder.tokenizer);
  std::size_t given = 0;
  for (const std::int32_t token : prompt) given += answer.stream_.push(token).size();
  answer.held_prompt_ = decoder.tokenizer.decode(prompt).erase(0, given);
  return answer;
}

std::string AnswerText::push(std::int32_t token) {
  tokens_.push_back(token);
  return std::ranges::count(silent_tokens_, token) > 0 ? "" : append(stream_.push(token));
}

std::string AnswerText::finish() { return append(stream_.finish()); }

std::string AnswerText::append(std::string_view piece) {
  if (piece.empty()) return "";
  if (piece.starts_with(held_prompt_)) piece.remove_prefix(held_prompt_.size());
  held_prompt_.clear();
  text_ += piece;
  return std::string(piece);
}

}  // namespace tenslet::cli
