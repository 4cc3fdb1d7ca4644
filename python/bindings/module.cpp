// nn.Module and nn.ModuleList.
#include <fmt/core.h>
#include <nanobind/stl/map.h>

#include <algorithm>

#include "layers.hpp"
#include "members.hpp"
#include "named_tuple.hpp"

template <>
struct nanobind::detail::type_caster<tenslet::nn::IncompatibleKeys>
    : tenslet::python::NamedTupleCaster<"IncompatibleKeys", tenslet::nn::IncompatibleKeys,
                                        &tenslet::nn::IncompatibleKeys::missing_keys,
                                        &tenslet::nn::IncompatibleKeys::unexpected_keys> {};

namespace tenslet::python {
namespace {

using nn::Module;

std::string describe_member(nb::handle member) {
  if (nb::isinstance<Tensor>(member)) return to_string(nb::cast<const Tensor&>(member).shape());
  return nb::cast<std::string>(nb::repr(member).attr("replace")("\n", "\n  "));
}

/// A line for each member of a tree, and one line in all for a leaf.
std::string repr(nb::handle self) {
  const Module& module = module_of(self);
  const std::vector<std::string> names = member_names_of(self);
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

Module& to(Module& self, const std::optional<std::variant<DType, Device, std::string>>& target,
           std::optional<DType> dtype, const Form<Device>::Type& device) {
  if (target) std::visit([&](const auto& place) { self.to(place); }, *target);
  if (device) self.to(Form<Device>::take(device));
  return dtype ? self.to(*dtype) : self;
}

/// A module of the members whose dotted names start with `prefix`, under the rest of their names.
Module subtree(const Module& self, const std::string& prefix) {
  Module group;
  for (const std::string& name : self.member_names()) {
    if (!name.starts_with(prefix)) continue;
    const std::string rest = name.substr(prefix.size());
    if (const std::shared_ptr<Module> child = self.find_module(name)) {
      group.add_module(rest, Module(*child));
    } else if (const Tensor buffer = self.find_buffer(name); buffer.defined()) {
      group.add_buffer(rest, buffer, self.state_dict().contains(name));
    } else {
      group.add_parameter(rest, self.find_parameter(name));
    }
  }
  return group;
}

nb::str name_at(std::size_t position) { return nb::str(std::to_string(position).c_str()); }

std::size_t size_of_list(nb::handle self) {
  return dynamic_cast<const nn::ModuleList&>(module_of(self)).size();
}

nb::list items_of(nb::handle self) {
  nb::list items;
  const std::size_t size = size_of_list(self);
  for (std::size_t at = 0; at < size; ++at) items.append(nb::getattr(self, name_at(at)));
  return items;
}

void require_module(const char* operation, nb::handle value) {
  if (nb::isinstance<Module>(value)) return;
  throw ArgumentError(
      fmt::format("{}: expected a Module, but got {}", operation, nb::inst_name(value).c_str()));
}

void add_module(nb::handle self, const nb::str& name, nb::handle_t<Module> child) {
  if (std::string_view(name.c_str()).starts_with('_') || nb::hasattr(self.type(), name)) {
    throw ArgumentError(
        fmt::format("add_module: '{}' starts with an underscore, or is an attribute of the class",
                    name.c_str()));
  }
  set_attribute(self, name, child);
}

void append(nb::handle self, nb::handle child) {
  require_module("append", child);
  set_attribute(self, name_at(size_of_list(self)), child);
}

/// Calls a method of Python's list on the children, and gives the module what results.
template <class... Arguments>
void edit_list(nb::handle self, const char* method, const Arguments&... arguments) {
  const nb::list items = items_of(self);
  const std::size_t before = items.size();
  items.attr(method)(arguments...);
  for (const nb::handle item : items) require_module("ModuleList", item);
  for (std::size_t at = 0; at < items.size(); ++at) set_attribute(self, name_at(at), items[at]);
  for (std::size_t at = items.size(); at < before; ++at) set_attribute(self, name_at(at), {});
}

void bind_list(nb::module_& nn) {
  const auto construct = [](nn::ModuleList* self, nb::handle modules) {
    new (self) nn::ModuleList();
    const nb::object made = nb::find(self);
    nb::inst_mark_ready(made);
    for (const nb::handle child : modules) append(made, child);
  };
  nb::class_<nn::ModuleList, Module>(nn, "ModuleList", "Children named 0, 1 and so on.")
      .def("__init__", construct, "modules"_a = nb::tuple(),
           nb::sig("def __init__(self, modules: collections.abc.Iterable[Module] = ()) -> None"))
      .def("append", &append, "module"_a.none(),
           nb::sig("def append(self, module: Module) -> None"))
      .def(
          "extend", [](nb::handle self, nb::handle modules) { edit_list(self, "extend", modules); },
          "modules"_a,
          nb::sig("def extend(self, modules: collections.abc.Iterable[Module]) -> None"))
      .def(
          "insert",
          [](nb::handle self, std::int64_t index, nb::handle child) {
            edit_list(self, "insert", index, child);
          },
          "index"_a, "module"_a, nb::sig("def insert(self, index: int, module: Module) -> None"))
      .def("__len__", &size_of_list)
      .def(
          "__iter__", [](nb::handle self) { return nb::iter(items_of(self)); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Module]"))
      .def(
          "__getitem__",
          [](nb::handle self, nb::handle key) { return items_of(self).attr("__getitem__")(key); },
          nb::sig("def __getitem__(self, key: int | slice, /) -> typing.Any"))
      .def("__setitem__", [](nb::handle self, nb::handle key,
                             nb::handle value) { edit_list(self, "__setitem__", key, value); })
      .def("__delitem__",
           [](nb::handle self, nb::handle key) { edit_list(self, "__delitem__", key); });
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
      .def("_subtree", &subtree)
      .def("_member_names", &member_names_of)
      .def("add_module", &add_module, "name"_a, "module"_a, "Assigns a child to an attribute.")
      .def("add_buffer", &add_buffer, "name"_a, "buffer"_a, "persistent"_a = true,
           "Makes an attribute of state that is not trained, such as a running mean. It is in\n"
           "`state_dict` if it is persistent, and moves with the module but keeps its dtype.")
      .def("register_buffer", &register_buffer, "name"_a, "tensor"_a.none(), "persistent"_a = true,
           "As `add_buffer`, but it also takes None, and may replace a buffer.");
  bind_traversal(module);
  bind_deepcopy(nn, module);
  def(module, "state_dict", &Module::state_dict,
      "The parameters and buffers themselves, under all names.");
  def(module, "load_state_dict", &Module::load_state_dict,
      "Copies values into the parameters. If any keys are missing, extra or misshapen, raises an\n"
      "ArgumentError that lists them all, and changes nothing. Unless it is strict, missing and\n"
      "extra keys are returned instead.",
      "values"_a, "strict"_a = true);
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
  def(module, "to", &to, "Casts the float parameters, or moves them all, in place.",
      "target"_a = nb::none(), "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(),
      nb::rv_policy::none,
      nb::sig(
          "def to(self, target: tenslet._core.DType | tenslet._core.Device | str | None = None, "
          "dtype: tenslet._core.DType | None = None, *, "
          "device: tenslet._core.Device | str | None = None) -> typing.Self"));
  def(module, "to_fp8", &Module::to_fp8,
      "Turns the linear layers to FP8, in place, for inference. Each weight becomes an E4M3 "
      "buffer\n"
      "beside a `weight_scale`, unless it is tied to another parameter.",
      nb::rv_policy::none, nb::sig("def to_fp8(self) -> typing.Self"));
  allow_deepcopy<Module>();
  allow_deepcopy<nn::ModuleList>();
  bind_list(nn);
  bind_task_scope(nn);
  nb::class_<Context>(nn, "Context",
                      "What a built-in model gives a child beside x. A wrapper passes it on.");
}

}  // namespace tenslet::python
