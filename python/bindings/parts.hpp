#pragma once

#include <vector>

#include "binding.hpp"

namespace tenslet::python {

/// Tensors that Python gets as a tuple.
struct Parts {
  std::vector<Tensor> tensors;
};

}  // namespace tenslet::python

template <>
struct nanobind::detail::type_caster<tenslet::python::Parts> {
  NB_TYPE_CASTER(tenslet::python::Parts,
                 const_name("tuple[") + make_caster<tenslet::Tensor>::Name + const_name(", ...]"))

  static handle from_cpp(const Value& parts, rv_policy, cleanup_list* cleanup) noexcept {
    using List = make_caster<std::vector<tenslet::Tensor>>;
    const object list = steal(List::from_cpp(parts.tensors, rv_policy::copy, cleanup));
    return list.is_valid() ? PyList_AsTuple(list.ptr()) : nullptr;
  }
};
