// On CUDA, a large kernel walks its operands forwards or backwards, by what ran before it.
#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/compare.hpp"
#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

/// Takes a [batch, 150, 192] tensor, whose sizes fill no tile.
using Walker = std::function<Tensor(const Tensor&)>;
constexpr std::int64_t batch = 83;

Tensor heads(const Tensor& x) { return x.reshape({batch, 150, 3, 64}).transpose(1, 2); }
Tensor image(const Tensor& x) { return x.reshape({batch, 25, 36, 32}).permute({0, 3, 1, 2}); }

Tensor filters(const Tensor& x, std::int64_t channels) {
  return image(x).slice(0, 0, 40).slice(1, 0, channels).slice(2, 0, 3).slice(3, 0, 3);
}

std::vector<std::pair<std::string, Walker>> walkers() {
  const auto attend = [](const Tensor& x) {
    const Tensor shared = heads(x).slice(1, 0, 1);
    return attention(heads(x), shared, shared, {.causal = Causal::top_left});
  };
  return {
      {"map", [](const Tensor& x) { return x * x.select(0, 0).select(0, 0); }},
      {"norm", [](const Tensor& x) { return layer_norm(x); }},
      {"sum", [](const Tensor& x) { return sum(x, -1); }},
      {"resample",
       [](const Tensor& x) {
         return interpolate(x, {.size = {300}, .mode = InterpolateMode::linear});
       }},
      {"softmax", [](const Tensor& x) { return softmax(x); }},
      {"quantize", [](const Tensor& x) { return quantize(x, float8_e4m3, -1).data.to(float32); }},
      {"linear", [](const Tensor& x) { return linear(x, x.select(0, 0).slice(0, 0, 136)); }},
      {"batched", [](const Tensor& x) { return matmul(x, x.transpose(1, 2)); }},
      {"conv", [](const Tensor& x) { return conv2d(image(x), filters(x, 32)); }},
      {"stem", [](const Tensor& x) { return conv2d(image(x).slice(1, 0, 3), filters(x, 3)); }},
      {"pool", [](const Tensor& x) { return max_pool2d(image(x), 3); }},
      {"attention", attend},
      {"attention's gradient", [=](const Tensor& x) {
         const Tensor leaf = x.detach().set_requires_grad();
         attend(leaf).backward(heads(x));
         return leaf.grad();
       }}};
}

void either_way_gives_the_same_bits() {
  if (default_device().kind() != DeviceKind::cuda) GTEST_SKIP() << "only CUDA's kernels turn";
  const Tensor x = randn({batch, 150, 192}, bfloat16);
  for (const auto& [what, walk] : walkers()) {
    // A sum of all the elements always goes forwards, and so the Map after it backwards.
    sum(x);
    const Tensor first = walk(x);
    sum(x);
    const Tensor turned = -x;
    const Tensor second = walk(x);
    EXPECT_TRUE(download(first) == download(second)) << what;
  }
}

}  // namespace

void add_walks(Table& table) {
  table.add_value_scenario("matmul.either_way_gives_the_same_bits", either_way_gives_the_same_bits);
}

}  // namespace tenslet::cases
