// nn.Module. What a Python subclass assigns is kept in its __dict__ and registered with the C++
// module. What a C++ layer registered is found by name, and cannot be replaced, since the layer
// would go on using its own handle.
#include <fmt/core.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>

#include <algorithm>
#include <set>

#include "binding.hpp"

namespace tenslet::python {
namespace {

using nn::Module;

Module& module_of(nb::handle self) {
  if (!nb::inst_ready(self)) {
    const std::string message =
        fmt::format("{}.__init__ must call super().__init__() first", nb::inst_name(self).c_str());
    throw nb::attribute_error(message.c_str());
  }
  return nb::cast<Module&>(self);
}

bool is_registered(const Module& module, const std::string& name) {
  return std::ranges::count(module.member_names(), name) > 0;
}

nb::object get_member(nb::handle self, const std::string& name) {
  const Module& module = module_of(self);
  if (const std::shared_ptr<Module> child = module.find_module(name)) return nb::cast(child);
  if (is_registered(module, name)) return nb::cast(module.state_dict().at(name));
  const std::string message =
      fmt::format("'{}' object has no attribute '{}'", nb::inst_name(self).c_str(), name);
  throw nb::attribute_error(message.c_str());
}

/// A module that is wrapped, as by `compile`, needs to be in the tree under a name of its own.
void require_in_tree(const Module& owner, const std::string& name, const Module& wrapped) {
  std::set<const void*> registered;
  for (const auto& [key, tensor] : owner.state_dict()) registered.insert(&tensor.state());
  for (const auto& [key, tensor] : wrapped.state_dict()) {
    if (registered.contains(&tensor.state())) continue;
    throw ArgumentError(
        fmt::format("'{}' wraps a module that would not be trained, moved or saved; first assign "
                    "the module itself to another attribute",
                    name));
  }
}

/// Modules in a plain container would silently be left out of training, moving and saving.
void require_no_hidden_modules(const Module& owner, const std::string& name, nb::handle value) {
  std::vector<nb::object> containers;
  std::set<const PyObject*> seen;
  const auto examine = [&](nb::handle item) {
    if (nb::isinstance<Module>(item)) {
      throw ArgumentError(fmt::format(
          "'{}' holds modules, which a plain container does not register; use nn.ModuleList",
          name));
    }
    if (nb::isinstance<nb::dict>(item) || nb::isinstance<nb::list>(item) ||
        nb::isinstance<nb::tuple>(item)) {
      if (seen.insert(item.ptr()).second) containers.push_back(nb::borrow(item));
    } else if (PyCallable_Check(item.ptr()) != 0) {
      const nb::object wrapped = nb::getattr(item, "__wrapped__", nb::none());
      if (nb::isinstance<Module>(wrapped)) require_in_tree(owner, name, module_of(wrapped));
    }
  };
  examine(value);
  while (!containers.empty()) {
    nb::object elements = std::move(containers.back());
    containers.pop_back();
    if (nb::isinstance<nb::dict>(elements)) elements = elements.attr("values")();
    for (const nb::handle element : elements) examine(element);
  }
}

/// The attributes that `add_buffer` made. A tensor assigned to one of them is a buffer again.
constexpr const char* buffer_names = "_buffer_names";

bool is_buffer(nb::handle self, const nb::str& key) {
  const nb::object names = nb::inst_dict(self).get(buffer_names, nb::handle());
  return names.is_valid() && nb::cast<nb::set>(names).contains(key);
}

void enrol(Module& module, const std::string& name, nb::handle value, bool as_buffer) {
  if (!value.is_valid() || (name.starts_with('_') && !as_buffer)) return;
  if (nb::isinstance<Tensor>(value) && as_buffer) {
    module.add_buffer(name, nb::cast<const Tensor&>(value));
  } else if (nb::isinstance<Tensor>(value)) {
    module.add_parameter(name, nb::cast<const Tensor&>(value));
  } else if (nb::isinstance<Module>(value)) {
    module.add_module(name, Module(module_of(value)));
  } else {
    require_no_hidden_modules(module, name, value);
  }
}

bool is_same_tensor(nb::handle a, nb::handle b) {
  return a.is_valid() && nb::isinstance<Tensor>(a) && nb::isinstance<Tensor>(b) &&
         &nb::cast<const Tensor&>(a).state() == &nb::cast<const Tensor&>(b).state();
}

/// A null `value` deletes.
void set_attribute(nb::handle self, const nb::str& key, nb::handle value) {
  Module& module = module_of(self);
  const std::string name = key.c_str();
  const nb::object previous = nb::inst_dict(self).get(key, nb::handle());
  if (!previous.is_valid() && is_registered(module, name)) {
    // `layer.weight += 1` ends by assigning the weight to itself.
    if (is_same_tensor(value, get_member(self, name))) return;
    throw ArgumentError(
        fmt::format("'{}' is part of a built-in layer, and cannot be replaced; "
                    "use copy_ or load_state_dict to change its values",
                    name));
  }
  if (previous.is_valid() && (previous.is(value) || is_same_tensor(value, previous))) return;

  const bool is_property = nb::hasattr(nb::getattr(self.type(), key, nb::none()), "__set__");
  const bool as_buffer = is_buffer(self, key);
  module.remove(name);
  try {
    if (!is_property) enrol(module, name, value, as_buffer);
    if (PyObject_GenericSetAttr(self.ptr(), key.ptr(), value.ptr()) != 0) throw nb::python_error();
  } catch (...) {
    module.remove(name);
    enrol(module, name, previous, as_buffer);
    throw;
  }
  if (as_buffer && !value.is_valid()) nb::inst_dict(self)[buffer_names].attr("discard")(key);
}

using TensorObject = nb::handle_t<Tensor>;

TensorObject add_buffer(nb::handle self, const nb::str& key, TensorObject buffer) {
  Module& module = module_of(self);
  if (nb::hasattr(self, key)) {
    throw ArgumentError(fmt::format("add_buffer: the name '{}' is taken", key.c_str()));
  }
  module.add_buffer(key.c_str(), nb::cast<const Tensor&>(buffer));
  const nb::dict members = nb::inst_dict(self);
  members.attr("setdefault")(buffer_names, nb::set()).attr("add")(key);
  members[key] = buffer;
  return buffer;
}

std::string describe_member(nb::handle member) {
  if (nb::isinstance<Tensor>(member)) return to_string(nb::cast<const Tensor&>(member).shape());
  return nb::cast<std::string>(nb::repr(member).attr("replace")("\n", "\n  "));
}

/// A line for each member of a tree, and one line in all for a leaf.
std::string repr(nb::handle self) {
  const Module& module = module_of(self);
  const std::vector<std::string> names = module.member_names();
  const bool is_tree = std::ranges::any_of(
      names, [&](const std::string& name) { return module.find_module(name) != nullptr; });
  std::string text;
  for (const std::string& name : names) {
    if (!text.empty()) text += is_tree ? "," : ", ";
    if (is_tree) text += "\n  ";
    text += name + "=" + describe_member(nb::getattr(self, name.c_str()));
  }
  return fmt::format("{}({}{})", nb::cast<std::string>(self.type().attr("__name__")), text,
                     is_tree ? ",\n" : "");
}

Module& to(Module& self, const std::variant<DType, Device, std::string>& target) {
  return std::visit([&](const auto& place) -> Module& { return self.to(place); }, target);
}

}  // namespace

void bind_module(nb::module_& nn) {
  nb::class_<Module> module(
      nn, "Module", nb::dynamic_attr(), nb::is_weak_referenceable(),
      "A tree of named parameters. A subclass defines `forward`. The tensors and modules that it\n"
      "assigns to attributes register themselves, unless their names start with an underscore.");
  module.def(nb::init<>())
      .def(
          "__call__",
          [](nb::handle self, const nb::args& arguments, const nb::kwargs& keywords) {
            return self.attr("forward")(*arguments, **keywords);
          },
          nb::sig("def __call__(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"))
      .def("__getattr__", &get_member, nb::sig("def __getattr__(self, name: str) -> typing.Any"))
      .def("__setattr__", &set_attribute, "name"_a, "value"_a.none())
      .def("__delattr__",
           [](nb::handle self, const nb::str& name) { set_attribute(self, name, {}); })
      .def("__repr__", &repr)
      .def("add_buffer", &add_buffer, "name"_a, "buffer"_a,
           "Makes an attribute of state that is not trained, such as a running mean. It is in\n"
           "`state_dict` but not in `parameters`, and moves with the module but keeps its dtype.");
  def(module, "parameters", &Module::parameters, "Each parameter of the tree, once.");
  def(module, "state_dict", &Module::state_dict,
      "The parameters and buffers themselves, under all names.");
  def(module, "load_state_dict", &Module::load_state_dict,
      "Copies values into the parameters. If any keys are missing, extra or misshapen, raises an\n"
      "ArgumentError that lists them all, and changes nothing.",
      "values"_a);
  module.def_prop_ro("training", &Module::is_training, "Whether dropout is on.");
  def(module, "train", &Module::train, "Sets the mode of the whole tree.", "mode"_a = true,
      nb::rv_policy::none, nb::sig("def train(self, mode: bool = True) -> typing.Self"));
  def(module, "eval", &Module::eval, "Leaves training mode.", nb::rv_policy::none,
      nb::sig("def eval(self) -> typing.Self"));
  for (const std::string name : {"set_requires_grad", "requires_grad_"}) {
    const std::string signature =
        "def " + name + "(self, requires_grad: bool = True) -> typing.Self";
    def(module, name.c_str(), &Module::set_requires_grad, "False freezes all the parameters.",
        "requires_grad"_a = true, nb::rv_policy::none, nb::sig(signature.c_str()));
  }
  def(module, "zero_grad", &Module::zero_grad, "Clears the gradients of all the parameters.");
  def(module, "to", &to, "Casts the float parameters, or moves them all, in place.", "target"_a,
      nb::rv_policy::none,
      nb::sig(
          "def to(self, target: tenslet._core.DType | tenslet._core.Device | str) -> typing.Self"));
  def(module, "to_fp8", &Module::to_fp8,
      "Turns the linear layers to FP8, in place, for inference. Each weight becomes an E4M3 "
      "buffer\n"
      "beside a `weight_scale`, unless it is tied to another parameter.",
      nb::rv_policy::none, nb::sig("def to_fp8(self) -> typing.Self"));
}

}  // namespace tenslet::python
