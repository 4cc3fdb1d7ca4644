#include <fmt/format.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <random>
#include <utility>

#include <tenslet/models/generate.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "model_source.hpp"
#include "terminal.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

struct Arguments {
  ModelSource source;
  std::string prompt;
  std::string file;
  std::optional<std::int64_t> max_tokens;
  models::SamplingOptions sampling;
  std::int64_t seed = -1;
};

/// A file or a pipe gets the text as it is. A terminal gets no control character but line breaks
/// and tabs.
void show(std::string_view text) {
  const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  while (is_terminal && !text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\n\t"));
    const std::string_view end = text.substr(line.size(), 1);
    fmt::print("{}{}", printable(line), end);
    text.remove_prefix(line.size() + end.size());
  }
  fmt::print("{}", text);
  std::fflush(stdout);
}

std::string prompt_of(const Arguments& arguments) {
  if (arguments.file.empty()) return texts_from_arguments({arguments.prompt}).texts[0];
  if (!arguments.prompt.empty()) throw UsageError("generate takes either --prompt or --file");
  std::string text = text_from_file(arguments.file);
  // The model is to go on with the last line, whether or not an editor ended it.
  text.pop_back();
  return text;
}

/// For a command line without --max-tokens.
std::int64_t usual_max_tokens(const models::CausalLM::Spec& spec, std::int64_t prompt_length) {
  const models::GenerationSettings& settings = spec.generation;
  settings.require_valid("max_new_tokens");
  if (!settings.max_new_tokens) settings.require_valid("max_length");
  if (settings.max_new_tokens || !settings.max_length) return settings.max_new_tokens.value_or(64);
  // An empty prompt stands for the start token.
  const std::int64_t room =
      std::min(*settings.max_length, spec.positions) - std::max<std::int64_t>(prompt_length, 1);
  if (room > 0) return room;
  throw UsageError(fmt::format("the prompt fills the model's max_length of {}: give --max-tokens",
                               *settings.max_length));
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  arguments.source.require("generate", "distilbert/distilgpt2");
  const std::string text = prompt_of(arguments);
  models::SamplingOptions sampling = arguments.sampling;
  sampling.seed = arguments.seed >= 0 ? arguments.seed : std::random_device()();
  const models::Sampler check_settings(sampling);

  std::optional<models::Tokenizer> tokenizer;
  std::shared_ptr<models::CausalLM> model;
  arguments.source.read([&](const models::Checkpoint& checkpoint) {
    models::task_of(checkpoint, models::Task::generate);
    tokenizer = models::Tokenizer::load(checkpoint);
    model = models::CausalLM::load(checkpoint, shared.dtype(), shared.device());
  });
  const std::vector<std::int32_t> prompt = tokenizer->encode(text);
  const std::int64_t max_tokens = arguments.max_tokens
                                      ? *arguments.max_tokens
                                      : usual_max_tokens(model->spec(), std::ssize(prompt));

  if (shared.json) {
    const std::vector<std::int32_t> tokens = models::generate(*model, prompt, max_tokens, sampling);
    const nlohmann::ordered_json json{{"tokens", tokens}, {"text", tokenizer->decode(tokens)}};
    fmt::print("{}\n", json.dump());
    return exit_success;
  }
  models::Tokenizer::Stream stream(*tokenizer);
  // The prompt waits for the first token, so that a refusal prints nothing.
  std::string unshown = text;
  models::generate(*model, prompt, max_tokens, sampling, [&](std::int32_t token) {
    show(std::exchange(unshown, "") + stream.push(token));
    return true;
  });
  show(unshown + stream.finish() + "\n");
  return exit_success;
}

constexpr const char* epilog = R"(Example:
  tenslet generate -m distilbert/distilgpt2 --prompt "The lighthouse keeper" --max-tokens 40

It prints the prompt and its continuation, which stops early at the model's end of text.
It follows the model's generation_config.json, whose settings replace the defaults above.
--json prints only what is new: {"tokens": [ids], "text": "..."}. The default --dtype is f32.)";

}  // namespace

Command generate_command() {
  const auto arguments = std::make_shared<Arguments>();
  models::SamplingOptions& sampling = arguments->sampling;
  return {
      .name = "generate",
      .summary = "Continue a text with a GPT-2 model",
      .epilog = epilog,
      .options = arguments->source.options({
          {"-p,--prompt", "TEXT", "The text to continue (default: none)", &arguments->prompt},
          {"-f,--file", "FILE", "A UTF-8 file that holds it, or - for standard input",
           &arguments->file},
          {"-n,--max-tokens", "N", "The most tokens to add (default: 64)", &arguments->max_tokens},
          {"--temperature", "T", "0 always takes the likeliest token (default: 1)",
           &sampling.temperature},
          {"--top-k", "K", "Draw from the K likeliest tokens; 0 for all (default: 50)",
           &sampling.top_k},
          {"--top-p", "P", "Draw from the fewest tokens that add up to P (default: 1)",
           &sampling.top_p},
          {"--seed", "N", "0 or more repeats a run (default: a new one each time)",
           &arguments->seed},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_fp8 = true,
  };
}

}  // namespace tenslet::cli
