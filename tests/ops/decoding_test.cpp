// RoPE, and attention with a KV cache, against float64 attention to the live keys.
#include <algorithm>
#include <functional>
#include <iterator>
#include <limits>
#include <numeric>
#include <optional>
#include <random>

#include <tenslet/packed_attention.hpp>

#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Decoding);

struct Sizes {
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t dim;
  /// For each sequence, the tokens in the cache and the new ones.
  Ints lengths;
  Ints tokens = Ints(lengths.size(), 1);
  /// Without it, there is no page table.
  std::optional<int> page_size{};
  /// With it, the sequences are packed, and this many tokens follow the last.
  std::optional<int> padding{};
  std::optional<int> window{};
  std::optional<float> scale{};
  DType dtype = float32;
  bool is_fp8 = false;
  /// Of the queries. The scale undoes it.
  float magnitude = 1;
};

Floats on_host(const Tensor& x) { return floats(x.to(Device("cpu")).to(float32)); }

/// A call's operands on the host, and what it should make of them. No slot and no entry of the page
/// table is valid unless a new token attends to it.
class Reference {
 public:
  explicit Reference(const Sizes& sizes) : sizes_(sizes), batch_(std::ssize(sizes.lengths)) {
    std::partial_sum(sizes.tokens.begin(), sizes.tokens.end(), std::back_inserter(starts_));
    const std::int64_t tokens = starts_.back() + sizes.padding.value_or(0);
    qkv_ = randn({tokens, sizes.heads + 2 * sizes.key_heads, sizes.dim}, sizes.dtype, host_);
    qkv_.slice(1, 0, sizes.heads) *= sizes.magnitude;
    assign_pages();

    const DType stored = sizes.is_fp8 ? float8_e4m3 : sizes.dtype;
    const Shape shape{pages_, page_size_, 2, sizes.key_heads, sizes.dim};
    cache_.assign(static_cast<std::size_t>(pages_ * page_size_ * slot_size()), std::nanf(""));
    for (int sequence = 0; sequence < batch_; ++sequence) {
      const int length = sizes.lengths[sequence];
      const int first = first_key(length);
      if (sizes.tokens[sequence] == 0) continue;
      fill(sequence, first, randn({length - first, slot_size()}, float32, host_).to(stored));
    }
    old_cache_ = tensor(cache_, shape, host_).to(stored);
    for (int sequence = 0; sequence < batch_; ++sequence) {
      const Tensor own = qkv_.slice(0, starts_[sequence], starts_[sequence + 1]);
      fill(sequence, sizes.lengths[sequence], own.slice(1, sizes.heads).to(stored));
    }

    const Floats queries = on_host(qkv_.slice(1, 0, sizes.heads));
    result_.resize(queries.size());
    bounds_.resize(queries.size());
    for (int sequence = 0; sequence < batch_; ++sequence) {
      for (int token = 0; token < sizes.tokens[sequence]; ++token) {
        for (int head = 0; head < sizes.heads; ++head) attend(queries, sequence, token, head);
      }
    }
  }

  /// Makes the call on the default device.
  void check() const {
    const Device device = default_device();
    const std::int64_t batch = sizes_.padding ? 1 : batch_;
    const Tensor qkv = qkv_.to(device).reshape({batch, -1, qkv_.size(1), sizes_.dim});
    const auto heads = [&](std::int64_t first, std::int64_t count) {
      return qkv.transpose(1, 2).slice(1, first, first + count);
    };
    const Tensor cache = old_cache_.clone().to(device);
    KvCacheOptions options{.scale = scale(), .window = sizes_.window};
    if (sizes_.page_size) options.page_table = tensor(table_, Shape{batch_, table_width_});
    if (sizes_.padding) options.starts = tensor(starts_);
    const Tensor result = attention_with_kv_cache(
        heads(0, sizes_.heads), heads(sizes_.heads, sizes_.key_heads),
        heads(sizes_.heads + sizes_.key_heads, sizes_.key_heads),
        cache.select(2, 0).transpose(1, 2), cache.select(2, 1).transpose(1, 2),
        tensor(sizes_.lengths), options);

    const Floats got = on_host(result.transpose(1, 2));
    ASSERT_EQ(got.size(), result_.size());
    const auto token_size = static_cast<std::size_t>(sizes_.heads * sizes_.dim);
    for (std::size_t at = 0; at < got.size(); ++at) {
      if (std::abs(got[at] - result_[at]) <= bounds_[at]) continue;
      FAIL() << "token " << at / token_size << " has " << got[at] << " at " << at % token_size
             << ", not " << result_[at];
    }
    const auto is_same = [](float a, float b) { return std::isnan(a) ? std::isnan(b) : a == b; };
    EXPECT_TRUE(std::ranges::equal(on_host(cache), cache_, is_same)) << "the cache differs";
  }

 private:
  std::int64_t slot_size() const { return 2 * sizes_.key_heads * sizes_.dim; }

  float scale() const {
    return sizes_.scale.value_or(1 / std::sqrt(static_cast<float>(sizes_.dim))) / sizes_.magnitude;
  }

  int first_key(int position) const {
    return std::max(position + 1 - sizes_.window.value_or(position + 1), 0);
  }

  /// The longest sequence just fits.
  void assign_pages() {
    Ints ends = sizes_.lengths;
    std::ranges::transform(ends, sizes_.tokens, ends.begin(), std::plus());
    page_size_ = sizes_.page_size.value_or(std::ranges::max(ends));
    table_width_ = (std::ranges::max(ends) + page_size_ - 1) / page_size_;
    table_.resize(static_cast<std::size_t>(batch_ * table_width_));
    std::iota(table_.begin(), table_.end(), 0);
    pages_ = std::ssize(table_);
    if (!sizes_.page_size) return;

    std::vector<std::int64_t> live;
    for (std::int64_t at = 0; at < std::ssize(table_); ++at) {
      const std::int64_t sequence = at / table_width_;
      const std::int64_t first = at % table_width_ * page_size_;
      table_[at] = at % 2 == 0 ? -1 : 1 << 30;
      if (sizes_.tokens[sequence] > 0 && first < ends[sequence] &&
          first + page_size_ > first_key(sizes_.lengths[sequence])) {
        live.push_back(at);
      }
    }
    std::ranges::shuffle(live, std::mt19937(1));
    pages_ = 1;
    for (const std::int64_t at : live) table_[at] = static_cast<int>(pages_++);
  }

  /// The keys of all heads, then their values.
  float* slot(int sequence, int position) {
    const int page = table_[sequence * table_width_ + position / page_size_];
    return &cache_[(page * page_size_ + position % page_size_) * slot_size()];
  }

  void fill(int sequence, int first, const Tensor& rows) {
    const Floats values = on_host(rows);
    for (int row = 0; row < rows.size(0); ++row) {
      std::copy_n(&values[row * slot_size()], slot_size(), slot(sequence, first + row));
    }
  }

  /// A kernel may round the weights to q's dtype, and then it rounds their sum.
  void attend(const Floats& queries, int sequence, int token, int head) {
    const std::int64_t dim = sizes_.dim;
    const std::int64_t at = ((starts_[sequence] + token) * sizes_.heads + head) * dim;
    const float* query = &queries[at];
    double* sums = &result_[at];
    double* bounds = &bounds_[at];
    const int position = sizes_.lengths[sequence] + token;
    double total = 0;
    for (int earlier = first_key(position); earlier <= position; ++earlier) {
      const float* key = slot(sequence, earlier) + head * sizes_.key_heads / sizes_.heads * dim;
      const float* value = key + slot_size() / 2;
      double score = 0;
      for (int column = 0; column < dim; ++column) score += double{query[column]} * key[column];
      const double weight = std::exp(score * scale());
      total += weight;
      for (int column = 0; column < dim; ++column) {
        const double term = weight * value[column];
        sums[column] += term;
        bounds[column] += term < 0 ? -term : term;
      }
    }
    const double error = sizes_.dtype == bfloat16 ? 0x1p-7 : sizes_.dtype == float16 ? 0x1p-10 : 0;
    for (int column = 0; column < dim; ++column) {
      sums[column] /= total;
      bounds[column] = bounds[column] / total * error + 1e-5;
    }
  }

  const Device host_{"cpu"};
  Sizes sizes_;
  std::int64_t batch_;
  Ints starts_{0};
  Ints table_;
  std::int64_t table_width_ = 0;
  std::int64_t page_size_ = 0;
  std::int64_t pages_ = 0;
  /// [tokens, heads + 2 * key_heads, dim]
  Tensor qkv_;
  /// [pages, page size, 2, key_heads, dim], before the call and after it.
  Tensor old_cache_;
  Floats cache_;
  std::vector<double> result_;
  std::vector<double> bounds_;
};

/// On each of the device's paths.
void expect_attention(const Sizes& sizes) {
  SCOPED_TRACE(testing::Message() << sizes.heads << " heads over " << sizes.key_heads << ", dim "
                                  << sizes.dim << ", " << to_string(sizes.dtype));
  const Reference reference(sizes);
  for (const KernelPath path : {KernelPath::sm90, KernelPath::mma, KernelPath::simt}) {
    SCOPED_TRACE(testing::Message() << "path " << static_cast<int>(path));
    const SettingsScope scope(path);
    reference.check();
    if (default_device().kind() != DeviceKind::cuda || sizes.dtype == float32) break;
  }
}

TEST_P(Decoding, PackedTextsAttendAsEachWouldAlone) {
  const Ints texts{3, 140, 1, 61, 130};
  Ints positions;
  Ints lengths;
  for (const int text : texts) {
    positions.resize(positions.size() + text);
    std::iota(positions.end() - text, positions.end(), 0);
    lengths.insert(lengths.end(), text, text);
  }
  const Tensor places = tensor(positions).unsqueeze(0);
  const Tensor sizes = tensor(lengths).unsqueeze(0);
  manual_seed(0);
  // The heads of q, k and v, and those of the result's gradient.
  const Tensor all = randn({1, 6, places.numel(), 16});
  const auto run = [&](const Tensor& heads, const auto& attend) {
    const Tensor x = heads.slice(1, 0, 4).clone().set_requires_grad();
    const Tensor result = attend(x.slice(1, 0, 2), x.slice(1, 2, 3), x.slice(1, 3));
    result.backward(heads.slice(1, 4));
    return concat({result.detach(), x.grad()}, 1);
  };
  for (const std::int64_t window : {50, 1000}) {
    const auto alone = [&](const Tensor& q, const Tensor& k, const Tensor& v) {
      const Tensor tokens = arange(q.size(2), int32);
      return attention(q, k, v, {tokens.unsqueeze(1) - tokens < window, Causal::top_left});
    };
    std::vector<Tensor> expected;
    std::int64_t start = 0;
    for (const int text : texts) {
      expected.push_back(run(all.slice(2, start, start + text), alone));
      start += text;
    }
    const auto packed = [&](const Tensor& q, const Tensor& k, const Tensor& v) {
      return packed_attention(q, k, v, places, sizes, {.window = window});
    };
    EXPECT_TRUE(is_close(run(all, packed), concat(expected, 2), 1e-4F));
  }
  EXPECT_REFUSED(packed_attention(all, all, all, places, sizes.T()), "must be int32 [1, 335]");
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
  expect_attention({6, 2, 64, {0, 39, 17}, {1, 1, 1}});
  expect_attention({4, 4, 24, {0, 11}, {5, 5}});
  expect_attention({1, 1, 4, {3}, {260}});
  expect_attention({2, 1, 5, {3, 20}, {1, 1}});
}

TEST_P(Decoding, OneTokenFindsItsKeysInShuffledPages) {
  Sizes sizes{.heads = 8, .key_heads = 2, .dim = 128, .lengths = {0, 15, 16, 63, 64, 200, 383}};
  sizes.page_size = 16;
  expect_attention(sizes);
  sizes.page_size = 64;
  sizes.dtype = bfloat16;
  expect_attention(sizes);
}

/// Long and short sequences, single tokens, sequences without a new token, and padding.
Sizes ragged(std::int64_t heads, std::int64_t key_heads, std::int64_t dim, int page_size,
             DType dtype) {
  return {.heads = heads,
          .key_heads = key_heads,
          .dim = dim,
          .lengths = {5, 0, 150, 70, 0, 9, 31, 0},
          .tokens = {0, 133, 1, 19, 1, 0, 2, 0},
          .page_size = page_size,
          .padding = 7,
          .dtype = dtype};
}

TEST_P(Decoding, PackedHeadsOf16) { expect_attention(ragged(3, 3, 16, 16, float16)); }
TEST_P(Decoding, PackedHeadsOf64) { expect_attention(ragged(6, 2, 64, 32, float32)); }
TEST_P(Decoding, PackedHeadsOf96) { expect_attention(ragged(2, 2, 96, 256, float16)); }
TEST_P(Decoding, PackedHeadsOf128) { expect_attention(ragged(4, 1, 128, 64, bfloat16)); }
TEST_P(Decoding, PackedHeadsOf256) { expect_attention(ragged(2, 1, 256, 64, float16)); }

TEST_P(Decoding, PackedSequencesNeedNoPageTable) {
  Sizes sizes = ragged(11, 1, 8, 0, float32);
  sizes.page_size.reset();
  sizes.scale = -0.25F;
  expect_attention(sizes);
  expect_attention(
      {.heads = 1, .key_heads = 1, .dim = 8, .lengths = {2}, .tokens = {0}, .padding = 3});
}

TEST_P(Decoding, AWindowHidesEarlierSlotsAndPages) {
  Sizes sizes = ragged(2, 1, 64, 16, float16);
  for (const int window : {1, 37}) {
    sizes.window = window;
    expect_attention(sizes);
  }
  expect_attention(
      {.heads = 2, .key_heads = 1, .dim = 8, .lengths = {9, 1}, .tokens = {3, 3}, .window = 4});
}

TEST_P(Decoding, AnFp8CacheIsAttendedToAsItIsStored) {
  Sizes sizes = ragged(4, 2, 64, 16, float32);
  sizes.is_fp8 = true;
  expect_attention(sizes);
  sizes.dtype = float16;
  sizes.window = 100;
  expect_attention(sizes);
}

TEST_P(Decoding, AnFp8CacheTakesQueriesPastTheRangeOfFloat16) {
  expect_attention({.heads = 4,
                    .key_heads = 1,
                    .dim = 128,
                    .lengths = {0, 300, 77},
                    .page_size = 64,
                    .dtype = bfloat16,
                    .is_fp8 = true,
                    .magnitude = 0x1p20F});
}

TEST_P(Decoding, SplitsLongSequencesAmongManyShortOnes) {
  if (default_device().kind() != DeviceKind::cuda) GTEST_SKIP() << "the edges are a CUDA kernel's";
  Ints lengths(300);
  std::iota(lengths.begin(), lengths.end(), 0);
  lengths[1] = 9000;
  lengths[299] = 2047;
  expect_attention({.heads = 7,
                    .key_heads = 1,
                    .dim = 32,
                    .lengths = lengths,
                    .page_size = 16,
                    .dtype = float16});
  expect_attention({.heads = 20,
                    .key_heads = 2,
                    .dim = 128,
                    .lengths = {2047, 2048},
                    .window = 1000,
                    .dtype = float16});
}

TEST_P(Decoding, ABlockTakesSeveralTilesOfQueries) {
  if (default_device().kind() != DeviceKind::cuda) GTEST_SKIP() << "the edges are a CUDA kernel's";
  Sizes sizes{.heads = 8,
              .key_heads = 2,
              .dim = 32,
              .lengths = Ints(60),
              .page_size = 64,
              .padding = 0,
              .window = 200,
              .dtype = float16};
  std::iota(sizes.tokens.begin(), sizes.tokens.end(), 0);
  for (int& tokens : sizes.tokens) tokens %= 18;
  sizes.lengths[7] = 500;
  sizes.tokens[7] = 385;
  sizes.lengths[20] = 128;
  sizes.tokens[20] = 256;
  expect_attention(sizes);
}

TEST_P(Decoding, ACompiledStepFollowsItsLengthsStartsAndPages) {
  const Tensor cache = zeros({2, 3, 1, 16, 8});
  const auto step = compile([&](const std::vector<Tensor>& given) {
    const Tensor& v = given[0];
    return attention_with_kv_cache(v * 0, v, v, cache.select(0, 0), cache.select(0, 1), given[1],
                                   {.page_table = given[2], .starts = given[3]});
  });
  // Each result is the mean of its sequence's values so far.
  const auto run = [&](const Floats& values, const Ints& lengths, const Ints& pages,
                       const Ints& starts) {
    const Tensor v = tensor(values, Shape{1, 1, 3, 1}).expand({1, 1, 3, 8}).contiguous();
    return step(std::vector{v, tensor(lengths), tensor(pages, Shape{2, 1}), tensor(starts)})
        .select(3, 0)
        .reshape({3});
  };
  EXPECT_TRUE(is_close(run({1, 3, 10}, {0, 0}, {2, 0}, {0, 2, 3}), tensor(Floats{1, 2, 10})));
  EXPECT_TRUE(is_close(run({20, 8, 7}, {1, 2}, {0, 2}, {0, 1, 2}), tensor(Floats{15, 4, 0})));
}

TEST_P(Decoding, ACompiledStepMakesNoPageTableOfItsOwn) {
  const Tensor cache = zeros({2, 3, 1, 16, 8});
  const auto step = compile([&](const Tensor& x, const Tensor& lengths) {
    return attention_with_kv_cache(x, x, x, cache.select(0, 0), cache.select(0, 1), lengths);
  });
  const std::string plan = step.dump(ones({3, 1, 1, 8}), zeros({3}, int32));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "attention_with_kv_cache", plan);
  EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "arange", plan);
}

TEST_P(Decoding, ASequenceThatDoesNotFitIsAnErrorAndKeepsItsCache) {
  for (const int tokens : {1, 3}) {
    const Tensor x = ones({2, 1, tokens, 64}, float16);
    for (const int length : {5 - tokens, -1, std::numeric_limits<int>::max()}) {
      const Tensor caches = zeros({2, 2, 1, 4, 64}, float16);
      EXPECT_REFUSED(floats(attention_with_kv_cache(x, x, x, caches.select(0, 0),
                                                    caches.select(0, 1), tensor(Ints{length, 0}))),
                     "attention_with_kv_cache: index");
      EXPECT_EQ(max(caches.select(1, 0)).item(), 0);
    }
  }
}

TEST_P(Decoding, APageThatDoesNotExistIsAnErrorAndHarmsNoOther) {
  for (const int tokens : {1, 3}) {
    const Tensor x = ones({1, 1, tokens, 64}, float16);
    for (const Ints& pages : {Ints{1, 3}, Ints{1, -1}, Ints{1 << 30, 1}}) {
      const Tensor caches = zeros({2, 3, 1, 16, 64}, float16);
      EXPECT_REFUSED(floats(attention_with_kv_cache(x, x, x, caches.select(0, 0),
                                                    caches.select(0, 1), tensor(Ints{20}),
                                                    {.page_table = tensor(pages, Shape{1, 2})})),
                     "attention_with_kv_cache: index");
      EXPECT_EQ(max(caches.select(1, 0) + caches.select(1, 2)).item(), 0);
    }
  }
}

TEST_P(Decoding, StartsOutOfOrderAreAnError) {
  const Tensor x = ones({1, 1, 4, 64}, float16);
  const Tensor caches = zeros({2, 2, 1, 16, 64}, float16);
  for (const Ints& starts : {Ints{0, 3, 2}, Ints{0, 2, 5}, Ints{-1, 2, 4}, Ints{1, 2, 4}}) {
    EXPECT_REFUSED(floats(attention_with_kv_cache(x, x, x, caches.select(0, 0), caches.select(0, 1),
                                                  zeros({2}, int32), {.starts = tensor(starts)})),
                   "attention_with_kv_cache: index");
  }
}

TEST_P(Decoding, RefusesWhatDoesNotBelongTogether) {
  const Tensor x = ones({1, 2, 1, 8});
  const Tensor cache = zeros({1, 2, 16, 8});
  const Tensor lengths = zeros({1}, int32);
  const auto with = [&](const Tensor& keys, const KvCacheOptions& options) {
    return attention_with_kv_cache(x, x, x, keys, keys.clone(), lengths, options);
  };
  EXPECT_REFUSED(with(cache.slice(1, 1), {}), "key cache");
  EXPECT_REFUSED(with(cache.to(float16), {}), "float16");
  EXPECT_REFUSED(with(zeros({2, 2, 16, 8}), {}), "a batch of 1");
  EXPECT_REFUSED(with(cache, {.window = 0}), "the window");
  EXPECT_REFUSED(with(cache, {.page_table = zeros({2, 1}, int32)}), "int32 [1, pages");
  EXPECT_REFUSED(with(cache.slice(2, 4), {.page_table = zeros({1, 1}, int32)}), "power of two");
  EXPECT_REFUSED(with(cache, {.starts = zeros({2})}), "starts must be int32");
  EXPECT_REFUSED(with(cache, {.starts = zeros({3}, int32)}), "a batch of 2");
  EXPECT_REFUSED(attention_with_kv_cache(x, x, x, cache, cache.to(float8_e4m3), lengths), "alike");
  EXPECT_REFUSED(attention_with_kv_cache(x, x, x, cache, cache.clone(), zeros({1})), "int32 [1]");
  EXPECT_REFUSED(attention_with_kv_cache(x, x, x, cache, cache, lengths), "overlap");
  const Tensor q = x.clone().set_requires_grad();
  EXPECT_ERROR(UnsupportedError,
               sum(attention_with_kv_cache(q, x, x, cache, cache.clone(), lengths)).backward(),
               "KV cache");
}

}  // namespace
}  // namespace tenslet
