// Operations that work in place. In Python they give the very object that they were called on.
#pragma once

#include "binding.hpp"

namespace tenslet::python {

template <auto operation, class... Parameters>
const Tensor& giving_self(const Tensor& x, Parameters... parameters) {
  operation(x, parameters...);
  return x;
}

/// The second argument only tells the operation's parameters.
template <auto operation, class... Parameters>
constexpr auto giving_self_as(Tensor (*)(const Tensor&, Parameters...)) {
  return &giving_self<operation, Parameters...>;
}

/// Binds a method of Tensor.
template <auto operation, class... Extras>
void def_in_place(nb::class_<Tensor>& tensor, const char* name, const char* doc,
                  const Extras&... extras) {
  def(tensor, name, giving_self_as<operation>(operation), doc, extras..., nb::rv_policy::none);
}

}  // namespace tenslet::python
