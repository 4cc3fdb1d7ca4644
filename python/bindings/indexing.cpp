// NumPy's basic indexing, which gives views: integers, slices, None and Ellipsis.
#include <fmt/core.h>

#include "binding.hpp"

namespace tenslet::python {
namespace {

bool is_ellipsis(nb::handle part) { return part.is(Py_Ellipsis); }

std::int64_t checked_position(nb::handle part, std::int64_t size, int axis) {
  if (PyBool_Check(part.ptr()) || !PyIndex_Check(part.ptr()) || PySequence_Check(part.ptr())) {
    raise("IndexingError",
          fmt::format("an index is an int, a slice, None or ..., but got {}; to index by a tensor, "
                      "use gather, embedding or where",
                      nb::inst_name(part).c_str()));
  }
  const Py_ssize_t position = PyNumber_AsSsize_t(part.ptr(), nullptr);
  if (position == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  if (position < -size || position >= size) {
    raise("IndexingError",
          fmt::format("index {} is out of range for axis {} of size {}", position, axis, size));
  }
  return position;
}

Tensor view_at(const Tensor& tensor, nb::handle key) {
  const nb::tuple parts =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int named_axes = 0;
  int ellipses = 0;
  for (const nb::handle part : parts) {
    if (!part.is_none()) ++(is_ellipsis(part) ? ellipses : named_axes);
  }
  if (ellipses > 1) raise("IndexingError", "an index can have only one ...");
  if (named_axes > tensor.rank()) {
    raise("IndexingError", fmt::format("{} indices are too many for shape {}", named_axes,
                                       to_string(tensor.shape())));
  }

  Tensor view = tensor;
  int axis = 0;
  for (const nb::handle part : parts) {
    if (part.is_none()) {
      view = view.unsqueeze(axis++);
    } else if (is_ellipsis(part)) {
      axis += tensor.rank() - named_axes;
    } else if (nb::isinstance<nb::slice>(part)) {
      const auto [start, stop, step, length] = nb::borrow<nb::slice>(part).compute(view.size(axis));
      view = view.slice(axis++, start, stop, step);
    } else {
      const int original_axis = tensor.rank() - (view.rank() - axis);
      view = view.select(axis, checked_position(part, view.size(axis), original_axis));
    }
  }
  return view;
}

void assign(const Tensor& tensor, nb::handle key, Given<TensorOrNumber> given) {
  const Tensor target = view_at(tensor, key);
  const Unlocked unlocked;
  const TensorOrNumber value = take<TensorOrNumber>(given);
  Tensor source = value.tensor() != nullptr
                      ? *value.tensor()
                      : full({}, *value.number(), target.dtype(), target.device());
  while (source.rank() > target.rank() && source.size(0) == 1) source = source.squeeze(0);
  target.copy_(source);
}

std::int64_t length(const Tensor& tensor) {
  if (tensor.rank() == 0) throw nb::type_error("a tensor of no axes has no length");
  return tensor.size(0);
}

nb::typed<nb::iterator, Tensor> iterate(nb::handle_t<Tensor> self) {
  length(nb::cast<const Tensor&>(self));
  return nb::steal<nb::iterator>(PySeqIter_New(self.ptr()));
}

}  // namespace

void bind_indexing(nb::class_<Tensor>& tensor) {
  tensor
      .def("__getitem__", &view_at, "key"_a.none(),
           nb::sig("def __getitem__(self, key: _Key, /) -> Tensor"))
      .def("__setitem__", &assign, "key"_a.none(), "value"_a,
           nb::sig("def __setitem__(self, key: _Key, value: Tensor | float, /) -> None"))
      .def("__len__", &length)
      .def("__iter__", &iterate);
}

}  // namespace tenslet::python
