// What all models have in common, and the layers that their children are.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>

#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/transformer.hpp>

#include "pretrained.hpp"

namespace tenslet::python {
namespace {

/// Whether calling the layer runs something that Python put in place of a bound method.
bool overrides_forward(nb::handle layer) {
  const nb::object bound = nb::type<nn::Module>().attr("__call__");
  const auto is_overridden = [&](const char* name) {
    return !nb::getattr(layer.type(), name, bound).type().is(bound.type());
  };
  return nb::inst_dict(layer).contains("forward") || is_overridden("forward") ||
         is_overridden("__call__");
}

/// To C++, such a layer is the built-in one that it derives from.
void require_built_in_layers(nb::handle parent, const std::string& prefix = "") {
  const auto& module = nb::cast<const nn::Module&>(parent);
  for (const std::string& name : module.member_names()) {
    if (!module.find_module(name)) continue;
    const nb::object child = nb::getattr(parent, name.c_str());
    if (overrides_forward(child)) {
      throw UnsupportedError(fmt::format(
          "save: config.json cannot describe the model as it now is, so save its state_dict "
          "instead: {}{} has a forward of its own",
          prefix, name));
    }
    require_built_in_layers(child, prefix + name + ".");
  }
}

void save(nb::pointer_and_handle<models::Model> self, const std::filesystem::path& folder) {
  require_built_in_layers(self.h);
  const Interruptible interruptible;
  self.p->save(folder);
}

/// Python calls it for a name that the class lacks. If that is another task's, it says the model's.
nb::object get_member(nb::handle self, const std::string& name) {
  constexpr std::array tasks{"embed", "rerank", "classify", "tag", "transcribe"};
  try {
    return nb::type<nn::Module>().attr("__getattr__")(self, name);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_AttributeError) || std::ranges::count(tasks, name) == 0) throw;
    const auto* const own = std::ranges::find_if(
        tasks, [&](const char* task) { return nb::hasattr(self.type(), task); });
    if (own == tasks.end() && !nb::isinstance<models::CausalLM>(self)) throw;
    const std::string message =
        fmt::format("{}: is a model to {} with, and not to {}", nb::inst_name(self).c_str(),
                    own == tasks.end() ? "generate" : *own, name);
    PyErr_SetString(nb::module_::import_("tenslet.errors").attr("TaskError").ptr(),
                    message.c_str());
    throw nb::python_error();
  }
}

}  // namespace

void bind_networks(nb::module_& module) {
  nb::class_<models::Model, nn::Module>(module, "Model", "A module that has a Hugging Face folder.")
      .def("__getattr__", &get_member, nb::sig("def __getattr__(self, name: str) -> typing.Any"))
      .def(
          "save", &save, "folder"_a,
          "Writes a folder that both `load` and transformers open. A failure leaves it as it was.");
  const nb::class_<models::Network, models::Model> network(module, "Network",
                                                           "One family's, without a task.");

  bind_part<models::TransformerBlock>(module, "TransformerBlock", "Attention, and then an MLP.");
  bind_part<models::SelfAttention>(module, "SelfAttention", "With its two projections.");
  bind_part<models::CrossAttention>(module, "CrossAttention", "Attends to an encoder's states.");
  bind_part<models::Mlp>(module, "Mlp", "Two linear layers, with an activation between them.");
}

}  // namespace tenslet::python
