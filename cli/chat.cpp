// A conversation. Each turn submits all of it, and the engine finds the earlier turns in its cache.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <tenslet/error.hpp>
#include <tenslet/models/interrupt.hpp>

#include "ctrl_c.hpp"
#include "generation.hpp"
#include "message_reader.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

using Clock = std::chrono::steady_clock;

struct Stopped {};

void stop_on_ctrl_c() {
  if (is_ctrl_c_pressed()) throw Stopped();
}

struct Turn {
  models::AnswerText answer;
  std::int64_t prompt_tokens = 0;
  std::int64_t reused_tokens = 0;
  models::FinishReason finish = models::FinishReason::cancelled;
  double seconds_to_first_token = 0;
  /// From the first token to the last, so zero unless there are two.
  double tokens_per_second = 0;
};

class Conversation {
 public:
  Conversation(Decoder decoder, models::Request request, const models::EngineOptions& options,
               std::vector<models::ChatMessage> first_messages)
      : decoder_(std::move(decoder)),
        context_(decoder_.model->spec().positions),
        engine_(*decoder_.model, options),
        request_(std::move(request)),
        first_messages_(first_messages.size()),
        messages_(std::move(first_messages)) {}

  std::int64_t context() const { return context_; }

  void clear() { messages_.resize(first_messages_); }

  /// Gives `on_text` the answer as it comes. The turn joins the conversation, unless Ctrl-C came
  /// before its first token, or it throws.
  template <class OnText>
  Turn answer(const std::string& text, const OnText& on_text) {
    std::vector<models::ChatMessage> messages = messages_;
    messages.push_back({.role = "user", .content = text});
    const models::Request request = request_for(messages);
    Turn turn{.answer = answer_of_turn(decoder_), .prompt_tokens = std::ssize(request.prompt)};

    const Clock::time_point start = Clock::now();
    models::Generation generation = engine_.submit(request);
    try {
      const models::InterruptScope scope(stop_on_ctrl_c);
      while (const auto token = generation.next()) {
        count_token(turn, Clock::now() - start);
        on_text(turn.answer.push(token->id));
        stop_on_ctrl_c();
      }
      turn.finish = generation.finish_reason().value_or(turn.finish);
    } catch (const Stopped&) {
      generation.cancel();
    }
    on_text(turn.answer.finish());
    turn.reused_tokens = generation.reused_tokens();

    if (!turn.answer.tokens().empty()) {
      messages.push_back({.role = "assistant", .content = turn.answer.text()});
      messages_ = std::move(messages);
    }
    return turn;
  }

 private:
  models::Request request_for(const std::vector<models::ChatMessage>& messages) const {
    models::Request request = request_;
    request.prompt = decoder_.tokenizer.encode_chat(messages);
    const std::int64_t room = context_ - std::ssize(request.prompt);
    if (room <= 0) {
      throw ArgumentError(fmt::format(
          "with this message the conversation has {} tokens, which leaves no room for an answer in "
          "the model's context of {}. /clear starts afresh",
          request.prompt.size(), context_));
    }
    if (request.max_tokens) request.max_tokens = std::min(*request.max_tokens, room);
    // Each turn has draws of its own.
    request.sampling.seed += (messages_.size() - first_messages_) / 2;
    return request;
  }

  static void count_token(Turn& turn, std::chrono::duration<double> since_start) {
    const auto earlier = static_cast<double>(turn.answer.tokens().size());
    if (earlier == 0) {
      turn.seconds_to_first_token = since_start.count();
    } else {
      turn.tokens_per_second = earlier / (since_start.count() - turn.seconds_to_first_token);
    }
  }

  Decoder decoder_;
  std::int64_t context_;
  models::Engine engine_;
  models::Request request_;
  std::size_t first_messages_;
  std::vector<models::ChatMessage> messages_;
};

std::string summary_of(const Turn& turn, std::int64_t context) {
  const std::int64_t tokens = std::ssize(turn.answer.tokens());
  std::string text = count_of(tokens, "token");
  if (tokens > 1) text += fmt::format(", {:.1f} tokens a second", turn.tokens_per_second);
  if (turn.finish == models::FinishReason::cancelled) return fmt::format("stopped after {}", text);
  const std::int64_t used = turn.prompt_tokens + tokens;
  if (turn.finish == models::FinishReason::length) {
    text += used < context ? ", cut at the limit of tokens" : ", cut at the end of the context";
  }
  return fmt::format("{}; context {} of {}", text, used, context);
}

nlohmann::ordered_json json_of(const std::string& message, const Turn& turn) {
  constexpr std::array finish_names{"stop", "length", "cancelled"};
  return {{"message", message},
          {"text", turn.answer.text()},
          {"tokens", turn.answer.tokens()},
          {"finish_reason", finish_names[static_cast<std::size_t>(turn.finish)]},
          {"prompt_tokens", turn.prompt_tokens},
          {"reused_tokens", turn.reused_tokens},
          {"seconds_to_first_token", turn.seconds_to_first_token},
          {"tokens_per_second", turn.tokens_per_second}};
}

Conversation open_conversation(const GenerationArguments& arguments, const SharedOptions& shared) {
  arguments.source.require("chat", "HuggingFaceTB/SmolLM2-135M-Instruct");
  const models::Request request = arguments.request();
  const models::EngineOptions options = arguments.engine_options();
  const std::vector<models::ChatMessage> messages = arguments.first_messages();
  // A template that is missing, or that takes no system prompt, is found before the weights load.
  const auto try_template = [&](const models::Tokenizer& tokenizer) {
    std::vector<models::ChatMessage> trial = messages;
    trial.push_back({.role = "user", .content = "Hello"});
    tokenizer.apply_chat_template(trial);
  };
  return {arguments.source.load(shared, try_template), request, options, messages};
}

int run(const GenerationArguments& arguments, const SharedOptions& shared) {
  Conversation conversation = open_conversation(arguments, shared);
  MessageReader reader;
  catch_ctrl_c();
  if (reader.is_terminal()) note("Ctrl-C stops an answer, /clear starts afresh, and Ctrl-D ends.");

  const auto on_text = [&](std::string_view text) {
    if (!shared.json) show(text);
  };
  nlohmann::ordered_json turns = nlohmann::ordered_json::array();
  bool has_refused = false;
  while (const auto message = reader.read()) {
    if (message->text == "/exit") break;
    if (message->text == "/clear") {
      conversation.clear();
      continue;
    }
    try {
      if (message->fault) throw ArgumentError(*message->fault);
      const Turn turn = conversation.answer(message->text, on_text);
      on_text("\n");
      std::fputs(fmt::format("[{}]\n", summary_of(turn, conversation.context())).c_str(), stderr);
      if (shared.json) turns.push_back(json_of(message->text, turn));
    } catch (const ArgumentError& error) {
      note(fmt::format("the message was refused: {}", error.what()));
      has_refused = true;
    }
  }
  if (shared.json) fmt::print("{}\n", nlohmann::ordered_json{{"turns", turns}}.dump());
  // Someone at a terminal has seen the refusal, and a script has not.
  return has_refused && !reader.is_terminal() ? exit_failure : exit_success;
}

constexpr const char* epilog = R"(Example:
  tenslet chat -m HuggingFaceTB/SmolLM2-135M-Instruct --system "Answer in one sentence."

Each line of standard input is a message, and a backslash at its end continues it. Ctrl-C stops
an answer, /clear starts afresh, and Ctrl-D or /exit ends the conversation. Answers go to standard
output, and their speed to standard error. --json prints all the turns at the end instead.
The model's generation_config.json replaces the defaults above.)";

}  // namespace

Command chat_command() {
  const auto arguments = std::make_shared<GenerationArguments>();
  return {
      .name = "chat",
      .summary = "Hold a conversation with a language model",
      .epilog = epilog,
      .options = arguments->options({
          {"-n,--max-tokens", "N", "The most tokens in an answer (default: all that fit)",
           &arguments->max_tokens},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_fp8 = true,
  };
}

}  // namespace tenslet::cli
