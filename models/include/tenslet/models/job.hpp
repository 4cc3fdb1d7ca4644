// The inputs of a task and the place for its results, when there may be more than memory holds.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <tenslet/error.hpp>
#include <tenslet/export.hpp>

namespace tenslet::models {

/// A chunk ends with the item that reaches either.
struct ChunkLimits {
  std::size_t items = std::numeric_limits<std::size_t>::max();
  std::size_t bytes = std::numeric_limits<std::size_t>::max();
};

/// Consecutive items of a job. `input`, `output` and `reject` are called on any thread, for several
/// items at once. Each item gets one call of `output` or of `reject`, and then comes `deliver`.
template <class Input, class Output>
class Chunk {
 public:
  virtual ~Chunk() = default;

  virtual std::size_t size() const = 0;
  /// Of its texts. A chunk of few is not worth starting a thread for.
  virtual std::size_t bytes() const { return std::numeric_limits<std::size_t>::max(); }

  /// The place to parse or decode an item. What the result views must live as long as the chunk.
  /// Throwing an Error rejects this item alone.
  virtual Input input(std::size_t at) = 0;
  /// The place to format a result. What it views lives only until this returns.
  virtual void output(std::size_t at, Output result) = 0;
  virtual void reject(std::size_t at, const Error& error) = 0;

  /// Called on the thread that runs the job, in the order of the chunks.
  virtual void deliver() = 0;
};

/// What a task reads chunks from, on the thread that runs it. Only a few are alive at a time. What
/// `read` or `deliver` throws ends the job, and arrives at the caller once its threads have ended.
template <class Input, class Output>
class Job {
 public:
  virtual ~Job() = default;

  /// Whether `read` would return without waiting for input. If not, it is called only once all
  /// earlier chunks are delivered, so that a slow source holds back no result.
  virtual bool is_ready() { return true; }
  /// Null at the end.
  virtual std::unique_ptr<Chunk<Input, Output>> read(const ChunkLimits& limits) = 0;
};

/// An error of the same class, whose message is "`item` at index `index`: " and then `error`'s.
TENSLET_API std::exception_ptr error_at(std::string_view item, std::size_t index,
                                        const Error& error);

/// A job over `count` items in memory, which ends with the error of the first that is rejected.
/// `item` starts its message: "embed: the text". The two functions are called on any thread. If the
/// input is a text, `input` is called more than once for it.
template <class Input, class Output>
class ListJob final : public Job<Input, Output> {
 public:
  ListJob(std::string item, std::size_t count, std::function<Input(std::size_t)> input,
          std::function<void(std::size_t, Output)> output)
      : item_(std::move(item)),
        count_(count),
        input_(std::move(input)),
        output_(std::move(output)) {}

  std::unique_ptr<Chunk<Input, Output>> read(const ChunkLimits& limits) override {
    if (next_ == count_) return nullptr;
    const std::size_t first = next_;
    const std::size_t end = first + std::min(limits.items, count_ - first);
    std::size_t bytes = 0;
    if constexpr (std::is_same_v<Input, std::string_view>) {
      while (next_ < end && bytes < limits.bytes) bytes += input_(next_++).size();
    } else {
      next_ = end;
      bytes = std::numeric_limits<std::size_t>::max();
    }
    return std::make_unique<Part>(*this, first, next_ - first, bytes);
  }

 private:
  class Part final : public Chunk<Input, Output> {
   public:
    Part(const ListJob& job, std::size_t first, std::size_t size, std::size_t bytes)
        : job_(job), first_(first), bytes_(bytes), errors_(size) {}

    std::size_t size() const override { return errors_.size(); }
    std::size_t bytes() const override { return bytes_; }
    Input input(std::size_t at) override { return job_.input_(first_ + at); }
    void output(std::size_t at, Output result) override {
      job_.output_(first_ + at, std::move(result));
    }
    void reject(std::size_t at, const Error& error) override {
      errors_[at] = error_at(job_.item_, first_ + at, error);
    }
    void deliver() override {
      for (const std::exception_ptr& error : errors_) {
        if (error) std::rethrow_exception(error);
      }
    }

   private:
    const ListJob& job_;
    std::size_t first_;
    std::size_t bytes_;
    std::vector<std::exception_ptr> errors_;
  };

  std::string item_;
  std::size_t count_;
  std::function<Input(std::size_t)> input_;
  std::function<void(std::size_t, Output)> output_;
  std::size_t next_ = 0;
};

}  // namespace tenslet::models
