// Generates for many requests at once, in shared batches on one paged KV cache.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/generate.hpp>
#include <tenslet/models/grammar.hpp>

namespace tenslet::models {

struct Request {
  static constexpr std::int64_t max_logprobs = 20;

  /// If it is empty, the model's start token.
  std::vector<std::int32_t> prompt{};
  /// By default what the model's GenerationSettings say, or else as many as there is room for.
  std::optional<std::int64_t> max_tokens{};
  /// These end the text, as the model's end tokens do.
  std::vector<std::int32_t> stop_tokens{};
  SamplingOptions sampling{};
  /// Asks for each token's log-probability, and for this many of the likeliest tokens with theirs.
  std::optional<std::int64_t> logprobs{};
  /// Goes on past the model's end tokens.
  bool ignore_end_tokens = false;
  /// Only tokens that continue one of its texts are drawn, and an end or stop token only after a
  /// whole one. The answer also stops, with no such token, once nothing more can follow.
  std::optional<Grammar> grammar{};
};

struct Candidate {
  std::int32_t id = 0;
  float logprob = 0;
};

/// Log-probabilities are the model's own, before any penalty, bias or temperature.
struct Token {
  std::int32_t id = 0;
  std::optional<float> logprob{};
  /// Likeliest first.
  std::vector<Candidate> top{};
};

/// After an end or stop token, which is the last that is given, or at the end of a grammar; after
/// `max_tokens`; or by `cancel`.
enum class FinishReason : std::uint8_t { stop, length, cancelled };

/// The stream of one request's tokens. Any thread may call it, and destroying its last copy cancels
/// the request.
class TENSLET_API Generation {
 public:
  /// Waits for the next token, and gives none after the last. Meanwhile it runs the engine's steps,
  /// unless another thread does. Throws what made the request fail, such as logits that are not
  /// finite, once its earlier tokens have been read.
  std::optional<Token> next();
  /// The same, but it neither waits nor runs a step: it gives none if none is ready.
  std::optional<Token> poll();

  /// Ends the request, and drops its unread tokens. Its pages are free by the end of the step that
  /// is running, if one is.
  void cancel();

  /// Empty until the request has ended and all its tokens have been read, and if it failed.
  std::optional<FinishReason> finish_reason() const;
  /// How many of the prompt's tokens were found in the KV cache, once the first token has come.
  std::int64_t reused_tokens() const;

 private:
  friend class Engine;
  struct State;

  explicit Generation(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

struct EngineOptions {
  /// Of the KV cache: float8_e4m3, or by default the model's own.
  std::optional<DType> cache_dtype{};
  /// The most tokens that the cache may hold, in all. By default, what the device has room for.
  std::optional<std::int64_t> cache_tokens{};
  /// The cache has room for this many from the start. It grows as needed, but steps are then traced
  /// again, which `reserve_all` avoids.
  std::int64_t reserved_tokens = 0;
  /// The most requests that run at once, up to 1,024. Others wait in the order of their arrival.
  std::int64_t max_sequences = 256;
  /// The most tokens in a step. A longer prompt is prefilled in chunks, between which the other
  /// requests go on. By default 2,048 on CUDA, and elsewhere 512, or 128 while others decode.
  std::optional<std::int64_t> step_tokens{};
  /// Whether a prompt reuses the pages of an earlier text that starts as it does.
  bool reuse_prefixes = true;
  /// On CUDA, reserves all that `cache_tokens` and the device have room for, as a server should.
  /// The cache then never grows.
  bool reserve_all = false;
  /// How much of the device's room `reserve_all` may take, so that other models have the rest.
  double memory_share = 1;
};

struct EngineStats {
  std::int64_t running = 0;
  std::int64_t waiting = 0;
  /// The pages that running requests hold, and all that have been allocated.
  std::int64_t used_pages = 0;
  std::int64_t allocated_pages = 0;

  // Totals since the engine was made.

  std::int64_t steps = 0;
  std::int64_t preemptions = 0;
  /// The tokens of prompts that were computed, and those that were found in the cache. A request
  /// that is resumed counts its whole text again.
  std::int64_t prefilled_tokens = 0;
  std::int64_t reused_tokens = 0;
  std::int64_t generated_tokens = 0;
};

/// It has no thread of its own: steps run on whichever thread waits for a token, or calls `step`.
/// Copies name the same engine, and any number of threads may call it. It shares the model's
/// parameters, and never applies dropout. Once they or its layers change, no request reuses what
/// was computed before.
class TENSLET_API Engine {
 public:
  /// The tokens in a page of the KV cache. Prefixes are shared in whole pages.
  static constexpr std::int64_t page_size = 64;

  /// Throws ArgumentError if an option is out of range.
  explicit Engine(const CausalLM& model, const EngineOptions& options = {});

  /// Queues a request. Throws ArgumentError if a setting or a token is out of range, if the prompt
  /// and `max_tokens` together pass `context`, or if the model has been moved or cast. Throws
  /// UnsupportedError if one of its GenerationSettings is not implemented.
  Generation submit(const Request& request);

  /// Runs one step for all requests, for a caller who reads them with `poll`. Gives false if there
  /// was nothing to do. If the step fails, so do the requests that were running.
  bool step();

  /// For a GPU, where the first step of each shape waits for its plan. Runs such steps, the usual
  /// ones first, and starts none after `limit`. With any `grammar`, it also plans those that have
  /// one. They count in no total. Throws ArgumentError if there are requests, and what a step does.
  void warm_up(std::chrono::duration<double> limit, const std::optional<Grammar>& grammar = {});

  /// The most tokens in a prompt and its answer: the model's positions, unless `cache_tokens` or
  /// what `reserve_all` found is less.
  std::int64_t context() const;
  EngineStats stats() const;

 private:
  friend class Generation;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tenslet::models
