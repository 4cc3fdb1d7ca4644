// Joins a command's input and output to a task's pipeline, and tells the user how it goes.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <tenslet/models/image_processor.hpp>
#include <tenslet/models/job.hpp>
#include <tenslet/models/text_job.hpp>

#include "job_input.hpp"
#include "status_line.hpp"

namespace tenslet::cli {

/// What the help of each such command says.
inline constexpr const char* job_epilog =
    "An input that fails is reported, the others still run, and the exit code is then 1.\n"
    "The default --dtype is f16 on CUDA cards from sm_80, and f32 elsewhere.";

/// Where results go, in the order of the input.
class JobOutput {
 public:
  virtual ~JobOutput() = default;

  /// `values` are those of the items, one after another. An item with an error has NaN.
  virtual void write(std::span<const Item> items, std::span<const float> values) = 0;
  virtual void finish() = 0;
};

/// The part of a `CommandJob` that does not depend on its task.
class JobDriver {
 public:
  /// Each item gets room for `width` values.
  JobDriver(JobInput& input, std::vector<JobOutput*> outputs, std::size_t width = 0);

  /// Ends the outputs, notes which texts were longer than `max_length`, and gives the exit code.
  int finish(std::int64_t max_length = 0);

  std::int64_t count() const { return count_; }
  std::int64_t failures() const { return failures_; }

 protected:
  struct Items {
    std::vector<Item> items;
    std::vector<float> values;
    std::optional<double> share_read;
  };

  std::optional<Items> read_items(const models::ChunkLimits& limits);
  models::OwnedPicture decode(Item& item) const;
  void write_items(Items done);

  JobInput& input_;

 private:
  using Clock = std::chrono::steady_clock;

  void show_progress(std::optional<double> share);

  std::vector<JobOutput*> outputs_;
  std::size_t width_;
  std::vector<std::vector<float>> spare_values_;

  std::int64_t count_ = 0;
  std::int64_t failures_ = 0;
  std::int64_t truncations_ = 0;
  /// The numbers of the first few.
  std::vector<std::int64_t> truncated_;

  StatusLine status_;
  bool shares_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_progress_;
};

/// `Input` is a string_view or an OwnedPicture, and `Value` is what the task makes of one.
template <class Input, class Value,
          class Output = std::conditional_t<std::is_same_v<Input, std::string_view>,
                                            models::TextResult<Value>, Value>>
class CommandJob final : public models::Job<Input, Output>, public JobDriver {
 public:
  /// Fills in an item's result, on any thread.
  using Format = std::function<void(Item&, Value)>;

  CommandJob(JobInput& input, std::vector<JobOutput*> outputs, Format format, std::size_t width = 0)
      : JobDriver(input, std::move(outputs), width), format_(std::move(format)) {}

  bool is_ready() override { return input_.is_ready(); }

  std::unique_ptr<models::Chunk<Input, Output>> read(const models::ChunkLimits& limits) override {
    std::optional<Items> items = read_items(limits);
    return items ? std::make_unique<Part>(*this, std::move(*items)) : nullptr;
  }

 private:
  static constexpr bool is_text = std::is_same_v<Input, std::string_view>;

  class Part final : public models::Chunk<Input, Output> {
   public:
    Part(CommandJob& job, Items items) : job_(job), held_(std::move(items)) {
      for (const Item& item : held_.items) bytes_ += item.text.size();
    }

    std::size_t size() const override { return held_.items.size(); }
    std::size_t bytes() const override {
      return is_text ? bytes_ : models::Chunk<Input, Output>::bytes();
    }

    Input input(std::size_t at) override {
      Item& item = held_.items[at];
      job_.input_.parse(item);
      if constexpr (is_text) {
        return item.text;
      } else {
        return job_.decode(item);
      }
    }

    void output(std::size_t at, Output result) override {
      Item& item = held_.items[at];
      if constexpr (is_text) {
        item.truncated = result.truncated;
        job_.format_(item, std::move(result.value));
      } else {
        job_.format_(item, std::move(result));
      }
    }

    void reject(std::size_t at, const Error& error) override {
      held_.items[at].error = error.what();
    }

    void deliver() override { job_.write_items(std::move(held_)); }

   private:
    CommandJob& job_;
    Items held_;
    std::size_t bytes_ = 0;
  };

  Format format_;
};

}  // namespace tenslet::cli
