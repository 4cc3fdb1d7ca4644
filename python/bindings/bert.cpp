// BERT, and the embedder around it.
#include <fmt/core.h>

#include <tenslet/models/bert.hpp>
#include <tenslet/models/embedder.hpp>

#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::Bert;
using models::BertConfig;
using models::SentenceEmbedder;
using models::TextEncoder;

void bind_config(nb::module_& module) {
  const BertConfig usual;
  nb::class_<BertConfig> config(module, "BertConfig", "The defaults are bert-base-uncased's.");
  def_init(
      config,
      +[](std::int64_t vocabulary, std::int64_t positions, std::int64_t token_types,
          std::int64_t width, std::int64_t layers, std::int64_t heads, std::int64_t hidden,
          Approximate gelu, float eps, double hidden_dropout, double attention_dropout) {
        return BertConfig{vocabulary, positions,      token_types,      width,
                          layers,     heads,          hidden,           gelu,
                          eps,        hidden_dropout, attention_dropout};
      },
      nb::kw_only(), "vocabulary"_a = usual.vocabulary, "positions"_a = usual.positions,
      "token_types"_a = usual.token_types, "width"_a = usual.width, "layers"_a = usual.layers,
      "heads"_a = usual.heads, "hidden"_a = usual.hidden, "gelu"_a = "none", "eps"_a = usual.eps,
      "hidden_dropout"_a = usual.hidden_dropout, "attention_dropout"_a = usual.attention_dropout);
  config.def_ro("vocabulary", &BertConfig::vocabulary)
      .def_ro("positions", &BertConfig::positions)
      .def_ro("token_types", &BertConfig::token_types)
      .def_ro("width", &BertConfig::width)
      .def_ro("layers", &BertConfig::layers)
      .def_ro("heads", &BertConfig::heads)
      .def_ro("hidden", &BertConfig::hidden)
      .def_prop_ro("gelu", &gelu_of<BertConfig>)
      .def_ro("eps", &BertConfig::eps)
      .def_ro("hidden_dropout", &BertConfig::hidden_dropout)
      .def_ro("attention_dropout", &BertConfig::attention_dropout);
}

void bind_encoder(nb::module_& module) {
  nb::class_<TextEncoder, models::Network> encoder(module, "TextEncoder",
                                                   "Gives a state for each token of a text.");
  def(encoder, "forward", &TextEncoder::operator(), "ids"_a, "keep"_a = nb::none(),
      "token_types"_a = nb::none(),
      "[batch, length] gives [batch, length, width]. `keep` is bool, and False at padding.");
  bind_family<Bert, TextEncoder>(module, "Bert", "BERT's encoder, without a head.");
}

Tensor embed(const SentenceEmbedder& self,
             const std::variant<std::string, std::vector<std::string>>& texts) {
  const auto* one = std::get_if<std::string>(&texts);
  models::Embeddings result;
  {
    const Interruptible interruptible;
    result = one != nullptr ? self.embed({*one}) : self.embed(std::get<1>(texts));
  }
  if (!result.truncated.empty()) {
    nb::module_::import_("warnings")
        .attr("warn")(fmt::format(
            "embed: read only the first {} tokens of {} of the texts, starting with number {}",
            self.max_length(), result.truncated.size(), result.truncated.front()));
  }
  return one != nullptr ? result.vectors.select(0, 0) : result.vectors;
}

void bind_embedder(nb::module_& module) {
  nb::class_<SentenceEmbedder, models::Model> embedder(
      module, "SentenceEmbedder", "Turns texts into vectors, as sentence-transformers does.");
  def(embedder, "forward", &SentenceEmbedder::operator(), "ids"_a, "keep"_a,
      "For training: ids [batch, length] and a bool `keep`, which is False at the padding on the\n"
      "right, give float32 [batch, dimensions].");
  embedder
      .def("embed", &embed, "texts"_a,
           "float32 [texts, dimensions] on the CPU, or one vector for one string. Warns if a text\n"
           "has more than `max_length` tokens, since the rest of it is not read.")
      .def_prop_ro("dimensions", &SentenceEmbedder::dimensions)
      .def_prop_ro("max_length", &SentenceEmbedder::max_length)
      .def("__repr__", [](const SentenceEmbedder& self) {
        return fmt::format("<SentenceEmbedder: {} dimensions, {}>", self.dimensions(),
                           self.describe_head());
      });
}

}  // namespace

void bind_bert(nb::module_& module) {
  bind_config(module);
  bind_encoder(module);
  bind_embedder(module);
}

}  // namespace tenslet::python
