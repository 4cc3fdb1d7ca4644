// The models. They are an extension of their own, so that only their users load libcurl.
#include <fmt/core.h>
#include <nanobind/stl/filesystem.h>

#include <tenslet/hub.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/models/gpt2.hpp>
#include <tenslet/models/image_classifier.hpp>
#include <tenslet/models/transcriber.hpp>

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
  options.on_fallback = [](const std::string& reason) {
    const Locked locked;
    nb::module_::import_("warnings").attr("warn")("loaded a cached copy, since " + reason);
  };
  return options;
}

namespace {

using models::SentenceEmbedder;

/// The model that a checkpoint holds. Each kind of model has a line here.
nb::object read_model(const models::Checkpoint& checkpoint, DType dtype, Device device) {
  const auto wrap = [](auto model) {
    const Locked locked;
    return nb::cast(std::move(model));
  };
  const std::string type = checkpoint.model_type();
  if (type == "gpt2") return wrap(models::Gpt2::load(checkpoint, dtype, device));
  if (type == "resnet") return wrap(models::ImageClassifier(checkpoint, dtype, device));
  if (type == "whisper") return wrap(models::Transcriber(checkpoint, dtype, device));
  return wrap(SentenceEmbedder(checkpoint, {.dtype = dtype, .device = device}));
}

nb::object load(const std::filesystem::path& folder_or_id, DType dtype, Given<Device> device,
                const std::string& revision, nb::handle progress) {
  nb::object model;
  const Unlocked unlocked;
  hub::with_checkpoint(folder_or_id, hub_options(revision, progress),
                       [&](const models::Checkpoint& checkpoint) {
                         nb::object read = read_model(checkpoint, dtype, take<Device>(device));
                         const Locked locked;
                         model = std::move(read);
                       });
  return model;
}

Tensor embed(const SentenceEmbedder& self,
             const std::variant<std::string, std::vector<std::string>>& texts) {
  const auto* one = std::get_if<std::string>(&texts);
  models::Embeddings result;
  {
    const Unlocked unlocked;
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
  nb::class_<SentenceEmbedder>(module, "SentenceEmbedder",
                               "Turns texts into vectors, as sentence-transformers does.")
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
}  // namespace tenslet::python

NB_MODULE(_models, module) {
  using namespace tenslet::python;
  nb::module_::import_("tenslet._core");
  bind_embedder(module);
  bind_gpt2(module);
  bind_resnet(module);
  bind_whisper(module);
  bind_transcription(module);
  module.def("load", &load, "folder_or_id"_a, nb::kw_only(), "dtype"_a = tenslet::float32,
             "device"_a = nb::none(), "revision"_a = "main", "progress"_a = nb::none(),
             nb::sig("def load(folder_or_id: str | os.PathLike[str], *, "
                     "dtype: tenslet._core.DType = ..., "
                     "device: tenslet._core.Device | str | None = None, revision: str = 'main', "
                     "progress: collections.abc.Callable[[str, int, int], object] | None = None"
                     ") -> typing.Any"),
             "Loads a Hugging Face model from a folder, or by its id through the hub's cache.\n\n"
             "While a file downloads, `progress` is called with its name, bytes so far and size.");
}
