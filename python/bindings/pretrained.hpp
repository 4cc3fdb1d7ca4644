// What the bindings of the pretrained models share.
#pragma once

#include <nanobind/stl/filesystem.h>

#include <tenslet/hub.hpp>
#include <tenslet/models/interrupt.hpp>
#include <tenslet/models/model.hpp>

#include "binding.hpp"
#include "layers.hpp"

namespace tenslet::python {

/// For a call that may replay a model's compiled steps, so that they follow its Python children.
struct TaskScope {
  nb::object scope = nb::module_::import_("tenslet._core._nn").attr("_TaskScope")();
};

/// For a long call: lets go of the GIL, and lets Ctrl-C stop it at its next tensor, batch or token.
struct Interruptible {
  TaskScope task;
  Unlocked unlocked;
  models::InterruptScope scope{check_signals};
};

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

/// Takes the bytes of weights that are on the device so far, and their total.
using LoadProgress = std::optional<nb::typed<nb::callable, nb::object(int, int)>>;

/// Python's form of a function that takes a checkpoint and `LoadOptions`.
template <class Made>
auto with_load_options(Made (*read)(const models::Checkpoint&, const models::LoadOptions&)) {
  return [read](const std::filesystem::path& folder_or_id, std::optional<DType> dtype,
                Given<Device> device, const std::optional<std::string>& quantize,
                const std::string& revision, const Progress& progress,
                const LoadProgress& on_progress) {
    const Interruptible interruptible;
    models::LoadOptions options{.dtype = dtype, .device = take<Device>(device)};
    if (quantize) options.quantize = parse_weight_format(*quantize);
    options.on_progress = [&](std::int64_t bytes, std::int64_t total_bytes) {
      if (!on_progress) return;
      const Locked locked;
      (*on_progress)(bytes, total_bytes);
    };
    return load_with(folder_or_id, revision, progress, [&](const models::Checkpoint& checkpoint) {
      return read(checkpoint, options);
    });
  };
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
  const nb::call_guard<Interruptible> unlocked;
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

/// Binds a layer that is only ever found as a model's child.
template <class Layer>
void bind_part(nb::module_& module, const char* name, const char* doc) {
  nb::class_<Layer, nn::Module> layer(module, name, doc);
  def_forward(layer);
}

/// Binds a family's constructor and `config`.
template <class Family, class Base>
nb::class_<Family, Base> bind_network(nb::module_& module, const char* name, const char* doc) {
  using Config = decltype(std::declval<Family>().config());
  nb::class_<Family, Base> network(module, name, doc);
  def_init(
      network,
      +[](Config config, DTypeOr<float32> dtype, Device device) {
        return Family(config, {dtype, device});
      },
      "config"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none());
  network.def_prop_ro("config", &Family::config);
  return network;
}

/// And the usual `load`.
template <class Family, class Base>
nb::class_<Family, Base> bind_family(nb::module_& module, const char* name, const char* doc) {
  auto network = bind_network<Family, Base>(module, name, doc);
  def_load(network, "Gives the network alone, in evaluation mode.", &Family::load);
  return network;
}

template <class Config>
const char* gelu_of(const Config& config) {
  return config.gelu == Approximate::tanh ? "tanh" : "none";
}

/// Binds `Model.Decoder`.
template <class Model, class Base>
auto bind_decoder(nb::class_<Model, Base>& model, const char* doc) {
  using Decoder = typename Model::Decoder;
  nb::class_<Decoder> decoder(model, "Decoder", doc);
  def_init(
      decoder, +[](const Model& source) { return Decoder(source); }, "model"_a);
  def(
      decoder, "feed",
      [](Decoder& self, const std::vector<std::int32_t>& tokens) { return self.feed(tokens); },
      "tokens"_a, nb::call_guard<TaskScope>(),
      "Appends tokens, and returns the float32 logits [vocabulary] of the one after them. A "
      "single\n"
      "token replays a compiled step.");
  def(decoder, "rewind", &Decoder::rewind, "length"_a = 0, "Forgets all but the first tokens.");
  decoder.def_prop_ro("length", &Decoder::length);
  return decoder;
}

void bind_bert(nb::module_& module);
void bind_generation(nb::module_& module);
void bind_gpt2(nb::module_& module);
void bind_grammar(nb::module_& module);
void bind_llama(nb::module_& module);
void bind_networks(nb::module_& module);
void bind_picture_tasks(nb::module_& module);
void bind_quantization(nb::module_& module);
void bind_resnet(nb::module_& module);
void bind_text_tasks(nb::module_& module);
void bind_tokenizer(nb::module_& module);
void bind_training(nb::module_& module);
void bind_transcription(nb::module_& module);
void bind_whisper(nb::module_& module);

}  // namespace tenslet::python
