// Requests that have a grammar, among others. tests/parity has the schemas' own tests.
#include <algorithm>
#include <cmath>
#include <string>
#include <thread>

#include "engine/tiny_grammar.hpp"
#include "engine/tiny_lm.hpp"

namespace tenslet::testing {
namespace {

using models::Engine;
using models::FinishReason;
using models::Generation;
using models::GrammarCompiler;
using models::Request;

TEST_ON_EACH_DEVICE(Grammars);

TEST_P(Grammars, TheLikeliestTokenThatFitsIsDrawn) {
  const TinyLm model;
  const Ints prompt = text_of(20);
  const auto first_digit = static_cast<int>(characters.find('0'));
  Generation generation = Engine(model).submit(
      {.prompt = prompt,
       .sampling = {.temperature = 0, .logit_bias = {{first_digit, -INFINITY}}},
       .logprobs = 0,
       .grammar = GrammarCompiler(tiny_tokenizer()).json_schema(nine_digits)});
  std::vector<models::Token> tokens;
  Ints text = prompt;
  while (const std::optional token = generation.next()) {
    text.push_back(tokens.emplace_back(*token).id);
  }
  ASSERT_EQ(tokens.size(), 19);
  EXPECT_EQ(generation.finish_reason(), FinishReason::stop);

  const Tensor logprobs = log_softmax(all_logits(model, text));
  for (int at = 0; at < 19; ++at) {
    const Floats row = logprobs.select(0, std::ssize(prompt) + at - 1).to_vector<float>();
    const auto digits = row.begin() + first_digit;
    const char best = characters[std::max_element(digits + 1, digits + 10) - row.begin()];
    EXPECT_EQ(characters[tokens[at].id], at % 2 == 1 ? best : at == 0 ? '[' : at < 18 ? ',' : ']');
    EXPECT_NEAR(tokens[at].logprob.value_or(1), row[tokens[at].id], 1e-3);
  }
}

TEST_P(Grammars, AfterAWarmUpNoStepIsTracedAndNoAnswerDiffers) {
  const TinyLm model;
  const models::Grammar grammar = GrammarCompiler(tiny_tokenizer()).json_schema(nine_digits);
  const std::vector<Request> requests{{.prompt = text_of(40), .max_tokens = 5},
                                      {.prompt = text_of(3, 1), .grammar = grammar},
                                      {.prompt = text_of(20, 2), .max_tokens = 1, .logprobs = 3}};
  const models::EngineOptions options{
      .reserved_tokens = 1024, .max_sequences = 2, .step_tokens = 32};
  const auto answers = [&](Engine engine) {
    std::vector<Generation> generations;
    for (const Request& request : requests) generations.push_back(engine.submit(request));
    EXPECT_THROW(engine.warm_up({}), ArgumentError);
    std::vector<Ints> all(requests.size());
    std::ranges::transform(generations, all.begin(), read_all);
    return all;
  };
  Engine engine(model, options);
  engine.warm_up({});
  EXPECT_EQ(*model.passes, 0);
  engine.warm_up(std::chrono::hours(1), grammar);
  EXPECT_EQ(engine.stats().steps + engine.stats().prefilled_tokens + engine.stats().used_pages, 0);

  const int passes = *model.passes;
  const std::vector<Ints> warm = answers(engine);
  // The CPU pads no step.
  if (model.device().kind() != DeviceKind::cpu) {
    EXPECT_EQ(*model.passes, passes);
  }
  EXPECT_EQ(warm, answers(Engine(model, options)));
}

TEST_P(Grammars, ThreadsShareOneAndOtherRequestsAreAsTheyWere) {
  const TinyLm model;
  const models::Tokenizer tokenizer = tiny_tokenizer();
  const models::Grammar grammar = GrammarCompiler(tokenizer).json_schema(nine_digits);
  const Request plain{.prompt = text_of(9), .max_tokens = 80, .sampling = {.seed = 3}};
  Engine engine(model);
  Generation other = engine.submit(plain);
  // On a GPU a step is now in flight, which has no mask.
  for (int step = 0; step < 4; ++step) engine.step();

  std::vector<std::string> answers(3);
  {
    std::vector<std::jthread> threads;
    threads.reserve(answers.size());
    for (int at = 0; at < std::ssize(answers); ++at) {
      threads.emplace_back([&, at] {
        const Request request{.prompt = text_of(5, at), .grammar = grammar};
        answers[at] = tokenizer.decode(read_all(engine.submit(request)));
      });
    }
  }
  for (const std::string& answer : answers) EXPECT_TRUE(grammar.matches(answer)) << answer;
  EXPECT_EQ(read_all(other), alone(model, plain));
}

}  // namespace
}  // namespace tenslet::testing
