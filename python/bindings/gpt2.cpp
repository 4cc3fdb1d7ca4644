// GPT-2.
#include <tenslet/models/gpt2.hpp>

#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::Gpt2;
using models::Gpt2Config;
using Ids = std::vector<std::int32_t>;

void bind_config(nb::module_& module) {
  const Gpt2Config usual;
  nb::class_<Gpt2Config> config(module, "Gpt2Config", "The defaults are the 124M model's.");
  def_init(
      config,
      +[](std::int64_t vocabulary, std::int64_t positions, std::int64_t width, std::int64_t layers,
          std::int64_t heads, std::optional<std::int64_t> hidden, Approximate gelu, float eps,
          double embedding_dropout, double attention_dropout, double residual_dropout,
          std::optional<std::int32_t> start_token, const Ids& end_tokens) {
        return Gpt2Config{vocabulary,
                          positions,
                          width,
                          layers,
                          heads,
                          hidden,
                          gelu,
                          eps,
                          embedding_dropout,
                          attention_dropout,
                          residual_dropout,
                          start_token,
                          end_tokens};
      },
      nb::kw_only(), "vocabulary"_a = usual.vocabulary, "positions"_a = usual.positions,
      "width"_a = usual.width, "layers"_a = usual.layers, "heads"_a = usual.heads,
      "hidden"_a = nb::none(), "gelu"_a = "tanh", "eps"_a = usual.eps,
      "embedding_dropout"_a = usual.embedding_dropout,
      "attention_dropout"_a = usual.attention_dropout,
      "residual_dropout"_a = usual.residual_dropout, "start_token"_a = nb::none(),
      "end_tokens"_a = Ids());
  config.def_ro("vocabulary", &Gpt2Config::vocabulary)
      .def_ro("positions", &Gpt2Config::positions)
      .def_ro("width", &Gpt2Config::width)
      .def_ro("layers", &Gpt2Config::layers)
      .def_ro("heads", &Gpt2Config::heads)
      .def_ro("hidden", &Gpt2Config::hidden)
      .def_prop_ro("gelu", &gelu_of<Gpt2Config>)
      .def_ro("eps", &Gpt2Config::eps)
      .def_ro("embedding_dropout", &Gpt2Config::embedding_dropout)
      .def_ro("attention_dropout", &Gpt2Config::attention_dropout)
      .def_ro("residual_dropout", &Gpt2Config::residual_dropout)
      .def_ro("start_token", &Gpt2Config::start_token)
      .def_ro("end_tokens", &Gpt2Config::end_tokens);
}

}  // namespace

void bind_gpt2(nb::module_& module) {
  bind_config(module);
  bind_family<Gpt2, models::CausalLM>(
      module, "Gpt2",
      "GPT-2 with its tied head. Parameters have the names and shapes of transformers' GPT2Model.");
}

}  // namespace tenslet::python
