// Continuous batching: which sequences run in each step, and with how many of their tokens. One
// thread uses it at a time.
//
// While the same sequences only decode, the device advances their batch itself, and on a GPU each
// step is queued before the tokens of the one before it are read. For any other step, the host
// first reads what is in flight, and then uploads a new batch. A step that has a grammar also waits
// for the tokens before it, since its masks depend on them.
#pragma once

#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "engine/paged_cache.hpp"
#include "engine/sequence.hpp"
#include "engine/step_runner.hpp"

namespace tenslet::models {

class Scheduler {
 public:
  /// Throws ArgumentError if an option is out of range.
  Scheduler(DecoderModel model, const EngineOptions& options);

  const DecoderModel& model() const { return model_; }
  const EngineOptions& options() const { return options_; }

  void add(std::shared_ptr<Sequence> sequence);
  /// Frees its pages at once.
  void cancel(Sequence& sequence);
  /// Gives the tokens of one step to their sequences. False if there was nothing to do. If it
  /// throws, the sequences that were running have ended with an error.
  bool step();

  /// Runs one sequence until it ends or `on_token` gives false. Throws what made it fail.
  void run_alone(const std::shared_ptr<Sequence>& sequence,
                 const std::function<bool(const Token&)>& on_token);

  PagedCache& cache() { return cache_; }
  EngineStats stats() const;
  /// Leaves the steps since those `stats` out of the totals.
  void restore_totals(const EngineStats& stats) { totals_ = stats; }

 private:
  struct Row {
    std::shared_ptr<Sequence> sequence;
    std::int64_t tokens = 0;
    /// False for a chunk of a prompt that more follow.
    bool draws = false;

    bool is_masked() const { return draws && sequence->grammar; }
  };

  /// A cache that was short of memory may try to grow after so many steps. The wait doubles each
  /// time that the cache is halved, since all the sequences are then prefilled again.
  static constexpr std::int64_t least_growth_delay = 256;
  static constexpr std::int64_t most_growth_delay = 16384;

  bool run_step();
  /// For a step that found no memory: preempts all the sequences, and halves the cache. False if
  /// the oldest needs all of it.
  bool try_back_off();
  /// Whether the model has changed since the last call. If so, no prefix is reused any more.
  bool notice_change();
  /// Drops the step that was queued ahead, so that it is scheduled again.
  void withdraw_step();
  /// Queues the last batch again, one token on, if nothing speaks against that.
  bool try_repeat();
  bool can_repeat() const;
  /// Queues a new batch, if there is any work.
  bool schedule();
  void make_room_to_decode();
  bool try_admit();
  bool awaits_prefix(const Sequence& sequence) const;
  void add_row(const std::shared_ptr<Sequence>& sequence, std::int64_t most_tokens);
  RowSampling prepare_sampling(Sequence& sequence);
  bool has_masks() const;
  void launch();
  void deliver(const StepResult& result);

  /// Takes a running sequence's pages and slot, and takes it off the list.
  void retire(Sequence& sequence);
  /// The same, but it then waits before all others.
  void send_back(std::size_t at);
  void fail_running(const std::exception_ptr& error);

  DecoderModel model_;
  EngineOptions options_;
  PagedCache cache_;
  LogitAdjustments adjustments_;
  StepRunner runner_;

  /// Both are in the order of arrival.
  std::deque<std::shared_ptr<Sequence>> waiting_;
  std::vector<std::shared_ptr<Sequence>> running_;
  /// The last batch, and the result of its last step until that is read.
  std::vector<Row> rows_;
  Tensor in_flight_;
  /// Whether `schedule` would choose that batch again: it only decodes, and no sequence has come or
  /// gone since.
  bool is_steady_ = false;
  EngineStats totals_;
  std::int64_t growth_delay_ = least_growth_delay;
  std::int64_t steps_until_growth_ = least_growth_delay;
};

}  // namespace tenslet::models
