#include "generation.hpp"

#include <fmt/core.h>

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
      cache_dtype_option(cache_dtype),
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
  return {.cache_dtype = cache_dtype_named(cache_dtype), .max_sequences = 1};
}

std::vector<models::ChatMessage> GenerationArguments::first_messages() const {
  if (!system) return {};
  if (const auto fault = text_fault(*system)) throw UsageError(fmt::format("--system: {}", *fault));
  return {{.role = "system", .content = system}};
}

Option cache_dtype_option(std::string& name) {
  return {"--cache-dtype", "DTYPE", "fp8 keeps the KV cache in 8 bits (default: the model's dtype)",
          &name};
}

std::optional<DType> cache_dtype_named(const std::string& name) {
  if (name.empty()) return {};
  if (name == "fp8") return float8_e4m3;
  throw UsageError(fmt::format("--cache-dtype takes fp8, but got '{}'", name));
}

models::AnswerText answer_of_turn(const Decoder& decoder) {
  return models::AnswerText::of_turn(decoder.tokenizer, decoder.model->spec().end_tokens);
}

}  // namespace tenslet::cli
