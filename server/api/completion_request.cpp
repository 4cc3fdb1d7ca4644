#include "api/completion_request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "api/chat.hpp"
#include "api/responses.hpp"

namespace tenslet::server {
namespace {

constexpr std::int64_t most_choices = 128;
constexpr std::int64_t most_stop_strings = 16;
constexpr std::size_t longest_stop_string = 256;
constexpr std::size_t most_biases = 4096;
constexpr std::int64_t most_stop_tokens = 64;
/// OpenAI's, for /v1/completions.
constexpr std::int64_t usual_max_tokens = 16;

std::int32_t token_of(const Field& field, const models::CausalLM::Spec& spec) {
  if (!field) field.reject("a token's id");
  return static_cast<std::int32_t>(*field.integer(0, spec.vocabulary - 1));
}

std::map<std::int32_t, double> read_biases(const Field& field, const models::CausalLM::Spec& spec) {
  if (field && (!field.json().is_object() || field.json().size() > most_biases)) {
    field.reject(fmt::format("an object with at most {} tokens", most_biases));
  }
  std::map<std::int32_t, double> biases;
  for (const auto& [key, value] : field.json().items()) {
    std::int32_t token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 ||
        token >= spec.vocabulary) {
      field.fail(fmt::format("has the key '{}', but the model's tokens are 0 to {}", clipped(key),
                             spec.vocabulary - 1));
    }
    biases[token] = Field(value, field.path()).number(-100, 100).value_or(0);
  }
  return biases;
}

models::SamplingOptions read_sampling(Field& body, const models::CausalLM::Spec& spec) {
  const auto seed = body.take("seed").integer(std::numeric_limits<std::int64_t>::min());
  models::SamplingOptions sampling{
      .temperature = body.take("temperature").number(0, 2),
      .top_k = body.take("top_k").integer(-1),
      .top_p = body.take("top_p").number(0, 1),
      .seed = seed ? static_cast<std::uint64_t>(*seed) : random_bits(),
      .min_p = body.take("min_p").number(0, 1),
      .repetition_penalty = body.take("repetition_penalty").number(0.01, 100),
      .presence_penalty = body.take("presence_penalty").number(-2, 2).value_or(0),
      .frequency_penalty = body.take("frequency_penalty").number(-2, 2).value_or(0),
      .logit_bias = read_biases(body.take("logit_bias"), spec)};
  if (sampling.top_p == 0) sampling.top_p = std::numeric_limits<float>::min();
  if (sampling.top_k == -1) sampling.top_k = 0;
  // Where neither the request nor the model says, the engine keeps 50 tokens, and OpenAI all.
  const bool samples = sampling.temperature || sampling.top_p || sampling.min_p ||
                       spec.generation.do_sample.value_or(true);
  if (samples && !sampling.top_k && !spec.generation.top_k) sampling.top_k = 0;
  return sampling;
}

std::vector<std::string> read_stop_strings(Field field) {
  std::vector<std::string> strings = field.strings(most_stop_strings);
  for (const std::string& string : strings) {
    if (!string.empty() && string.size() <= longest_stop_string) continue;
    field.reject(fmt::format("strings of 1 to {} bytes", longest_stop_string));
  }
  return strings;
}

/// The fields that both endpoints have.
CompletionRequest read_shared(Field& body, const models::CausalLM::Spec& spec) {
  CompletionRequest request{
      .n = body.take("n").integer(1, most_choices).value_or(1),
      .settings = {.max_tokens = body.take("max_tokens").integer(0),
                   .sampling = read_sampling(body, spec),
                   .ignore_end_tokens = body.take("ignore_eos").boolean().value_or(false)},
      .stop = read_stop_strings(body.take("stop")),
      .streams = body.take("stream").boolean().value_or(false)};
  for (const Field& token : body.take("stop_token_ids").elements(most_stop_tokens)) {
    request.settings.stop_tokens.push_back(token_of(token, spec));
  }
  Field options = body.take("stream_options");
  request.streams_usage = options.take("include_usage").boolean().value_or(false);
  options.allow_only("include_obfuscation", false);
  options.refuse_rest();
  body.ignore({"user"});
  return request;
}

void require_room(const CompletionRequest& request, std::int64_t prompt_length, const char* field,
                  const Generator& generator) {
  const std::int64_t answer = request.settings.max_tokens.value_or(1);
  // An empty prompt stands for the start token.
  if (answer <= generator.context() - std::max<std::int64_t>(prompt_length, 1)) return;
  throw HttpError(
      400,
      fmt::format("The model's maximum context length is {} tokens, but '{}' has {}, and "
                  "the answer may have {}.",
                  generator.context(), field, prompt_length, answer),
      field, "context_length_exceeded");
}

void require_few_choices(std::int64_t choices, const Generator& generator) {
  const std::int64_t most = std::min(most_choices, generator.capacity());
  if (choices <= most) return;
  Field(nullptr, "n").fail(fmt::format("times the number of prompts must be at most {}", most));
}

Prompt read_prompt(Field field, bool echoes, const CompletionRequest& request,
                   const Generator& generator) {
  Prompt prompt;
  if (field.json().is_array()) {
    require_room(request, std::ssize(field.json()), "prompt", generator);
    for (const Field& token : field.elements(generator.context())) {
      prompt.tokens.push_back(token_of(token, generator.spec()));
    }
    if (echoes) prompt.echo = generator.tokenizer().decode(prompt.tokens);
  } else {
    if (!field.json().is_string()) field.reject("a string or a list of tokens");
    std::string text = *field.string();
    generator.require_room_for_text(text.size(), "prompt");
    prompt.tokens = generator.tokenizer().encode(text);
    require_room(request, std::ssize(prompt.tokens), "prompt", generator);
    if (echoes) prompt.echo = std::move(text);
  }
  return prompt;
}

}  // namespace

CompletionRequest CompletionRequest::of_chat(Field body, Generator& generator) {
  CompletionRequest request = read_shared(body, generator.spec());
  request.is_chat = true;
  models::Request& settings = request.settings;
  if (const Field limit = body.take("max_completion_tokens")) {
    if (settings.max_tokens && settings.max_tokens != limit.integer(0)) {
      limit.fail("differs from 'max_tokens'. Give only one");
    }
    settings.max_tokens = limit.integer(0);
  }
  const Field top = body.take("top_logprobs");
  const std::int64_t candidates = top.integer(0, models::Request::max_logprobs).value_or(0);
  if (body.take("logprobs").boolean().value_or(false)) settings.logprobs = candidates;
  if (candidates > 0 && !settings.logprobs) top.fail("needs \"logprobs\": true");
  require_few_choices(request.n, generator);

  body.ignore({"metadata", "safety_identifier", "service_tier", "prompt_cache_key",
               "prompt_cache_retention", "prompt_cache_options", "prediction"});
  body.allow_only("store", false);
  body.allow_only("modalities", Json::array({"text"}));
  Chat chat = Chat::read(std::move(body), generator);
  require_room(request, std::ssize(chat.prompt), "messages", generator);
  if (chat.grammar && settings.ignore_end_tokens) {
    Field(nullptr, "ignore_eos").fail("cannot go with a constraint on the answer");
  }
  if (chat.is_structured && !request.stop.empty()) {
    Field(nullptr, "stop").fail("could cut a 'response_format' or a required call short");
  }
  request.prompts.push_back({std::move(chat.prompt)});
  request.tools = std::move(chat.tools);
  settings.grammar = std::move(chat.grammar);
  return request;
}

CompletionRequest CompletionRequest::of_text(Field body, Generator& generator) {
  CompletionRequest request = read_shared(body, generator.spec());
  models::Request& settings = request.settings;
  settings.logprobs = body.take("logprobs").integer(0, models::Request::max_logprobs);
  const Field echo = body.take("echo");
  const bool echoes = echo.boolean().value_or(false);
  if (echoes && settings.logprobs) echo.refuse("A prompt's tokens get no 'logprobs'");
  body.allow_only("best_of", request.n);
  body.allow_only("suffix", "");
  Field prompt = body.need("prompt");
  body.refuse_rest();

  const Json& value = prompt.json();
  const bool is_several = value.is_array() && !value.empty() && !value[0].is_number();
  std::vector<Field> prompts = is_several ? prompt.elements(most_choices) : std::vector<Field>();
  if (!is_several) prompts.push_back(std::move(prompt));
  require_few_choices(request.n * std::ssize(prompts), generator);
  std::int64_t room = usual_max_tokens;
  for (Field& field : prompts) {
    const Prompt& read =
        request.prompts.emplace_back(read_prompt(std::move(field), echoes, request, generator));
    room = std::min(room, generator.context() - std::ssize(read.tokens));
  }
  if (!settings.max_tokens) settings.max_tokens = room;
  return request;
}

std::vector<models::Request> CompletionRequest::sequences() const {
  std::vector<models::Request> requests;
  for (const Prompt& prompt : prompts) {
    for (std::int64_t choice = 0; choice < n; ++choice) {
      models::Request& request = requests.emplace_back(settings);
      request.prompt = prompt.tokens;
      request.sampling.seed += choice;
    }
  }
  return requests;
}

}  // namespace tenslet::server
