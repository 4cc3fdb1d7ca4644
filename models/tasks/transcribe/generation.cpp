#include "tasks/transcribe/generation.hpp"

#include <algorithm>

#include "fail.hpp"
#include "loading/json.hpp"
#include "tasks/transcribe/languages.hpp"

namespace tenslet::models {
namespace {

/// The start, the language, the task, and that there are no timestamps.
constexpr std::int64_t longest_prompt = 4;

void refuse_other_searches(const Json& json) {
  for (const char* key : {"do_sample", "no_repeat_ngram_size", "bad_words_ids", "sequence_bias",
                          "min_length", "min_new_tokens", "condition_on_prev_tokens"}) {
    json[key].allow_only_unset();
  }
  for (const char* key : {"num_beams", "repetition_penalty"}) {
    if (!json[key].is_null() && json[key].number() != 1) json[key].refuse(" (supported: 1)");
  }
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

  // Older checkpoints give their defaults as [position, token], where null leaves it open.
  for (const Json& forced : json["forced_decoder_ids"].elements()) {
    const std::vector<Json> pair = forced.elements();
    if (pair.size() != 2) forced.reject("a position and a token");
    if (pair[1].is_null()) continue;
    const std::int32_t token = read_token(pair[1], model);
    const auto is_forced = [&](const auto& entry) { return entry.second == token; };
    const auto language = std::ranges::find_if(config.languages, is_forced);
    const auto task = std::ranges::find_if(config.tasks, is_forced);
    if (language != config.languages.end()) {
      config.language = language->first;
    } else if (task != config.tasks.end()) {
      config.task = task->first;
    } else if (token != config.rules.no_timestamps) {
      pair[1].refuse();
    }
  }
  if (const Json language = json["language"]; !language.is_null()) {
    const std::string code = language_code(language.string());
    if (!config.languages.contains(code)) language.reject("one of lang_to_id");
    config.language = code;
  }
  json["task"].allow_only({"transcribe", "translate"});
  if (!json["task"].is_null()) config.task = task_named(json["task"].string());
}

}  // namespace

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
  if (const Json threshold = json["no_speech_threshold"]; !threshold.is_null()) {
    config.no_speech_threshold = threshold.number();
  }
  if (const Json threshold = json["logprob_threshold"]; !threshold.is_null()) {
    config.log_probability_threshold = threshold.number();
  }
  if (json["is_multilingual"].boolean_or(json["lang_to_id"].is_set())) {
    read_languages_and_tasks(json, model, config);
  } else {
    config.language = "en";
  }
  return config;
}

TranscribeOptions GenerationConfig::resolve(TranscribeOptions options) const {
  options.task = options.task.value_or(task);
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

}  // namespace tenslet::models
