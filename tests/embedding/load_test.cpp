// Many threads, and many calls.
#include <future>
#include <latch>

#include "embedding/trainer.hpp"
#include "ops/support.hpp"

namespace tenslet::testing {
namespace {

constexpr int threads = 8;

TEST_ON_EACH_DEVICE(Load);

/// Each thread meets the kernels and the plan cold, at the same moment as the others.
template <class Work>
std::vector<std::vector<Bytes>> on_threads(const Work& work) {
  std::latch start(threads);
  std::vector<std::future<std::vector<Bytes>>> futures(threads);
  for (int thread = 0; thread < threads; ++thread) {
    futures[thread] = std::async(std::launch::async, [&, thread] {
      start.arrive_and_wait();
      const StreamScope scope{Stream()};
      return work(thread);
    });
  }
  std::vector<std::vector<Bytes>> results(threads);
  for (int thread = 0; thread < threads; ++thread) results[thread] = futures[thread].get();
  return results;
}

void expect_one_threads_bits(const std::function<Tensor(const Tensor&)>& forward) {
  const auto work = [&](int thread) {
    const NoGradScope no_grad;
    // All of it is queued before any is read, so that the streams overlap.
    std::vector<Tensor> logits(12);
    for (int round = 0; round < std::ssize(logits); ++round) {
      logits[round] = forward(Model::batch(thread + round));
      if (round == thread) release_cached_memory();
    }
    std::vector<Bytes> results(logits.size());
    std::ranges::transform(logits, results.begin(), bytes_of);
    return results;
  };
  const std::vector<std::vector<Bytes>> results = on_threads(work);
  if (!has_values()) GTEST_SKIP() << no_values;
  EXPECT_FALSE(results[0] == results[1]);
  for (int thread = 0; thread < threads; ++thread) {
    EXPECT_TRUE(results[thread] == work(thread)) << "thread " << thread;
  }
}

TEST_P(Load, ThreadsShareAModel) { expect_one_threads_bits(Model()); }

TEST_P(Load, ThreadsShareACompiledFunction) { expect_one_threads_bits(compile(Model())); }

/// Small kernels of many families, each of which needs the last one's result.
Bytes long_chain(const Tensor& start, bool waits) {
  const int rounds = default_device().kind() == DeviceKind::cuda ? 600 : 4;
  const Tensor weight = start.reshape({128, 64}).slice(0, 0, 64) / 8;
  Tensor x = start.reshape({128, 64});
  Tensor total = zeros({128, 64});
  for (int round = 0; round < rounds; ++round) {
    x = layer_norm(gelu(linear(x, weight)) + x);
    const Tensor heads = x.reshape({1, 2, 64, 64});
    x = x + attention(heads, heads, heads).reshape({128, 64});
    x = x - mean(x, 0) + softmax(x) * (round % 7);
    total += x;
    if (waits) synchronize();
  }
  return bytes_of(total);
}

TEST_P(Load, ManyQueuedLaunchesGiveTheBitsOfAFewAtATime) {
  if (!has_values()) GTEST_SKIP() << no_values;
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor start = randn({8192}, dtype);
    const Bytes expected = long_chain(start, true);
    const auto agrees = [&] { return long_chain(start, false) == expected; };
    EXPECT_TRUE(agrees());
    auto on_this_stream = std::async(std::launch::async, agrees);
    auto on_its_own = std::async(std::launch::async, [&] {
      const StreamScope scope{Stream()};
      return agrees();
    });
    EXPECT_TRUE(agrees());
    EXPECT_TRUE(on_this_stream.get());
    EXPECT_TRUE(on_its_own.get());
  }
}

TEST_P(Load, ThreadsTakeGradientsThroughSharedWeights) {
  Model model;
  model.set_requires_grad(false);
  const auto gradient = [&](const Tensor& ids) {
    const Tensor scale = ones({Model::words}).set_requires_grad(true);
    cross_entropy(model(ids) * scale, ids).backward();
    return scale.grad();
  };
  const auto compiled = compile(gradient);
  const auto work = [&](int thread) {
    const Tensor ids = Model::batch(thread);
    return std::vector{bytes_of(gradient(ids)), bytes_of(compiled(ids))};
  };
  const std::vector<std::vector<Bytes>> results = on_threads(work);
  if (!has_values()) GTEST_SKIP() << no_values;
  for (int thread = 0; thread < threads; ++thread) {
    EXPECT_TRUE(results[thread] == work(thread)) << "thread " << thread;
  }
}

/// A call uploads, makes a history, and is now and then waited for.
TEST_P(Load, MemoryIsFlatOverManyCalls) {
  const bool is_slow = describe(default_device()).is_software || !has_values();
  const int calls = is_slow && !is_thorough() ? 4000 : 100'000;
  const nn::Linear layer({.in = 8, .out = 8});
  const auto compiled = compile([&](const Tensor& x) { return layer(x).detach(); });
  const std::vector<float> input(8, 1);
  const auto serve = [&](int count, const Tensor& ballast = {}) {
    for (int call = 0; call < count;) {
      // Streams come and go too, and memory passes between them.
      const Tensor shared = tensor(input, Shape{1, 8});
      const StreamScope scope{Stream()};
      for (const int end = call + 100; call < end; call += 2) {
        if (ballast.defined()) matmul(ballast, ballast);
        layer(tensor(input, Shape{1, 8}));
        compiled(shared);
      }
      synchronize();
    }
    synchronize();
  };
  // wgpu keeps as many command pools as were ever in flight at once, and calls this small get far
  // ahead of a real GPU only by chance, unless longer work holds it back. Each pool also grows
  // with the work that it happens to get, which on an H200 goes on for some 25,000 more calls.
  const bool has_pools = default_device().kind() == DeviceKind::webgpu && !is_slow;
  if (has_pools) serve(2000, ones({2048, 2048}));
  serve(has_pools ? calls : 2000);
  const std::int64_t in_use = stats().bytes_in_use;
  const std::int64_t reserved = reserved_bytes();
  const std::int64_t heap = heap_bytes();
  serve(calls);
  EXPECT_EQ(stats().bytes_in_use, in_use);
  // A block that waits for another stream may be replaced meanwhile.
  EXPECT_LE(reserved_bytes(), reserved + 4096);
  // The least that could be lost by each call is 32 bytes.
  EXPECT_LT(heap_bytes() - heap, 8 * calls);
  RecordProperty("heap_growth", std::to_string(heap_bytes() - heap));
}

TEST_P(Load, MemoryIsFlatOverTraining) {
  for (const bool is_compiled : {false, true}) {
    Trainer trainer({is_compiled, 4});
    const std::int64_t in_use = stats().bytes_in_use;
    const std::int64_t reserved = reserved_bytes();
    for (int step = 0; step < (is_thorough() ? 2000 : 20); ++step) trainer.step().item();
    EXPECT_EQ(stats().bytes_in_use, in_use);
    EXPECT_EQ(reserved_bytes(), reserved);
  }
}

}  // namespace
}  // namespace tenslet::testing
