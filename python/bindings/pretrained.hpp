// What the bindings of the pretrained models share.
#pragma once

#include <nanobind/stl/filesystem.h>

#include <tenslet/hub.hpp>

#include "binding.hpp"

namespace tenslet::python {

/// Runs without the GIL, and takes it only to report and to let Ctrl-C stop a download.
hub::Options hub_options(const std::string& revision, nb::handle progress);

using Progress = std::optional<nb::typed<nb::callable, nb::object(nb::str, int, int)>>;

/// What `read` makes of a checkpoint. It runs without the GIL.
template <class Read>
auto load_with(const std::filesystem::path& folder_or_id, const std::string& revision,
               const Progress& progress, const Read& read) {
  std::optional<std::invoke_result_t<Read, const models::Checkpoint&>> model;
  hub::with_checkpoint(
      folder_or_id, hub_options(revision, progress ? progress->ptr() : Py_None),
      [&](const models::Checkpoint& checkpoint) { model.emplace(read(checkpoint)); });
  return std::move(model).value();
}

/// Binds `Class.load(folder_or_id)`. `read` takes a checkpoint, and perhaps a dtype and a device.
template <class Class, class Read>
void def_load(Class& bound, const char* doc, Read read) {
  const auto load = [read](const std::filesystem::path& folder_or_id, const std::string& revision,
                           const Progress& progress, const auto&... place) {
    return load_with(folder_or_id, revision, progress, [&](const models::Checkpoint& checkpoint) {
      return read(checkpoint, place...);
    });
  };
  const nb::call_guard<Unlocked> unlocked;
  if constexpr (std::is_invocable_v<Read, const models::Checkpoint&>) {
    bound.def_static(
        "load",
        [load](const std::filesystem::path& folder_or_id, const std::string& revision,
               const Progress& progress) { return load(folder_or_id, revision, progress); },
        "folder_or_id"_a, nb::kw_only(), "revision"_a = "main", "progress"_a = nb::none(), doc,
        unlocked);
  } else {
    bound.def_static(
        "load",
        [load](const std::filesystem::path& folder_or_id, DType dtype, Given<Device> device,
               const std::string& revision, const Progress& progress) {
          return load(folder_or_id, revision, progress, dtype, take<Device>(device));
        },
        "folder_or_id"_a, nb::kw_only(), "dtype"_a = float32, "device"_a = nb::none(),
        "revision"_a = "main", "progress"_a = nb::none(), doc, unlocked);
  }
}

/// Binds `Model.Decoder`.
template <class Model>
auto bind_decoder(nb::class_<Model, nn::Module>& model, const char* doc) {
  using Decoder = typename Model::Decoder;
  nb::class_<Decoder> decoder(model, "Decoder", doc);
  def_init(
      decoder, +[](const Model& source) { return Decoder(source); }, "model"_a);
  def(
      decoder, "feed",
      [](Decoder& self, const std::vector<std::int32_t>& tokens) { return self.feed(tokens); },
      "tokens"_a,
      "Appends tokens, and returns the float32 logits [vocabulary] of the one after them. A "
      "single\n"
      "token replays a compiled step.");
  def(decoder, "rewind", &Decoder::rewind, "length"_a = 0, "Forgets all but the first tokens.");
  decoder.def_prop_ro("length", &Decoder::length);
  return decoder;
}

void bind_gpt2(nb::module_& module);
void bind_resnet(nb::module_& module);
void bind_transcription(nb::module_& module);
void bind_whisper(nb::module_& module);

}  // namespace tenslet::python
