// However requests share the engine, each gets the tokens that it gets alone.
#include <random>
#include <thread>

#include <tenslet/models/llama.hpp>

#include "engine/tiny_lm.hpp"

namespace tenslet::testing {
namespace {

using models::Engine;
using models::FinishReason;
using models::Generation;
using models::Request;

TEST_ON_EACH_DEVICE(Batching);

/// Their prompts end on both sides of a page's edge, and their answers cross one.
std::vector<Request> mixed_requests() {
  return {
      {.prompt = text_of(1), .max_tokens = 9, .sampling = {.temperature = 0}},
      {.prompt = text_of(60, 1), .max_tokens = 12, .sampling = {.seed = 1}},
      {.prompt = text_of(64, 2),
       .max_tokens = 5,
       .sampling = {.top_p = 0.8, .seed = 2, .repetition_penalty = 1.5}},
      {.prompt = text_of(125, 3),
       .max_tokens = 14,
       .sampling = {.temperature = 2, .top_k = 5, .seed = 3, .frequency_penalty = 0.7}},
      {.prompt = text_of(65, 4),
       .max_tokens = 7,
       .sampling = {.seed = 1ULL << 40, .min_p = 0.1, .logit_bias = {{3, 2}}}},
  };
}

void expect_as_alone(const TinyLm& model, Engine& engine, const std::vector<Request>& requests) {
  std::vector<Generation> generations;
  generations.reserve(requests.size());
  for (const Request& request : requests) generations.push_back(engine.submit(request));
  for (std::size_t at = 0; at < requests.size(); ++at) {
    EXPECT_EQ(read_all(generations[at]), alone(model, requests[at])) << "request " << at;
    EXPECT_EQ(generations[at].finish_reason(), FinishReason::length);
  }
  EXPECT_EQ(engine.stats().used_pages, 0);
}

TEST_P(Batching, GreedyTokensAreTheWholeModels) {
  const TinyLm model;
  const Ints prompt = text_of(58);
  const Ints tokens = generate(model, prompt, 80, {.temperature = 0});
  EXPECT_EQ(tokens, ints(argmax(all_logits(model, joined(prompt, tokens)).slice(0, 57, -1), 1)));
}

/// On CUDA its decoding step is a resident kernel.
TEST_P(Batching, AHalfPrecisionLlamaGivesTheTokensOfALoopOfOnesOwn) {
  const models::Llama model(
      {.vocabulary = 96, .width = 128, .layers = 2, .heads = 2, .kv_heads = 1, .hidden = 128},
      {.dtype = bfloat16});
  const models::SamplingOptions sampling{.temperature = 0.2, .top_p = 0.9, .seed = 4};
  const Ints prompt = text_of(58);
  models::CausalLM::Decoder decoder(model);
  models::Sampler sample(sampling);
  Ints tokens{sample(decoder.feed(prompt))};
  while (tokens.size() < 12) tokens.push_back(sample(decoder.feed(std::span(tokens).last(1))));
  EXPECT_EQ(generate(model, prompt, 12, sampling), tokens);

  // No step of its own counts as a change of the model.
  Engine engine(model);
  EXPECT_EQ(read_all(engine.submit({.prompt = prompt, .max_tokens = 12, .sampling = sampling})),
            tokens);
  const Generation next = engine.submit({joined(prompt, tokens), 1});
  read_all(next);
  EXPECT_EQ(next.reused_tokens(), 64);
}

TEST_P(Batching, RequestsShareSteps) {
  const TinyLm model;
  Engine engine(model, {.step_tokens = 512});
  expect_as_alone(model, engine, mixed_requests());
  EXPECT_EQ(engine.stats().steps, 14);
  EXPECT_EQ(engine.stats().generated_tokens, 47);
}

TEST_P(Batching, PromptsComeInChunksAndRequestsWaitTheirTurn) {
  const TinyLm model;
  Engine engine(model, {.max_sequences = 3, .step_tokens = 16});
  expect_as_alone(model, engine, mixed_requests());
}

TEST_P(Batching, ALongPromptDoesNotStallAStream) {
  const TinyLm model;
  Engine engine(model, {.step_tokens = 16});
  Generation stream = engine.submit({text_of(2), 100});
  stream.next();
  Generation late = engine.submit({text_of(150, 1), 1});
  for (int step = 0; step < 10; ++step) {
    EXPECT_FALSE(late.poll());
    engine.step();
    EXPECT_TRUE(stream.poll());
  }
  EXPECT_TRUE(late.poll());
}

TEST_P(Batching, AFullCachePreemptsAndResumes) {
  const TinyLm model;
  for (const bool reuse_prefixes : {false, true}) {
    Engine engine(model, {.cache_tokens = 4 * Engine::page_size, .reuse_prefixes = reuse_prefixes});
    std::vector<Request> requests = mixed_requests();
    for (int at = 0; at < 3; ++at) requests[at].prompt = text_of(62, at);
    expect_as_alone(model, engine, requests);
    EXPECT_GT(engine.stats().preemptions, 0);
    EXPECT_EQ(engine.stats().allocated_pages, 4);
  }
}

TEST_P(Batching, APrefixIsComputedOnce) {
  const TinyLm model;
  Engine engine(model);
  std::vector<Request> requests;
  for (int at = 0; at < 3; ++at) {
    requests.push_back(
        {.prompt = joined(text_of(130), text_of(4, at)), .max_tokens = 4, .sampling = {.seed = 5}});
  }
  // The same second page, after another first one.
  requests.push_back(requests[0]);
  requests.back().prompt[0] = 0;
  expect_as_alone(model, engine, requests);
  EXPECT_EQ(engine.stats().reused_tokens, 2 * 128);
  EXPECT_EQ(engine.stats().prefilled_tokens, 4 * 134 - 2 * 128);
}

TEST_P(Batching, AConversationKeepsItsCache) {
  const TinyLm model;
  Engine engine(model);
  Request request{text_of(56), 12};
  const auto reused = [&] {
    const Generation generation = engine.submit(request);
    EXPECT_EQ(read_all(generation), alone(model, request));
    return generation.reused_tokens();
  };
  EXPECT_EQ(reused(), 0);
  request.prompt = joined(joined(request.prompt, alone(model, request)), text_of(60, 1));
  EXPECT_EQ(reused(), 64);
  // Both of its pages are now known, but its last token has to be computed.
  EXPECT_EQ(reused(), 64);
  request.prompt.push_back(1);
  EXPECT_EQ(reused(), 128);
}

/// Its option lies on the host.
struct ScaledWords : nn::Module {
  Tensor operator()(const Tensor& ids) const { return table(ids) * scale.get(); }

  nn::Child<nn::Embedding> table =
      add_child("table", nn::Embedding({TinyLm::vocabulary, TinyLm::width}));
  Watched<double> scale{1};
};

TEST_P(Batching, NoPrefixOutlivesAChangeOfTheModel) {
  const NoGradScope no_grad;
  TinyLm model;
  Engine engine(model);
  const Request request{text_of(66), 2};
  const auto expect_computed_again = [&](const char* change) {
    const Ints expected = alone(model, request);
    for (const int reused : {0, 64}) {
      const Generation generation = engine.submit(request);
      EXPECT_EQ(read_all(generation), expected) << change;
      EXPECT_EQ(generation.reused_tokens(), reused) << change;
    }
  };
  expect_computed_again("none");
  model.words->weight() *= -1;
  expect_computed_again("a write");
  model.words->weight().set_data(model.words->weight() * -1);
  expect_computed_again("set_data");
  const ScaledWords words;
  model.replace_module("words", words);
  expect_computed_again("a new layer");
  compile([&] { words.table->weight() *= -1; })();
  expect_computed_again("a compiled write to the new layer");
  words.scale.set(2);
  expect_computed_again("an option");
}

TEST_P(Batching, ARequestThatRunsDuringAChangeLeavesNoPrefix) {
  const NoGradScope no_grad;
  const TinyLm model;
  Engine engine(model, {.step_tokens = 32});
  const Request request{text_of(66), 2};
  const Generation running = engine.submit(request);
  engine.step();
  model.words->weight() *= -1;
  const Generation later = engine.submit(request);
  EXPECT_EQ(read_all(later), alone(model, request));
  EXPECT_EQ(later.reused_tokens(), 0);
}

TEST_P(Batching, AChangeBetweenTwoTokensReachesTheSecond) {
  const NoGradScope no_grad;
  const TinyLm model;
  const Ints prompt = text_of(5);
  const auto change = [&] { model.words->weight() *= -1; };
  // On a GPU, the step after each of these tokens is queued before the change.
  const Ints tokens = models::generate(
      model, prompt, 10, {.temperature = 0, .frequency_penalty = 1}, [&](std::int32_t) {
        change();
        return true;
      });
  ASSERT_EQ(tokens.size(), 10);

  models::CausalLM::Decoder decoder(model);
  std::vector<float> penalties(TinyLm::vocabulary);
  Ints next = prompt;
  for (const std::int32_t token : tokens) {
    const Tensor logits = decoder.feed(next) - tensor(penalties, {}, model.device());
    EXPECT_EQ(token, models::Sampler({.temperature = 0})(logits));
    ++penalties[token];
    next = {token};
    change();
  }
}

TEST_P(Batching, AModelThatWasCastNeedsANewEngine) {
  TinyLm model;
  Engine engine(model);
  model.to(bfloat16);
  EXPECT_THROW(engine.submit({text_of(3), 1}), ArgumentError);
}

TEST_P(Batching, TheCacheGrowsUnderRunningRequests) {
  const TinyLm model;
  Engine engine(model, {.reserved_tokens = 64});
  EXPECT_EQ(engine.stats().allocated_pages, 1);
  expect_as_alone(model, engine, {{text_of(60), 10}});
  EXPECT_GT(engine.stats().allocated_pages, 1);
}

TEST_P(Batching, ATextThatPassesTheOriginalPositionsIsComputedAgain) {
  TinyLm model;
  model.given.original_positions = 70;
  Ints text = text_of(67);
  models::CausalLM::Decoder decoder(model);
  while (text.size() < 75) {
    const Tensor expected = all_logits(model, text).select(0, -1);
    const Tensor logits = decoder.feed(std::span(text).subspan(decoder.length())).to("cpu");
    EXPECT_LT(max(abs(logits - expected)).item(), 1e-3) << text.size();
    text.push_back(argmax(expected).item<int>());
  }
  Engine engine(model, {.step_tokens = 16});
  for (const int length : {67, 72, 68}) {
    const Ints prompt(text.begin(), text.begin() + length);
    const Request request{
        .prompt = prompt, .max_tokens = 75 - std::ssize(prompt), .sampling = {.temperature = 0}};
    EXPECT_EQ(joined(prompt, read_all(engine.submit(request))), text) << length;
  }
}

TEST_P(Batching, CancellingFreesPagesAndDisturbsNoOther) {
  const TinyLm model;
  Engine engine(model, {.max_sequences = 3});
  const Request kept{text_of(5), 20};
  Generation first = engine.submit({text_of(70, 1), 100});
  Generation second = engine.submit(kept);
  std::optional<Generation> dropped = engine.submit({text_of(70, 2), 100});
  Generation waiting = engine.submit(kept);
  for (int step = 0; step < 4; ++step) engine.step();
  EXPECT_EQ(engine.stats().used_pages, 5);
  EXPECT_EQ(engine.stats().waiting, 1);

  first.cancel();
  waiting.cancel();
  dropped.reset();
  EXPECT_EQ(engine.stats().used_pages, 1);
  EXPECT_EQ(engine.stats().waiting, 0);
  EXPECT_FALSE(first.next());
  EXPECT_EQ(first.finish_reason(), FinishReason::cancelled);
  const Request later{text_of(70, 3), 6};
  EXPECT_EQ(read_all(engine.submit(later)), alone(model, later));
  EXPECT_EQ(read_all(second), alone(model, kept));
}

TEST_P(Batching, RandomTrafficOnASmallCacheLosesNoTokenAndNoPage) {
  TinyLm model;
  model.given.end_tokens = {7};
  model.given.original_positions = 135;
  Engine engine(model,
                {.cache_tokens = 5 * Engine::page_size, .max_sequences = 4, .step_tokens = 64});
  std::mt19937 random(1);
  const auto below = [&](unsigned count) { return static_cast<int>(random() % count); };
  std::vector<std::pair<Request, Generation>> all;
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    const Request request{
        .prompt = joined(text_of(64 * below(2), below(2)), text_of(55 + below(12), below(2))),
        .max_tokens = 1 + below(16),
        .sampling = {.temperature = 2, .seed = seed, .frequency_penalty = 0.5 * below(2)}};
    all.emplace_back(request, engine.submit(request));
    for (int steps = below(8); steps > 0; --steps) engine.step();
    if (below(4) == 0) all[all.size() - 1 - below(3) % all.size()].second.cancel();
  }
  for (const auto& [request, generation] : all) {
    if (generation.finish_reason() == FinishReason::cancelled) continue;
    EXPECT_EQ(read_all(generation), alone(model, request)) << "seed " << request.sampling.seed;
  }
  const models::EngineStats totals = engine.stats();
  EXPECT_EQ(totals.used_pages + totals.running + totals.waiting, 0);
  EXPECT_GT(totals.preemptions, 0);
  EXPECT_GT(totals.reused_tokens, 0);
}

TEST_P(Batching, ManyThreadsSubmitReadAndCancel) {
  const TinyLm model;
  Engine engine(model, {.cache_tokens = 6 * Engine::page_size, .step_tokens = 64});
  const std::vector<Request> requests = mixed_requests();
  std::vector<Ints> results(requests.size());
  {
    std::vector<std::jthread> threads;
    threads.reserve(requests.size());
    for (std::size_t at = 0; at < requests.size(); ++at) {
      threads.emplace_back([&, at] {
        engine.submit({text_of(30, 7), 50}).next();
        results[at] = read_all(engine.submit(requests[at]));
      });
    }
  }
  for (std::size_t at = 0; at < requests.size(); ++at) {
    EXPECT_EQ(results[at], alone(model, requests[at])) << "request " << at;
  }
  EXPECT_EQ(engine.stats().used_pages, 0);
}

TEST_P(Batching, ASteadyStepUploadsNothingAndASecondCallTracesNothing) {
  const TinyLm model;
  const Ints prompt = text_of(3);
  const models::SamplingOptions sampling{.top_p = 0.9, .repetition_penalty = 1.2};
  const Ints tokens = generate(model, prompt, 40, sampling);
  const int passes = *model.passes;
  std::vector<Stats> seen;
  const auto note = [&](int) { return seen.push_back(stats()), true; };
  EXPECT_EQ(generate(model, prompt, 40, sampling, note), tokens);
  EXPECT_EQ(*model.passes, passes);
  EXPECT_EQ(seen.back().uploads, seen[1].uploads);
  EXPECT_EQ(seen.back().downloads, seen[1].downloads + 38);
}

TEST_P(Batching, GenerateFollowsAChangedModel) {
  TinyLm model;
  const Request request{text_of(70), 6};
  const Ints before = alone(model, request);
  {
    const NoGradScope no_grad;
    model.words->weight() *= -1;
  }
  const Ints after = alone(model, request);
  EXPECT_NE(after, before);
  EXPECT_EQ(after, read_all(Engine(model).submit(request)));
  model.to(Device("cpu"));
  EXPECT_EQ(alone(model, request), after);
}

TEST_P(Batching, AnFp8CacheIsSmallerAndNearlyTheSame) {
  const TinyLm model;
  const auto run = [&](DType dtype) {
    release_cached_memory();
    const std::int64_t before = stats().bytes_in_use;
    Engine engine(model, {.cache_dtype = dtype, .reserved_tokens = 255 * Engine::page_size});
    const std::int64_t bytes = stats().bytes_in_use - before;
    Generation generation = engine.submit({.prompt = text_of(70),
                                           .max_tokens = 2,
                                           .sampling = {.logit_bias = {{1, 100}}},
                                           .logprobs = 0});
    generation.next();
    return std::pair(bytes, generation.next().value_or(models::Token{}).logprob.value_or(0));
  };
  const auto [full_bytes, full] = run(float32);
  const auto [small_bytes, rounded] = run(float8_e4m3);
  EXPECT_EQ(4 * small_bytes, full_bytes);
  EXPECT_NE(rounded, full);
  EXPECT_NEAR(rounded, full, 0.5);
}

}  // namespace
}  // namespace tenslet::testing
