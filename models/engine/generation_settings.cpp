#include <functional>
#include <utility>

#include <tenslet/error.hpp>
#include <tenslet/models/causal_lm.hpp>

#include "loading/json.hpp"

namespace tenslet::models {
namespace {

constexpr const char* advice = ": remove it from that file to generate without it";

std::vector<std::int32_t> tokens_in(const Json& list, std::int64_t least) {
  std::vector<std::int32_t> tokens;
  for (const Json& id : list.elements()) {
    tokens.push_back(static_cast<std::int32_t>(id.integer(least)));
  }
  return tokens;
}

std::optional<std::int64_t> count_in(const Json& value) {
  if (value.is_null()) return {};
  return value.integer(0);
}

void refuse_unless(const Json& value, double neutral) {
  if (!value.is_null() && value.number() != neutral) value.refuse(advice);
}

void refuse_other_searches(const Json& file) {
  for (const char* key : {"num_beams", "num_beam_groups", "num_return_sequences", "guidance_scale",
                          "encoder_repetition_penalty"}) {
    refuse_unless(file[key], 1);
  }
  for (const char* key :
       {"penalty_alpha", "dola_layers", "constraints", "force_words_ids", "sequence_bias",
        "exponential_decay_length_penalty", "encoder_no_repeat_ngram_size", "forced_decoder_ids",
        "watermarking_config", "token_healing", "stop_strings", "max_time"}) {
    if (file[key].is_set()) file[key].refuse(advice);
  }
  for (const char* key : {"forced_bos_token_id", "forced_eos_token_id"}) {
    if (!file[key].is_null()) file[key].refuse(advice);
  }
  const Json cache = file["cache_implementation"];
  if (cache.string_or("") == "quantized") cache.refuse(advice);
}

void refuse_other_filters(const Json& file) {
  refuse_unless(file["typical_p"], 1);
  for (const char* key : {"top_h", "epsilon_cutoff", "eta_cutoff"}) {
    refuse_unless(file[key], 0);
  }
}

void read_constraints(const Json& file, GenerationSettings& settings) {
  settings.no_repeat_ngram_size = count_in(file["no_repeat_ngram_size"]).value_or(0);
  settings.min_length = count_in(file["min_length"]).value_or(0);
  settings.min_new_tokens = count_in(file["min_new_tokens"]).value_or(0);
  // As in transformers, an id outside the vocabulary suppresses nothing.
  settings.suppress_tokens = tokens_in(file["suppress_tokens"], INT32_MIN);
  settings.begin_suppress_tokens = tokens_in(file["begin_suppress_tokens"], INT32_MIN);
  if (const Json value = file["repetition_penalty"]; !value.is_null()) {
    if (value.number() < 1e-6 || value.number() > 1e6) value.reject("from 1e-6 to 1e6");
    settings.repetition_penalty = value.number();
  }
  for (const Json& word : file["bad_words_ids"].elements()) {
    settings.bad_words_ids.push_back(tokens_in(word, 0));
    if (settings.bad_words_ids.back().empty()) word.reject("a list of one or more tokens");
  }
}

double temperature_in(const Json& value) {
  if (value.number() < 0) value.reject("0 or more");
  return value.number();
}

double top_p_in(const Json& value) {
  if (value.number() <= 0 || value.number() > 1) value.reject("above 0, and at most 1");
  return value.number();
}

double min_p_in(const Json& value) {
  if (value.number() < 0 || value.number() > 1) value.reject("from 0 to 1");
  return value.number();
}

/// The message of what `read` throws, or an empty one.
std::string failure_of(const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace

GenerationSettings GenerationSettings::read(const Checkpoint& checkpoint) {
  Json file = Json::if_present(checkpoint, "generation_config.json");
  if (file.is_null()) file = Json::if_present(checkpoint, "config.json");

  GenerationSettings settings;
  const auto read_default = [&](const std::string& key, auto& setting, auto parse) {
    const Json value = file[key];
    if (value.is_null()) return;
    std::string failure = failure_of([&] { setting = parse(value); });
    if (!failure.empty()) settings.invalid[key] = std::move(failure);
  };
  read_default("do_sample", settings.do_sample, std::mem_fn(&Json::boolean));
  read_default("temperature", settings.temperature, temperature_in);
  read_default("top_k", settings.top_k, count_in);
  read_default("top_p", settings.top_p, top_p_in);
  read_default("min_p", settings.min_p, min_p_in);
  read_default("max_new_tokens", settings.max_new_tokens, count_in);
  read_default("max_length", settings.max_length, count_in);
  settings.refusal = failure_of([&] {
    refuse_other_searches(file);
    read_constraints(file, settings);
  });
  settings.sampling_refusal = failure_of([&] { refuse_other_filters(file); });
  return settings;
}

void GenerationSettings::require_valid(const std::string& key) const {
  if (const auto found = invalid.find(key); found != invalid.end()) throw FileError(found->second);
}

}  // namespace tenslet::models
