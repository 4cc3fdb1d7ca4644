// Gives a C++ struct of results to Python as one of the named tuples in tenslet/return_types.py.
// A struct takes a class there, and a caster like the one at the end of this file.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstddef>

#include <tenslet/sorting.hpp>

namespace tenslet::python {

template <std::size_t size>
struct ClassName {
  constexpr ClassName(const char (&given)[size]) { std::copy_n(given, size, text); }
  char text[size];
};

/// `members` are the struct's, in the order of the class's fields.
template <ClassName name, class Struct, auto... members>
struct NamedTupleCaster {
  using Value = Struct;
  static constexpr auto Name = nanobind::detail::const_name("tenslet.return_types.") +
                               nanobind::detail::const_name(name.text);

  static nanobind::handle from_cpp(const Struct& results, nanobind::rv_policy,
                                   nanobind::detail::cleanup_list*) noexcept {
    try {
      const nanobind::module_ types = nanobind::module_::import_("tenslet.return_types");
      return types.attr(name.text)(nanobind::cast(results.*members, nanobind::rv_policy::copy)...)
          .release();
    } catch (nanobind::python_error& error) {
      error.restore();
      return {};
    }
  }
};

}  // namespace tenslet::python

template <>
struct nanobind::detail::type_caster<tenslet::ValuesAndIndices>
    : tenslet::python::NamedTupleCaster<"ValuesAndIndices", tenslet::ValuesAndIndices,
                                        &tenslet::ValuesAndIndices::values,
                                        &tenslet::ValuesAndIndices::indices> {};
