// Compiled decoding steps, which CUDA runs as one resident kernel, against the same model in
// float32 on the CPU.
#include <future>

#include "ops/decoder.hpp"
#include "ops/random_weight.hpp"
#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(DecodingSteps);

bool is_on_cuda() { return default_device().kind() == DeviceKind::cuda; }

float relative_error(const Tensor& got, const Tensor& expected) {
  const Tensor error = got.to(Device("cpu")).to(float32) - expected;
  return std::sqrt(sum(error * error).item() / sum(expected * expected).item());
}

void expect_one_resident_kernel(const std::string& plan) {
  const std::size_t kernel = plan.find("resident (");
  EXPECT_TRUE(kernel != std::string::npos && kernel == plan.rfind("resident (")) << plan;
}

/// Each of the dozens of roundings on the way adds its part, independently.
void expect_steps(const DecoderOptions& options, std::initializer_list<int> positions) {
  const Device cpu("cpu");
  const Decoder reference(options, cpu, true);
  const auto step = compile(Decoder(options, default_device()));
  const Tensor sequences = arange(options.batch, int32);
  if (is_on_cuda()) expect_one_resident_kernel(step.dump(sequences * 0, sequences * 0));
  float tolerance = 6 * (options.dtype == bfloat16 ? 0x1p-8F : 0x1p-11F);
  // A key or value that is off by e rounds to the next FP8 number, 2^-3 away, once in 2^-3 / e.
  if (options.has_fp8_cache) tolerance = std::sqrt(tolerance * 0x1p-3F);
  for (const int position : positions) {
    const Tensor tokens = (7 * position + 11 * sequences) % 256;
    const Tensor lengths = (position + 19 * sequences) % options.capacity;
    const auto [logits, hidden] = step(tokens, lengths);
    const auto expected = reference(tokens.to(cpu), lengths.to(cpu));
    EXPECT_LT(relative_error(logits, expected.first), tolerance) << "at " << position;
    EXPECT_LT(relative_error(hidden, expected.second), tolerance) << "at " << position;
  }
}

TEST_P(DecodingSteps, AgreeWithFloat32) {
  expect_steps({.width = 96, .hidden = 160, .layers = 2, .vocabulary = 300}, {0, 1, 40});
}

TEST_P(DecodingSteps, AgreeInEveryVariation) {
  if (!is_on_cuda()) GTEST_SKIP() << "the variations are of CUDA's resident kernel";
  for (const KernelPath path : {KernelPath::sm90, KernelPath::mma}) {
    const SettingsScope scope(path);
    expect_steps({}, {0, 1, 2, 46, 47});
    expect_steps({.dtype = float16, .is_quantized = false, .dim = 128}, {0, 1, 47});
  }
  expect_steps({.dtype = float16, .is_packed = false, .has_extras = true}, {0, 1, 47});
  expect_steps({.is_quantized = false, .has_extras = true}, {0, 1, 47});
  expect_steps({.outlier = 1e5}, {0, 1, 47});
}

TEST_P(DecodingSteps, TakeSeveralSequences) {
  if (!is_on_cuda()) GTEST_SKIP() << "it is for CUDA's resident kernel";
  expect_steps({.vocabulary = 20'011, .is_paged = true, .batch = 4}, {0, 1, 47});
  expect_steps({.is_quantized = false, .has_extras = true, .batch = 3}, {0, 1, 47});
  const SettingsScope scope(KernelPath::mma);
  expect_steps({.is_packed = false, .vocabulary = 9001, .batch = 2}, {0, 1, 47});
}

TEST_P(DecodingSteps, AttendThroughPagesWithAnyHeadSizeAndCache) {
  if (!is_on_cuda()) GTEST_SKIP() << "the variations are of CUDA's resident kernel";
  for (const std::int64_t dim : {64, 96, 128, 256}) {
    expect_steps({.heads = 4, .dim = dim, .capacity = 144, .is_paged = true}, {0, 15, 16, 139});
  }
  expect_steps({.heads = 16, .dim = 128, .capacity = 2064, .is_paged = true}, {0, 2050});
  expect_steps({.is_paged = true, .has_fp8_cache = true}, {0, 16, 47});
}

TEST_P(DecodingSteps, MultiplyByEveryFormat) {
  if (!is_on_cuda()) GTEST_SKIP() << "it is for CUDA's resident kernel";
  std::vector<RandomWeight> matrices;
  matrices.reserve(all_weight_formats.size());
  for (const WeightFormat format : all_weight_formats) matrices.emplace_back(format, 40, 2208);
  const auto step = compile([&](const Tensor& x) {
    std::vector<Tensor> results;
    results.reserve(matrices.size());
    for (const RandomWeight& each : matrices) results.push_back(quantized_linear(x, each.weight));
    return results;
  });
  for (const auto& [path, rows] :
       {std::pair(KernelPath::sm90, 1), {KernelPath::mma, 1}, {KernelPath::sm90, 3}}) {
    const Tensor x = randn({rows, 2208}, float16);
    const SettingsScope scope(path);
    expect_one_resident_kernel(step.dump(x));
    for (std::size_t at = 0; const Tensor& result : step(x)) {
      const Tensor expected = linear(x.to(float32), matrices[at].matrix()).to(Device("cpu"));
      EXPECT_LT(relative_error(result, expected), 0x1p-11F) << weight_format_names[at];
      ++at;
    }
  }
}

TEST_P(DecodingSteps, GiveTheSameBitsOnEachRunAndFromTwoStreamsAtOnce) {
  if (!is_on_cuda()) GTEST_SKIP() << "it is for CUDA's resident kernel, whose blocks wait";
  const Device device = default_device();
  const auto run = [&](const Decoder& model) {
    const Stream stream(device);
    const StreamScope scope(stream);
    const auto step = compile(model);
    const Tensor token = tensor(Ints{3}, {}, device);
    std::vector<Tensor> results(300);
    for (Tensor& logits : results) logits = step(token, token).first;
    return concat(results).to(Device("cpu"));
  };
  const Decoder first({}, device);
  const Decoder second({}, device);
  std::future<Tensor> other = std::async(std::launch::async, run, std::cref(second));
  const Tensor all = concat({run(first), other.get()});
  EXPECT_TRUE(min(all == all.slice(0, 0, 1)).item<bool>());
}

TEST_P(DecodingSteps, PassOnNaNWithoutWaitingForIt) {
  if (!is_on_cuda()) GTEST_SKIP() << "it is for CUDA's resident kernel, which waits on NaN's bits";
  const Tensor weight = randn({64, 64}, bfloat16);
  const auto chain = compile([&](Tensor x) {
    for (int at = 0; at < 8; ++at) {
      x = linear(concat({x.slice(1, 32), x.slice(1, 0, 32) * 1}, 1).to(bfloat16), weight)
              .to(float32);
    }
    return x;
  });
  const std::vector<std::byte> all_ones(256, std::byte{0xff});
  EXPECT_TRUE(min(isnan(chain(from_bytes(all_ones, {1, 64}, float32)))).item<bool>());
}

TEST_P(DecodingSteps, KeepTheOrderOfWritesInPlace) {
  const Tensor weight = randn({64, 64}, float16) / 8;
  const auto run = [&](const Tensor& state) {
    Tensor x = state;
    for (int at = 0; at < 18; ++at) {
      x = tanh(linear(x, weight)) + state;
      if (at % 9 == 8) state.copy_(x / 2);
    }
    return x;
  };
  const Tensor eager = randn({1, 64}, float16);
  const Tensor compiled = eager.clone();
  const Tensor expected = run(eager).to(Device("cpu")).to(float32);
  EXPECT_LT(relative_error(compile(run)(compiled), expected), 0x1p-7F);
  EXPECT_LT(relative_error(compiled, expected / 2), 0x1p-7F);
}

}  // namespace
}  // namespace tenslet
