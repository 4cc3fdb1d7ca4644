// Promises that take more than one call to show: bits, streams, threads and randomness.
#include <cmath>
#include <cstring>
#include <future>
#include <random>

#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/table.hpp"
#include "cases/harness/twin.hpp"

namespace tenslet::cases {
namespace {

/// Any bits at all, so NaNs of every payload among them.
Result noise(const Shape& shape, DType dtype) {
  std::mt19937 engine(reference::count_of(shape));
  std::vector<std::byte> bytes(reference::count_of(shape) * size_of(dtype));
  for (std::byte& byte : bytes)
    byte = static_cast<std::byte>(engine() & (dtype == bool_ ? 1 : 255));
  return {shape, dtype, bytes};
}

void any_byte_length() {
  for (const std::int64_t length : {0, 1, 2, 3, 5, 255, 256, 257, 65'537, 1'048'577, 9'000'001}) {
    const Result bits = noise({length}, uint8);
    const Tensor x = from_bytes(bits.bytes, bits.shape, uint8);
    expect_bits(x, bits);
    expect_bits(x.to(Device("cpu")).to(default_device()), bits);
    const Tensor odd = empty({length + 1}, uint8).slice(0, 1);
    expect_bits(odd.copy_(x), bits);
  }
}

void moves_keep_every_bit() {
  for (int number = 0; number <= static_cast<int>(float8_e5m2); ++number) {
    const Result bits = noise({67, 131}, static_cast<DType>(number));
    const Tensor x = from_bytes(bits.bytes, bits.shape, bits.dtype);
    expect_bits(x.clone(), bits);
    expect_bits(x.T().contiguous().T(), bits);
    expect_bits(concat({x.slice(1, 0, 3), x.slice(1, 3)}, 1), bits);
    expect_bits(embedding(arange(67), x), bits);
    expect_bits(x.T().to(Device("cpu")).T(), bits);
  }
}

void free_blocks_start_as_nan() {
  for (const std::int64_t count : {5, 70'001, 3'000'000}) {
    poison_free_blocks({4 * count});
    expect_values(empty({count}), reference::Array(not_a_number).expand({count}));
    expect_values(zeros({count}), reference::Array(0.0).expand({count}));
  }
}

void reads_on_the_host() {
  const Tensor x = tensor<float>({1.5F, -2, 0, 4, 5, 6}, Shape{2, 3}).to(bfloat16);
  const auto across = x.T().to_vector<float>();
  const auto truths = x.select(0, 0).to_vector<bool>();
  const auto whole = x.select(0, 0).select(0, 1).item<std::int64_t>();
  EXPECT_EQ(across, (std::vector<float>{1.5F, 4, -2, 5, 0, 6}));
  EXPECT_EQ(truths, (std::vector{true, true, false}));
  EXPECT_EQ(whole, -2);
}

/// Queues enough work that on a GPU the host runs well ahead of it. Adds 20.
Tensor slowly_raised(Tensor x) {
  for (int step = 0; step < 20; ++step) x = x + 1;
  return x;
}

void streams_are_ordered() {
  const Twin start({{1 << 21}, float32, dense(), whole_units()});
  const Stream producer;
  const Stream consumer;
  const auto on = [](const Stream& stream, const std::function<Tensor()>& work) {
    const StreamScope scope(stream);
    return work();
  };
  Tensor shared = on(producer, [&] { return slowly_raised(start.tensor); });
  const Tensor read_late = on(consumer, [&] { return slowly_raised(shared) + shared; });
  // The write must wait for that read, and the memory must outlast the next.
  on(producer, [&] { return shared *= 2; });
  const Tensor read_last = on(consumer, [&] { return slowly_raised(shared) + shared; });
  shared = {};
  const Tensor newcomer = on(producer, [] { return full({1 << 21}, not_a_number); });
  expect_values(read_late, start.array * 2 + 60);
  expect_values(read_last, start.array * 4 + 100);
}

void threads_share_weights() {
  const Twin weight({{72, 2100}, bfloat16});
  const auto layer = [&](const Tensor& x) { return relu(linear(x, weight.tensor)); };
  const auto compiled = compile(layer);
  const Settings settings = current_settings();
  const auto work = [&](int thread) {
    const SettingsScope path(settings.path);
    // Half of the threads keep the stream that they start with.
    const StreamScope scope(thread % 2 == 0 ? current_stream() : Stream());
    for (int round = 0; round < 6; ++round) {
      const Stats before = stats();
      const Twin x({{20, 2100}, bfloat16}, 1 + 10 * thread + round);
      expect_values(round % 2 == 0 ? layer(x.tensor) : compiled(x.tensor),
                    relu(linear(x.array, weight.array)));
      EXPECT_EQ(stats().uploads - before.uploads, 1);
      EXPECT_EQ(stats().downloads - before.downloads, 1);
    }
  };
  std::vector<std::future<void>> threads(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads[thread] = std::async(std::launch::async, work, thread);
  }
  for (std::future<void>& thread : threads) thread.get();
}

void attention_memory_is_linear() {
  constexpr std::int64_t length = 4096;
  const Tensor x = ones({1, 1, length, 16}, float16);
  const Tensor mask = ones({length}, bool_);
  reset_peak_bytes();
  const Tensor y = attention(x, x, x, {.mask = mask, .causal = Causal::top_left});
  EXPECT_LT(stats().peak_bytes - stats().bytes_in_use, length * length / 4);
  expect_values(y, reference::Array(1.0).to(float16).expand(x.shape()));
}

void attention_gradient_memory_is_linear() {
  constexpr std::int64_t length = 2048;
  const Tensor x = ones({1, 1, length, 8}, float16).set_requires_grad();
  reset_peak_bytes();
  sum(attention(x, x, x, {.causal = Causal::top_left, .dropout = 0.1})).backward();
  EXPECT_LT(stats().peak_bytes - stats().bytes_in_use, length * length / 4);
}

void training_step_stays_on_the_device() {
  nn::Linear model({.in = 16, .out = 8});
  optim::Lamb optimizer(model.parameters(), {.lr = 0.01});
  const auto eager = [&](const Tensor& batch) {
    optimizer.zero_grad();
    mean(dropout(model(batch))).backward();
    optimizer.step({.max_grad_norm = 1});
  };
  using Train = std::function<void(const Tensor&)>;
  const std::vector<float> batch(16, 0.5F);
  for (const Train& train : {Train(eager), Train(compile(eager))}) {
    train(tensor(batch));
    const Stats before = stats();
    for (int step = 0; step < 3; ++step) train(tensor(batch));
    EXPECT_EQ(stats().uploads - before.uploads, 3);
    EXPECT_EQ(stats().downloads, before.downloads);
    EXPECT_EQ(stats().syncs, before.syncs);
    EXPECT_GT(stats().launches, before.launches);
  }
}

void encoder_block_stays_on_the_device() {
  nn::EncoderBlock block({.width = 64, .heads = 2, .hidden = 256});
  block.to(bfloat16);
  const Result input = download(randn({2, 40, 64}, bfloat16));
  using Forward = std::function<Tensor(const Tensor&)>;
  const Forward eager = [&](const Tensor& x) { return block(x); };
  for (const Forward& forward : {eager, Forward(compile(eager))}) {
    const Stats before = stats();
    download(forward(from_bytes(input.bytes, input.shape, input.dtype)));
    EXPECT_EQ(stats().uploads - before.uploads, 1);
    EXPECT_EQ(stats().downloads - before.downloads, 1);
    EXPECT_GT(stats().launches, before.launches);
  }
}

/// Checks the mean of `function` over the numbers, to six standard errors.
void expect_mean(const std::vector<float>& numbers, double (*function)(double), double mean,
                 double deviation) {
  const auto count = static_cast<double>(numbers.size());
  double total = 0;
  for (const float number : numbers) total += function(number);
  EXPECT_NEAR(total / count, mean, 6 * deviation / std::sqrt(count));
}

void random_numbers_have_their_distributions() {
  manual_seed(7);
  for (const DType dtype : float_dtypes) {
    const auto flat = rand({100'003}, dtype).to_vector<float>();
    const auto normal = randn({100'003}, dtype).to_vector<float>();
    expect_mean(
        flat, [](double x) -> double { return x >= 0 && x < 1; }, 1, 0);
    expect_mean(
        flat, [](double x) { return x; }, 0.5, std::sqrt(1.0 / 12));
    expect_mean(
        flat, [](double x) { return x * x; }, 1.0 / 3, std::sqrt(4.0 / 45));
    expect_mean(
        normal, [](double x) { return x; }, 0, 1);
    expect_mean(
        normal, [](double x) { return x * x; }, 1, std::sqrt(2.0));
    expect_mean(
        normal, [](double x) { return x * x * x * x; }, 3, std::sqrt(96.0));
  }
}

void a_seed_gives_the_same_numbers_everywhere() {
  constexpr std::uint64_t seed = 0x1234'5678'9ABC'DEF0;
  const Shape shape{35, 67};
  manual_seed(seed);
  const Result first = download(rand(shape, float32, "cpu"));
  const Result second = download(rand(shape, float32, "cpu"));
  EXPECT_FALSE(first == second);
  const std::function<Tensor()> eager = [&] { return rand(shape); };
  for (const auto& draw : {eager, std::function<Tensor()>(compile(eager))}) {
    manual_seed(seed);
    expect_bits(draw(), first);
    expect_bits(draw(), second);
  }
}

}  // namespace

void add_scenarios(Table& table) {
  table.add_value_scenario("buffers.any_byte_length", any_byte_length);
  table.add_value_scenario("buffers.moves_keep_every_bit", moves_keep_every_bit);
  table.add_value_scenario("buffers.free_blocks_start_as_nan", free_blocks_start_as_nan);
  table.add_value_scenario("buffers.reads_on_the_host", reads_on_the_host);
  table.add_value_scenario("streams.are_ordered", streams_are_ordered);
  table.add_scenario("matmul.threads_share_weights", threads_share_weights);
  table.add_scenario("attention.memory_is_linear", attention_memory_is_linear);
  table.add_scenario("attention.gradient_memory_is_linear", attention_gradient_memory_is_linear);
  table.add_scenario("residency.training_step", training_step_stays_on_the_device);
  table.add_scenario("residency.encoder_block", encoder_block_stays_on_the_device);
  table.add_value_scenario("random.distributions", random_numbers_have_their_distributions);
  table.add_scenario("random.seeds", a_seed_gives_the_same_numbers_everywhere);
}

}  // namespace tenslet::cases
