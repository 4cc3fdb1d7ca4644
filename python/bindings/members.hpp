// The members of a module, as Python's attributes.
#pragma once

#include <string>

#include "binding.hpp"

namespace tenslet::python {

/// Raises AttributeError if `self` has not been initialised.
nn::Module& module_of(nb::handle self);

/// For a name that Python's own look-up has not found.
nb::object get_member(nb::handle self, const std::string& name);

/// A null `value` deletes.
void set_attribute(nb::handle self, const nb::str& key, nb::handle value);

nb::handle_t<Tensor> add_buffer(nb::handle self, const nb::str& key, nb::handle_t<Tensor> buffer);

/// What tenslet/_steps.py and the models' tasks use to follow the state of Python children.
void bind_task_scope(nb::module_& nn);

}  // namespace tenslet::python
