#include "tasks/transcribe/generation.hpp"

#include <zlib.h>

#include <algorithm>
#include <new>
#include <vector>

#include "fail.hpp"
#include "loading/json.hpp"
#include "tasks/transcribe/languages.hpp"

namespace tenslet::models {
namespace {

/// The start, the language, the task, and that there are no timestamps.
constexpr std::int64_t longest_prompt = 4;

/// Every key that would change transformers' tokens, and that is not followed here.
void refuse_other_searches(const Json& json) {
  for (const char* key :
       {"bad_words_ids", "condition_on_prev_tokens", "constraints", "do_sample", "dola_layers",
        "encoder_no_repeat_ngram_size", "exponential_decay_length_penalty", "force_words_ids",
        "max_time", "min_length", "min_new_tokens", "no_repeat_ngram_size", "penalty_alpha",
        "prompt_ids", "sequence_bias", "stop_strings", "token_healing", "watermarking_config"}) {
    json[key].allow_only_unset();
  }
  for (const char* key : {"forced_bos_token_id", "forced_eos_token_id"}) {
    if (!json[key].is_null()) json[key].refuse();
  }
  for (const char* key : {"encoder_repetition_penalty", "guidance_scale", "num_beam_groups",
                          "num_beams", "num_return_sequences", "repetition_penalty"}) {
    if (!json[key].is_null() && json[key].number() != 1) json[key].refuse(" (supported: 1)");
  }
  // One temperature means nothing without do_sample, but a list is a schedule for the fallback.
  if (json["temperature"].is_array()) json["temperature"].refuse();
}

std::optional<double> number_if_present(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.number());
}

std::int32_t read_token(const Json& id, const WhisperConfig& model) {
  return static_cast<std::int32_t>(id.integer(0, model.vocabulary - 1));
}

TokenRules read_rules(const Json& json, const WhisperConfig& model) {
  const auto tokens = [&](const Json& list) {
    std::vector<std::int32_t> ids;
    for (const Json& id : list.elements()) {
      // As in transformers, an id outside the vocabulary suppresses nothing.
      const std::int64_t token = id.integer(INT32_MIN);
      if (token >= 0 && token < model.vocabulary) ids.push_back(static_cast<std::int32_t>(token));
    }
    return ids;
  };
  const Json end = json["eos_token_id"];
  const bool is_listed = end.is_array() && end.elements().size() == 1;
  TokenRules rules{.end = read_token(is_listed ? end.elements()[0] : end, model),
                   .suppressed = tokens(json["suppress_tokens"]),
                   .suppressed_at_first = tokens(json["begin_suppress_tokens"])};
  rules.no_timestamps = static_cast<std::int32_t>(
      json["no_timestamps_token_id"].integer(rules.end + 1, model.vocabulary - 2));
  if (const Json latest = json["max_initial_timestamp_index"]; !latest.is_null()) {
    rules.latest_first_timestamp = latest.integer(0);
  }
  return rules;
}

SpeechTask task_named(const std::string& name) {
  return name == "translate" ? SpeechTask::translate : SpeechTask::transcribe;
}

void read_languages_and_tasks(const Json& json, const WhisperConfig& model,
                              GenerationConfig& config) {
  json["lang_to_id"].for_each_member([&](const std::string& token, const Json& id) {
    config.languages[language_code(token)] = read_token(id, model);
  });
  if (config.languages.empty()) json["lang_to_id"].reject("the languages of a multilingual model");
  for (const char* name : {"transcribe", "translate"}) {
    config.tasks[task_named(name)] = read_token(json["task_to_id"][name], model);
  }
  if (const Json language = json["language"]; !language.is_null()) {
    const std::string code = language_code(language.string());
    if (!config.languages.contains(code)) language.reject("one of lang_to_id");
    config.defaults.language = code;
  }
  json["task"].allow_only({"transcribe", "translate"});
  if (!json["task"].is_null()) config.defaults.task = task_named(json["task"].string());
}

/// Takes a list of [position, token], where null leaves the position open.
GenerationConfig::Prompt read_forced_ids(const Json& list, const WhisperConfig& model,
                                         const GenerationConfig& config) {
  GenerationConfig::Prompt prompt;
  for (const Json& forced : list.elements()) {
    const std::vector<Json> pair = forced.elements();
    if (pair.size() != 2) forced.reject("a position and a token");
    if (pair[1].is_null()) continue;
    const std::int32_t token = read_token(pair[1], model);
    const auto is_forced = [&](const auto& entry) { return entry.second == token; };
    const auto language = std::ranges::find_if(config.languages, is_forced);
    const auto task = std::ranges::find_if(config.tasks, is_forced);
    if (language != config.languages.end()) {
      prompt.language = language->first;
    } else if (task != config.tasks.end()) {
      prompt.task = task->first;
    } else if (token != config.rules.no_timestamps) {
      pair[1].refuse();
    }
  }
  return prompt;
}

/// A decoder that was cut down often keeps the heads of the whole one, and still transcribes. So a
/// fault here refuses only word timestamps.
void read_alignment(const Json& json, const Json& model_json, const WhisperConfig& model,
                    GenerationConfig& config) {
  constexpr std::int64_t widest_filter = 15;
  try {
    const Json heads = json["alignment_heads"];
    if (!heads.is_set()) heads.reject("a list of [layer, head]");
    for (const Json& entry : heads.elements()) {
      const std::vector<Json> pair = entry.elements();
      if (pair.size() != 2) entry.reject("a layer and a head");
      config.alignment_heads.push_back({pair[0].integer(0, model.decoder.layers - 1),
                                        pair[1].integer(0, model.decoder.heads - 1)});
    }
    if (const Json width = model_json["median_filter_width"]; !width.is_null()) {
      config.median_filter_width = width.integer(1, widest_filter);
      if (config.median_filter_width % 2 == 0) width.reject("an odd number");
    }
  } catch (const FileError& error) {
    config.alignment_fault = error.what();
  }
}

}  // namespace

LanguageGuess surer_of(const std::optional<LanguageGuess>& earlier, const LanguageGuess& later) {
  const bool stays = earlier && (earlier->is_likely() || earlier->probability > later.probability);
  return stays ? *earlier : later;
}

GenerationConfig GenerationConfig::read(const Checkpoint& checkpoint, const WhisperConfig& model) {
  if (model.decoder.positions <= longest_prompt || model.window_samples() < LogMel::sample_rate) {
    fail<UnsupportedError>("{}: its window must hold a second of audio and over {} tokens",
                           checkpoint.name(), longest_prompt);
  }
  const Json json(checkpoint.require("generation_config.json"));
  refuse_other_searches(json);

  GenerationConfig config;
  config.rules = read_rules(json, model);
  config.start = read_token(json["decoder_start_token_id"], model);
  config.max_tokens = model.decoder.positions;
  for (const char* key : {"max_length", "max_new_tokens"}) {
    if (!json[key].is_null()) config.max_tokens = json[key].integer(1);
  }
  config.no_speech_threshold =
      number_if_present(json["no_speech_threshold"]).value_or(config.no_speech_threshold);
  config.log_probability_threshold = number_if_present(json["logprob_threshold"]);
  config.compression_ratio_threshold = number_if_present(json["compression_ratio_threshold"]);
  config.token_bytes = 1;
  while (model.vocabulary >> (8 * config.token_bytes) > 0) ++config.token_bytes;
  const Json model_json(checkpoint.require("config.json"));
  read_alignment(json, model_json, model, config);

  if (!json["is_multilingual"].boolean_or(json["lang_to_id"].is_set())) {
    config.defaults.language = "en";
    return config;
  }
  read_languages_and_tasks(json, model, config);
  if (!config.defaults.language && !config.defaults.task) {
    const Json forced = json["forced_decoder_ids"];
    config.forced = read_forced_ids(forced.is_null() ? model_json["forced_decoder_ids"] : forced,
                                    model, config);
  }
  return config;
}

bool GenerationConfig::is_too_repetitive(std::span<const std::int32_t> tokens) const {
  if (!compression_ratio_threshold) return rules.is_repetitive(tokens);
  std::vector<Bytef> bytes;
  for (const std::int32_t token : tokens) {
    for (int at = 0; at < token_bytes; ++at) bytes.push_back(static_cast<Bytef>(token >> (8 * at)));
  }
  uLongf size = compressBound(bytes.size());
  std::vector<Bytef> packed(size);
  if (compress(packed.data(), &size, bytes.data(), bytes.size()) != Z_OK) throw std::bad_alloc();
  return static_cast<double>(bytes.size()) / static_cast<double>(size) >
         *compression_ratio_threshold;
}

TranscribeOptions GenerationConfig::resolve(TranscribeOptions options) const {
  if (options.word_timestamps && !alignment_fault.empty()) {
    fail<ArgumentError>("transcribe: this model cannot give word timestamps: {}", alignment_fault);
  }
  const bool is_named = options.language || options.task || defaults.language || defaults.task;
  const auto& [language, task] = is_named ? defaults : forced;
  if (!options.task) options.task = task;
  if (tasks.empty() && options.task == SpeechTask::translate) {
    fail<ArgumentError>("transcribe: this model knows English alone, so it cannot translate");
  }
  if (!options.language) {
    options.language = language;
    return options;
  }
  const std::string code = language_code(*options.language);
  if (languages.empty() ? code != "en" : !languages.contains(code)) {
    std::string known = languages.empty() ? " en" : "";
    for (const auto& [other, token] : languages) known.append(" ").append(other);
    fail<ArgumentError>("transcribe: this model has no language '{}'. It has:{}", *options.language,
                        known);
  }
  options.language = code;
  return options;
}

std::vector<std::int32_t> GenerationConfig::prompt(const std::string& language,
                                                   std::optional<SpeechTask> task,
                                                   bool timestamps) const {
  std::vector tokens{start};
  if (!languages.empty()) {
    tokens.push_back(languages.at(language));
    tokens.push_back(tasks.at(task.value_or(SpeechTask::transcribe)));
  }
  if (!timestamps) tokens.push_back(rules.no_timestamps);
  return tokens;
}

}  // namespace tenslet::models
