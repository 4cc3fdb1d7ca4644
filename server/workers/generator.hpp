// A language model's Engine, with two threads. One does nothing but step. After each step the other
// takes the new tokens to their requests and wakes them, so the number of clients, and how fast
// they read, costs the first nothing.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include <tenslet/models/engine.hpp>
#include <tenslet/models/grammar.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "workers/served_model.hpp"

namespace tenslet::server {

class Generator final : public ServedModel {
 public:
  static constexpr std::string_view task = "generate";

  Generator(const models::CausalLM& model, models::Tokenizer tokenizer,
            const models::EngineOptions& options, std::int64_t max_queue);

  /// Plans the engine's steps, for a few seconds at most. Only before any request.
  void warm_up();

  Description describe() const override;
  void expose(Exposition& exposition, std::string_view labels) const override;

  const models::CausalLM::Spec& spec() const { return spec_; }
  const models::Tokenizer& tokenizer() const { return tokenizer_; }
  /// The most tokens in a prompt and its answer.
  std::int64_t context() const { return engine_.context(); }
  /// Throws HttpError for a text that is so long that it is not worth tokenizing.
  void require_room_for_text(std::size_t bytes, const char* field) const;
  /// The most sequences that may be running or waiting.
  std::int64_t capacity() const { return capacity_; }
  std::optional<models::ToolFormat> tool_format() const { return tool_format_; }
  /// The first call makes it.
  const models::GrammarCompiler& grammars();

  /// The sequences of one request, for its own thread. Destroying it cancels them.
  class Job {
   public:
    /// A sequence's next token, or else its end.
    struct Event {
      std::size_t sequence = 0;
      std::optional<models::Token> token{};
      /// It comes with the last token, if there is one.
      std::optional<models::FinishReason> finish_reason{};
    };

    /// Throws HttpError if the queue has no room for them all, and what `Engine::submit` does.
    Job(Generator& generator, std::span<const models::Request> requests, Client& client);
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    ~Job();

    /// Waits for more. Throws as `Client::wait` does, and what made a sequence fail.
    std::vector<Event> next();
    void cancel(std::size_t sequence) { generations_[sequence].cancel(); }
    std::int64_t reused_tokens(std::size_t sequence) const {
      return generations_[sequence].reused_tokens();
    }

   private:
    friend class Generator;

    void collect();

    Generator& generator_;
    Client& client_;
    std::shared_ptr<const Wakeup> wakeup_;
    std::vector<models::Generation> generations_;
    /// Those whose end `collect` has yet to see.
    std::vector<std::size_t> open_;

    std::mutex mutex_;
    std::vector<Event> events_;
    /// Their tokens and log-probabilities.
    std::size_t unread_ = 0;
    std::exception_ptr error_;
  };

 private:
  /// Takes room in the queue, or with a negative count gives it back.
  void reserve(std::int64_t sequences);
  void run_steps(const std::stop_token& stop);
  void deliver_tokens(const std::stop_token& stop);

  const models::CausalLM::Spec spec_;
  const models::Tokenizer tokenizer_;
  const std::int64_t capacity_;
  const std::optional<models::ToolFormat> tool_format_;
  models::Engine engine_;

  std::mutex grammars_mutex_;
  std::optional<models::GrammarCompiler> grammars_;

  /// The thread that steps never takes it.
  std::mutex jobs_mutex_;
  std::vector<Job*> jobs_;
  std::int64_t sequences_ = 0;

  Wakeup submitted_;
  Wakeup stepped_;
  std::jthread stepper_;
  std::jthread deliverer_;
};

}  // namespace tenslet::server
