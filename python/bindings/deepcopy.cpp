// copy.deepcopy of tensors and modules. One Copier serves a whole call, and lives in its memo.
#include <fmt/core.h>

#include <typeindex>

#include "layers.hpp"
#include "members.hpp"

namespace tenslet::python {
namespace {

using nn::Copier;
using nn::Module;

Copier& copier_in(const nb::dict& memo) {
  const nb::handle key = nb::type<Copier>();
  if (!memo.contains(key)) memo[key] = key();
  return nb::cast<Copier&>(memo[key]);
}

/// A history cannot be copied, so a tensor that has one becomes a leaf with elements of its own.
Tensor copy_tensor(const Tensor& self, const nb::dict& memo) {
  try {
    return copier_in(memo).copy(self);
  } catch (const ArgumentError&) {
    return self.detach().clone().set_requires_grad(self.requires_grad());
  }
}

nb::object copy_module(nb::handle self, const nb::dict& memo) {
  const Module& source = module_of(self);
  const auto rebuilder = rebuilders().find(typeid(source));
  if (rebuilder == rebuilders().end()) {
    throw UnsupportedError(
        fmt::format("deepcopy: cannot copy a {}; load or make another, and use load_state_dict",
                    nb::inst_name(self).c_str()));
  }
  nb::object copy = nb::type<Module>().attr("__new__")(self.type());
  rebuilder->second(nb::inst_ptr<void>(copy), source);
  nb::inst_mark_ready(copy);
  memo[nb::module_::import_("builtins").attr("id")(self)] = copy;

  const nb::object deepcopy = nb::module_::import_("copy").attr("deepcopy");
  const nb::dict attributes = nb::inst_dict(self);
  Module& target = module_of(copy);
  copier_in(memo).copy_members(
      source, &target, [&](Module& parent, const std::string& name, const Module& child) {
        const bool is_in_dict = &parent == &target && attributes.contains(name.c_str());
        const nb::object known =
            is_in_dict ? nb::object(attributes[name.c_str()]) : nb::find(&child);
        if (known.is_valid()) adopt_child(parent, name, deepcopy(known, memo), is_in_dict);
        return known.is_valid();
      });
  const nb::object records = nb::module_::import_("tenslet._guards").attr("OWN_ATTRIBUTES");
  for (const auto [key, value] : nb::cast<nb::dict>(attributes.attr("copy")())) {
    if (!nb::cast<bool>(records.attr("__contains__")(key)))
      nb::inst_dict(copy)[key] = deepcopy(value, memo);
  }
  return copy;
}

}  // namespace

void bind_deepcopy(nb::module_& nn, nb::class_<Module>& module) {
  nb::class_<Copier>(nn, "_Copier").def(nb::init<>());
  const auto signature =
      nb::sig("def __deepcopy__(self, memo: dict[typing.Any, typing.Any], /) -> typing.Self");
  module.def("__deepcopy__", &copy_module, signature);
  nb::borrow<nb::class_<Tensor>>(nb::type<Tensor>()).def("__deepcopy__", &copy_tensor, signature);
}

}  // namespace tenslet::python
