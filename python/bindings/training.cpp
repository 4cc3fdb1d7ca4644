// The Trainer, its data, and adapters' files.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include <tenslet/models/adapter.hpp>
#include <tenslet/models/image_classifier.hpp>
#include <tenslet/models/text_classifier.hpp>
#include <tenslet/models/trainer.hpp>

#include "chat.hpp"
#include "pictures.hpp"
#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::CausalLM;
using models::Examples;
using models::LabelledExamples;
using models::Trainer;
using std::int64_t;
using std::optional;
using Ids = std::vector<std::int32_t>;
using Path = std::filesystem::path;

void bind_adapters(nb::module_& module) {
  module.def(
      "load_adapter",
      [](nn::Module& model, const Path& folder_or_id, const std::string& revision,
         const Progress& progress) {
        const Interruptible interruptible;
        load_with(folder_or_id, revision, progress, [&](const models::Checkpoint& adapter) {
          models::load_adapter(model, adapter);
          return true;
        });
      },
      "module"_a, "folder_or_id"_a, nb::kw_only(), "revision"_a = "main", "progress"_a = nb::none(),
      "Freezes a module, and gives it the LoRA adapters of a folder in peft's format.");
  module.def("save_adapter", &models::save_adapter, "module"_a, "folder"_a, "base_model"_a = "",
             nb::call_guard<Interruptible>(),
             "Writes a module's LoRA adapters as a folder that peft opens.\n\n"
             "`base_model` is the id or folder by which peft finds the model.");
}

void bind_examples(nb::module_& module) {
  nb::class_<Examples> examples(module, "Examples",
                                "Texts that stand alone, of which only some tokens are targets.");
  examples.def(nb::init<const CausalLM&, const models::Tokenizer&, optional<int64_t>>(), "model"_a,
               "tokenizer"_a, "max_length"_a = nb::none());
  examples.def(
      "add_chat",
      [](Examples& self, const Objects& messages, const optional<Objects>& tools) {
        self.add_chat(chat_of(messages), tools ? to_json(nb::cast(*tools)) : "");
      },
      "messages"_a, "tools"_a = nb::none(),
      "Through the chat template. The targets are the assistant's turns.");
  examples.def(
      "add_completion",
      [](Examples& self, const std::string& prompt, const std::string& completion) {
        self.add_completion(prompt, completion);
      },
      "prompt"_a, "completion"_a, "The targets are the completion and the model's end token.");
  examples.def(
      "add_tokens",
      [](Examples& self, const Ids& tokens, const std::vector<bool>& is_target) {
        self.add_tokens(tokens, is_target);
      },
      "tokens"_a, "is_target"_a, "The first token is never a target.");
  examples.def("__len__", &Examples::size)
      .def_prop_ro("tokens", &Examples::tokens)
      .def_prop_ro("longest", &Examples::longest, "The least `length` that holds every example.");
}

void bind_labelled_examples(nb::module_& module) {
  nb::class_<LabelledExamples>(module, "LabelledExamples", "Texts or pictures, each with a label.")
      .def(nb::init<>())
      .def(
          "add_text",
          [](LabelledExamples& self, const std::string& text, const std::string& label) {
            self.add_text(text, label);
          },
          "text"_a, "label"_a)
      .def(
          "add_picture",
          [](LabelledExamples& self, nb::handle picture, const models::ImageProcessor& processor,
             const std::string& label) {
            self.add_picture(picture_of(picture).picture, processor, label);
          },
          "picture"_a, "processor"_a, "label"_a)
      .def("__len__", &LabelledExamples::size)
      .def_prop_ro("labels", &LabelledExamples::labels, "Each once, in alphabetical order.");
  module.def(
      "with_labels",
      [](const Path& folder_or_id, const std::vector<std::string>& labels, Given<Device> device,
         const std::string& revision, const Progress& progress) {
        const Interruptible interruptible;
        return load_with(folder_or_id, revision, progress, [&](const models::Checkpoint& source) {
          return models::load(models::with_labels(source, labels), float32, take<Device>(device));
        });
      },
      "folder_or_id"_a, "labels"_a, nb::kw_only(), "device"_a = nb::none(), "revision"_a = "main",
      "progress"_a = nb::none(),
      nb::sig("def with_labels(folder_or_id: str | os.PathLike[str], "
              "labels: collections.abc.Sequence[str], *, "
              "device: tenslet._core.Device | str | None = None, revision: str = 'main', "
              "progress: collections.abc.Callable[[str, int, int], object] | None = None"
              ") -> typing.Any"),
      "Loads a TextClassifier or an ImageClassifier with a new head for these labels.");
}

template <class Model, class Data>
void def_trainer_of(nb::class_<Trainer>& trainer) {
  const models::TrainerOptions usual;
  trainer.def(
      "__init__",
      [](Trainer* self, const Model& model, const Data& data, int64_t steps,
         optional<double> epochs, int64_t batch, int64_t length, double lr, double weight_decay,
         double max_grad_norm, std::uint64_t seed, optional<DType> dtype,
         optional<int64_t> micro_batch, bool checkpoint_activations,
         const optional<distributed::Group>& group) {
        const Interruptible interruptible;
        new (self) Trainer(model, data,
                           {steps, batch, length, lr, weight_decay, max_grad_norm, seed, dtype,
                            epochs, micro_batch, checkpoint_activations, group});
      },
      "model"_a, "data"_a, nb::kw_only(), "steps"_a = 0, "epochs"_a = nb::none(),
      "batch"_a = usual.batch, "length"_a = usual.length, "lr"_a = usual.lr,
      "weight_decay"_a = usual.weight_decay, "max_grad_norm"_a = usual.max_grad_norm, "seed"_a = 0,
      "dtype"_a = nb::none(), "micro_batch"_a = nb::none(), "checkpoint_activations"_a = false,
      "group"_a = nb::none(), nb::keep_alive<1, 2>());
}

void bind_trainer(nb::module_& module) {
  nb::class_<Trainer> trainer(module, "Trainer",
                              "Trains a model's parameters that require a gradient, with AdamW.");
  def_trainer_of<CausalLM, Examples>(trainer);
  def_trainer_of<CausalLM, Ids>(trainer);
  def_trainer_of<models::TextClassifier, LabelledExamples>(trainer);
  def_trainer_of<models::ImageClassifier, LabelledExamples>(trainer);
  const nb::call_guard<Interruptible> unlocked;
  trainer.def("step", &Trainer::step, unlocked, "Takes a step, and returns its loss.")
      .def("evaluate", &Trainer::evaluate, unlocked, "Measures and records the held-out loss.")
      .def("fit_memory", &Trainer::fit_memory, unlocked,
           "Halves the micro-batch, and then checkpoints activations, until a trial fits.")
      .def("weights", &Trainer::weights, unlocked,
           "In float32 on the CPU, under the names that transformers or peft stores.")
      .def(
          "save_model",
          [](const Trainer& self, const Path& folder, const std::string& base_model) {
            const models::ModelFiles files = self.files(base_model);
            const optional<distributed::Group>& group = self.options().group;
            if (!group || group->rank() == 0) files.save(folder);
          },
          "folder"_a, "base_model"_a = "", unlocked,
          "Writes the model's folder, or its adapter's, from the float32 masters.")
      .def("save", &Trainer::save, "path"_a, unlocked, "Writes a checkpoint for `resume`.")
      .def("resume", &Trainer::resume, "path"_a, unlocked, "Goes on from a checkpoint.")
      .def_prop_ro("losses", &Trainer::losses, "One for each step so far.")
      .def_prop_ro("training_rows", &Trainer::training_rows)
      .def_prop_ro("held_out_rows", &Trainer::held_out_rows)
      .def_prop_ro("steps", [](const Trainer& self) { return self.options().steps; })
      .def_prop_ro("micro_batch",
                   [](const Trainer& self) { return self.options().micro_batch.value(); })
      .def_prop_ro("checkpoint_activations",
                   [](const Trainer& self) { return self.options().checkpoint_activations; });
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_adapters(module);
  bind_examples(module);
  bind_labelled_examples(module);
  bind_trainer(module);
}

}  // namespace tenslet::python
