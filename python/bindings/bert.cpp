// The encoders of texts.
#include <tenslet/models/bert.hpp>
#include <tenslet/models/modern_bert.hpp>

#include "fields.hpp"
#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::Bert;
using models::BertConfig;
using models::TextEncoder;

void bind_config(nb::module_& module) {
  const BertConfig usual;
  nb::class_<BertConfig> config(module, "BertConfig", "The defaults are bert-base-uncased's.");
  def_init(
      config,
      +[](std::int64_t vocabulary, std::int64_t positions, std::int64_t token_types,
          std::int64_t width, std::int64_t layers, std::int64_t heads, std::int64_t hidden,
          Approximate gelu, float eps, double hidden_dropout, double attention_dropout,
          const std::string& model_type, std::int32_t pad_token,
          std::optional<double> classifier_dropout) {
        return BertConfig{vocabulary,
                          positions,
                          token_types,
                          width,
                          layers,
                          heads,
                          hidden,
                          gelu,
                          eps,
                          hidden_dropout,
                          attention_dropout,
                          model_type,
                          pad_token,
                          classifier_dropout};
      },
      nb::kw_only(), "vocabulary"_a = usual.vocabulary, "positions"_a = usual.positions,
      "token_types"_a = usual.token_types, "width"_a = usual.width, "layers"_a = usual.layers,
      "heads"_a = usual.heads, "hidden"_a = usual.hidden, "gelu"_a = "none", "eps"_a = usual.eps,
      "hidden_dropout"_a = usual.hidden_dropout, "attention_dropout"_a = usual.attention_dropout,
      "model_type"_a = usual.model_type, "pad_token"_a = usual.pad_token,
      "classifier_dropout"_a = nb::none());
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
      .def_ro("attention_dropout", &BertConfig::attention_dropout)
      .def_ro("model_type", &BertConfig::model_type)
      .def_ro("pad_token", &BertConfig::pad_token)
      .def_ro("classifier_dropout", &BertConfig::classifier_dropout);
}

void bind_modern_config(nb::module_& module) {
  using Config = models::ModernBertConfig;
  bind_fields(
      module, "ModernBertConfig", "The defaults are ModernBERT-base's.",
      Field{"vocabulary", &Config::vocabulary}, Field{"positions", &Config::positions},
      Field{"width", &Config::width}, Field{"layers", &Config::layers},
      Field{"heads", &Config::heads}, Field{"hidden", &Config::hidden},
      Field{"activation", &Config::activation}, Field{"eps", &Config::eps},
      Field{"norm_bias", &Config::norm_bias}, Field{"attention_bias", &Config::attention_bias},
      Field{"mlp_bias", &Config::mlp_bias}, Field{"window", &Config::window},
      Field{"sliding_layers", &Config::sliding_layers}, Field{"rope_theta", &Config::rope_theta},
      Field{"sliding_rope_theta", &Config::sliding_rope_theta},
      Field{"classifier_pools_by_mean", &Config::classifier_pools_by_mean},
      Field{"classifier_bias", &Config::classifier_bias},
      Field{"classifier_activation", &Config::classifier_activation},
      Field{"embedding_dropout", &Config::embedding_dropout},
      Field{"attention_dropout", &Config::attention_dropout},
      Field{"mlp_dropout", &Config::mlp_dropout},
      Field{"classifier_dropout", &Config::classifier_dropout});
}

void bind_encoder(nb::module_& module) {
  nb::class_<TextEncoder, models::Network> encoder(module, "TextEncoder",
                                                   "Gives a state for each token of a text.");
  def(encoder, "forward", &TextEncoder::operator(), "ids"_a, "keep"_a = nb::none(),
      "token_types"_a = nb::none(),
      "[batch, length] gives [batch, length, width]. `keep` is bool, and False at padding.");
  bind_family<Bert, TextEncoder>(module, "Bert", "The encoder of BERT or its kin, without a head.");
  bind_family<models::ModernBert, TextEncoder>(module, "ModernBert",
                                               "ModernBERT's encoder, without a head.");
}

}  // namespace

void bind_bert(nb::module_& module) {
  bind_config(module);
  bind_modern_config(module);
  bind_encoder(module);
}

}  // namespace tenslet::python
