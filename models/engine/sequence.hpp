// A request, as the scheduler keeps it.
#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <vector>

#include <tenslet/models/engine.hpp>

#include "engine/bans.hpp"
#include "engine/logit_adjustments.hpp"
#include "engine/page_allocator.hpp"
#include "grammar/matcher.hpp"

namespace tenslet::models {

struct Sequence {
  /// Throws as `Engine::submit` does.
  Sequence(const Request& request, const CausalLM::Spec& spec,
           std::optional<std::int64_t> cache_tokens = {});

  std::int64_t length() const { return std::ssize(tokens); }
  bool has_ended() const { return finish_reason || error; }
  /// Takes a token that was drawn, and ends if that is the last.
  void append(Token token);
  /// Writes what its grammar allows next into a mask of zeros. If the grammar fails, that is
  /// nothing, so the draw fails too and ends this request alone.
  void write_mask(std::span<std::uint32_t> mask);

  /// The prompt, and the tokens that have been read from the device.
  std::vector<std::int32_t> tokens;
  std::int64_t prompt_length;
  std::int64_t max_length;
  SamplingOptions sampling;
  Bans bans;
  std::vector<std::int32_t> stop_tokens;
  std::optional<std::int64_t> logprobs;
  std::optional<GrammarMatcher> grammar;
  std::exception_ptr grammar_error;

  // While it runs.

  PageList pages;
  /// How many tokens the cache has once the steps that are queued have run, and whether as those of
  /// a long text.
  std::int64_t cached = 0;
  bool is_long = false;
  std::int32_t slot = LogitAdjustments::no_slot;
  /// What its slot bans.
  std::vector<std::int32_t> banned;

  // For its owner.

  std::vector<Token> unread;
  std::optional<FinishReason> finish_reason;
  std::exception_ptr error;
  /// At its first admission.
  std::optional<std::int64_t> reused_tokens;
};

}  // namespace tenslet::models
