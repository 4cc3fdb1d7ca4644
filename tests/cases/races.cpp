// On Hopper a kernel starts while the last one still runs. Here that last one is slow, and writes
// every operand, so a kernel that reads too soon is sure to find the values of an earlier call.
#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/compare.hpp"
#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

/// Takes a [64, 256] matrix.
using Reader = std::function<Tensor(const Tensor&)>;

Tensor heads(const Tensor& x) { return x.reshape({1, 2, 128, 64}); }
Tensor image(const Tensor& x) { return x.reshape({4, 8, 8, 64}).permute({0, 3, 1, 2}); }
Tensor filters(const Tensor& x) { return image(x).slice(2, 0, 3).slice(3, 0, 3); }

Reader gradient_of(const Reader& forward) {
  return [=](const Tensor& x) {
    const Tensor leaf = x.detach().set_requires_grad();
    const Tensor y = forward(leaf);
    y.backward(y.detach());
    return leaf.grad();
  };
}

std::vector<std::pair<std::string, Reader>> readers() {
  std::vector<std::pair<std::string, Reader>> all{
      {"matmul", [](const Tensor& x) { return matmul(x, x.T()); }},
      {"rows", [](const Tensor& x) { return matmul(x.slice(0, 0, 1), x.T()); }},
      {"attention", [](const Tensor& x) { return attention(heads(x), heads(x), heads(x)); }},
      {"conv", [](const Tensor& x) { return conv2d(image(x), filters(x)); }},
      {"pool", [](const Tensor& x) { return max_pool2d(image(x), 2); }},
      {"norm", [](const Tensor& x) { return layer_norm(x, x.select(0, 0), x.select(0, 1)); }},
      {"softmax", [](const Tensor& x) { return softmax(x); }},
      {"sum", [](const Tensor& x) { return sum(x, 0); }},
      {"map", [](const Tensor& x) { return x.slice(0, 1) - x.slice(0, 0, 63); }},
      {"gather", [](const Tensor& x) { return embedding(argmax(x, 0), x); }},
      {"loss", [](const Tensor& x) { return cross_entropy(x, argmax(-x, 1)); }}};
  for (std::size_t at = 0, count = all.size(); at < count; ++at) {
    all.emplace_back(all[at].first + "'s gradient", gradient_of(all[at].second));
  }
  all.emplace_back("index_copy",
                   [](const Tensor& x) { return index_copy_(x + 1, 1, argmax(x, 0), x); });
  all.emplace_back("sort", [](const Tensor& x) { return sort(x).values; });
  all.emplace_back("long sort", [](const Tensor& x) { return sort(x.reshape({-1})).values; });
  all.emplace_back("topk", [](const Tensor& x) { return topk(x.reshape({-1}), 9).values; });
  all.emplace_back("search", [](const Tensor& x) { return searchsorted(x, x); });
  all.emplace_back("resample", [](const Tensor& x) { return adaptive_avg_pool1d(x, 100); });
  all.emplace_back("scan", [](const Tensor& x) { return cumsum(x, 1); });
  all.emplace_back("sample", [](const Tensor& x) {
    const Tensor rows = arange(64);
    return sample(x, {ones({64}), rows, full({64}, 0.9), zeros({64}), zeros({64, 2}, int32), rows});
  });
  return all;
}

void kernels_wait_for_their_operands() {
  if (default_device().kind() != DeviceKind::cuda) GTEST_SKIP() << "only CUDA's kernels overlap";
  constexpr std::int64_t long_k = 32768;
  const Tensor weight = randn({256, long_k}, bfloat16) / 128;
  for (const auto& named : readers()) {
    const Reader& read = named.second;
    const auto alone = compile(read);
    const auto overlapped = compile([&](const Tensor& input) {
      const Tensor x = linear(input, weight);
      return std::vector{x, read(x)};
    });
    for (int call = 0; call < 8; ++call) {
      const std::vector<Tensor> results = overlapped(randn({64, long_k}, bfloat16));
      const Result got = download(results[1]);
      const Result want = download(alone(results[0]));
      EXPECT_TRUE(got == want) << named.first << ", call " << call;
    }
  }
}

}  // namespace

void add_races(Table& table) {
  table.add_value_scenario("matmul.kernels_wait_for_their_operands",
                           kernels_wait_for_their_operands);
}

}  // namespace tenslet::cases
