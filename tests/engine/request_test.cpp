// What a request may ask for, and what makes one fail.
#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <tenslet/download.hpp>
#include <tenslet/models/interrupt.hpp>

#include "engine/tiny_lm.hpp"

namespace tenslet::testing {
namespace {

using models::Engine;
using models::FinishReason;
using models::Generation;
using models::Request;
using models::SamplingOptions;

TEST_ON_EACH_DEVICE(Requests);

/// The formulas, for the logits after a prompt and the tokens `generated` since.
Floats adjusted(Floats logits, const SamplingOptions& options, const Ints& prompt,
                std::span<const int> generated) {
  for (int id = 0; id < std::ssize(logits); ++id) {
    const auto count = static_cast<double>(std::ranges::count(generated, id));
    double logit = logits[id];
    if (count > 0 || std::ranges::count(prompt, id) > 0) {
      const double factor = options.repetition_penalty.value_or(1);
      logit = logit < 0 ? logit * factor : logit / factor;
    }
    logit -= count * options.frequency_penalty + (count > 0 ? options.presence_penalty : 0);
    if (options.logit_bias.contains(id)) logit += options.logit_bias.at(id);
    logits[id] = static_cast<float>(logit);
  }
  return logits;
}

TEST_P(Requests, PenaltiesAndBiasesAreTheirFormulas) {
  const TinyLm model;
  const Ints prompt = text_of(20);
  const Ints plain = generate(model, prompt, 30, {.seed = 7});
  for (SamplingOptions options : std::vector<SamplingOptions>{
           {},
           {.repetition_penalty = 1.7},
           {.presence_penalty = 3},
           {.frequency_penalty = 0.9},
           {.logit_bias = {{plain[0], -INFINITY}, {0, 4}}},
       }) {
    options.seed = 7;
    const Ints tokens = generate(model, prompt, 30, options);
    const Tensor logits = all_logits(model, joined(prompt, tokens)).slice(0, 19);
    models::Sampler sample({.seed = 7});
    for (int at = 0; at < 30; ++at) {
      const Floats row = floats(logits.select(0, at));
      EXPECT_EQ(tokens[at], sample(adjusted(row, options, prompt, std::span(tokens).first(at))));
    }
  }
}

TEST_P(Requests, TheModelsBansHoldAtEveryToken) {
  TinyLm model;
  const Ints prompt = text_of(3);
  const auto with = [&](const models::GenerationSettings& settings) {
    model.given.generation = settings;
    return generate(model, prompt, 30, {.temperature = 0, .logit_bias = {{5, 100}, {6, 50}}});
  };
  EXPECT_EQ(with({}), Ints(30, 5));
  EXPECT_EQ(with({.suppress_tokens = {5, -1, 99}}), Ints(30, 6));
  EXPECT_EQ(with({.begin_suppress_tokens = {5}}), joined({6}, Ints(29, 5)));
  const auto start = [](const Ints& tokens) { return Ints(tokens.begin(), tokens.begin() + 6); };
  EXPECT_EQ(start(with({.bad_words_ids = {{5, 5, 5}}})), (Ints{5, 5, 6, 5, 5, 6}));
  EXPECT_EQ(start(with({.no_repeat_ngram_size = 3})), (Ints{5, 5, 5, 6, 5, 5}));
  model.given.end_tokens = {5};
  EXPECT_EQ(with({.min_new_tokens = 6}), joined(Ints(6, 6), {5}));
  EXPECT_EQ(with({.min_length = 7}), joined(Ints(4, 6), {5}));
}

TEST_P(Requests, LogProbabilitiesAreTheModelsOwn) {
  const TinyLm model;
  Engine engine(model);
  const Ints prompt = text_of(9);
  const SamplingOptions sampling{.temperature = 3, .presence_penalty = 1};
  Generation three =
      engine.submit({.prompt = prompt, .max_tokens = 6, .sampling = sampling, .logprobs = 3});
  Generation none = engine.submit({.prompt = prompt, .max_tokens = 6, .sampling = sampling});
  const Ints tokens = alone(model, {.prompt = prompt, .max_tokens = 6, .sampling = sampling});
  const Tensor expected = log_softmax(all_logits(model, joined(prompt, tokens))).slice(0, 8);
  for (int at = 0; at < 6; ++at) {
    const models::Token token = three.next().value_or(models::Token{});
    const Floats row = floats(expected.select(0, at));
    Floats sorted = row;
    std::ranges::sort(sorted, std::greater());
    EXPECT_EQ(token.id, tokens[at]);
    EXPECT_NEAR(token.logprob.value_or(1), row[token.id], 1e-3);
    ASSERT_EQ(token.top.size(), 3);
    for (int rank = 0; rank < 3; ++rank) {
      EXPECT_NEAR(token.top[rank].logprob, sorted[rank], 1e-3);
      EXPECT_EQ(row[token.top[rank].id], sorted[rank]);
    }
    const models::Token plain = none.next().value_or(models::Token{});
    EXPECT_EQ(plain.id, token.id);
    EXPECT_FALSE(plain.logprob);
  }
}

TEST_P(Requests, EndsAtAnEndTokenAStopTokenOrALimit) {
  TinyLm model;
  const auto run = [&](const Request& request, FinishReason reason) {
    const Generation generation = Engine(model, {.cache_tokens = 20}).submit(request);
    Ints tokens = read_all(generation);
    EXPECT_EQ(generation.finish_reason(), reason);
    return tokens;
  };
  Request request{.prompt = text_of(4), .sampling = {.temperature = 0, .presence_penalty = 100}};
  const Ints all = run(request, FinishReason::length);
  ASSERT_EQ(all.size(), 16);
  const auto first = [&](int count) { return Ints(all.begin(), all.begin() + count); };

  model.given.end_tokens = {all[4]};
  EXPECT_EQ(run(request, FinishReason::stop), first(5));
  request.ignore_end_tokens = true;
  request.stop_tokens = {all[7]};
  EXPECT_EQ(run(request, FinishReason::stop), first(8));
  model.given.generation.max_new_tokens = 6;
  EXPECT_EQ(run(request, FinishReason::length), first(6));
  request.max_tokens = 0;
  EXPECT_EQ(run(request, FinishReason::length), Ints{});
}

TEST_P(Requests, LogitsThatAreNotFiniteFailThatRequestAlone) {
  const TinyLm model;
  {
    const NoGradScope no_grad;
    model.words->weight().select(0, 0).copy_(full({}, NAN));
  }
  Engine engine(model);
  const Request sound{
      .prompt = text_of(5), .max_tokens = 12, .sampling = {.logit_bias = {{0, -INFINITY}}}};
  // It draws 1, 2 and then 0, whose embedding spoils the next step.
  const SamplingOptions doomed{
      .temperature = 0, .presence_penalty = 1e3, .logit_bias = {{1, 300}, {2, 200}, {0, 100}}};
  Generation failing =
      engine.submit({.prompt = text_of(5, 1), .max_tokens = 12, .sampling = doomed});
  EXPECT_EQ(read_all(engine.submit(sound)), alone(model, sound));
  for (const int id : {1, 2, 0}) EXPECT_EQ(failing.next().value_or(models::Token{-1}).id, id);
  EXPECT_TRUE(contains(message_of<Error>([&] { failing.next(); }), "not finite"));
  EXPECT_FALSE(failing.finish_reason());
  // It gets the page that holds NaN.
  EXPECT_EQ(read_all(engine.submit(sound)), alone(model, sound));
  EXPECT_THROW(generate(model, text_of(5), 12, doomed), Error);
}

TEST_P(Requests, AStepThatFailsLeavesTheEngineUsable) {
  TinyLm model;
  const Request request{text_of(5), 4};
  const Ints expected = alone(model, request);
  Engine engine(model);
  const nn::Embedding words = *model.words;
  model.replace_module("words", nn::Embedding({TinyLm::vocabulary, 3}));
  Generation first = engine.submit(request);
  Generation second = engine.submit(request);
  EXPECT_THROW(first.next(), ArgumentError);
  EXPECT_THROW(second.poll(), ArgumentError);
  EXPECT_EQ(engine.stats().used_pages, 0);

  model.replace_module("words", words);
  Generation third = engine.submit(request);
  {
    const models::InterruptScope scope([] { throw std::runtime_error("stop"); });
    EXPECT_THROW(third.next(), std::runtime_error);
  }
  EXPECT_EQ(read_all(third), expected);
}

TEST_P(Requests, TheCacheTakesWhatItNeedsAndWhatThereIs) {
  TinyLm model;
  const Request request{text_of(100), 4};
  const Ints expected = alone(model, request);
  // A page then takes 4 MiB, and the whole context 64 GiB.
  model.given.layers = 512;
  model.given.positions = 1 << 20;
  Engine engine(model, {.reuse_prefixes = false});
  release_cached_memory();
  set_memory_limit(reserved_bytes() + (64 << 20));
  std::vector<Generation> generations(12, engine.submit({text_of(2000), 1}));
  EXPECT_THROW(generations[0].next(), OutOfMemoryError);
  for (Generation& generation : generations) generation = engine.submit(request);
  for (const Generation& generation : generations) EXPECT_EQ(read_all(generation), expected);
  EXPECT_LT(engine.stats().allocated_pages, 2 * 12);
  set_memory_limit(std::nullopt);
}

/// Its head needs 32 MiB of temporaries.
struct HungryLm : TinyLm {
  Tensor logits(const Tensor& hidden) const override {
    return TinyLm::logits(hidden) + sum(matmul(column, column.T()));
  }
  std::shared_ptr<CausalLM> share() const override { return std::make_shared<HungryLm>(*this); }

  Tensor column = zeros({2896, 1});
};

TEST(Shortage, TheCacheMakesWayForAStepsTemporaries) {
  use_device_or_skip("cpu");
  HungryLm model;
  const Request request{text_of(100), 2};
  const Ints expected = read_all(Engine(model).submit(request));
  // A page then takes 4 MiB, so the cache would take nearly all.
  model.given.layers = 512;
  Engine engine(model, {.reuse_prefixes = false});
  release_cached_memory();
  set_memory_limit(reserved_bytes() + (96 << 20));
  std::vector<Generation> generations;
  while (generations.size() < 10) generations.push_back(engine.submit(request));
  for (const Generation& generation : generations) EXPECT_EQ(read_all(generation), expected);
  EXPECT_GT(engine.stats().preemptions, 0);
  set_memory_limit(std::nullopt);
}

TEST(Shortage, TheCacheOfAnEngineThatIsNeverIdleGrowsAgain) {
  use_device_or_skip("cpu");
  // With the first, the cache is halved. With the second, it finds no room to grow.
  for (const std::int64_t hunger : {2896, 1}) {
    HungryLm model;
    model.column = zeros({hunger, 1});
    model.given.layers = 512;
    Engine engine(model, {.reuse_prefixes = false});
    std::vector<Generation> generations;
    const auto step_under_load = [&] {
      while (engine.stats().waiting < 12) generations.push_back(engine.submit({text_of(70), 30}));
      engine.step();
    };
    release_cached_memory();
    set_memory_limit(reserved_bytes() + (96 << 20));
    for (int step = 0; step < 8; ++step) step_under_load();
    const std::int64_t few = engine.stats().allocated_pages;
    set_memory_limit(std::nullopt);
    model.column.set_data(zeros({1, 1}));
    for (int step = 0; step < 1100 && engine.stats().allocated_pages == few; ++step) {
      step_under_load();
    }
    EXPECT_GT(engine.stats().allocated_pages, few) << hunger;
  }
}

TEST_P(Requests, ADownloadGivesWhatWasQueuedBeforeIt) {
  const Tensor x = arange(6).reshape({2, 3});
  const Tensor y = x * 2;
  const Download transposed(x.T());
  const Download part(y.select(0, 1));
  const Download unread(y);
  x += 1;
  Ints values(6);
  const std::span bytes = std::as_writable_bytes(std::span(values));
  transposed.read(bytes);
  EXPECT_EQ(values, (Ints{0, 3, 1, 4, 2, 5}));
  EXPECT_THROW(part.read(bytes), ArgumentError);
  part.read(bytes.first(12));
  EXPECT_EQ(values, (Ints{6, 8, 10, 4, 2, 5}));
  y += 1;
  EXPECT_THROW(part.read(bytes.first(12)), ArgumentError);
  Download(zeros({0})).read({});
}

TEST(Engine, RefusesWhatIsOutOfRangeByName) {
  set_default_device("cpu");
  const TinyLm model;
  for (const auto& [options, name] : std::vector<std::pair<models::EngineOptions, std::string>>{
           {{.cache_dtype = int32}, "cache_dtype"},
           {{.cache_tokens = 0}, "cache_tokens"},
           {{.cache_tokens = 64, .reserved_tokens = 65}, "reserved_tokens"},
           {{.max_sequences = 0}, "max_sequences"},
           {{.step_tokens = 0}, "step_tokens"},
       }) {
    const auto make = [&, given = options] { Engine(model, given); };
    EXPECT_TRUE(contains(message_of<ArgumentError>(make), name));
  }
  for (const auto& [request, cause] : std::vector<std::pair<Request, std::string>>{
           {{}, "needs a prompt"},
           {{text_of(320)}, "holds 320 tokens"},
           {{text_of(300), 21}, "holds 320 tokens"},
           {{{1}, INT64_MAX}, "holds 320 tokens"},
           {{{37}, 1}, "tokens in [0, 37)"},
           {{.prompt = {1}, .max_tokens = 1, .sampling = {.min_p = 1.5}}, "min-p"},
           {{.prompt = {1}, .max_tokens = 1, .sampling = {.repetition_penalty = 0}},
            "repetition penalty"},
           {{.prompt = {1}, .max_tokens = 1, .sampling = {.frequency_penalty = NAN}},
            "frequency penalty"},
           {{.prompt = {1}, .max_tokens = 1, .sampling = {.logit_bias = {{1, INFINITY}}}},
            "logit bias"},
           {{.prompt = {1}, .max_tokens = 1, .sampling = {.logit_bias = {{37, 1}}}}, "logit_bias"},
           {{.prompt = {1}, .max_tokens = 1, .logprobs = 21}, "logprobs"},
           {{.prompt = {1}, .stop_tokens = {-1}}, "stop_tokens"},
       }) {
    const auto submit = [&, given = request] { Engine(model).submit(given); };
    EXPECT_TRUE(contains(message_of<ArgumentError>(submit), cause));
  }
  const auto too_long = [&] { Engine(model, {.cache_tokens = 64}).submit({text_of(60), 5}); };
  EXPECT_TRUE(contains(message_of<ArgumentError>(too_long), "KV cache holds 64"));
  EXPECT_THROW(models::Sampler({.presence_penalty = 1}), ArgumentError);
}

TEST_P(Requests, ReservingAllOfTheCacheIsForCudaAlone) {
  const TinyLm model;
  Engine engine(model, {.cache_tokens = 4 * Engine::page_size, .reserve_all = true});
  EXPECT_EQ(engine.stats().allocated_pages, model.device().kind() == DeviceKind::cuda ? 4 : 0);
  const Request request{.prompt = text_of(9), .max_tokens = 4};
  EXPECT_EQ(read_all(engine.submit(request)), alone(model, request));
}

}  // namespace
}  // namespace tenslet::testing
