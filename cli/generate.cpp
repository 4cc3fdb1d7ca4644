#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "generation.hpp"
#include "terminal.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

struct Arguments : GenerationArguments {
  std::string prompt;
  std::string file;
  bool chat = false;
};

std::string prompt_of(const Arguments& arguments) {
  if (arguments.file.empty()) {
    check_texts({arguments.prompt});
    return arguments.prompt;
  }
  if (!arguments.prompt.empty()) throw UsageError("generate takes either --prompt or --file");
  std::string text = text_from_file(arguments.file);
  // The model is to go on with the last line, whether or not an editor ended it.
  text.pop_back();
  return text;
}

/// Whether the engine is to take `max_tokens` from the model, or to say what is wrong with it.
bool limits_tokens(const models::GenerationSettings& settings) {
  return settings.max_new_tokens || settings.max_length ||
         settings.invalid.contains("max_new_tokens") || settings.invalid.contains("max_length");
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  arguments.source.require("generate", "distilbert/distilgpt2");
  if (arguments.system && !arguments.chat) throw UsageError("--system needs --chat");
  const std::string text = prompt_of(arguments);
  if (arguments.chat && text.empty()) throw UsageError("--chat needs --prompt or --file");
  models::Request request = arguments.request();
  const models::EngineOptions options = arguments.engine_options();
  std::vector<models::ChatMessage> messages = arguments.first_messages();
  messages.push_back({.role = "user", .content = text});

  const Decoder decoder = arguments.source.load(shared, [&](const models::Tokenizer& tokenizer) {
    request.prompt = arguments.chat ? tokenizer.encode_chat(messages) : tokenizer.encode(text);
  });
  if (!request.max_tokens && !arguments.chat && !limits_tokens(decoder.model->spec().generation)) {
    request.max_tokens = 64;
  }
  models::Engine engine(*decoder.model, options);
  models::Generation generation = engine.submit(request);

  models::AnswerText answer = arguments.chat
                                  ? answer_of_turn(decoder)
                                  : models::AnswerText::after(decoder.tokenizer, request.prompt);
  // The prompt waits for the first token, so that a refusal prints nothing.
  std::string unshown = arguments.chat ? "" : text;
  while (const auto token = generation.next()) {
    const std::string piece = answer.push(token->id);
    if (!shared.json) show(std::exchange(unshown, "") + piece);
  }
  const std::string rest = answer.finish();
  if (shared.json) {
    const nlohmann::ordered_json json{{"tokens", answer.tokens()}, {"text", answer.text()}};
    fmt::print("{}\n", json.dump());
  } else {
    show(unshown + rest + "\n");
  }
  if (!request.max_tokens && generation.finish_reason() == models::FinishReason::length) {
    note("the answer was cut at the model's limit of tokens");
  }
  return exit_success;
}

constexpr const char* epilog = R"(Examples:
  tenslet generate -m distilbert/distilgpt2 --prompt "The lighthouse keeper" --max-tokens 40
  tenslet generate -m HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt "What is a lighthouse?"

It prints the prompt and its continuation, which stops early at the model's end of text. With
--chat it prints the answer alone, and by default all of it.
It follows the model's generation_config.json, whose settings replace the defaults above.
--json prints only what is new: {"tokens": [ids], "text": "..."}.)";

}  // namespace

Command generate_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "generate",
      .summary = "Continue a text, or answer one message, with a language model",
      .epilog = epilog,
      .options = arguments->options({
          {"-p,--prompt", "TEXT", "The text to continue (default: none)", &arguments->prompt},
          {"-f,--file", "FILE", "A UTF-8 file that holds it, or - for standard input",
           &arguments->file},
          {"-n,--max-tokens", "N", "The most tokens to add (default: 64)", &arguments->max_tokens},
          {"--chat", "", "Take the text as a user's message, through the chat template",
           &arguments->chat},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_fp8 = true,
  };
}

}  // namespace tenslet::cli
