// The models. They are an extension of their own, so that only their users load libcurl.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/shared_ptr.h>

#include <tenslet/hub.hpp>
#include <tenslet/models/model.hpp>

#include "binding.hpp"
#include "pretrained.hpp"

namespace tenslet::python {

hub::Options hub_options(const std::string& revision, nb::handle progress) {
  hub::Options options = hub::Options::from_environment();
  options.revision = revision;
  options.on_progress = [progress](const hub::Progress& state) {
    const Locked locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!progress.is_none()) progress(state.file, state.bytes, state.total_bytes);
  };
  options.on_wait = [](const std::string&) {
    const Locked locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  options.on_fallback = [](const std::string& reason) {
    const Locked locked;
    nb::module_::import_("warnings").attr("warn")("loaded a cached copy, since " + reason);
  };
  return options;
}

}  // namespace tenslet::python

NB_MODULE(_models, module) {
  using namespace tenslet::python;
  nb::module_::import_("tenslet._core");
  bind_tokenizer(module);
  bind_networks(module);
  bind_grammar(module);
  bind_generation(module);
  bind_gpt2(module);
  bind_llama(module);
  bind_bert(module);
  bind_text_tasks(module);
  bind_quantization(module);
  bind_resnet(module);
  bind_picture_tasks(module);
  bind_whisper(module);
  bind_transcription(module);
  bind_training(module);
  module.def(
      "load", with_load_options(&tenslet::models::load), "folder_or_id"_a, nb::kw_only(),
      "dtype"_a = nb::none(), "device"_a = nb::none(), "quantize"_a = nb::none(),
      "revision"_a = "main", "progress"_a = nb::none(), "on_progress"_a = nb::none(),
      nb::sig("def load(folder_or_id: str | os.PathLike[str], *, "
              "dtype: tenslet._core.DType | None = None, "
              "device: tenslet._core.Device | str | None = None, "
              "quantize: str | None = None, revision: str = 'main', "
              "progress: collections.abc.Callable[[str, int, int], object] | None = None, "
              "on_progress: collections.abc.Callable[[int, int], object] | None = None"
              ") -> typing.Any"),
      "Loads a Hugging Face model from a folder or a GGUF file, or by its id on the hub.\n\n"
      "It is the model for its task, such as a SentenceEmbedder, a Reranker or a CausalLM.\n"
      "The default dtype is float32, but a Llama takes its checkpoint's. `quantize`, 'q4_0' or\n"
      "'q8_0', rounds a CausalLM's matrices as they are read.\n\n"
      "While a file downloads, `progress` is called with its name, bytes so far and size. As a\n"
      "CausalLM's weights reach the device, `on_progress` is called with bytes so far and in all.");
}
