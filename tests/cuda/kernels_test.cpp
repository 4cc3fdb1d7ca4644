// Each family of kernels compiles for the card, launches within its limits, and keeps its working
// values in registers.
#include <algorithm>
#include <ostream>

#include "cuda/card.hpp"

namespace tenslet {
namespace {

class Kernels : public CardTest {
 protected:
  /// Checks the kernels that made `result`, of which one must have a name that starts with
  /// `family`.
  static void expect_family(const std::string& family, const Tensor& result) {
    SCOPED_TRACE(to_string(result.shape()) + " " + std::string(to_string(result.dtype())));
    std::string names;
    for (const fake_cuda::KernelRun& run : finish().kernels) {
      EXPECT_EQ(run.stack_bytes, 0) << run.name << " spills, or indexes an array at run time";
      names += " " + run.name;
    }
    EXPECT_NE(names.find(" " + family), std::string::npos) << family << " is not among" << names;
  }

  static Tensor half(const Shape& shape) { return empty(shape, bfloat16); }
};

TEST_F(Kernels, Maps) {
  expect_family("map", gelu(half({1 << 20})));
  expect_family("map", empty({1000, 777}) + empty({777}));
  expect_family("map", where(empty({64, 1}, bool_), empty({64, 513}, float16), 0.0));
  expect_family("map", half({2048, 1024}).T() * half({1024, 2048}));
  expect_family("map", rand({1 << 20}));
}

TEST_F(Kernels, CopiesAndGathers) {
  expect_family("copy", empty({1000, 100}, int64).to(bfloat16));
  expect_family("map", empty({1000, 100}, int64).to(float32));
  expect_family("gather", embedding(empty({64, 128}, int32), half({30522, 384})));
  expect_family("gather", gather(empty({100, 50}), 1, empty({100, 7}, int64)));
}

TEST_F(Kernels, Reductions) {
  const Tensor x = empty({16384, 8192});
  expect_family("reduce_rows", sum(x));
  expect_family("reduce_columns", sum(x, 0));
  expect_family("reduce_rows", argmax(half({512, 50257}), 1));
  expect_family("reduce_columns", max(half({64, 128, 384}), 1));
}

TEST_F(Kernels, Softmaxes) {
  expect_family("softmax", softmax(half({16384, 4096})));
  expect_family("softmax", log_softmax(empty({1000, 100})));
  expect_family("softmax_long", softmax(half({8192, 50257})));
}

TEST_F(Kernels, Norms) {
  expect_family("norm", layer_norm(half({65536, 768}), half({768}), half({768})));
  expect_family("norm", layer_norm(empty({128, 384}), empty({384}), empty({384})));
  expect_family("norm", rms_norm(half({512, 8192}), half({8192})));
}

TEST_F(Kernels, ExactMatmuls) {
  expect_family("gemm_simt", matmul(empty({4096, 4096}), empty({4096, 4096})));
  expect_family("gemm_simt", linear(empty({129, 383}), empty({385, 383})));
  expect_family("gemm_simt", linear(empty({78, 528}), empty({2112, 528})));
  expect_family("gemm_skinny", linear(empty({1, 4096}), empty({4096, 4096})));
}

TEST_F(Kernels, DirectConvolutions) {
  if (describe("cuda").architecture == "sm_75") GTEST_SKIP() << "the card lacks cp.async";
  const Conv2dOptions padded{.padding = 1};
  expect_family("conv_winograd",
                conv2d(empty({64, 128, 28, 28}), empty({128, 128, 3, 3}), {}, padded));
  expect_family("conv_simt", conv2d(empty({1, 512, 7, 7}), empty({512, 512, 3, 3}), {}, padded));
  for (const std::int64_t channels : {4, 32}) {
    expect_family("conv_grouped",
                  conv2d(half({64, 32 * channels, 28, 28}), half({32 * channels, channels, 3, 3}),
                         {}, {.padding = 1, .groups = 32}));
  }
}

TEST_F(Kernels, ExactAttention) {
  const Tensor x = empty({2, 12, 128, 32});
  expect_family("attention_simt", attention(x, x, x, {.mask = empty({2, 1, 1, 128}, bool_)}));
  const Tensor wide = empty({1, 4, 300, 256});
  expect_family("attention_simt", attention(wide, wide, wide, {.causal = Causal::top_left}));
}

struct Path {
  KernelPath path;
  std::string name;
  /// The cards that have it.
  std::vector<std::string> architectures;
};

void PrintTo(const Path& path, std::ostream* out) { *out << path.name; }

class PathKernels : public Kernels, public testing::WithParamInterface<Path> {
 protected:
  void SetUp() override {
    Kernels::SetUp();
    if (std::ranges::count(GetParam().architectures, describe("cuda").architecture) == 0) {
      GTEST_SKIP() << "the card lacks this path";
    }
  }

  const SettingsScope scope{GetParam().path};
};

TEST_P(PathKernels, Matmuls) {
  const std::string family = "gemm_" + GetParam().name;
  const auto network = compile([](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    return gelu(linear(x, weight, bias));
  });
  expect_family(family, linear(half({8192, 8192}), half({8192, 8192})));
  expect_family(family, network(half({8192, 768}), half({3072, 768}), half({3072})));
  expect_family(family, linear(half({128, 768}), half({768, 768})));
  expect_family(family, linear(half({1000, 768}), half({50257, 768})));
  expect_family(
      family, matmul(empty({64, 64, 512}, float16).transpose(1, 2), empty({64, 64, 512}, float16)));
  expect_family(family, linear(empty({4096, 4096}), empty({4096, 4096}), {}, Precision::tf32));
}

TEST_P(PathKernels, Attention) {
  const std::string family = "attention_" + GetParam().name;
  const auto attend = [](const Tensor& x, const AttentionOptions& options) {
    return attention(x, x, x, options);
  };
  expect_family(family, attend(half({4, 16, 4096, 128}), {}));
  expect_family(family, attend(half({8, 12, 1024, 64}), {.causal = Causal::top_left}));
  expect_family(family, attend(half({64, 12, 128, 32}), {.mask = empty({64, 1, 1, 128}, bool_)}));
  expect_family(family, attend(empty({1, 4, 500, 256}, float16), {.mask = empty({500, 500})}));
}

TEST_P(PathKernels, AttentionToAPagedCache) {
  const auto attend = [](std::int64_t batch, std::int64_t tokens) {
    const Tensor k = half({batch, 8, tokens, 128});
    const Shape cache{1024, 8, 64, 128};
    return attention_with_kv_cache(half({batch, 32, tokens, 128}), k, k, half(cache), half(cache),
                                   empty({batch}, int32),
                                   {.page_table = empty({batch, 64}, int32)});
  };
  expect_family("attention_paged_" + GetParam().name, attend(1, 2048));
  expect_family("attention_decode", attend(64, 1));
}

INSTANTIATE_TEST_SUITE_P(
    , PathKernels,
    testing::Values(Path{KernelPath::sm90, "sm90", {"sm_90a"}},
                    Path{KernelPath::mma, "mma", {"sm_80", "sm_90a", "sm_120"}},
                    Path{KernelPath::simt, "simt", {"sm_75", "sm_80", "sm_90a", "sm_120"}}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace tenslet
