// tenslet throughput: times a language model's prefill and decoding through the engine.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <random>
#include <vector>

#include <nlohmann/json.hpp>

#include <tenslet/models/engine.hpp>

#include "command.hpp"
#include "generation.hpp"

namespace tenslet::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

constexpr std::int64_t most_sequences = 1024;

struct Arguments {
  GenerationArguments generation;
  std::int64_t prompt_tokens = 512;
  std::int64_t tokens = 128;
  std::int64_t batch = 1;
  std::int64_t repeats = 3;
  bool log_probabilities = false;
};

struct Run {
  double prefill_seconds = 0;
  double step_seconds = 0;
  /// Of the first sequence.
  std::vector<std::int32_t> prompt;
  std::vector<models::Token> tokens;
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// The first sequence is the first to end, so the batch is whole for as long as it is timed.
Run time_batch(models::Engine& engine, const std::vector<models::Request>& requests) {
  Run run{.prompt = requests.front().prompt, .tokens = {}};
  const Clock::time_point start = Clock::now();
  std::vector<models::Generation> generations;
  generations.reserve(requests.size());
  for (const models::Request& request : requests) generations.push_back(engine.submit(request));
  models::Generation& first = generations.front();
  run.tokens.push_back(first.next().value_or(models::Token{}));
  if (generations.size() > 1) {
    generations.back().next();
    while (const auto token = first.poll()) run.tokens.push_back(*token);
  }
  run.prefill_seconds = seconds_since(start);

  const Clock::time_point middle = Clock::now();
  const std::size_t before = run.tokens.size();
  while (const auto token = first.next()) run.tokens.push_back(*token);
  if (run.tokens.size() > before) {
    run.step_seconds = seconds_since(middle) / static_cast<double>(run.tokens.size() - before);
  }
  return run;
}

std::vector<models::Request> random_requests(const Arguments& arguments,
                                             const models::Request& common,
                                             std::int64_t vocabulary) {
  std::mt19937 random(0);
  std::vector<models::Request> requests(arguments.batch, common);
  for (models::Request& request : requests) {
    request.prompt.resize(arguments.prompt_tokens);
    for (std::int32_t& id : request.prompt) id = static_cast<std::int32_t>(random() % vocabulary);
    request.max_tokens = arguments.tokens;
    request.ignore_end_tokens = true;
    if (arguments.log_probabilities) request.logprobs = 0;
  }
  return requests;
}

double median(std::vector<Run> runs, double Run::*time) {
  const auto middle = runs.begin() + std::ssize(runs) / 2;
  std::ranges::nth_element(runs, middle, {}, time);
  return (*middle).*time;
}

Json text_of(const Run& run) {
  Json text{{"prompt", run.prompt}};
  for (const models::Token& token : run.tokens) {
    text["tokens"].push_back(token.id);
    text["log_probabilities"].push_back(token.logprob.value_or(0));
  }
  return text;
}

void require_counts(const Arguments& arguments) {
  if (std::min({arguments.prompt_tokens, arguments.tokens, arguments.repeats}) < 1) {
    throw UsageError("--prompt-tokens, --tokens and --repeats must be at least 1");
  }
  if (arguments.batch < 1 || arguments.batch > most_sequences) {
    throw UsageError(fmt::format("--batch must be from 1 to {}", most_sequences));
  }
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  arguments.generation.source.require("throughput", "HuggingFaceTB/SmolLM2-135M-Instruct");
  require_counts(arguments);
  const models::Request common = arguments.generation.request();
  models::EngineOptions options = arguments.generation.engine_options();
  const std::shared_ptr<models::CausalLM> model = arguments.generation.source.load(shared).model;
  const models::CausalLM::Spec spec = model->spec();
  if (arguments.prompt_tokens > spec.positions - arguments.tokens) {
    throw UsageError(
        fmt::format("--prompt-tokens and --tokens pass the model's {} positions", spec.positions));
  }
  options.max_sequences = arguments.batch;
  options.reuse_prefixes = false;
  // A page more for each, since its last is partly filled.
  options.reserved_tokens =
      arguments.batch * (arguments.prompt_tokens + arguments.tokens + models::Engine::page_size);
  models::Engine engine(*model, options);
  const std::vector<models::Request> requests = random_requests(arguments, common, spec.vocabulary);

  // The first run traces the steps.
  time_batch(engine, requests);
  std::vector<Run> runs(arguments.repeats);
  for (Run& each : runs) each = time_batch(engine, requests);
  const double prefill = median(runs, &Run::prefill_seconds);
  const double step = median(runs, &Run::step_seconds);
  const std::int64_t bytes = stats(model->device()).peak_bytes;

  if (shared.json) {
    Json json{{"prefill_seconds", prefill}, {"step_seconds", nullptr}, {"device_bytes", bytes}};
    if (step > 0) json["step_seconds"] = step;
    if (arguments.log_probabilities) json["text"] = text_of(runs.back());
    fmt::print("{}\n", json.dump());
    return exit_success;
  }
  const auto batch = static_cast<double>(arguments.batch);
  fmt::print("Prefill:  {:.1f} tokens a second\n",
             batch * static_cast<double>(arguments.prompt_tokens) / prefill);
  if (step > 0) fmt::print("Decoding: {:.1f} tokens a second\n", batch / step);
  fmt::print("Memory:   {:.2f} GB on {}\n", static_cast<double>(bytes) / 1e9,
             describe(model->device()).name);
  return exit_success;
}

constexpr const char* epilog = R"(Example:
  tenslet throughput -m HuggingFaceTB/SmolLM2-135M-Instruct --quantize q4_0

Prompts are random tokens. One run warms up, and the figures are the medians of the others.
Decoding includes sampling, and is timed while the whole batch decodes.)";

}  // namespace

Command throughput_command() {
  const auto arguments = std::make_shared<Arguments>();
  std::vector<Option> options = arguments->generation.options({
      {"--prompt-tokens", "N", "In each prompt (default: 512)", &arguments->prompt_tokens},
      {"--tokens", "N", "To generate after each (default: 128)", &arguments->tokens},
      {"--batch", "N", "Sequences at once (default: 1)", &arguments->batch},
      {"--repeats", "N", "Runs to time (default: 3)", &arguments->repeats},
      {"--log-probabilities", "", "Compute them too, and add the first text to --json",
       &arguments->log_probabilities},
  });
  std::erase_if(options, [](const Option& option) { return option.names == "--system"; });
  return {
      .name = "throughput",
      .summary = "Time a language model's prefill and decoding",
      .epilog = epilog,
      .options = options,
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_fp8 = true,
  };
}

}  // namespace tenslet::cli
