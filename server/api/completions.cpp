#include "api/completions.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "api/choice.hpp"
#include "api/errors.hpp"
#include "api/responses.hpp"

namespace tenslet::server {
namespace {

/// An answer that is not streamed is held whole, at about 500 bytes for each.
constexpr std::int64_t most_held_logprobs = 250'000;
/// What OpenAI gives for minus infinity, which JSON lacks.
constexpr float least_logprob = -9999;

bool is_utf8(std::string_view text) {
  return utf8proc_decompose(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                            std::ssize(text), nullptr, 0, {}) >= 0;
}

struct Spelling {
  Spelling(const models::Tokenizer& tokenizer, std::int32_t id) : text(token_bytes(tokenizer, id)) {
    if (text.empty()) text = tokenizer.id_to_token(id).value_or("");
    bytes.assign(text.begin(), text.end());
    if (!is_utf8(text)) text = fmt::format("bytes:\\x{:02x}", fmt::join(bytes, "\\x"));
  }

  std::string text;
  std::vector<std::uint8_t> bytes;
};

Json chat_logprobs(const std::vector<ScoredToken>& tokens, const models::Tokenizer& tokenizer) {
  const auto entry_of = [&](std::int32_t id, float logprob) {
    const Spelling spelling(tokenizer, id);
    return Json{{"token", spelling.text},
                {"logprob", std::max(logprob, least_logprob)},
                {"bytes", spelling.bytes}};
  };
  Json content = Json::array();
  for (const auto& [token, offset] : tokens) {
    Json& top = content.emplace_back(entry_of(token.id, *token.logprob))["top_logprobs"];
    top = Json::array();
    for (const auto& [id, logprob] : token.top) top.push_back(entry_of(id, logprob));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

Json text_logprobs(const std::vector<ScoredToken>& tokens, const models::Tokenizer& tokenizer) {
  Json json;
  for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
    json[name] = Json::array();
  }
  for (const auto& [token, offset] : tokens) {
    const std::string text = Spelling(tokenizer, token.id).text;
    const float own = std::max(*token.logprob, least_logprob);
    json["tokens"].push_back(text);
    json["token_logprobs"].push_back(own);
    json["text_offset"].push_back(offset);
    Json& top = json["top_logprobs"].emplace_back(Json::object());
    for (const auto& [id, logprob] : token.top) top.emplace(Spelling(tokenizer, id).text, logprob);
    top.emplace(text, own);
  }
  return json;
}

/// A whole message, or in a stream only what is new.
Json message_of(const Delta& delta, bool streams) {
  Json message = Json::object();
  if (delta.is_first) message["role"] = "assistant";
  if (delta.is_first || !delta.text.empty()) {
    message["content"] = delta.text.empty() && !delta.calls.empty() ? Json() : Json(delta.text);
  }
  if (!streams) message["refusal"] = nullptr;
  std::int64_t index = delta.earlier_calls;
  for (const auto& [name, arguments] : delta.calls) {
    Json call{{"id", new_id("call_")},
              {"type", "function"},
              {"function", {{"name", name}, {"arguments", arguments}}}};
    if (streams) call["index"] = index++;
    message["tool_calls"].push_back(std::move(call));
  }
  return message;
}

class Completion {
 public:
  Completion(CompletionRequest asked, Generator& generator, HttpRequest& request)
      : asked_(std::move(asked)),
        tokenizer_(generator.tokenizer()),
        report_(request.report),
        id_(new_id(asked_.is_chat ? "chatcmpl-" : "cmpl-")),
        job_(std::in_place, generator, asked_.sequences(), request.client) {
    for (const Prompt& prompt : asked_.prompts) {
      report_.input_tokens += std::max<std::int64_t>(std::ssize(prompt.tokens), 1);
      for (std::int64_t at = 0; at < asked_.n; ++at) {
        choices_.emplace_back(asked_, prompt, generator);
      }
    }
    open_choices_ = choices_.size();
  }

  Json whole() {
    const std::int64_t logprobs_per_token = asked_.settings.logprobs.value_or(-1) + 1;
    while (job_) {
      advance([](std::size_t) {});
      if (report_.output_tokens * logprobs_per_token <= most_held_logprobs) continue;
      Field(nullptr, "logprobs")
          .fail(fmt::format("came to more than {} entries, which needs a stream",
                            most_held_logprobs));
    }
    Json choices = Json::array();
    for (std::size_t at = 0; at < choices_.size(); ++at) {
      choices.push_back(choice_of(at, choices_[at].take()));
    }
    return envelope(std::move(choices), usage());
  }

  /// Waits for at least one event, unless the last has been given.
  std::string next_events() {
    std::string events;
    const auto add_event = [&](std::size_t index, const Delta& delta) {
      Json choices;
      choices.push_back(choice_of(index, delta));
      events += event_of(envelope(std::move(choices), nullptr));
    };
    const auto add_events = [&](std::size_t index) {
      Delta delta = choices_[index].take();
      // The role comes alone, since OpenAI's client may count a choice's first chunk twice.
      if (asked_.is_chat && std::exchange(delta.is_first, false)) {
        add_event(index, {.is_first = true});
      }
      const bool says_nothing = delta.text.empty() && delta.calls.empty() && delta.tokens.empty() &&
                                delta.finish_reason.empty();
      if (!asked_.is_chat || !says_nothing) add_event(index, delta);
    };
    try {
      while (job_ && events.empty()) {
        advance(add_events);
        if (job_) continue;
        if (asked_.streams_usage) events += event_of(envelope(Json::array(), usage()));
        events += "data: [DONE]\n\n";
      }
    } catch (...) {
      job_.reset();
      events += event_of(describe_error(std::current_exception(), report_));
    }
    return events;
  }

 private:
  /// Waits for tokens, and calls `on_change` with a choice's index after each of its own.
  void advance(const auto& on_change) {
    for (auto& [index, token, finish_reason] : job_->next()) {
      Choice& choice = choices_[index];
      // The engine may have run on past a stop string.
      if (choice.has_ended()) continue;
      if (token) {
        choice.push(std::move(*token));
        count_token(choice);
      }
      if (finish_reason && !choice.has_ended()) choice.finish(*finish_reason);
      if (choice.has_ended()) close(index);
      on_change(index);
    }
    if (open_choices_ == 0) job_.reset();
  }

  void count_token(const Choice& choice) {
    report_.last_token = Clock::now();
    if (!report_.first_token) report_.first_token = report_.last_token;
    ++report_.output_tokens;
    report_.steps = std::max(report_.steps, choice.token_count());
  }

  void close(std::size_t index) {
    // A prompt counts once, however many choices it has.
    if (index % asked_.n == 0) reused_tokens_ += job_->reused_tokens(index);
    job_->cancel(index);
    --open_choices_;
  }

  Json choice_of(std::size_t index, const Delta& delta) const {
    Json choice{{"index", index}};
    if (asked_.is_chat) {
      choice[asked_.streams ? "delta" : "message"] = message_of(delta, asked_.streams);
    } else {
      choice["text"] = delta.text;
    }
    choice["finish_reason"] = delta.finish_reason.empty() ? Json() : Json(delta.finish_reason);
    const auto logprobs_of = asked_.is_chat ? chat_logprobs : text_logprobs;
    choice["logprobs"] = asked_.settings.logprobs ? logprobs_of(delta.tokens, tokenizer_) : Json();
    return choice;
  }

  Json usage() const {
    return {{"prompt_tokens", report_.input_tokens},
            {"completion_tokens", report_.output_tokens},
            {"total_tokens", report_.input_tokens + report_.output_tokens},
            {"prompt_tokens_details", {{"cached_tokens", reused_tokens_}}}};
  }

  Json envelope(Json choices, Json counts) const {
    const char* chat_object = asked_.streams ? "chat.completion.chunk" : "chat.completion";
    Json json{{"id", id_},
              {"object", asked_.is_chat ? chat_object : "text_completion"},
              {"created", created_},
              {"model", report_.model},
              {"choices", std::move(choices)},
              {"usage", std::move(counts)}};
    if (asked_.streams && !asked_.streams_usage) json.erase("usage");
    return json;
  }

  const CompletionRequest asked_;
  const models::Tokenizer& tokenizer_;
  Report& report_;
  const std::string id_;
  const std::int64_t created_ = unix_time();
  /// Empty once all have ended.
  std::optional<Generator::Job> job_;
  std::vector<Choice> choices_;
  std::size_t open_choices_ = 0;
  std::int64_t reused_tokens_ = 0;
};

}  // namespace

HttpResponse run_completion(CompletionRequest asked, Generator& generator, HttpRequest& request) {
  const bool streams = asked.streams;
  const auto completion = std::make_shared<Completion>(std::move(asked), generator, request);
  if (streams) return event_stream([completion] { return completion->next_events(); });
  return json_response(completion->whole());
}

}  // namespace tenslet::server
