// `sample`, against the distribution that sorting the logits gives.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Sampling);

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

struct Filters {
  float temperature = 1;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
};

std::ostream& operator<<(std::ostream& out, const Filters& filters) {
  return out << "temperature " << filters.temperature << ", top-k " << filters.top_k << ", top-p "
             << filters.top_p << ", min-p " << filters.min_p;
}

/// Row r makes draw r of one seed.
SampleSettings settings_of(const Filters& filters, std::int64_t rows,
                           Device device = default_device()) {
  const auto each = [&](double value, DType dtype) {
    return full({}, value, dtype, device).expand({rows});
  };
  return {.temperature = each(filters.temperature, float32),
          .top_k = each(filters.top_k, int32),
          .top_p = each(filters.top_p, float32),
          .min_p = each(filters.min_p, float32),
          .seed = tensor<int>({12345, -7}, {}, device).expand({rows, 2}),
          .counter = arange(rows, int32, device)};
}

Ints draws(const Tensor& row, const Filters& filters, std::int64_t count) {
  return ints(sample(row.expand({count, -1}), settings_of(filters, count, row.device())));
}

using Tokens = std::set<int>;

Tokens tokens_drawn(const Tensor& row, const Filters& filters, std::int64_t count = 200) {
  const Ints drawn = draws(row, filters, count);
  return {drawn.begin(), drawn.end()};
}

Tensor normal_logits(std::int64_t count, float deviation, DType dtype, unsigned seed = 0) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal(0, deviation);
  Floats logits(count);
  for (float& logit : logits) logit = normal(generator);
  return tensor(logits).to(dtype);
}

/// The tokens that are kept, with their probabilities, the likeliest first.
std::vector<std::pair<int, double>> distribution(const Floats& logits, const Filters& filters) {
  std::map<float, Ints, std::greater<>> ties;
  for (int token = 0; token < std::ssize(logits); ++token) ties[logits[token]].push_back(token);
  std::vector<std::pair<int, double>> kept;
  double total = 0;
  for (const auto& [logit, tokens] : ties) {
    if (filters.top_k > 0 && std::ssize(kept) >= filters.top_k) break;
    const double weight = std::exp((double{logit} - ties.begin()->first) / filters.temperature);
    for (const int token : tokens) kept.emplace_back(token, weight);
    total += weight * static_cast<double>(tokens.size());
  }
  std::size_t count = 1;
  double mass = 1;
  for (; count < kept.size(); mass += kept[count++].second) {
    if (logits[kept[count].first] == logits[kept[count - 1].first]) continue;
    if (mass >= filters.top_p * total || kept[count].second < filters.min_p) break;
  }
  kept.resize(count);
  for (auto& entry : kept) entry.second /= mass;
  return kept;
}

/// Pearson's test, on runs of tokens that are each expected at least 20 times. The limit is passed
/// by chance about once in a million times.
void expect_frequencies(const std::vector<std::pair<int, double>>& kept, std::map<int, int> counts,
                        int total) {
  double statistic = 0;
  double bins = 0;
  double expected = 0;
  double observed = 0;
  double left = total;
  for (const auto& [token, probability] : kept) {
    expected += probability * total;
    left -= probability * total;
    if (const auto node = counts.extract(token)) observed += node.mapped();
    if ((expected < 20 || left < 20) && token != kept.back().first) continue;
    statistic += (observed - expected) * (observed - expected) / expected;
    ++bins;
    expected = observed = 0;
  }
  EXPECT_TRUE(counts.empty()) << "token " << counts.begin()->first << " should have been dropped";
  EXPECT_LT(statistic, bins + 5 * std::sqrt(2 * bins) + 15) << bins << " bins";
}

void expect_distribution(const Tensor& row, const Filters& filters, int count) {
  SCOPED_TRACE(testing::Message() << filters << ", " << to_string(row.dtype()) << row.size(0));
  std::map<int, int> counts;
  for (const int token : draws(row, filters, count)) ++counts[token];
  auto kept = distribution(floats(row), filters);
  expect_frequencies(kept, counts, count);
  // Runs of neighbours show a bias by position, as runs of like probability show one by logit.
  std::ranges::sort(kept);
  expect_frequencies(kept, counts, count);
}

const Filters every_filter[] = {{},
                                {.temperature = 0.5F},
                                {.temperature = 3, .top_k = 2},
                                {.top_k = 40},
                                {.top_p = 0.9F},
                                {.top_p = 0.2F},
                                {.min_p = 0.1F},
                                {.temperature = 0.7F, .top_k = 50, .top_p = 0.8F},
                                {.temperature = 2, .top_k = 300, .top_p = 0.95F, .min_p = 0.3F}};

TEST_P(Sampling, FollowsTheDistribution) {
  const int count = default_device().kind() == DeviceKind::webgpu ? 600 : 6000;
  const Tensor row = normal_logits(701, 1.5F, float32);
  for (const Filters& filters : every_filter) expect_distribution(row, filters, count);
  expect_distribution(row.to(bfloat16), {.top_k = 40, .top_p = 0.8F}, count);
}

TEST_P(Sampling, KeepsExactlyWhatEachFilterSays) {
  // The tokens lie in four segments, among others that cannot be drawn.
  const Ints order{900, 3, 511, 256, 1000};
  const Floats probabilities{0.3F, 0.25F, 0.2F, 0.15F, 0.1F};
  Floats logits(1001, -infinity);
  for (std::size_t at = 0; at < order.size(); ++at)
    logits[order[at]] = std::log(probabilities[at]) + 1.5F;
  const Tensor row = tensor(logits);
  const std::pair<Filters, int> cases[] = {{{}, 5},
                                           {{.top_k = 1}, 1},
                                           {{.top_k = 3}, 3},
                                           {{.top_k = 4}, 4},
                                           {{.top_k = 6}, 5},
                                           {{.top_k = 5000}, 5},
                                           {{.top_p = 0}, 1},
                                           {{.top_p = 0.2999F}, 1},
                                           {{.top_p = 0.3001F}, 2},
                                           {{.top_p = 0.8999F}, 4},
                                           {{.top_p = 0.9001F}, 5},
                                           {{.min_p = 0.4999F}, 4},
                                           {{.min_p = 0.5001F}, 3},
                                           {{.min_p = 1}, 1},
                                           {{.min_p = 2}, 1},
                                           // Top-p is a share of what top-k leaves: 0.55 of 0.75.
                                           {{.top_k = 3, .top_p = 0.7332F}, 2},
                                           {{.top_k = 3, .top_p = 0.7334F}, 3},
                                           // The filters come after the temperature.
                                           {{.temperature = 0.5F, .top_p = 0.3999F}, 1},
                                           {{.temperature = 0.5F, .min_p = 0.2501F}, 3},
                                           // Min-p does not change what top-p is a share of.
                                           {{.top_p = 0.7F, .min_p = 0.8F}, 2},
                                           {{.top_p = 0.3001F, .min_p = 0.8F}, 2},
                                           {{.temperature = 1e-30F}, 1},
                                           {{.temperature = infinity}, 5},
                                           {{.temperature = infinity, .top_k = 2}, 2}};
  for (const auto& [filters, count] : cases) {
    EXPECT_EQ(tokens_drawn(row, filters, 100), Tokens(order.begin(), order.begin() + count))
        << filters;
  }
}

TEST_P(Sampling, TopKTellsNeighbouringValuesApart) {
  for (const auto& [dtype, step] :
       {std::pair{float32, 0x1p-23F}, {float16, 0x1p-10F}, {bfloat16, 0x1p-7F}}) {
    const Tensor row = tensor<float>({1 + step, 1, 1 + 2 * step, 1 + 3 * step}).to(dtype);
    EXPECT_EQ(tokens_drawn(row, {.top_k = 3}, 40), (Tokens{0, 2, 3})) << to_string(dtype);
    EXPECT_EQ(tokens_drawn(-row, {.top_k = 2}, 40), (Tokens{0, 1})) << to_string(dtype);
  }
}

/// The likeliest tokens share a few segments, so the segments' maxima tell little of the k-th.
TEST_P(Sampling, TopKOfAscendingLogits) {
  const Tensor row = arange(5000, float32) * 0x1p-12F;
  EXPECT_EQ(tokens_drawn(row, {.top_k = 7}, 100),
            (Tokens{4993, 4994, 4995, 4996, 4997, 4998, 4999}));
}

TEST_P(Sampling, EqualLogitsStayTogether) {
  const Tensor row = tensor<float>({0.0F, -1, 0.5F, -0.0F, 0.0F, -1});
  EXPECT_EQ(tokens_drawn(row, {.top_k = 2}), (Tokens{0, 2, 3, 4}));
  EXPECT_EQ(tokens_drawn(row, {.top_p = 0.4F}), (Tokens{0, 2, 3, 4}));
  EXPECT_EQ(tokens_drawn(zeros({4}), {.top_k = 1, .top_p = 0, .min_p = 1}), (Tokens{0, 1, 2, 3}));
}

TEST_P(Sampling, TemperatureZeroTakesTheFirstLargest) {
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor logits = floor(normal_logits(30'009, 1, dtype)).reshape({7, -1});
    EXPECT_EQ(ints(sample(logits, settings_of({.temperature = 0, .top_k = 9, .top_p = 0.5F}, 7))),
              ints(argmax(logits, 1)));
  }
  EXPECT_EQ(draws(tensor<float>({-3e38F, 3e38F}), {}, 2), (Ints{1, 1}));
  EXPECT_EQ(draws(tensor<float>({-2}), {.top_k = 1}, 2), (Ints{0, 0}));
}

TEST_P(Sampling, GivesMinusOneWhereThereIsNoDistribution) {
  const Tensor logits = full({5, 600}, -std::numeric_limits<double>::infinity());
  const auto set = [&](int row, int token, float logit) {
    logits.select(0, row).select(0, token).copy_(full({}, logit));
  };
  for (int row = 1; row < 5; ++row) set(row, 7, 1);
  set(1, 599, not_a_number);
  set(2, 300, infinity);
  set(3, 8, -not_a_number);
  for (const Filters& filters : {Filters{}, {.temperature = 0}, {.top_k = 3}, {.top_p = 0.5F}}) {
    EXPECT_EQ(ints(sample(logits, settings_of(filters, 5))), (Ints{-1, -1, -1, -1, 7})) << filters;
  }
  for (const float bad : {-1.0F, not_a_number}) {
    for (const Filters& filters :
         {Filters{.temperature = bad}, {.top_k = -1}, {.top_p = bad}, {.min_p = bad}}) {
      EXPECT_EQ(draws(logits.select(0, 4), filters, 2), (Ints{-1, -1})) << filters;
    }
  }
}

/// Row `row` of the logits and of each setting, and nothing else.
int draw_alone(const Tensor& logits, SampleSettings settings, std::int64_t row) {
  for (Tensor* setting : {&settings.temperature, &settings.top_k, &settings.top_p, &settings.min_p,
                          &settings.seed, &settings.counter}) {
    *setting = setting->slice(0, row, row + 1);
  }
  return ints(sample(logits.slice(0, row, row + 1), settings)).front();
}

/// The rows take the filters in turn, and each has a seed of its own.
SampleSettings mixed_settings(std::int64_t rows, Device device) {
  const auto column = [&](auto member) {
    std::vector<std::remove_cvref_t<decltype(Filters{}.*member)>> values(rows);
    for (std::size_t row = 0; row < values.size(); ++row) {
      values[row] = every_filter[row % std::size(every_filter)].*member;
    }
    return tensor(values, {}, device);
  };
  return {.temperature = column(&Filters::temperature),
          .top_k = column(&Filters::top_k),
          .top_p = column(&Filters::top_p),
          .min_p = column(&Filters::min_p),
          .seed = arange(2 * rows, int32, device).reshape({2, rows}).T(),
          .counter = full({rows}, 3, int32, device)};
}

TEST_P(Sampling, ARowsTokenDependsOnThatRowAlone) {
  constexpr std::int64_t rows = 72;
  const Tensor logits = normal_logits(rows * 9000, 1, bfloat16).reshape({rows, -1});
  const SampleSettings settings = mixed_settings(rows, default_device());
  const Ints together = ints(sample(logits, settings));
  for (std::int64_t row = 0; row < rows; ++row) {
    EXPECT_EQ(draw_alone(logits, settings, row), together[row]) << row;
  }
  EXPECT_EQ(ints(sample(logits.T().contiguous().T(), settings)), together);
  const auto compiled = compile([&](const Tensor& x) { return sample(x, settings); });
  for (int call = 0; call < 3; ++call) EXPECT_EQ(ints(compiled(logits)), together);
}

TEST_P(Sampling, EachHalfOfTheSeedCounts) {
  const Tensor logits = zeros({1, 60'000}).expand({3, -1});
  SampleSettings settings = settings_of({}, 3);
  settings.seed = tensor<int>({0, 0, 1, 0, 0, 1}, Shape{3, 2});
  settings.counter = zeros({3}, int32);
  const Ints tokens = ints(sample(logits, settings));
  EXPECT_EQ(Tokens(tokens.begin(), tokens.end()).size(), 3U);
}

/// Devices round differently, but that decides only about one draw in 10,000.
TEST_P(Sampling, LargeVocabulariesGiveTheTokensOfTheCpu) {
  const Device cpu("cpu");
  constexpr std::int64_t rows = 18;
  for (const auto& [vocabulary, dtype] :
       {std::pair{50'257, float16}, {128'256, bfloat16}, {262'144, float32}, {262'400, bfloat16}}) {
    const Tensor row = normal_logits(vocabulary, 0.5F, dtype);
    const Ints tokens = ints(sample(row.expand({rows, -1}), mixed_settings(rows, row.device())));
    EXPECT_EQ(tokens, ints(sample(row.to(cpu).expand({rows, -1}), mixed_settings(rows, cpu))))
        << vocabulary;
  }
}

TEST(SamplingOnCpu, LargeVocabulariesFollowTheDistribution) {
  const Tensor row = normal_logits(270'001, 0.5F, bfloat16).to(Device("cpu"));
  expect_distribution(row, {.top_p = 0.6F}, 400);
  expect_distribution(row, {.top_k = 100, .top_p = 0.9F}, 400);
}

TEST_P(Sampling, RefusesWhatDoesNotFit) {
  const SampleSettings good = settings_of({}, 2);
  const Tensor logits = zeros({2, 5});
  EXPECT_REFUSED(sample(logits.to(int32), good), "sample: logits");
  EXPECT_REFUSED(sample(zeros({5}), good), "[rows, vocabulary], but are [5]");
  EXPECT_REFUSED(sample(zeros({2, 0}), good), "from 1 to 1048576 tokens");
  EXPECT_REFUSED(sample(zeros({}).expand({2, 1'048'577}), good), "from 1 to 1048576 tokens");
  EXPECT_REFUSED(sample(zeros({3, 5}), good),
                 "temperature must be float32 [3], but is float32 [2]");
  EXPECT_REFUSED(sample(logits, {}), "temperature must be float32 [2], but is undefined");
  SampleSettings bad = good;
  bad.seed = good.counter;
  EXPECT_REFUSED(sample(logits, bad), "seed must be int32 [2, 2]");
  EXPECT_EQ(sample(zeros({0, 5}), settings_of({}, 0)).shape(), Shape{0});
}

}  // namespace
}  // namespace tenslet
