// The pipeline under the tasks. A chunk of items passes through these stages:
//
//   read -> prepare each -> pack -> submit -> download -> finish each -> deliver
//           '--- on all cores ---'                        on all cores
//
// The other stages run on the calling thread, so its scopes, counts and interrupts apply. Several
// chunks are under way at once, and the next is queued on the device before the last is waited for.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <tenslet/error.hpp>
#include <tenslet/models/job.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet::models {

/// The elements of each tensor that `submit` gave.
using Downloaded = std::span<const std::span<const float>>;

/// What a task does with one chunk. An Error from `prepare` or `finish` rejects that item alone.
/// Those two are called for several items at once.
template <class Input, class Output>
class Stages {
 public:
  virtual ~Stages() = default;

  /// Tokenizes or resizes. It is not called for an item that could not be read.
  virtual void prepare(std::size_t at, Input input) = 0;
  /// Joins the items that were prepared, which may be none, into batches on the host.
  virtual void pack() {}
  /// Uploads and queues the batches, without waiting. The results are float32.
  virtual std::vector<Tensor> submit() = 0;
  /// Only for an item that was prepared. The result may view `values`, or this.
  virtual Output finish(std::size_t at, Downloaded values) = 0;
};

/// Throws an Error that gives the likely cause unless all are finite. `dtype` is the model's.
void require_finite(std::span<const float> values, DType dtype);

/// A chunk with its stages, without their types.
class Work {
 public:
  virtual ~Work() = default;

  virtual std::size_t size() const = 0;
  virtual std::size_t bytes() const = 0;
  virtual void prepare(std::size_t at) = 0;
  virtual void pack() = 0;
  virtual std::vector<Tensor> submit() = 0;
  virtual void finish(std::size_t at, Downloaded values) = 0;
  virtual void deliver() = 0;
};

/// As a `Job`.
struct WorkSource {
  std::function<bool()> is_ready;
  std::function<std::unique_ptr<Work>()> read;
};

/// Returns once all is delivered. Whatever a stage or `InterruptScope::poll` throws ends the other
/// threads, and then arrives here. It uses as many threads as the CPU device has, and starts none
/// for one item or a few short texts. `device` is the one that `submit` uses.
void run_pipeline(const WorkSource& source, Device device);

template <class Input, class Output>
class TypedWork final : public Work {
 public:
  TypedWork(std::unique_ptr<Chunk<Input, Output>> chunk,
            std::unique_ptr<Stages<Input, Output>> stages)
      : chunk_(std::move(chunk)), stages_(std::move(stages)), is_rejected_(chunk_->size()) {}

  std::size_t size() const override { return is_rejected_.size(); }
  std::size_t bytes() const override { return chunk_->bytes(); }
  void prepare(std::size_t at) override {
    attempt(at, [&] { stages_->prepare(at, chunk_->input(at)); });
  }
  void pack() override { stages_->pack(); }
  std::vector<Tensor> submit() override { return stages_->submit(); }
  void finish(std::size_t at, Downloaded values) override {
    if (is_rejected_[at] != 0) return;
    attempt(at, [&] { chunk_->output(at, stages_->finish(at, values)); });
  }
  void deliver() override { chunk_->deliver(); }

 private:
  template <class Step>
  void attempt(std::size_t at, const Step& step) {
    try {
      step();
    } catch (const Error& error) {
      is_rejected_[at] = 1;
      chunk_->reject(at, error);
    }
  }

  std::unique_ptr<Chunk<Input, Output>> chunk_;
  std::unique_ptr<Stages<Input, Output>> stages_;
  /// Not of bool, whose elements threads cannot write independently.
  std::vector<char> is_rejected_;
};

/// Runs a job as `run_pipeline` does. `make_stages(size)` gives a unique_ptr to the `Stages` for a
/// chunk of that many items.
template <class Input, class Output, class MakeStages>
void run_job(Job<Input, Output>& job, const ChunkLimits& limits, Device device,
             const MakeStages& make_stages) {
  const auto read = [&]() -> std::unique_ptr<Work> {
    std::unique_ptr<Chunk<Input, Output>> chunk = job.read(limits);
    if (!chunk) return nullptr;
    const std::size_t size = chunk->size();
    return std::make_unique<TypedWork<Input, Output>>(std::move(chunk), make_stages(size));
  };
  run_pipeline({.is_ready = [&] { return job.is_ready(); }, .read = read}, device);
}

}  // namespace tenslet::models
