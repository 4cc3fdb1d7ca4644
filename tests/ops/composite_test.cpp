// Each fused kernel against the same thing made from the basic operations.
#include "ops/composites.hpp"
#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Composites);

struct Format {
  DType dtype;
  /// For a half, one step between its values: the two sides may round apart.
  float tolerance;
};

constexpr Format formats[] = {{float32, 1e-5F}, {float16, 0x1p-10F}, {bfloat16, 0x1p-7F}};

TEST_P(Composites, SoftmaxAlongEachAxis) {
  for (const auto& [dtype, tolerance] : formats) {
    const Tensor x = 4 * randn({3, 37, 130}, dtype);
    for (int axis = 0; axis < x.rank(); ++axis) {
      EXPECT_TRUE(is_close(softmax(x, axis), composite::softmax(x, axis), tolerance));
      EXPECT_TRUE(is_close(log_softmax(x, axis), composite::log_softmax(x, axis), tolerance));
    }
  }
}

TEST_P(Composites, Norms) {
  for (const auto& [dtype, tolerance] : formats) {
    const Tensor x = randn({5, 3, 203}, dtype).transpose(0, 1) + 2;
    const Tensor weight = randn({203});
    const Tensor bias = randn({203}, dtype);
    EXPECT_TRUE(is_close(layer_norm(x), composite::layer_norm(x, {}, {}, 1e-5F), tolerance));
    EXPECT_TRUE(is_close(layer_norm(x, weight, bias, 0.5F),
                         composite::layer_norm(x, weight, bias, 0.5F), tolerance));
    EXPECT_TRUE(is_close(rms_norm(x, weight), composite::rms_norm(x, weight, 1e-6F), tolerance));
  }
}

TEST_P(Composites, Attention) {
  // The third query has nothing to attend to.
  const Tensor keep = logical_and(rand({2, 1, 70, 45}) < 0.7, arange(70).unsqueeze(1) != 2);
  const AttentionOptions variants[] = {{},
                                       {.causal = Causal::top_left},
                                       {.causal = Causal::bottom_right, .scale = -0.25F},
                                       {.mask = keep},
                                       {.mask = randn({4, 1, 45}), .causal = Causal::top_left}};
  for (const auto& [dtype, tolerance] : formats) {
    const Tensor q = randn({2, 70, 4, 32}, dtype).transpose(1, 2);
    const Tensor k = randn({2, 2, 45, 32}, dtype);
    const Tensor v = randn({2, 2, 45, 24}, dtype);
    for (const AttentionOptions& options : variants) {
      // A kernel may also round the weights to the dtype.
      EXPECT_TRUE(is_close(attention(q, k, v, options), composite::attention(q, k, v, options),
                           2 * tolerance))
          << to_string(dtype) << ", variant " << &options - variants;
    }
  }
}

TEST_P(Composites, CausalAttentionAroundADiagonalThatHidesNothing) {
  for (const int queries : {1, 2}) {
    for (const int keys : {1, 2, 5}) {
      const Tensor q = randn({1, 1, queries, 8});
      const Tensor k = randn({1, 1, keys, 8});
      for (const Causal causal : {Causal::top_left, Causal::bottom_right}) {
        const AttentionOptions options{.causal = causal};
        EXPECT_TRUE(is_close(attention(q, k, k, options), composite::attention(q, k, k, options)));
      }
    }
  }
}

}  // namespace
}  // namespace tenslet
