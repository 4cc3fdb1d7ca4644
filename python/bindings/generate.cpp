// Language models, and generating text with them.
#include <tenslet/models/generate.hpp>

#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::CausalLM;
using Ids = std::vector<std::int32_t>;

Ids generate(const CausalLM& model, const Ids& prompt, std::int64_t max_tokens,
             std::optional<double> temperature, std::optional<std::int64_t> top_k,
             std::optional<double> top_p, std::uint64_t seed,
             const std::optional<nb::typed<nb::callable, nb::object(int)>>& on_token) {
  const Interruptible interruptible;
  return models::generate(model, prompt, max_tokens, {temperature, top_k, top_p, seed},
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

void bind_sampler(nb::module_& module) {
  nb::class_<models::Sampler> sampler(
      module, "Sampler",
      "Picks tokens. A temperature of 0 takes the likeliest. The defaults are 1, 50 and 1.");
  def_init(
      sampler,
      +[](std::optional<double> temperature, std::optional<std::int64_t> top_k,
          std::optional<double> top_p, std::uint64_t seed) {
        return models::Sampler({temperature, top_k, top_p, seed});
      },
      nb::kw_only(), "temperature"_a = nb::none(), "top_k"_a = nb::none(), "top_p"_a = nb::none(),
      "seed"_a = 0);
  def(
      sampler, "__call__",
      [](models::Sampler& self, const Tensor& logits) {
        if (logits.rank() != 1) {
          throw ArgumentError("Sampler: expected logits [vocabulary], but got " +
                              to_string(logits.shape()));
        }
        return self(logits.to_vector<float>());
      },
      "logits"_a);
}

}  // namespace

void bind_generation(nb::module_& module) {
  nb::class_<CausalLM, models::Network> model(module, "CausalLM", "Predicts each next token.");
  def(model, "forward", &CausalLM::operator(), "ids"_a,
      "[batch, length] gives the logits of each next token, [batch, length, vocabulary].");
  bind_decoder(model, "Continues one text with a KV cache.");
  bind_sampler(module);
  module.def(
      "generate", &generate, "model"_a, "prompt"_a, "max_tokens"_a, nb::kw_only(),
      "temperature"_a = nb::none(), "top_k"_a = nb::none(), "top_p"_a = nb::none(), "seed"_a = 0,
      "on_token"_a = nb::none(),
      "Continues the ids of `prompt`, and returns the new ones. It stops after an end token,\n"
      "or when `on_token`, which sees each as it comes, returns False. It follows the model's\n"
      "generation_config.json, which also gives the sampling options that are left out.");
}

}  // namespace tenslet::python
