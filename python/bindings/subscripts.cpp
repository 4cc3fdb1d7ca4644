// Subscripts. A key is only parsed here, and indexing.hpp gives it its meaning.
#include <fmt/core.h>

#include <algorithm>

#include "binding.hpp"

namespace tenslet::python {
namespace {

/// One too large for int64 is clamped, which keeps it out of range.
std::int64_t integer_of(nb::handle number) {
  const Py_ssize_t value = PyNumber_AsSsize_t(number.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

Slice slice_of(nb::handle slice) {
  const auto bound = [](const nb::object& given) {
    return given.is_none() ? std::nullopt : std::optional(integer_of(given));
  };
  return {bound(slice.attr("start")), bound(slice.attr("stop")),
          bound(slice.attr("step")).value_or(1)};
}

/// Lists, arrays and bools are uploaded as `tenslet.tensor` does it.
Tensor tensor_of(nb::handle data, Device device) {
  const nb::object make = nb::module_::import_("tenslet").attr("tensor");
  try {
    const auto tensor = nb::cast<Tensor>(make(data, "device"_a = device));
    // An empty list would be of floats.
    return tensor.numel() == 0 && is_float(tensor.dtype()) ? tensor.to(int32) : tensor;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError)) throw;
    throw IndexingError(fmt::format(
        "an index is an int, a slice, None, ..., or integers or bools in a tensor, an array or a "
        "list, but got {} ({})",
        nb::inst_name(data).c_str(), nb::str(error.value()).c_str()));
  }
}

Subscript entry_of(nb::handle entry, Device device) {
  if (entry.is_none()) return new_axis;
  if (entry.is(Py_Ellipsis)) return ellipsis;
  if (nb::isinstance<nb::slice>(entry)) return slice_of(entry);
  if (nb::isinstance<Tensor>(entry)) return nb::cast<Tensor>(entry);
  PyObject* object = entry.ptr();
  if (PyIndex_Check(object) && !PyBool_Check(object) && !PySequence_Check(object)) {
    return integer_of(entry);
  }
  return tensor_of(entry, device);
}

std::vector<Subscript> key_of(nb::handle key, Device device) {
  if (!nb::isinstance<nb::tuple>(key)) return {entry_of(key, device)};
  std::vector<Subscript> entries;
  for (const nb::handle entry : key) entries.push_back(entry_of(entry, device));
  return entries;
}

Tensor get_item(const Tensor& x, nb::handle key) {
  const std::vector<Subscript> entries = key_of(key, x.device());
  const Unlocked unlocked;
  return index(x, entries);
}

template <auto put>
Tensor put_item(const Tensor& x, nb::handle key, Given<TensorOrNumber> value, bool accumulate) {
  const std::vector<Subscript> entries = key_of(key, x.device());
  const Unlocked unlocked;
  return put(x, entries, take<TensorOrNumber>(value), accumulate);
}

bool holds_tensor(nb::handle data, int depth = max_rank) {
  if (nb::isinstance<Tensor>(data)) return true;
  if (depth == 0 || !(PyList_Check(data.ptr()) || PyTuple_Check(data.ptr()))) return false;
  return std::any_of(data.begin(), data.end(),
                     [=](nb::handle item) { return holds_tensor(item, depth - 1); });
}

/// x[key] = a list or an array, which is uploaded straight in x's dtype.
void put_data(const Tensor& x, nb::handle key, const nb::sequence& data) {
  if (nb::isinstance<nb::str>(data)) throw nb::next_overload();
  if (holds_tensor(data)) {
    throw nb::type_error("tensors in an assigned list would lose their gradients; stack them");
  }
  const nb::object make = nb::module_::import_("tenslet").attr("tensor");
  put_item<index_put_>(x, key, nb::cast<Tensor>(make(data, x.dtype(), x.device())), false);
}

std::int64_t length(const Tensor& tensor) {
  if (tensor.rank() == 0) throw nb::type_error("a tensor of no axes has no length");
  return tensor.size(0);
}

nb::typed<nb::iterator, Tensor> iterate(nb::handle_t<Tensor> self) {
  length(nb::cast<const Tensor&>(self));
  return nb::steal<nb::iterator>(PySeqIter_New(self.ptr()));
}

std::int64_t as_index(const Tensor& tensor) {
  if (!is_integer(tensor.dtype()) || tensor.rank() != 0) {
    throw nb::type_error("only an integer tensor of no axes can stand for an int");
  }
  const Unlocked unlocked;
  return tensor.item<std::int64_t>();
}

}  // namespace

void bind_subscripts(nb::module_& module, nb::class_<Tensor>& tensor) {
  using Value = Given<TensorOrNumber>;
  tensor
      .def("__getitem__", &get_item, "key"_a.none(),
           nb::sig("def __getitem__(self, key: _Key, /) -> Tensor"))
      .def(
          "__setitem__",
          [](const Tensor& x, nb::handle key, Value value) {
            put_item<index_put_>(x, key, value, false);
          },
          "key"_a.none(), "value"_a,
          nb::sig("def __setitem__(self, key: _Key, value: Tensor | float, /) -> None"))
      .def("__setitem__", &put_data, "key"_a.none(), "value"_a,
           nb::sig("def __setitem__(self, key: _Key, value: Sequence[Any] | _Array, /) -> None"))
      .def("__len__", &length)
      .def("__iter__", &iterate)
      .def("__index__", &as_index);

  using Entries = nb::typed<nb::sequence, std::optional<Tensor>>;
  const auto key = [](const Entries& indices) {
    nb::list entries;
    for (const nb::handle entry : indices) {
      entries.append(entry.is_none() ? nb::slice(nb::none(), nb::none(), nb::none()) : entry);
    }
    return nb::tuple(entries);
  };
  const auto copying = [=](const Tensor& x, const Entries& indices, Value values, bool adds) {
    return put_item<index_put>(x, key(indices), values, adds);
  };
  const auto in_place = [=](const Tensor& x, const Entries& indices, Value values,
                            bool adds) -> const Tensor& {
    put_item<index_put_>(x, key(indices), values, adds);
    return x;
  };
  const char* doc =
      "x, but x[indices] = values, where None stands for a whole axis. With `accumulate` the\n"
      "values are added, once for each time that an element is named.";
  const auto accumulate = "accumulate"_a = false;
  module.def("index_put", copying, doc, "x"_a, "indices"_a, "values"_a, accumulate);
  tensor.def("index_put", copying, doc, "indices"_a, "values"_a, accumulate)
      .def("index_put_", in_place, "index_put in place. It gives x.", "indices"_a, "values"_a,
           accumulate, nb::rv_policy::none);
}

}  // namespace tenslet::python
