// Binding a configuration by the list of its fields.
#pragma once

#include "binding.hpp"

namespace tenslet::python {

template <class Config, class Value>
struct Field {
  const char* name;
  Value Config::*member;
};

template <class Config, class Value>
Field(const char*, Value Config::*) -> Field<Config, Value>;

/// A class whose fields are keyword arguments, with the defaults of C++, and then can only be read.
template <class Config, class... Values>
void bind_fields(nb::module_& module, const char* name, const char* doc,
                 Field<Config, Values>... fields) {
  const Config usual;
  const auto construct = [=](Config* self, const Values&... values) {
    new (self) Config();
    ((self->*fields.member = values), ...);
  };
  nb::class_<Config> config(module, name, doc);
  config.def("__init__", construct, nb::kw_only(),
             (nb::arg(fields.name) = usual.*fields.member)...);
  (config.def_ro(fields.name, fields.member), ...);
}

}  // namespace tenslet::python
