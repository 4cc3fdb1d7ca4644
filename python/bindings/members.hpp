// The members of a module, as Python's attributes.
#pragma once

#include <string>
#include <vector>

#include "binding.hpp"

namespace tenslet::python {

/// Raises AttributeError if `self` has not been initialised.
nn::Module& module_of(nb::handle self);

/// In the order in which they were first assigned, which is not that of `parameters()`.
std::vector<std::string> member_names_of(nb::handle self);

/// For a name that Python's own look-up has not found.
nb::object get_member(nb::handle self, const std::string& name);

/// A null `value` deletes.
void set_attribute(nb::handle self, const nb::str& key, nb::handle value);

nb::handle_t<Tensor> add_buffer(nb::handle self, const nb::str& key, nb::handle_t<Tensor> buffer,
                                bool persistent);
/// As PyTorch's, which also takes None, and a name that is a buffer's already.
void register_buffer(nb::handle self, const nb::str& key, const std::optional<Tensor>& buffer,
                     bool persistent);

/// Registers a child with the C++ module alone. That keeps it alive unless a __dict__ does.
void adopt_child(nn::Module& parent, const std::string& name, nb::handle child, bool is_in_dict);

void bind_traversal(nb::class_<nn::Module>& module);
void bind_deepcopy(nb::module_& nn, nb::class_<nn::Module>& module);

/// What tenslet/_steps.py and the models' tasks use to follow the state of Python children.
void bind_task_scope(nb::module_& nn);

}  // namespace tenslet::python
