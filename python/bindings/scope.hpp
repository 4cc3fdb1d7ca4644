// C++'s scope objects, as context managers.
#pragma once

#include <functional>
#include <memory>

namespace tenslet::python {

/// One may be entered again while it is open, and on many threads.
struct Scope {
  /// The scope is open while the result lives.
  std::function<std::shared_ptr<void>()> open;
};

/// A `with` block that holds a `Guard(arguments...)`.
template <class Guard, class... Arguments>
Scope scope_of(Arguments... arguments) {
  return {[=] { return std::make_shared<Guard>(arguments...); }};
}

}  // namespace tenslet::python
