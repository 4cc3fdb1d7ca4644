// Listing the members of a tree. C++ names the modules, and their attributes give Python's objects.
#include <nanobind/stl/pair.h>

#include <ranges>
#include <set>

#include "members.hpp"

namespace tenslet::python {
namespace {

using nn::Module;
using nn::Named;
using ModuleObject = nb::typed<nb::object, Module>;

ModuleObject object_at(nb::handle self, const std::string& path) {
  nb::object found = nb::borrow(self);
  for (const auto part : std::views::split(path, '.')) {
    found = nb::getattr(found, std::string(part.begin(), part.end()).c_str());
  }
  return found;
}

Named<ModuleObject> named_children(nb::handle self) {
  const Named<Module*> distinct = module_of(self).named_children();
  const auto names = std::views::keys(distinct);
  const std::set<std::string> listed(names.begin(), names.end());
  Named<ModuleObject> children;
  for (const std::string& name : member_names_of(self)) {
    if (listed.contains(name)) children.emplace_back(name, object_at(self, name));
  }
  return children;
}

/// Appends those of a tree that C++ has `listed`, which is each module once.
void collect(nb::handle self, const std::string& path, const std::set<std::string>& listed,
             Named<ModuleObject>& found) {
  if (!listed.contains(path)) return;
  found.emplace_back(path, nb::borrow(self));
  const std::string prefix = path.empty() ? "" : path + ".";
  for (const auto& [name, child] : named_children(self))
    collect(child, prefix + name, listed, found);
}

Named<ModuleObject> named_modules(nb::handle self) {
  const Named<Module*> distinct = module_of(self).named_modules();
  const auto paths = std::views::keys(distinct);
  Named<ModuleObject> found;
  collect(self, "", {paths.begin(), paths.end()}, found);
  return found;
}

template <class Member>
std::vector<Member> without_names(const Named<Member>& named) {
  const auto members = std::views::values(named);
  return {members.begin(), members.end()};
}

nb::handle apply(nb::handle self, const nb::callable& function) {
  for (const auto& [name, child] : named_children(self)) child.attr("apply")(function);
  function(self);
  return self;
}

}  // namespace

void bind_traversal(nb::class_<Module>& module) {
  const auto recurse = "recurse"_a = true;
  def(module, "named_parameters", &Module::named_parameters,
      "Each parameter of the tree once, under its first name.", nb::kw_only(), recurse);
  def(module, "named_buffers", &Module::named_buffers,
      "Each buffer of the tree once, under its first name.", nb::kw_only(), recurse);
  def(
      module, "parameters",
      [](const Module& self, bool all) { return without_names(self.named_parameters(all)); },
      "Each parameter of the tree, once.", recurse);
  def(
      module, "buffers",
      [](const Module& self, bool all) { return without_names(self.named_buffers(all)); },
      "Each buffer of the tree, once.", recurse);
  module.def("named_children", &named_children, "Each child once, with its name.")
      .def("named_modules", &named_modules,
           "Each module of the tree once, with its dotted name. The first is this one.")
      .def(
          "children", [](nb::handle self) { return without_names(named_children(self)); },
          "Each child, once.")
      .def(
          "modules", [](nb::handle self) { return without_names(named_modules(self)); },
          "Each module of the tree once, before its children.")
      .def(
          "get_submodule",
          [](nb::handle self, const std::string& target) {
            module_of(self).get_submodule(target);
            return object_at(self, target);
          },
          "target"_a, "The module of that dotted name.")
      .def("apply", &apply, "fn"_a, "Calls `fn` on each module of the tree, after its children.",
           nb::sig(
               "def apply(self, fn: collections.abc.Callable[[Module], object]) -> typing.Self"));
}

}  // namespace tenslet::python
