// Promises that take more than one call to show: bits, faults, streams, threads and randomness.
#include <cmath>
#include <cstring>
#include <future>
#include <random>

#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/compare.hpp"
#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

void expect_values(const Tensor& got, const reference::Array& want) {
  const Result result = download(got);
  if (checks_values()) {
    EXPECT_EQ(compare(result, want), "");
  }
}

void expect_bits(const Tensor& got, const Result& want) {
  const Result result = download(got);
  if (checks_values()) {
    EXPECT_TRUE(result == want) << to_string(want.dtype) << to_string(want.shape);
  }
}

/// The same values on the device and in the reference.
struct Twin {
  explicit Twin(const Input& input, std::uint64_t seed = 0) : Twin(Sample(input, seed)) {}
  explicit Twin(const Sample& sample) : tensor(upload(sample).view), array(sample.array) {}

  Tensor tensor;
  reference::Array array;
};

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
  if (!checks_values()) return;
  EXPECT_EQ(across, (std::vector<float>{1.5F, 4, -2, 5, 0, 6}));
  EXPECT_EQ(truths, (std::vector{true, true, false}));
  EXPECT_EQ(whole, -2);
}

template <class Fault>
bool throws(const std::function<void()>& call) {
  try {
    call();
    synchronize();
  } catch (const Fault&) {
    return true;
  }
  return false;
}

void index_faults_are_reported_once() {
  using Lookup = std::function<Tensor(const Tensor&)>;
  const Twin table({{10, 8}});
  const Twin good({{3}, int64, dense(), integers(0, 9)});
  const Lookup eager = [&](const Tensor& ids) { return embedding(ids, table.tensor); };
  const Lookup gathered = [&](const Tensor& ids) {
    return gather(table.tensor, 0, ids.unsqueeze(1).expand({3, 8}));
  };
  for (const Lookup& lookup : {eager, gathered, Lookup(compile(eager))}) {
    // The last would pass for 1 if only its low half were read.
    for (const std::int64_t bad : {-1LL, 10LL, (1LL << 31) - 1, (1LL << 32) + 1}) {
      const Tensor wide = tensor<std::int64_t>({0, bad, 9});
      const Tensor ids = bad == 10 || bad == -1 ? wide.to(int32) : wide;
      EXPECT_TRUE(throws<ArgumentError>([&] { lookup(ids); }) || !checks_values()) << bad;
      expect_values(lookup(good.tensor), embedding(good.array, table.array));
    }
  }
}

/// The message of the ArgumentError that the call, or the wait after it, throws.
std::string refusal_of(const std::function<void()>& call) {
  try {
    call();
    synchronize();
  } catch (const ArgumentError& error) {
    return error.what();
  }
  return "";
}

void index_faults_name_their_operation() {
  using Lookup = std::function<Tensor(const Tensor&)>;
  const Tensor table = zeros({3, 3});
  const std::pair<std::string, Lookup> lookups[] = {
      {"embedding", [&](const Tensor& ids) { return embedding(ids, table); }},
      {"gather", [&](const Tensor& ids) { return gather(table.select(0, 0), 0, ids); }},
      {"cross_entropy", [&](const Tensor& ids) { return cross_entropy(table, ids); }}};
  const Tensor ids = tensor<int>({0, 7, 2});
  for (const auto& [name, eager] : lookups) {
    const std::string expected = name + ": index 7 is out of range for an axis of size 3";
    for (const Lookup& lookup : {eager, Lookup(compile(eager))}) {
      const std::string message = refusal_of([&] { lookup(ids); });
      if (checks_values()) {
        EXPECT_EQ(message, expected);
      }
    }
  }
}

/// The CPU throws before the step. A GPU takes it, as if the row had been ignored.
void a_bad_index_teaches_nothing() {
  using Train = std::function<void(const Tensor&, const Tensor&)>;
  // Long rows of logits have a kernel of their own.
  for (const std::int64_t classes : {5, 5000}) {
    const Tensor start = rand({4, classes});
    const Tensor table = start.clone().set_requires_grad();
    const optim::SGD optimizer({table}, {.lr = 1});
    const Train eager = [&](const Tensor& ids, const Tensor& targets) {
      optimizer.zero_grad();
      cross_entropy(embedding(ids, table), targets).backward();
      optimizer.step();
    };
    const auto after = [&](const Train& train, std::int64_t id, std::int64_t target, bool is_bad) {
      table.detach().copy_(start);
      const Tensor ids = tensor<std::int64_t>({0, id, 2});
      const Tensor targets = tensor<std::int64_t>({3, target, 1});
      EXPECT_TRUE(throws<ArgumentError>([&] { train(ids, targets); }) == is_bad ||
                  !checks_values());
      return download(table.detach());
    };
    for (const Train& train : {eager, Train(compile(eager))}) {
      const bool stops = default_device().kind() == DeviceKind::cpu;
      const Result ignoring = stops ? download(start) : after(train, 1, -100, false);
      // The last two would pass for 1 if only their low halves were read.
      for (const std::int64_t bad : {5000LL, -1LL, (1LL << 32) + 1, 1 - (1LL << 32)}) {
        EXPECT_TRUE(after(train, 1, bad, true) == ignoring || !checks_values()) << bad;
        EXPECT_TRUE(after(train, bad, -100, true) == ignoring || !checks_values()) << bad;
      }
      // A row that reads zeros counts in the mean, but its gradient reaches no row of the table.
      after(train, 7, 0, true);
      expect_bits(table.detach().select(0, 1), download(start.select(0, 1)));
      expect_bits(table.detach().select(0, 3), download(start.select(0, 3)));
      expect_bits(isfinite(table), download(isfinite(start)));
    }
  }
}

void out_of_memory_is_survived() {
  const Twin x({{64}});
  const auto vast = [](const Tensor& row) { return row.expand({1 << 20, 1 << 20, 64}) + 1; };
  const std::int64_t in_use = stats().bytes_in_use;
  EXPECT_TRUE(throws<OutOfMemoryError>([] { empty({1LL << 46}); }));
  EXPECT_TRUE(throws<OutOfMemoryError>([&] { vast(x.tensor); }));
  EXPECT_TRUE(throws<OutOfMemoryError>([&] { compile(vast)(x.tensor); }));
  EXPECT_EQ(stats().bytes_in_use, in_use);
  expect_values(x.tensor + 1, x.array + 1);
}

void bad_calls_change_nothing() {
  const Twin x({{4, 6}});
  const Tensor& a = x.tensor;
  const Tensor square = a.slice(1, 0, 4);
  const std::pair<const char*, std::function<void()>> calls[] = {
      {"shapes", [&] { a += a.T(); }},
      {"inner sizes", [&] { gemm(a, a, a); }},
      {"dtypes", [&] { gemm(square.to(float16), a, a); }},
      {"an output that overlaps itself",
       [&] {
         a.select(0, 0).expand({4, 6}).copy_(a);
       }},
      {"a view past its storage",
       [&] {
         a.as_strided({4, 6}, {1 << 20, 1}).copy_(a);
       }},
      {"strides that overflow",
       [&] {
         a.as_strided({5, 6}, {1LL << 62, 1});
       }},
      {"sizes that overflow",
       [] {
         empty({1LL << 40, 1LL << 40});
       }},
      {"a product whose size overflows",
       [&] {
         matmul(a.select(0, 0).expand({1LL << 40, 6}), a.T().slice(1, 0, 1).expand({6, 1LL << 40}));
       }},
      {"running statistics of which only the first can be written",
       [&] { batch_norm(a, a.select(0, 0), ones({1}).expand({6}), {}, {}, {.training = true}); }},
      {"an undersized buffer", [&] { a.read({}); }},
      {"the max of nothing", [&] { max(a.slice(0, 0, 0), 0); }},
      {"the argmax of nothing", [&] { argmax(a.slice(0, 0, 0)); }}};
  for (const auto& [what, call] : calls) EXPECT_TRUE(throws<ArgumentError>(call)) << what;
  if (default_device().kind() != DeviceKind::cpu) {
    EXPECT_TRUE(throws<ArgumentError>([&] { a += ones({4, 6}, float32, "cpu"); }));
  }
  const Tensor wide = ones({1, 1, 2, 257});
  EXPECT_TRUE(throws<UnsupportedError>([&] { attention(wide, wide, wide); }));
  expect_values(a, x.array);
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
    if (!checks_values()) continue;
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
  table.add_scenario("buffers.any_byte_length", any_byte_length);
  table.add_scenario("buffers.moves_keep_every_bit", moves_keep_every_bit);
  table.add_scenario("buffers.free_blocks_start_as_nan", free_blocks_start_as_nan);
  table.add_scenario("buffers.reads_on_the_host", reads_on_the_host);
  table.add_scenario("errors.index_faults_are_reported_once", index_faults_are_reported_once);
  table.add_scenario("errors.index_faults_name_their_operation", index_faults_name_their_operation);
  table.add_scenario("errors.a_bad_index_teaches_nothing", a_bad_index_teaches_nothing);
  table.add_scenario("errors.out_of_memory_is_survived", out_of_memory_is_survived);
  table.add_scenario("errors.bad_calls_change_nothing", bad_calls_change_nothing);
  table.add_scenario("streams.are_ordered", streams_are_ordered);
  table.add_scenario("matmul.threads_share_weights", threads_share_weights);
  table.add_scenario("attention.memory_is_linear", attention_memory_is_linear);
  table.add_scenario("attention.gradient_memory_is_linear", attention_gradient_memory_is_linear);
  table.add_scenario("residency.training_step", training_step_stays_on_the_device);
  table.add_scenario("residency.encoder_block", encoder_block_stays_on_the_device);
  table.add_scenario("random.distributions", random_numbers_have_their_distributions);
  table.add_scenario("random.seeds", a_seed_gives_the_same_numbers_everywhere);
}

}  // namespace tenslet::cases
