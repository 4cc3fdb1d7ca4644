// Language models, and generating text with them.
#include <fmt/core.h>
#include <nanobind/stl/map.h>

#include <array>
#include <map>

#include <tenslet/models/engine.hpp>

#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::CausalLM;
using models::Engine;
using models::EngineStats;
using models::Generation;
using models::Token;
using Ids = std::vector<std::int32_t>;
using Count = std::optional<std::int64_t>;
using Real = std::optional<double>;
using Bias = std::map<std::int32_t, double>;

/// The functions that take the members of SamplingOptions as keywords, in their order.
template <class... Settings>
struct WithSampling {
  static Ids generate(const CausalLM& model, const Ids& prompt, std::int64_t max_tokens,
                      Settings... settings, const std::optional<Bias>& bias,
                      const std::optional<nb::typed<nb::callable, nb::object(int)>>& on_token) {
    const Interruptible interruptible;
    return models::generate(model, prompt, max_tokens, {settings..., bias.value_or(Bias())},
                            [&](std::int32_t token) {
                              if (!on_token) return true;
                              const Locked locked;
                              // A function that returns nothing does not mean to stop.
                              const bool goes_on = !(*on_token)(token).is(Py_False);
                              // It may have changed a child, which a new scope checks.
                              const TaskScope check;
                              return goes_on;
                            });
  }

  static Generation submit(Engine& self, const Ids& prompt, Count max_tokens, Settings... settings,
                           const std::optional<Bias>& bias, Count logprobs, const Ids& stop_tokens,
                           bool ignore_end_tokens, const std::optional<models::Grammar>& grammar) {
    const Unlocked unlocked;
    return self.submit({prompt,
                        max_tokens,
                        stop_tokens,
                        {settings..., bias.value_or(Bias())},
                        logprobs,
                        ignore_end_tokens,
                        grammar});
  }
};

using Sampled = WithSampling<Real, Count, Real, std::uint64_t, Real, Real, double, double>;

/// Binds one of them. `rest` is what follows those keywords.
template <class Scope, class Function, class... Leading>
auto def_sampled(Scope& scope, const char* name, Function function, Leading... leading) {
  return [=, &scope](const auto&... rest) {
    scope.def(name, function, leading..., nb::kw_only(), "temperature"_a = nb::none(),
              "top_k"_a = nb::none(), "top_p"_a = nb::none(), "seed"_a = 0, "min_p"_a = nb::none(),
              "repetition_penalty"_a = nb::none(), "presence_penalty"_a = 0.0,
              "frequency_penalty"_a = 0.0, "logit_bias"_a = nb::none(), rest...);
  };
}

void bind_sampler(nb::module_& module) {
  nb::class_<models::Sampler> sampler(
      module, "Sampler",
      "Picks tokens. A temperature of 0 takes the likeliest. The defaults are 1, 50, 1 and 0.");
  def_init(
      sampler,
      +[](Real temperature, Count top_k, Real top_p, Real min_p, std::uint64_t seed) {
        return models::Sampler({temperature, top_k, top_p, seed, min_p});
      },
      nb::kw_only(), "temperature"_a = nb::none(), "top_k"_a = nb::none(), "top_p"_a = nb::none(),
      "min_p"_a = nb::none(), "seed"_a = 0);
  def(
      sampler, "__call__",
      [](models::Sampler& self, const Tensor& logits) { return self(logits.to(float32)); },
      "logits"_a);
}

void bind_tokens(nb::module_& module) {
  nb::class_<models::Candidate>(module, "Candidate")
      .def_ro("id", &models::Candidate::id)
      .def_ro("logprob", &models::Candidate::logprob)
      .def("__repr__", [](const models::Candidate& self) {
        return fmt::format("<Candidate {}: {}>", self.id, self.logprob);
      });
  nb::class_<Token>(module, "Token", "Log-probabilities are before any penalty or temperature.")
      .def_ro("id", &Token::id)
      .def_ro("logprob", &Token::logprob, "None unless the request has `logprobs`.")
      .def_ro("top", &Token::top, "The likeliest tokens, best first.")
      .def("__repr__", [](const Token& self) { return fmt::format("<Token {}>", self.id); });
}

std::optional<Token> next(Generation& self) {
  const Interruptible interruptible;
  return self.next();
}

std::optional<std::string> finish_reason(const Generation& self) {
  constexpr std::array names{"stop", "length", "cancelled"};
  const std::optional reason = self.finish_reason();
  if (!reason) return {};
  return names.at(static_cast<std::size_t>(*reason));
}

void bind_stream(nb::module_& module) {
  nb::class_<Generation> generation(
      module, "Generation", "Iterates over one request's Tokens. Dropping it cancels the request.");
  generation.def("next", &next, "Waits for the next token, or gives None after the last.")
      .def("__iter__", [](Generation& self) { return self; })
      .def("__next__",
           [](Generation& self) {
             const std::optional token = next(self);
             if (!token) throw nb::stop_iteration();
             return *token;
           })
      .def_prop_ro("finish_reason", &finish_reason,
                   "'stop', 'length' or 'cancelled', once all its tokens have been read.")
      .def_prop_ro("reused_tokens", &Generation::reused_tokens,
                   "How many of the prompt's tokens were found in the KV cache.");
  def(generation, "poll", &Generation::poll, "Gives a token if one is ready, and runs no step.");
  def(generation, "cancel", &Generation::cancel, "Ends the request, and frees its pages.");
}

void bind_engine(nb::module_& module) {
  nb::class_<EngineStats>(module, "EngineStats")
      .def_ro("running", &EngineStats::running)
      .def_ro("waiting", &EngineStats::waiting)
      .def_ro("used_pages", &EngineStats::used_pages)
      .def_ro("allocated_pages", &EngineStats::allocated_pages)
      .def_ro("steps", &EngineStats::steps)
      .def_ro("preemptions", &EngineStats::preemptions)
      .def_ro("prefilled_tokens", &EngineStats::prefilled_tokens)
      .def_ro("reused_tokens", &EngineStats::reused_tokens)
      .def_ro("generated_tokens", &EngineStats::generated_tokens);

  nb::class_<Engine> engine(
      module, "Engine",
      "Generates for many requests at once, in shared batches on one paged KV cache.\n\n"
      "Steps run on whichever thread waits for a token, or calls `step`.");
  engine.def_ro_static("page_size", &Engine::page_size);
  const models::EngineOptions usual;
  def_init(
      engine,
      +[](const CausalLM& model, std::optional<DType> cache_dtype, Count cache_tokens,
          std::int64_t reserved_tokens, std::int64_t max_sequences, Count step_tokens,
          bool reuse_prefixes, bool reserve_all) {
        return Engine(model, {cache_dtype, cache_tokens, reserved_tokens, max_sequences,
                              step_tokens, reuse_prefixes, reserve_all});
      },
      "model"_a, nb::kw_only(), "cache_dtype"_a = nb::none(), "cache_tokens"_a = nb::none(),
      "reserved_tokens"_a = usual.reserved_tokens, "max_sequences"_a = usual.max_sequences,
      "step_tokens"_a = nb::none(), "reuse_prefixes"_a = usual.reuse_prefixes,
      "reserve_all"_a = usual.reserve_all);
  def_sampled(engine, "submit", &Sampled::submit, "prompt"_a, "max_tokens"_a = nb::none())(
      "logprobs"_a = nb::none(), "stop_tokens"_a = Ids(), "ignore_end_tokens"_a = false,
      "grammar"_a = nb::none(),
      "Queues a request. `logprobs` asks for each token's log-probability, and for that many\n"
      "of the likeliest tokens. The answer is a text of `grammar`, if there is one. The other\n"
      "options are as `generate` takes them.");
  def(engine, "step", &Engine::step, nb::call_guard<TaskScope>(),
      "Runs one step for all requests. Gives False if there was nothing to do.");
  def(engine, "stats", &Engine::stats);
}

}  // namespace

void bind_generation(nb::module_& module) {
  nb::class_<CausalLM, models::Network> model(module, "CausalLM", "Predicts each next token.");
  def(model, "forward", &CausalLM::operator(), "ids"_a,
      "[batch, length] gives the logits of each next token, [batch, length, vocabulary].");
  bind_decoder(model, "Continues one text with a KV cache.");
  bind_sampler(module);
  bind_tokens(module);
  bind_stream(module);
  bind_engine(module);
  def_sampled(module, "generate", &Sampled::generate, "model"_a, "prompt"_a, "max_tokens"_a)(
      "on_token"_a = nb::none(),
      "Continues the ids of `prompt`, and returns the new ones. It stops after an end token,\n"
      "or when `on_token`, which sees each as it comes, returns False. It follows the model's\n"
      "generation_config.json, which also gives the sampling options that are left out.");
}

}  // namespace tenslet::python
