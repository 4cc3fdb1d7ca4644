// Lets many threads share a Scheduler. The one that runs a step has the scheduler to itself, and
// holds no lock meanwhile. What the others ask for waits in a Channel until that step ends.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <iterator>
#include <list>
#include <mutex>
#include <utility>

#include <tenslet/models/engine.hpp>
#include <tenslet/models/interrupt.hpp>

#include "engine/scheduler.hpp"
#include "engine/warm_up.hpp"
#include "fail.hpp"

namespace tenslet::models {
namespace {

using Lock = std::unique_lock<std::mutex>;

/// How long a thread that waits for another's step goes without hearing an interrupt.
constexpr std::chrono::milliseconds interrupt_period(50);

/// What a request's reader sees of its Sequence. The engine's mutex guards it.
struct Channel {
  bool is_ready() const { return !tokens.empty() || finish_reason || error; }

  /// Null once the scheduler is done with it.
  std::shared_ptr<Sequence> sequence;
  std::deque<Token> tokens{};
  std::optional<FinishReason> finish_reason{};
  std::exception_ptr error{};
  std::int64_t reused_tokens = 0;
};

/// The KV cache has the dtype and the device that the model had.
void require_in_place(const CausalLM& model, const DecoderModel& before) {
  if (model.dtype() == before.dtype && model.device() == before.device) return;
  fail<ArgumentError>(
      "submit: the Engine was made for a model in {} on {}, which is now in {} on {}. Make a new "
      "Engine",
      to_string(before.dtype), to_string(before.device), to_string(model.dtype()),
      to_string(model.device()));
}

}  // namespace

struct Engine::State {
  State(const CausalLM& source, const EngineOptions& options)
      : model(source.share()),
        scheduler(DecoderModel::of(*model), options),
        context(
            std::min({scheduler.model().spec.positions, options.cache_tokens.value_or(INT64_MAX),
                      scheduler.cache().most_pages() * page_size})),
        stats(scheduler.stats()) {}

  /// Runs a step, which no other thread may be doing. An Error goes to the requests that it ended.
  bool step(Lock& lock) {
    is_stepping = true;
    lock.unlock();
    bool has_worked = true;
    std::exception_ptr foreign;
    try {
      has_worked = scheduler.step();
    } catch (const Error&) {
      // Each of them throws it to its reader.
    } catch (...) {
      foreign = std::current_exception();
    }
    lock.lock();
    is_stepping = false;
    // They wake once the lock is free, by when they have their tokens.
    step_ended.notify_all();
    exchange();
    if (!foreign) return has_worked;
    lock.unlock();
    std::rethrow_exception(foreign);
  }

  /// Tells the scheduler what callers have asked for, and callers what it has done. During a step,
  /// this is left to the thread that runs it. If it throws, the next call does what is left.
  void exchange() {
    if (is_stepping) return;
    take_arrivals();
    for (auto channel = open.begin(); channel != open.end();) {
      update(**channel);
      channel = (*channel)->sequence ? std::next(channel) : open.erase(channel);
    }
    stats = scheduler.stats();
  }

  void take_arrivals() {
    for (; !arrivals.empty(); open.splice(open.end(), arrivals, arrivals.begin())) {
      scheduler.add(arrivals.front()->sequence);
    }
    stats = scheduler.stats();
  }

  /// As `exchange` for one channel that was cancelled. It cannot throw, so a destructor may call
  /// it.
  void drop(const std::shared_ptr<Channel>& channel) {
    if (is_stepping || !channel->sequence) return;
    update(*channel);
    arrivals.remove(channel);
    open.remove(channel);
    stats = scheduler.stats();
  }

  void update(Channel& channel) {
    Sequence& sequence = *channel.sequence;
    if (channel.finish_reason == FinishReason::cancelled) {
      scheduler.cancel(sequence);
    } else {
      channel.tokens.insert(channel.tokens.end(), std::move_iterator(sequence.unread.begin()),
                            std::move_iterator(sequence.unread.end()));
      sequence.unread.clear();
      channel.finish_reason = sequence.finish_reason;
      channel.error = sequence.error;
      channel.reused_tokens = sequence.reused_tokens.value_or(0);
    }
    if (sequence.has_ended()) channel.sequence.reset();
  }

  const std::shared_ptr<CausalLM> model;
  Scheduler scheduler;
  const std::int64_t context;

  std::mutex mutex;
  std::condition_variable step_ended;
  bool is_stepping = false;
  /// Those that the scheduler has yet to be given, and those that it has.
  std::list<std::shared_ptr<Channel>> arrivals;
  std::list<std::shared_ptr<Channel>> open;
  EngineStats stats;
};

struct Generation::State {
  State(std::shared_ptr<Engine::State> owner, std::shared_ptr<Channel> own)
      : engine(std::move(owner)), channel(std::move(own)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { cancel(); }

  void cancel() const {
    const Lock lock(engine->mutex);
    const bool is_read = channel->tokens.empty() && (channel->finish_reason || channel->error);
    if (is_read) return;
    channel->tokens.clear();
    channel->error = nullptr;
    channel->finish_reason = FinishReason::cancelled;
    engine->drop(channel);
    engine->step_ended.notify_all();
  }

  /// Under the mutex.
  std::optional<Token> take() const {
    if (channel->tokens.empty() && channel->error) std::rethrow_exception(channel->error);
    if (channel->tokens.empty()) return {};
    Token token = std::move(channel->tokens.front());
    channel->tokens.pop_front();
    return token;
  }

  std::shared_ptr<Engine::State> engine;
  std::shared_ptr<Channel> channel;
};

Generation::Generation(std::shared_ptr<State> state) : state_(std::move(state)) {}

std::optional<Token> Generation::next() {
  Engine::State& engine = *state_->engine;
  while (true) {
    InterruptScope::poll();
    Lock lock(engine.mutex);
    const auto can_go_on = [&] { return state_->channel->is_ready() || !engine.is_stepping; };
    if (!engine.step_ended.wait_for(lock, interrupt_period, can_go_on)) continue;
    if (!state_->channel->is_ready()) engine.step(lock);
    if (state_->channel->is_ready()) return state_->take();
  }
}

std::optional<Token> Generation::poll() {
  const Lock lock(state_->engine->mutex);
  return state_->take();
}

void Generation::cancel() { state_->cancel(); }

std::optional<FinishReason> Generation::finish_reason() const {
  const Lock lock(state_->engine->mutex);
  return state_->channel->tokens.empty() ? state_->channel->finish_reason : std::nullopt;
}

std::int64_t Generation::reused_tokens() const {
  const Lock lock(state_->engine->mutex);
  return state_->channel->reused_tokens;
}

Engine::Engine(const CausalLM& model, const EngineOptions& options)
    : state_(std::make_shared<State>(model, options)) {}

Generation Engine::submit(const Request& request) {
  require_in_place(*state_->model, state_->scheduler.model());
  const auto sequence =
      std::make_shared<Sequence>(request, state_->scheduler.model().spec, state_->context);
  const auto channel = std::make_shared<Channel>(
      Channel{.sequence = sequence, .finish_reason = sequence->finish_reason});
  Generation generation(std::make_shared<Generation::State>(state_, channel));
  const Lock lock(state_->mutex);
  state_->arrivals.push_back(channel);
  if (!state_->is_stepping) state_->take_arrivals();
  return generation;
}

bool Engine::step() {
  Lock lock(state_->mutex);
  state_->step_ended.wait(lock, [&] { return !state_->is_stepping; });
  // A request may have come while the scheduler found nothing to do.
  return state_->step(lock) || !state_->open.empty();
}

void Engine::warm_up(std::chrono::duration<double> limit, const std::optional<Grammar>& grammar) {
  require_in_place(*state_->model, state_->scheduler.model());
  const Lock lock(state_->mutex);
  if (state_->is_stepping || !state_->open.empty()) {
    fail<ArgumentError>("warm_up: the Engine has requests");
  }
  models::warm_up(state_->scheduler, state_->context, limit, grammar);
  state_->exchange();
}

std::int64_t Engine::context() const { return state_->context; }

EngineStats Engine::stats() const {
  const Lock lock(state_->mutex);
  EngineStats stats = state_->stats;
  stats.waiting += std::ssize(state_->arrivals);
  return stats;
}

}  // namespace tenslet::models
