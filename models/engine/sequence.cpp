#include "engine/sequence.hpp"

#include <algorithm>
#include <utility>

#include "engine/sampling.hpp"
#include "fail.hpp"

namespace tenslet::models {
namespace {

std::vector<std::int32_t> prompt_of(const Request& request, const CausalLM::Spec& spec) {
  if (request.prompt.empty() && !spec.start_token) {
    fail<ArgumentError>("generate: this model has no start token, so it needs a prompt");
  }
  std::vector prompt = request.prompt.empty() ? std::vector{*spec.start_token} : request.prompt;
  require_in_vocabulary("generate", prompt, spec);
  return prompt;
}

/// For a request that has no limit of its own. It is at least one, so that a prompt which fills the
/// room is refused.
std::int64_t usual_max_tokens(const GenerationSettings& settings, std::int64_t prompt_length,
                              std::int64_t room) {
  std::int64_t wanted = room;
  settings.require_valid("max_new_tokens");
  if (!settings.max_new_tokens) settings.require_valid("max_length");
  if (settings.max_new_tokens) {
    wanted = *settings.max_new_tokens;
  } else if (settings.max_length) {
    wanted = *settings.max_length - prompt_length;
    if (wanted <= 0) {
      fail<ArgumentError>(
          "generate: the prompt fills the model's max_length of {}: give max_tokens",
          *settings.max_length);
    }
  }
  return room > 0 ? std::min(wanted, room) : 1;
}

std::int64_t max_length_of(const Request& request, const CausalLM::Spec& spec,
                           std::optional<std::int64_t> cache_tokens, std::int64_t prompt_length) {
  const std::int64_t most = std::min(spec.positions, cache_tokens.value_or(spec.positions));
  const std::int64_t room = most - prompt_length;
  const std::int64_t max_tokens = request.max_tokens
                                      ? *request.max_tokens
                                      : usual_max_tokens(spec.generation, prompt_length, room);
  if (max_tokens < 0 || max_tokens > room) {
    fail<ArgumentError>(
        "generate: the {} holds {} tokens in all, but the prompt has {} and {} more were asked for",
        most < spec.positions ? "KV cache" : "model", most, prompt_length, max_tokens);
  }
  return prompt_length + max_tokens;
}

Error no_token_fits() {
  return Error(
      "sampling: no token that the grammar allows has a finite logit. The vocabulary lacks one, a "
      "bias, ban or stop token rules it out, or the logits overflow");
}

}  // namespace

Sequence::Sequence(const Request& request, const CausalLM::Spec& spec,
                   std::optional<std::int64_t> cache_tokens)
    : tokens(prompt_of(request, spec)),
      prompt_length(length()),
      max_length(max_length_of(request, spec, cache_tokens, prompt_length)),
      sampling(resolve(request.sampling, spec.generation)),
      bans(spec, prompt_length),
      stop_tokens(request.stop_tokens),
      logprobs(request.logprobs) {
  require_in_vocabulary("stop_tokens", stop_tokens, spec);
  for (const auto& [token, bias] : sampling.logit_bias) {
    require_in_vocabulary("logit_bias", {&token, 1}, spec);
  }
  if (logprobs && (*logprobs < 0 || *logprobs > Request::max_logprobs)) {
    fail<ArgumentError>("generate: expected logprobs from 0 to {}, but got {}",
                        Request::max_logprobs, *logprobs);
  }
  if (!request.ignore_end_tokens) {
    stop_tokens.insert(stop_tokens.end(), spec.end_tokens.begin(), spec.end_tokens.end());
  }
  if (request.grammar) grammar.emplace(*request.grammar);
  if (length() == max_length) finish_reason = FinishReason::length;
}

void Sequence::write_mask(std::span<std::uint32_t> mask) {
  try {
    grammar->write_mask(mask, stop_tokens);
  } catch (const Error&) {
    grammar_error = std::current_exception();
  }
}

void Sequence::append(Token token) {
  if (token.id < 0) {
    const Error reason = grammar ? no_token_fits() : logits_not_finite();
    error = grammar_error ? grammar_error : std::make_exception_ptr(reason);
    return;
  }
  bool stops = std::ranges::count(stop_tokens, token.id) > 0;
  if (grammar && !stops) {
    try {
      grammar->advance(token.id);
    } catch (const Error&) {
      error = std::current_exception();
      return;
    }
    stops = !grammar->can_continue();
  }
  tokens.push_back(token.id);
  unread.push_back(std::move(token));
  if (length() == max_length) finish_reason = FinishReason::length;
  if (stops) finish_reason = FinishReason::stop;
}

}  // namespace tenslet::models
