// The members of a module, as Python's attributes.
#pragma once

#include <string>
#include <utility>

#include "binding.hpp"

namespace tenslet::python {

/// Marks this thread, while it lives, as one on which changes to Python's state are provided for:
/// `tenslet.compile` is recording guards, or a child has already made its plan watch attributes.
class GuardedScope {
 public:
  GuardedScope() : was_active_(std::exchange(is_active, true)) {}
  GuardedScope(const GuardedScope&) = delete;
  GuardedScope& operator=(const GuardedScope&) = delete;
  ~GuardedScope() { is_active = was_active_; }

  static inline thread_local bool is_active = false;

 private:
  bool was_active_;
};

/// Raises AttributeError if `self` has not been initialised.
nn::Module& module_of(nb::handle self);

/// For a name that Python's own look-up has not found.
nb::object get_member(nb::handle self, const std::string& name);

/// A null `value` deletes.
void set_attribute(nb::handle self, const nb::str& key, nb::handle value);

nb::handle_t<Tensor> add_buffer(nb::handle self, const nb::str& key, nb::handle_t<Tensor> buffer);

}  // namespace tenslet::python
