// RoPE, and attention with a KV cache, against plain attention to the live keys.
#include <algorithm>
#include <limits>

#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Decoding);

struct Sizes {
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t dim;
  std::int64_t tokens;
  std::int64_t capacity;
  Ints lengths;
  std::optional<std::int64_t> window{};
};

Tensor on_host(const Tensor& x) { return x.to(Device("cpu")).to(float32).clone(); }

/// Slots that are not in use hold NaN.
void expect_attention(const Sizes& sizes, DType dtype) {
  const auto& [heads, key_heads, dim, tokens, capacity, lengths, window] = sizes;
  SCOPED_TRACE(testing::Message() << heads << " over " << key_heads << ", dim " << dim);
  const std::int64_t batch = std::ssize(lengths);
  const Tensor packed = randn({batch, tokens, heads + 2 * key_heads, dim}, dtype).transpose(1, 2);
  const Tensor q = packed.slice(1, 0, heads);
  const Tensor fresh = packed.slice(1, heads).reshape({batch, 2, key_heads, tokens, dim});
  const Tensor caches = randn({batch, capacity, 2, key_heads, dim}, dtype).permute({0, 2, 3, 1, 4});
  for (std::int64_t at = 0; at < batch; ++at) {
    caches.select(0, at).slice(2, lengths[at]).copy_(full({}, std::nan("")));
  }
  const Tensor expected_caches = on_host(caches);

  const Tensor got = on_host(attention_with_kv_cache(q, fresh.select(1, 0), fresh.select(1, 1),
                                                     caches.select(1, 0), caches.select(1, 1),
                                                     tensor(lengths), {.window = window}));
  const Tensor queries = on_host(q);
  const Tensor new_rows = on_host(fresh);
  for (std::int64_t at = 0; at < batch; ++at) {
    const Tensor cache = expected_caches.slice(0, at, at + 1);
    cache.slice(3, lengths[at], lengths[at] + tokens).copy_(new_rows.select(0, at));
    for (std::int64_t token = 0; token < tokens; ++token) {
      const std::int64_t end = lengths[at] + token + 1;
      const Tensor live =
          cache.slice(3, std::max<std::int64_t>(end - window.value_or(end), 0), end);
      const auto own = [&](const Tensor& x) {
        return x.slice(0, at, at + 1).slice(2, token, token + 1);
      };
      const float tolerance = dtype == bfloat16 ? 0x1p-7F : dtype == float16 ? 0x1p-10F : 1e-5F;
      ASSERT_TRUE(is_close(own(got), attention(own(queries), live.select(1, 0), live.select(1, 1)),
                           tolerance));
    }
  }
  const auto marked = [](const Tensor& x) { return floats(where(isnan(x), 99, x)); };
  EXPECT_EQ(marked(on_host(caches)), marked(expected_caches));
}

TEST_P(Decoding, RopeTurnsPairsOfColumnsAndLeavesTheRest) {
  const Tensor x = tensor(Floats{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, Shape{2, 5}).set_requires_grad();
  const Tensor turned = rope(x, tensor(Floats{0, 0.6F}), tensor(Floats{1, 0.8F}));
  EXPECT_TRUE(is_close(turned, tensor(Floats{-3, -2, 1, 4, 5, -8, -3, 6, 11, 10}, Shape{2, 5})));
  sum(turned).backward();
  EXPECT_TRUE(is_close(x.grad().select(0, 0), tensor(Floats{1, 1.4F, -1, -0.2F, 1})));
  EXPECT_EQ(rope(zeros({4}, bfloat16), ones({2}), ones({2})).dtype(), bfloat16);
  EXPECT_REFUSED(rope(x, ones({3}), ones({3})), "2 * pairs <= dim");
  EXPECT_REFUSED(rope(x, ones({3, 2}), ones({3, 2})), "do not broadcast");
}

TEST_P(Decoding, AttendsToTheLiveKeysAndStoresTheNewOnes) {
  expect_attention({6, 2, 64, 1, 40, {0, 39, 17}}, bfloat16);
  expect_attention({4, 4, 24, 5, 16, {0, 11}}, float32);
  expect_attention({1, 1, 4, 260, 270, {3}}, float32);
  expect_attention({2, 1, 8, 3, 16, {9, 1}, 4}, float32);
}

TEST_P(Decoding, AttendsOnBothSidesOfEveryEdge) {
  if (default_device().kind() != DeviceKind::cuda) GTEST_SKIP() << "the edges are a CUDA kernel's";
  expect_attention({32, 8, 128, 1, 5000, {4999}}, bfloat16);
  expect_attention({8, 1, 128, 1, 300, {0, 7, 8, 255, 256}}, float16);
  expect_attention({3, 3, 64, 1, 2100, {2047, 2048}, 1000}, float16);
  expect_attention({28, 4, 128, 1, 200, Ints(70, 130), 129}, bfloat16);
}

TEST_P(Decoding, ASequenceThatDoesNotFitIsAnErrorAndKeepsItsCache) {
  const Tensor x = ones({1, 1, 1, 64}, float16);
  const Tensor caches = zeros({2, 1, 1, 4, 64}, float16);
  for (const int length : {4, -1}) {
    const auto run = [&] {
      return floats(attention_with_kv_cache(x, x, x, caches.select(0, 0), caches.select(0, 1),
                                            tensor(Ints{length})));
    };
    EXPECT_REFUSED(run(), "attention_with_kv_cache: index " + std::to_string(length));
    EXPECT_EQ(max(caches).item(), 0);
  }
}

TEST_P(Decoding, RefusesWhatDoesNotBelongTogether) {
  const Tensor x = ones({1, 2, 1, 8});
  const Tensor cache = zeros({1, 2, 4, 8});
  const Tensor lengths = zeros({1}, int32);
  EXPECT_REFUSED(attention_with_kv_cache(x, x, x, cache.slice(1, 1), cache, lengths), "key cache");
  EXPECT_REFUSED(attention_with_kv_cache(x, x, x, cache, cache.to(float16), lengths), "float16");
  EXPECT_REFUSED(attention_with_kv_cache(x, x, x, cache, cache.clone(), zeros({1})), "int32 [1]");
  EXPECT_REFUSED(attention_with_kv_cache(x, x, x, cache, cache.clone(), lengths, {.window = 0}),
                 "the window");
  EXPECT_REFUSED(attention_with_kv_cache(x, x, x, cache, cache, lengths), "overlap");
  const Tensor q = x.clone().set_requires_grad();
  EXPECT_ERROR(UnsupportedError,
               sum(attention_with_kv_cache(q, x, x, cache, cache.clone(), lengths)).backward(),
               "KV cache");
}

}  // namespace
}  // namespace tenslet
