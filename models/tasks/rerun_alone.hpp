// For a task in whose batches one bad item can spoil others. A NaN passes through attention's mask,
// since it is still NaN when its weight is zero.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <tenslet/models/interrupt.hpp>

#include "tasks/pipeline.hpp"

namespace tenslet::models {

/// What `Stages::finish` throws if the fault may be another item's.
class SharedFault : public Error {
 public:
  using Error::Error;
};

/// Passes on another job's chunks. Before one is delivered, each of its items that met a
/// SharedFault is run again by itself, on the calling thread. `make_stages` is as `run_job` takes.
template <class Input, class Output, class MakeStages>
class RerunAlone final : public Job<Input, Output> {
 public:
  RerunAlone(Job<Input, Output>& job, const MakeStages& make_stages)
      : job_(job), make_stages_(make_stages) {}

  bool is_ready() override { return job_.is_ready(); }
  std::unique_ptr<Chunk<Input, Output>> read(const ChunkLimits& limits) override {
    std::unique_ptr<Chunk<Input, Output>> chunk = job_.read(limits);
    return chunk ? std::make_unique<Part>(std::move(chunk), make_stages_) : nullptr;
  }

 private:
  class Part final : public Chunk<Input, Output> {
   public:
    Part(std::unique_ptr<Chunk<Input, Output>> chunk, const MakeStages& make_stages)
        : chunk_(std::move(chunk)),
          make_stages_(make_stages),
          inputs_(chunk_->size()),
          is_suspect_(chunk_->size()) {}

    std::size_t size() const override { return inputs_.size(); }
    std::size_t bytes() const override { return chunk_->bytes(); }
    Input input(std::size_t at) override { return inputs_[at] = chunk_->input(at); }
    void output(std::size_t at, Output result) override { chunk_->output(at, std::move(result)); }
    void reject(std::size_t at, const Error& error) override {
      if (dynamic_cast<const SharedFault*>(&error) == nullptr) return chunk_->reject(at, error);
      is_suspect_[at] = 1;
    }
    void deliver() override {
      for (std::size_t at = 0; at < size(); ++at) {
        if (is_suspect_[at] != 0) rerun(at);
      }
      chunk_->deliver();
    }

   private:
    void rerun(std::size_t at) {
      InterruptScope::poll();
      const auto stages = make_stages_(1);
      stages->prepare(0, inputs_[at]);
      stages->pack();
      std::vector<std::vector<float>> results;
      for (const Tensor& result : stages->submit()) results.push_back(result.to_vector<float>());
      const std::vector<std::span<const float>> values(results.begin(), results.end());
      try {
        chunk_->output(at, stages->finish(0, values));
      } catch (const Error& error) {
        chunk_->reject(at, error);
      }
    }

    std::unique_ptr<Chunk<Input, Output>> chunk_;
    const MakeStages& make_stages_;
    std::vector<Input> inputs_;
    std::vector<char> is_suspect_;
  };

  Job<Input, Output>& job_;
  const MakeStages& make_stages_;
};

}  // namespace tenslet::models
