#include "engine/scheduler.hpp"

#include <algorithm>
#include <new>
#include <optional>
#include <utility>

#include <tenslet/download.hpp>
#include <tenslet/models/interrupt.hpp>

#include "fail.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t most_sequences = 1024;
/// Slots and pages are counted in int32.
constexpr std::int64_t largest_count = std::int64_t{1} << 30;
/// Without tensor cores a prompt's token costs so much that a usual step would stall the streams.
constexpr std::int64_t interleaved_step_tokens = 128;

const EngineOptions& checked(const EngineOptions& options, const DecoderModel& model) {
  const auto require_within = [](const char* name, std::int64_t value, std::int64_t least,
                                 std::int64_t most) {
    if (value >= least && value <= most) return;
    fail<ArgumentError>("Engine: expected {} from {} to {}, but got {}", name, least, most, value);
  };
  const std::int64_t cache_tokens = options.cache_tokens.value_or(largest_count);
  require_within("cache_tokens", cache_tokens, 1, largest_count);
  require_within("reserved_tokens", options.reserved_tokens, 0, cache_tokens);
  require_within("max_sequences", options.max_sequences, 1, most_sequences);
  require_within("step_tokens", options.step_tokens.value_or(1), 1, largest_count);
  if (!(options.memory_share > 0 && options.memory_share <= 1)) {
    fail<ArgumentError>("Engine: expected 0 < memory_share <= 1, but got {}", options.memory_share);
  }
  const DType dtype = options.cache_dtype.value_or(model.dtype);
  if (dtype != model.dtype && dtype != float8_e4m3) {
    fail<ArgumentError>("Engine: expected a cache_dtype of float8_e4m3 or {}, but got {}",
                        to_string(model.dtype), to_string(dtype));
  }
  return options;
}

bool decodes(const std::shared_ptr<Sequence>& sequence) {
  return sequence->cached + 1 == sequence->length();
}

}  // namespace

Scheduler::Scheduler(DecoderModel model, const EngineOptions& options)
    : model_(std::move(model)),
      options_(checked(options, model_)),
      cache_(model_, options_),
      adjustments_(model_),
      runner_(model_) {}

void Scheduler::add(std::shared_ptr<Sequence> sequence) {
  if (sequence->has_ended()) return;
  // Whatever took the device's memory may have gone by now.
  if (running_.empty() && waiting_.empty()) {
    cache_.allow_growth();
    steps_until_growth_ = growth_delay_ = least_growth_delay;
  }
  // Behind one that cannot be admitted, it changes nothing yet.
  if (waiting_.empty()) is_steady_ = false;
  waiting_.push_back(std::move(sequence));
}

void Scheduler::cancel(Sequence& sequence) {
  if (sequence.has_ended()) return;
  sequence.finish_reason = FinishReason::cancelled;
  std::erase_if(waiting_, [&](const auto& other) { return other.get() == &sequence; });
  retire(sequence);
}

/// A step in flight may still write to what is freed here, but any that reuses it comes later.
void Scheduler::retire(Sequence& sequence) {
  cache_.allocator().release(sequence.pages);
  adjustments_.release(std::exchange(sequence.slot, LogitAdjustments::no_slot));
  is_steady_ = false;
  std::erase_if(running_, [&](const auto& other) { return other.get() == &sequence; });
}

void Scheduler::send_back(std::size_t at) {
  waiting_.push_front(running_[at]);
  retire(*waiting_.front());
}

bool Scheduler::try_back_off() {
  // Rules may keep state, which a step that ran twice would spoil.
  if (running_.empty() || model_.rules) return false;
  const std::int64_t needed = pages_for(running_.front()->length());
  const std::int64_t pages = cache_.pool().pages();
  if (pages <= needed) return false;
  in_flight_ = {};
  rows_.clear();
  for (; !running_.empty(); ++totals_.preemptions) send_back(running_.size() - 1);
  cache_.shrink_to(std::max(pages / 2, needed));
  steps_until_growth_ = growth_delay_;
  growth_delay_ = std::min(2 * growth_delay_, most_growth_delay);
  return true;
}

void Scheduler::fail_running(const std::exception_ptr& error) {
  in_flight_ = {};
  rows_.clear();
  while (!running_.empty()) {
    const std::shared_ptr sequence = running_.back();
    sequence->error = error;
    retire(*sequence);
  }
  // It may have been on its way in.
  if (!waiting_.empty()) cache_.allocator().release(waiting_.front()->pages);
  cache_.recover();
}

bool Scheduler::step() {
  try {
    try {
      return run_step();
    } catch (const OutOfMemoryError&) {
      if (!try_back_off()) throw;
      return true;
    }
  } catch (const Error&) {
    fail_running(std::current_exception());
    throw;
  } catch (const std::bad_alloc&) {
    fail_running(std::current_exception());
    throw;
  } catch (...) {
    // It came from the caller's own code, and may not be fit for other threads to throw.
    fail_running(std::make_exception_ptr(
        Error("generate: a step of this request was stopped by an exception")));
    throw;
  }
}

bool Scheduler::run_step() {
  const NoGradScope no_grad;
  // Rules may keep state, which a step that ran twice would spoil.
  if (notice_change() && in_flight_.defined() && !model_.rules) withdraw_step();
  if (!in_flight_.defined() && !try_repeat() && !schedule()) return false;
  const Tensor tokens = std::exchange(in_flight_, {});
  StepResult result(tokens);
  // The CPU runs a step as it is queued, so there the next one would only delay these tokens.
  if (model_.device.kind() != DeviceKind::cpu && !has_masks() && can_repeat()) {
    const Download download(tokens);
    try_repeat();
    // What the model writes itself as it runs is no reason to withdraw that step.
    notice_change();
    download.read(result.bytes());
  } else {
    tokens.read(result.bytes());
  }
  deliver(result);
  // A busy server may never be idle.
  if (--steps_until_growth_ == 0) {
    cache_.allow_growth();
    steps_until_growth_ = growth_delay_;
  }
  return true;
}

bool Scheduler::notice_change() {
  if (!runner_.poll_model()) return false;
  cache_.allocator().forget_prefixes();
  return true;
}

void Scheduler::withdraw_step() {
  in_flight_ = {};
  is_steady_ = false;
  for (const Row& row : rows_) {
    row.sequence->cached -= row.tokens;
    // Its slot has counted the token that is dropped.
    adjustments_.release(std::exchange(row.sequence->slot, LogitAdjustments::no_slot));
  }
}

bool Scheduler::can_repeat() const {
  return is_steady_ && std::ranges::all_of(running_, [&](const auto& sequence) {
           const std::int64_t length = sequence->cached + 1;
           return length < sequence->max_length && !sequence->bans.may_change_at(length) &&
                  is_long(model_.spec, length) == sequence->is_long;
         });
}

bool Scheduler::try_repeat() {
  if (!can_repeat()) return false;
  std::vector<Chunk> chunks;
  chunks.reserve(rows_.size());
  for (const Row& row : rows_) {
    if (!cache_.try_extend(row.sequence->pages, row.sequence->cached + 1)) return false;
    chunks.push_back({.pages = row.sequence->pages.pages});
  }
  runner_.batch().update_page_table(chunks);
  launch();
  return true;
}

bool Scheduler::schedule() {
  rows_.clear();
  is_steady_ = false;
  const std::int64_t preemptions = totals_.preemptions;
  make_room_to_decode();
  for (const std::shared_ptr<Sequence>& sequence : running_) {
    if (decodes(sequence)) add_row(sequence, 1);
  }

  // Prompts get what is left of the step, but at least half, so that they always move on.
  const bool interleaves = !rows_.empty() && model_.device.kind() != DeviceKind::cuda;
  const std::int64_t step_tokens = options_.step_tokens.value_or(
      interleaves ? interleaved_step_tokens : usual_step_tokens(model_.device));
  std::int64_t room = std::max(step_tokens - std::ssize(rows_), (step_tokens + 1) / 2);
  const std::size_t decoding = rows_.size();
  const auto prefill = [&](const std::shared_ptr<Sequence>& sequence) {
    add_row(sequence, model_.one_token_per_step ? 1 : room);
    room -= rows_.back().tokens;
  };
  for (const std::shared_ptr<Sequence>& sequence : running_) {
    if (room > 0 && !decodes(sequence)) prefill(sequence);
  }
  while (room > 0 && totals_.preemptions == preemptions && try_admit()) prefill(running_.back());
  if (rows_.empty()) return false;
  if (model_.on_batch) {
    std::vector<const Sequence*> sequences;
    for (const Row& row : rows_) sequences.push_back(row.sequence.get());
    model_.on_batch(sequences);
  }

  std::vector<Chunk> chunks;
  std::vector<RowSampling> sampling;
  std::optional<std::int64_t> logprobs;
  for (const Row& row : rows_) {
    Sequence& sequence = *row.sequence;
    chunks.push_back({.tokens = std::span(sequence.tokens).subspan(sequence.cached, row.tokens),
                      .cached = sequence.cached,
                      .text_length = sequence.length(),
                      .generated = sequence.length() - sequence.prompt_length,
                      .pages = sequence.pages.pages});
    sampling.push_back(row.draws ? prepare_sampling(sequence) : RowSampling{});
    if (row.draws) logprobs = std::max(logprobs, sequence.logprobs);
  }
  runner_.load(chunks, sampling, logprobs);
  launch();
  is_steady_ = rows_.size() == decoding && totals_.preemptions == preemptions;
  return true;
}

/// The oldest sequences come first. One that gives up its pages keeps its tokens, and is prefilled
/// again when its turn comes, from as much of its cache as has not been evicted by then.
void Scheduler::make_room_to_decode() {
  for (std::size_t at = running_.size(); at-- > 0;) {
    if (is_long(model_.spec, running_[at]->length()) != running_[at]->is_long) send_back(at);
  }
  for (std::size_t at = 0; at < running_.size();) {
    Sequence& sequence = *running_[at];
    if (running_.size() == 1) cache_.extend_alone(sequence.pages, sequence.length());
    if (cache_.try_extend(sequence.pages, sequence.length())) {
      ++at;
    } else {
      send_back(running_.size() - 1);
      ++totals_.preemptions;
    }
  }
}

bool Scheduler::try_admit() {
  if (waiting_.empty() || std::ssize(running_) == options_.max_sequences) return false;
  Sequence& sequence = *waiting_.front();
  sequence.is_long = is_long(model_.spec, sequence.length());
  // The last token is always computed, since its logits are needed.
  sequence.pages = cache_.allocator().reuse(
      std::span(sequence.tokens).first(sequence.tokens.size() - 1), sequence.is_long);
  sequence.cached = std::ssize(sequence.pages.pages) * page_size;

  // Without some pages to spare, it would be the next to be preempted.
  const std::int64_t spare = (std::ssize(running_) + 7) / 8;
  const bool is_alone = running_.empty();
  if (!is_alone &&
      (awaits_prefix(sequence) || !cache_.try_extend(sequence.pages, sequence.length(), spare))) {
    cache_.allocator().release(sequence.pages);
    return false;
  }
  running_.push_back(std::move(waiting_.front()));
  waiting_.pop_front();
  if (is_alone) cache_.extend_alone(sequence.pages, sequence.length());

  if (!sequence.reused_tokens) sequence.reused_tokens = sequence.cached;
  totals_.reused_tokens += sequence.cached;
  totals_.prefilled_tokens += sequence.length() - sequence.cached;
  return true;
}

/// Whether the next page that it needs is being prefilled for another sequence.
bool Scheduler::awaits_prefix(const Sequence& sequence) const {
  const std::int64_t end = sequence.cached + page_size;
  if (!options_.reuse_prefixes || end >= sequence.length()) return false;
  return std::ranges::any_of(running_, [&](const auto& other) {
    return !decodes(other) && other->cached < end && other->length() >= end &&
           other->is_long == sequence.is_long &&
           std::ranges::equal(std::span(other->tokens).first(end),
                              std::span(sequence.tokens).first(end));
  });
}

void Scheduler::add_row(const std::shared_ptr<Sequence>& sequence, std::int64_t most_tokens) {
  const std::int64_t left = sequence->length() - sequence->cached;
  rows_.push_back({sequence, std::min(left, most_tokens), left <= most_tokens});
}

RowSampling Scheduler::prepare_sampling(Sequence& sequence) {
  if (adjusts_logits(sequence.sampling) || !sequence.bans.empty()) {
    const bool is_new = sequence.slot == LogitAdjustments::no_slot;
    if (is_new) sequence.slot = adjustments_.acquire(sequence.tokens, sequence.prompt_length);
    std::vector<std::int32_t> banned = sequence.bans.after(sequence.tokens);
    if (is_new || banned != sequence.banned) {
      adjustments_.set_bias(sequence.slot, sequence.sampling.logit_bias, banned);
      sequence.banned = std::move(banned);
    }
  }
  return {&sequence.sampling, sequence.slot};
}

bool Scheduler::has_masks() const { return std::ranges::any_of(rows_, &Row::is_masked); }

void Scheduler::launch() {
  const auto write_mask = [&](std::int64_t at, std::span<std::uint32_t> mask) {
    if (at >= std::ssize(rows_) || !rows_[at].is_masked()) return;
    std::ranges::fill(mask, 0);
    rows_[at].sequence->write_mask(mask);
  };
  in_flight_ = has_masks() ? runner_.run_masked(cache_.pool(), adjustments_.table(), write_mask)
                           : runner_.run(cache_.pool(), adjustments_.table());
  for (const Row& row : rows_) row.sequence->cached += row.tokens;
  ++totals_.steps;
}

void Scheduler::deliver(const StepResult& result) {
  for (std::int64_t at = 0; at < std::ssize(rows_); ++at) {
    Sequence& sequence = *rows_[at].sequence;
    if (sequence.has_ended()) continue;
    if (options_.reuse_prefixes) {
      const std::int64_t computed = std::min(sequence.cached, sequence.length());
      cache_.allocator().publish(sequence.pages, std::span(sequence.tokens).first(computed));
    }
    if (!rows_[at].draws) continue;
    sequence.append(result.token(at, sequence.logprobs));
    if (!sequence.error) ++totals_.generated_tokens;
    if (sequence.has_ended()) retire(sequence);
  }
}

void Scheduler::run_alone(const std::shared_ptr<Sequence>& sequence,
                          const std::function<bool(const Token&)>& on_token) {
  add(sequence);
  try {
    while (!sequence->has_ended()) {
      InterruptScope::poll();
      step();
      if (!std::ranges::all_of(std::exchange(sequence->unread, {}), on_token)) cancel(*sequence);
    }
  } catch (...) {
    cancel(*sequence);
    throw;
  }
  if (sequence->error) std::rethrow_exception(sequence->error);
}

EngineStats Scheduler::stats() const {
  EngineStats stats = totals_;
  stats.running = std::ssize(running_);
  stats.waiting = std::ssize(waiting_);
  stats.allocated_pages = cache_.allocator().capacity();
  stats.used_pages = stats.allocated_pages - cache_.allocator().available();
  return stats;
}

}  // namespace tenslet::models
