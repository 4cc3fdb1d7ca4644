// GPT-2, its tokenizer, and generation.
#include <tenslet/models/bpe.hpp>
#include <tenslet/models/gpt2.hpp>

#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::BpeTokenizer;
using models::Gpt2;
using models::Gpt2Config;
using Ids = std::vector<std::int32_t>;

void bind_tokenizer(nb::module_& module) {
  nb::class_<BpeTokenizer> tokenizer(module, "BpeTokenizer",
                                     "GPT-2's byte-level byte-pair encoding.");
  def_load(tokenizer, "Reads a model's tokenizer, and not its weights.",
           [](const models::Checkpoint& checkpoint) { return BpeTokenizer(checkpoint); });
  def(
      tokenizer, "encode",
      [](const BpeTokenizer& self, const std::string& text) { return self.encode(text); }, "text"_a,
      "Added tokens, such as <|endoftext|>, are found in the text.");
  def(
      tokenizer, "decode",
      [](const BpeTokenizer& self, const Ids& ids) { return self.decode(ids); }, "ids"_a,
      "The text, without special tokens. Bytes that form no character become U+FFFD.");
  tokenizer.def("__len__", &BpeTokenizer::size);

  nb::class_<BpeTokenizer::Stream>(
      tokenizer, "Stream",
      "Decodes a token at a time, holding back the bytes of a character until it is whole.")
      .def(nb::init<const BpeTokenizer&>(), "tokenizer"_a)
      .def("push", &BpeTokenizer::Stream::push, "id"_a)
      .def("finish", &BpeTokenizer::Stream::finish, "What is still held back.");
}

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
      .def_prop_ro(
          "gelu",
          [](const Gpt2Config& self) { return self.gelu == Approximate::tanh ? "tanh" : "none"; })
      .def_ro("eps", &Gpt2Config::eps)
      .def_ro("embedding_dropout", &Gpt2Config::embedding_dropout)
      .def_ro("attention_dropout", &Gpt2Config::attention_dropout)
      .def_ro("residual_dropout", &Gpt2Config::residual_dropout)
      .def_ro("start_token", &Gpt2Config::start_token)
      .def_ro("end_tokens", &Gpt2Config::end_tokens);
}

void bind_model(nb::module_& module) {
  nb::class_<Gpt2, nn::Module> model(
      module, "Gpt2",
      "GPT-2 with its tied head. Parameters have the names and shapes of transformers' GPT2Model.");
  def_init(
      model,
      +[](const Gpt2Config& config, DType dtype, Device device) {
        return Gpt2(config, {.dtype = dtype, .device = device});
      },
      "config"_a, nb::kw_only(), "dtype"_a = float32, "device"_a = nb::none());
  def_load(model, "Gives a model in evaluation mode.", &Gpt2::load);
  def(model, "forward", &Gpt2::operator(), "ids"_a,
      "[batch, length] gives the logits of each next token, [batch, length, vocabulary].");
  model.def_prop_ro("config", &Gpt2::config);
  bind_decoder(model, "Continues one text, keeping the keys and values of its tokens so far.");
}

Ids generate(const Gpt2& model, const Ids& prompt, std::int64_t max_tokens, double temperature,
             std::int64_t top_k, double top_p, std::uint64_t seed,
             const std::optional<nb::typed<nb::callable, nb::object(int)>>& on_token) {
  const Unlocked unlocked;
  return models::generate(model, prompt, max_tokens, {temperature, top_k, top_p, seed},
                          [&](std::int32_t token) {
                            const Locked locked;
                            if (PyErr_CheckSignals() != 0) throw nb::python_error();
                            // A function that returns nothing does not mean to stop.
                            return !on_token || !(*on_token)(token).is(Py_False);
                          });
}

void bind_generation(nb::module_& module) {
  const models::SamplingOptions usual;
  nb::class_<models::Sampler> sampler(module, "Sampler",
                                      "Picks tokens. A temperature of 0 takes the likeliest.");
  def_init(
      sampler,
      +[](double temperature, std::int64_t top_k, double top_p, std::uint64_t seed) {
        return models::Sampler({temperature, top_k, top_p, seed});
      },
      nb::kw_only(), "temperature"_a = usual.temperature, "top_k"_a = usual.top_k,
      "top_p"_a = usual.top_p, "seed"_a = usual.seed);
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

  module.def(
      "generate", &generate, "model"_a, "prompt"_a, "max_tokens"_a, nb::kw_only(),
      "temperature"_a = usual.temperature, "top_k"_a = usual.top_k, "top_p"_a = usual.top_p,
      "seed"_a = usual.seed, "on_token"_a = nb::none(),
      "Continues the ids of `prompt`, and returns the new ones. It stops after an end token,\n"
      "or when `on_token`, which sees each as it comes, returns False.");
}

}  // namespace

void bind_gpt2(nb::module_& module) {
  bind_tokenizer(module);
  bind_config(module);
  bind_model(module);
  bind_generation(module);
}

}  // namespace tenslet::python
