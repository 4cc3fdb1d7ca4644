#include "workers/generator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace tenslet::server {
namespace {

constexpr std::chrono::seconds warm_up_limit(5);
/// Tokens and log-probabilities that a request's thread has yet to take, since its client is slow.
constexpr std::size_t most_unread = 1'000'000;

}  // namespace

Generator::Generator(const models::CausalLM& model, models::Tokenizer tokenizer,
                     const models::EngineOptions& options, std::int64_t max_queue)
    : spec_(model.spec()),
      tokenizer_(std::move(tokenizer)),
      capacity_(options.max_sequences + max_queue),
      tool_format_(models::find_tool_format(tokenizer_)),
      engine_(model, options),
      stepper_(std::bind_front(&Generator::run_steps, this)),
      deliverer_(std::bind_front(&Generator::deliver_tokens, this)) {}

void Generator::warm_up() { engine_.warm_up(warm_up_limit, grammars().json_object()); }

ServedModel::Description Generator::describe() const {
  return {.task = task, .max_length = context(), .chats = tokenizer_.has_chat_template()};
}

void Generator::expose(Exposition& exposition, std::string_view labels) const {
  const models::EngineStats stats = engine_.stats();
  expose_load(exposition, labels, stats.running, stats.waiting);
  exposition.gauge("kv_cache_used_pages", "Pages that running sequences hold.", labels,
                   stats.used_pages);
  exposition.gauge("kv_cache_pages", "All pages of the KV cache.", labels, stats.allocated_pages);
  exposition.counter("steps_total", "Steps of the engine.", labels, stats.steps);
  exposition.counter("preemptions_total", "Times that a sequence gave up its pages.", labels,
                     stats.preemptions);
  exposition.counter("prefilled_tokens_total", "Tokens of prompts that were computed.", labels,
                     stats.prefilled_tokens);
  exposition.counter("reused_tokens_total", "Tokens of prompts that the KV cache had.", labels,
                     stats.reused_tokens);
  exposition.counter("generated_tokens_total", "Tokens that were drawn.", labels,
                     stats.generated_tokens);
}

void Generator::require_room_for_text(std::size_t bytes, const char* field) const {
  // Prose and code have about four.
  constexpr std::int64_t most_bytes_per_token = 32;
  const std::int64_t most = most_bytes_per_token * context();
  if (std::cmp_less_equal(bytes, most)) return;
  throw HttpError(
      400,
      fmt::format(
          "The model's maximum context length is {} tokens, or {} bytes, but '{}' has {} bytes.",
          context(), most, field, bytes),
      field, "context_length_exceeded");
}

const models::GrammarCompiler& Generator::grammars() {
  const std::lock_guard lock(grammars_mutex_);
  if (!grammars_) grammars_.emplace(tokenizer_);
  return *grammars_;
}

void Generator::reserve(std::int64_t sequences) {
  const std::lock_guard lock(jobs_mutex_);
  if (sequences_ + sequences > capacity_) throw queue_is_full();
  sequences_ += sequences;
}

void Generator::run_steps(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { submitted_.signal(); });
  while (!stop.stop_requested()) {
    submitted_.wait();
    for (bool has_work = true; has_work && !stop.stop_requested(); stepped_.signal()) {
      try {
        has_work = engine_.step();
      } catch (...) {
        // The sequences that were running have failed, and their requests say so.
      }
    }
  }
}

void Generator::deliver_tokens(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { stepped_.signal(); });
  while (!stop.stop_requested()) {
    stepped_.wait();
    const std::lock_guard lock(jobs_mutex_);
    for (Job* job : jobs_) job->collect();
  }
}

Generator::Job::Job(Generator& generator, std::span<const models::Request> requests, Client& client)
    : generator_(generator), client_(client), wakeup_(client.wakeup()), open_(requests.size()) {
  std::iota(open_.begin(), open_.end(), 0);
  generator_.reserve(std::ssize(requests));
  try {
    for (const models::Request& request : requests) {
      generations_.push_back(generator_.engine_.submit(request));
    }
    const std::lock_guard lock(generator_.jobs_mutex_);
    generator_.jobs_.push_back(this);
  } catch (...) {
    generator_.reserve(-std::ssize(requests));
    throw;
  }
  // Even if its sequences have ended by now, this leads to a delivery.
  generator_.submitted_.signal();
}

Generator::Job::~Job() {
  const std::lock_guard lock(generator_.jobs_mutex_);
  std::erase(generator_.jobs_, this);
  generator_.sequences_ -= std::ssize(generations_);
}

void Generator::Job::collect() {
  std::unique_lock lock(mutex_);
  const std::size_t known = events_.size();
  const auto take_until_end = [&](std::size_t sequence) {
    const std::size_t first = events_.size();
    models::Generation& generation = generations_[sequence];
    while (auto token = generation.poll()) {
      unread_ += 1 + token->top.size();
      events_.push_back({sequence, std::move(token)});
    }
    const std::optional<models::FinishReason> reason = generation.finish_reason();
    if (!reason) return false;
    if (events_.size() == first) events_.push_back({sequence});
    events_.back().finish_reason = reason;
    return true;
  };
  try {
    std::erase_if(open_, take_until_end);
    if (events_.size() == known) return;
    if (unread_ > most_unread) {
      events_ = std::vector<Event>();
      throw HttpError(408, "The client has fallen too far behind its stream.", "", "too_slow");
    }
  } catch (...) {
    error_ = std::current_exception();
    for (const std::size_t sequence : open_) cancel(sequence);
    open_.clear();
  }
  lock.unlock();
  wakeup_->signal();
}

std::vector<Generator::Job::Event> Generator::Job::next() {
  client_.wait();
  const std::lock_guard lock(mutex_);
  if (error_ && events_.empty()) std::rethrow_exception(error_);
  // The tokens before an error are given first.
  if (error_) wakeup_->signal();
  unread_ = 0;
  return std::exchange(events_, {});
}

}  // namespace tenslet::server
