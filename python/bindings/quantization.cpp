// Writing GGUF files, and measuring perplexity.
#include <tenslet/models/quantization.hpp>

#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::Perplexity;

void convert_to_gguf(const std::filesystem::path& folder_or_id, const std::filesystem::path& path,
                     const std::string& type, Given<Device> device, const std::string& revision,
                     const Progress& progress) {
  const Interruptible interruptible;
  const models::ConversionOptions options{.type = type, .device = take<Device>(device)};
  load_with(folder_or_id, revision, progress, [&](const models::Checkpoint& checkpoint) {
    models::convert_to_gguf(checkpoint, path, options);
    return true;
  });
}

Perplexity perplexity(const models::CausalLM& model, const models::Tokenizer& tokenizer,
                      const std::string& text, std::optional<std::int64_t> context) {
  const Interruptible interruptible;
  return models::perplexity(model, tokenizer, text, {.context = context});
}

}  // namespace

void bind_quantization(nb::module_& module) {
  module.def("convert_to_gguf", &convert_to_gguf, "folder_or_id"_a, "path"_a, "type"_a = "q4_0",
             nb::kw_only(), "device"_a.none() = "cpu", "revision"_a = "main",
             "progress"_a = nb::none(),
             "Writes a language model and its tokenizer as one GGUF file, a tensor at a time.\n\n"
             "`type` is 'q4_0', 'q8_0', 'f16', 'bf16' or 'f32'. After a failure, what was at\n"
             "`path` is still whole. `progress` shows downloads, as for `load`.");
  nb::class_<Perplexity>(module, "Perplexity", "How well a model predicts a text. Less is better.")
      .def_ro("value", &Perplexity::value)
      .def_ro("standard_error", &Perplexity::standard_error)
      .def_ro("tokens", &Perplexity::tokens, "How many were scored.")
      .def_ro("windows", &Perplexity::windows)
      .def_ro("context", &Perplexity::context, "The tokens in a window.")
      .def("__repr__", [](const Perplexity& self) {
        return nb::str("Perplexity(value={:.4f}, standard_error={:.4f}, tokens={}, windows={})")
            .format(self.value, self.standard_error, self.tokens, self.windows);
      });
  module.def(
      "perplexity", &perplexity, "model"_a, "tokenizer"_a, "text"_a, nb::kw_only(),
      "context"_a = nb::none(),
      "Scores a text in windows of `context` tokens, as llama.cpp's llama-perplexity does.\n\n"
      "The default is 512, or the model's context if that is shorter.");
}

}  // namespace tenslet::python
