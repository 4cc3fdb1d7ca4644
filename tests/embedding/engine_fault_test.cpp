// Memory runs out in an Engine. Each request then ends with its whole answer, or with a start of it
// and that error. No page is lost, and later requests get their answers.
#include <algorithm>

#include "embedding/shortage.hpp"
#include "engine/tiny_grammar.hpp"
#include "engine/tiny_lm.hpp"

namespace tenslet::testing {
namespace {

using models::Engine;
using models::Generation;
using models::Request;

class EngineFaults : public ShortageTest {
 protected:
  /// The last request is dropped after the first step.
  void check(Engine& engine, const std::vector<Request>& requests, const Attempt& attempt) {
    while (answers_.size() < requests.size()) {
      answers_.push_back(read_all(Engine(*model).submit(requests[answers_.size()])));
    }
    std::vector<Generation> generations;
    generations.reserve(requests.size());
    std::vector<Ints> texts(requests.size());
    for (std::size_t at = 0; at < texts.size(); ++at) texts[at].reserve(answers_[at].size());
    const auto read_on = [&](std::size_t at) {
      while (const std::optional token = generations[at].next()) texts[at].push_back(token->id);
    };
    attempt([&] {
      for (const Request& request : requests) generations.push_back(engine.submit(request));
      engine.step();
      generations.pop_back();
      while (engine.step()) continue;
      // A step gives the library's own errors to the requests alone.
      for (std::size_t at = 0; at < generations.size(); ++at) read_on(at);
    });

    for (std::size_t at = 0; at < generations.size(); ++at) {
      const bool is_whole = completes([&] { read_on(at); });
      EXPECT_EQ(generations[at].finish_reason().has_value(), is_whole);
      Ints expected = answers_[at];
      if (!is_whole) expected.resize(std::min(expected.size(), texts[at].size()));
      EXPECT_EQ(texts[at], expected) << "request " << at;
    }
    const models::EngineStats stats = engine.stats();
    EXPECT_EQ(stats.running + stats.waiting, 0);
    EXPECT_EQ(stats.used_pages, 0);

    generations.clear();
    for (const Request& request : requests) generations.push_back(engine.submit(request));
    for (std::size_t at = 0; at < requests.size(); ++at) {
      EXPECT_EQ(read_all(generations[at]), answers_[at]) << "request " << at << ", again";
    }
  }

  /// They share a prefix, cross the end of a page, and sample in each way.
  static std::vector<Request> varied_requests() {
    return {{.prompt = text_of(126), .max_tokens = 4, .sampling = {.temperature = 0}},
            {.prompt = text_of(70),
             .max_tokens = 3,
             .sampling = {.temperature = 0, .presence_penalty = 1},
             .logprobs = 2},
            {.prompt = text_of(62, 1),
             .max_tokens = 4,
             .sampling = {.temperature = 0},
             .grammar = models::GrammarCompiler(tiny_tokenizer()).json_schema(nine_digits)},
            {.prompt = text_of(9, 2), .max_tokens = 2, .sampling = {.temperature = 1, .seed = 1}}};
  }

  void SetUp() override {
    ShortageTest::SetUp();
    manual_seed(0);
    model.emplace();
  }

  std::optional<TinyLm> model;

 private:
  std::vector<Ints> answers_;
};
TEST_IN_EACH_SHORTAGE(EngineFaults);

TEST_P(EngineFaults, InItsFirstSteps) {
  const std::vector<Request> requests = varied_requests();
  sweep(
      [&](const Attempt& attempt) {
        Engine engine(*model);
        check(engine, requests, attempt);
      },
      15);
}

TEST_P(EngineFaults, WhileRequestsArePreemptedAndPagesAreEvicted) {
  const std::vector<Request> requests = varied_requests();
  Engine engine(*model, {.cache_tokens = 5 * Engine::page_size, .step_tokens = 100});
  // So that each trial replays plans.
  for (int round = 0; round < 3; ++round) {
    check(engine, requests, [](const auto& call) { return completes(call); });
  }
  const int failures =
      count_failures([&](const Attempt& attempt) { check(engine, requests, attempt); }, 100);
  // On the device, the cache can make way for the step.
  EXPECT_TRUE(failures > 0 || GetParam() == Shortage::device);
}

TEST_P(EngineFaults, WhileTheCacheGrows) {
  // The cache has room for the first alone.
  const Request first{.prompt = text_of(10), .max_tokens = 2, .sampling = {.temperature = 0}};
  sweep(
      [&](const Attempt& attempt) {
        Engine engine(*model, {.reserved_tokens = Engine::page_size});
        check(engine, {first, first, first}, attempt);
      },
      15);
}

}  // namespace
}  // namespace tenslet::testing
