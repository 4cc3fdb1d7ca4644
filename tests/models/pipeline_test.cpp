// The pipeline under the tasks, with a task that doubles numbers.
#include "tasks/pipeline.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <latch>
#include <stdexcept>
#include <string>
#include <vector>

#include <tenslet/models/interrupt.hpp>
#include <tenslet/ops.hpp>

namespace tenslet::testing {
namespace {

using namespace models;

constexpr int threads = 4;
// Before the CPU device reads it.
const int is_set = ::setenv("TENSLET_THREADS", "4", 1);

class Doubling final : public Stages<int, int> {
 public:
  Doubling(std::size_t size, Device device) : numbers_(size), device_(device) {}

  void prepare(std::size_t at, int number) override { numbers_[at] = static_cast<float>(number); }
  std::vector<Tensor> submit() override {
    const Tensor numbers = tensor(numbers_, {}, device_);
    return {numbers * 3, numbers};
  }
  int finish(std::size_t at, Downloaded values) override {
    return static_cast<int>(values[0][at] - values[1][at]);
  }

 private:
  std::vector<float> numbers_;
  Device device_;
};

void run(Job<int, int>& job, std::size_t chunk_items, Device device = "cpu") {
  run_job(job, {.items = chunk_items}, device,
          [&](std::size_t size) { return std::make_unique<Doubling>(size, device); });
}

/// Counts from zero. An item that is rejected is delivered as -1.
class Counting final : public Job<int, int> {
 public:
  explicit Counting(int count) : count_(count) {}

  bool is_ready() override { return !is_slow; }
  std::unique_ptr<Chunk<int, int>> read(const ChunkLimits& limits) override {
    most_undelivered = std::max(most_undelivered, next_ - static_cast<int>(delivered.size()));
    if (next_ == count_) return nullptr;
    const int first = next_;
    next_ = std::min(count_, first + static_cast<int>(limits.items));
    return std::make_unique<Part>(*this, first, next_ - first);
  }

  std::function<void(int)> on_input = [](int) {};
  bool is_slow = false;
  std::vector<int> delivered;
  int most_undelivered = 0;

 private:
  class Part final : public Chunk<int, int> {
   public:
    Part(Counting& job, int first, int size) : job_(job), first_(first), results_(size) {}

    std::size_t size() const override { return results_.size(); }
    int input(std::size_t at) override {
      const int number = first_ + static_cast<int>(at);
      job_.on_input(number);
      return number;
    }
    void output(std::size_t at, int result) override { results_[at] = result; }
    void reject(std::size_t at, const Error&) override { results_[at] = -1; }
    void deliver() override { std::ranges::copy(results_, std::back_inserter(job_.delivered)); }

   private:
    Counting& job_;
    int first_;
    std::vector<int> results_;
  };

  int count_;
  int next_ = 0;
};

std::ptrdiff_t live_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(Pipeline, DeliversInOrderAndHoldsFewChunks) {
  for (const Device device : devices()) {
    for (const int chunk : {1, 7, 300}) {
      Counting job(40 * chunk + 3);
      job.on_input = [](int number) {
        if (number % 11 == 5) throw ArgumentError("bad");
      };
      run(job, chunk, device);
      std::vector<int> expected(40 * chunk + 3);
      for (int at = 0; at < std::ssize(expected); ++at) expected[at] = at % 11 == 5 ? -1 : 2 * at;
      EXPECT_EQ(job.delivered, expected) << to_string(device);
      EXPECT_LE(job.most_undelivered, 8 * chunk);
    }
  }
}

TEST(Pipeline, PreparesOnAllThreadsAtOnce) {
  ASSERT_EQ(is_set, 0);
  std::latch all(threads);
  Counting job(threads);
  job.on_input = [&](int) { all.arrive_and_wait(); };
  run(job, threads);
  EXPECT_EQ(job.delivered, (std::vector{0, 2, 4, 6}));
}

TEST(Pipeline, StartsNoThreadForOneItem) {
  Counting first(1);
  run(first, 8);
  const std::ptrdiff_t before = live_threads();
  Counting job(1);
  job.on_input = [&](int) { EXPECT_LE(live_threads(), before); };
  run(job, 8);
  EXPECT_EQ(job.delivered, std::vector{0});
}

TEST(Pipeline, DeliversEverythingBeforeItWaitsForInput) {
  Counting job(50);
  job.is_slow = true;
  run(job, 3);
  EXPECT_EQ(job.delivered.size(), 50);
  EXPECT_EQ(job.most_undelivered, 0);
}

TEST(Pipeline, EndsAtAnythingButAnItemsError) {
  for (int fault = 0; fault < 200; fault += 13) {
    Counting job(1'000'000);
    job.on_input = [&](int number) {
      if (number == fault) throw std::logic_error("fault");
    };
    EXPECT_THROW(run(job, 16), std::logic_error);
    EXPECT_LE(std::ssize(job.delivered), fault);
  }
}

TEST(Pipeline, CanBeInterrupted) {
  std::atomic<bool> has_begun = false;
  const InterruptScope scope([&] {
    if (has_begun) throw std::range_error("stop");
  });
  Counting job(INT32_MAX);
  job.on_input = [&](int) { has_begun = true; };
  EXPECT_THROW(run(job, 16), std::range_error);
}

TEST(Pipeline, AListEndsWithItsFirstBadItem) {
  const auto input = [](std::size_t at) {
    if (at >= 70) throw FileError("is missing");
    return 1;
  };
  ListJob<int, int> job("double: the number", 500, input, [](std::size_t, int) {});
  try {
    run(job, 32);
    ADD_FAILURE() << "nothing was thrown";
  } catch (const FileError& error) {
    EXPECT_STREQ(error.what(), "double: the number at index 70: is missing");
  }
}

}  // namespace
}  // namespace tenslet::testing
