// Dynamic batching for a model that is not an Engine. Its thread takes all the requests that came
// while it ran the last batch, so a lone request never waits for company.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <iterator>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include <tenslet/error.hpp>
#include <tenslet/models/interrupt.hpp>

#include "workers/served_model.hpp"

namespace tenslet::server {

/// Only inputs with equal `Settings` share a batch.
template <class Settings, class Input, class Output>
class Batcher {
  struct Job;

 public:
  /// Gives an output for each input.
  using Function = std::function<std::vector<Output>(const Settings&, const std::vector<Input>&)>;

  Batcher(Function function, std::size_t batch_size, std::int64_t max_queue)
      : function_(std::move(function)),
        batch_size_(batch_size),
        max_queue_(max_queue),
        thread_(std::bind_front(&Batcher::work, this)) {}

  /// A request's place, which it keeps from one of its calls to the next.
  class Ticket {
   public:
    /// Throws HttpError if the queue is full.
    Ticket(Batcher& batcher, Client& client) : batcher_(batcher), client_(client) {
      const std::lock_guard lock(batcher_.mutex_);
      if (batcher_.tickets_ > batcher_.max_queue_) throw queue_is_full();
      ++batcher_.tickets_;
    }
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() {
      const std::lock_guard lock(batcher_.mutex_);
      std::erase(batcher_.queue_, job_);
      --batcher_.tickets_;
    }

    /// Many inputs go a batch at a time, so that other requests get their turn between. Throws as
    /// `Client::wait` and the function do.
    std::vector<Output> run(const Settings& settings, std::span<const Input> inputs) {
      std::vector<Output> outputs;
      while (outputs.size() < inputs.size()) {
        const std::span<const Input> rest = inputs.subspan(outputs.size());
        std::ranges::move(
            run_part(settings, rest.first(std::min(rest.size(), batcher_.batch_size_))),
            std::back_inserter(outputs));
      }
      return outputs;
    }

   private:
    std::vector<Output> run_part(const Settings& settings, std::span<const Input> inputs) {
      job_ = std::make_shared<Job>(Job{settings, {inputs.begin(), inputs.end()}, client_.wakeup()});
      std::unique_lock lock(batcher_.mutex_);
      batcher_.queue_.push_back(job_);
      lock.unlock();
      batcher_.arrived_.notify_one();
      client_.wait();
      lock.lock();
      if (job_->error) std::rethrow_exception(job_->error);
      return std::move(job_->outputs);
    }

    Batcher& batcher_;
    Client& client_;
    std::shared_ptr<Job> job_;
  };

  void expose(Exposition& exposition, std::string_view labels) const {
    const std::lock_guard lock(mutex_);
    expose_load(exposition, labels, running_, std::ssize(queue_));
    exposition.counter("batches_total", "Calls of a model that has no engine.", labels, batches_);
    exposition.counter("batched_inputs_total", "The inputs of those calls.", labels, inputs_);
  }

 private:
  struct Job {
    Settings settings;
    std::vector<Input> inputs;
    std::shared_ptr<const Wakeup> wakeup;
    std::vector<Output> outputs{};
    std::exception_ptr error{};
  };
  using Jobs = std::span<const std::shared_ptr<Job>>;

  void work(const std::stop_token& stop) {
    const models::InterruptScope scope([&] {
      if (stop.stop_requested()) throw Error("the server has stopped");
    });
    std::unique_lock lock(mutex_);
    while (arrived_.wait(lock, stop, [&] { return !queue_.empty(); })) {
      const std::vector<std::shared_ptr<Job>> jobs = take_batch();
      lock.unlock();
      run(jobs);
      lock.lock();
      running_ = 0;
      for (const std::shared_ptr<Job>& job : jobs) job->wakeup->signal();
    }
  }

  /// The oldest job, and all that can go with it. Under the mutex.
  std::vector<std::shared_ptr<Job>> take_batch() {
    std::vector<std::shared_ptr<Job>> jobs;
    std::size_t size = 0;
    for (std::shared_ptr<Job>& job : queue_) {
      const bool fits = size + job->inputs.size() <= batch_size_;
      if (!jobs.empty() && !(fits && job->settings == jobs.front()->settings)) continue;
      size += job->inputs.size();
      jobs.push_back(std::move(job));
    }
    std::erase(queue_, nullptr);
    running_ = std::ssize(jobs);
    ++batches_;
    inputs_ += static_cast<std::int64_t>(size);
    return jobs;
  }

  /// If they fail together, each is run alone, so that one request's fault stays its own.
  void run(Jobs jobs) {
    try {
      std::vector<Input> inputs;
      for (const auto& job : jobs) std::ranges::copy(job->inputs, std::back_inserter(inputs));
      std::vector<Output> outputs = function_(jobs.front()->settings, inputs);
      auto next = std::make_move_iterator(outputs.begin());
      for (const auto& job : jobs) {
        job->outputs.assign(next, next + std::ssize(job->inputs));
        next += std::ssize(job->inputs);
      }
    } catch (...) {
      if (jobs.size() == 1) {
        jobs.front()->error = std::current_exception();
        return;
      }
      for (std::size_t at = 0; at < jobs.size(); ++at) run(jobs.subspan(at, 1));
    }
  }

  const Function function_;
  const std::size_t batch_size_;
  const std::int64_t max_queue_;

  mutable std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<std::shared_ptr<Job>> queue_;
  std::int64_t tickets_ = 0;
  std::int64_t running_ = 0;
  std::int64_t batches_ = 0;
  std::int64_t inputs_ = 0;
  std::jthread thread_;
};

}  // namespace tenslet::server
