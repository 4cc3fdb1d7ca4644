// A tensor's properties, views, operators and text.
#include <fmt/core.h>

#include "binding.hpp"

namespace tenslet::python {
namespace {

using Operand = const TensorOrNumber&;
using Place = std::variant<DType, Device, std::string>;

auto with_dims(Tensor (Tensor::*method)(const Dims&) const, const char* name) {
  return [=](const Tensor& self, const nb::args& given) {
    const Dims dims = take_dims(given, name);
    const Unlocked unlocked;
    return (self.*method)(dims);
  };
}

Tensor to(const Tensor& self, const std::optional<Place>& target, std::optional<DType> dtype,
          const Form<Device>::Type& device) {
  Tensor result = self;
  if (target) result = std::visit([&](const auto& place) { return result.to(place); }, *target);
  if (device) result = result.to(Form<Device>::take(device));
  return dtype ? result.to(*dtype) : result;
}

std::variant<bool, std::int64_t, std::uint64_t, double> item(const Tensor& self) {
  const DType dtype = self.dtype();
  if (dtype == bool_) return self.item<bool>();
  if (dtype == int32) return std::int64_t{self.item<std::int32_t>()};
  if (dtype == uint64) return self.item<std::uint64_t>();
  if (dtype == float64) return self.item<double>();
  if (dtype >= int64 && dtype <= uint8) return self.item<std::int64_t>();
  return double{self.item<float>()};
}

bool truth(const Tensor& self) {
  if (self.numel() != 1) {
    throw ArgumentError(fmt::format("only one element can be true or false, but the shape is {}",
                                    to_string(self.shape())));
  }
  return self.item<bool>();
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

std::string repr(const Tensor& self) {
  std::string values;
  try {
    values = to_string(self);
    values.erase(0, values.find('\n') + 1);
  } catch (const UnsupportedError&) {
    values = "<traced>";
  }
  replace_all(values, "\n", "\n       ");
  replace_all(values, "true", "True");
  replace_all(values, "false", "False");
  if (values.find("...") != std::string::npos || values == "<traced>" || self.numel() == 0) {
    values += ", shape=" + to_string(self.shape());
  }
  return fmt::format("tensor({}, dtype={}, device='{}'{})", values, to_string(self.dtype()),
                     to_string(self.device()), self.requires_grad() ? ", requires_grad=True" : "");
}

void bind_views(nb::class_<Tensor>& tensor) {
  const auto last_two = [](const Tensor& self) { return self.transpose(-2, -1); };
  tensor.def_prop_ro("T", &Tensor::T, "A view with all axes reversed.")
      .def_prop_ro("mT", last_two, "A view with the last two axes swapped.")
      .def("reshape", with_dims(&Tensor::reshape, "reshape"),
           nb::sig("def reshape(self, *shape: int | collections.abc.Sequence[int]) -> Tensor"),
           "A view where one is possible, and otherwise a copy. One size may be -1.")
      .def("permute", with_dims(&Tensor::permute, "permute"),
           nb::sig("def permute(self, *order: int | collections.abc.Sequence[int]) -> Tensor"),
           "A view with the axes in this order.")
      .def("expand", with_dims(&Tensor::expand, "expand"),
           nb::sig("def expand(self, *shape: int | collections.abc.Sequence[int]) -> Tensor"),
           "A view broadcast to `shape`, in which -1 keeps a size.");
  def(tensor, "transpose", &Tensor::transpose, "A view with two axes swapped.", "a"_a, "b"_a);
  def(tensor, "unsqueeze", &Tensor::unsqueeze, "A view with a new axis of size one.", "axis"_a);
  def(tensor, "as_strided", &Tensor::as_strided,
      "Any layout in the same storage, counted in elements from this view's first.", "shape"_a,
      "strides"_a, "offset"_a = 0);
}

void bind_copies(nb::class_<Tensor>& tensor) {
  def(tensor, "to", &to, "Moves and casts. Where nothing changes, nothing is copied.",
      "target"_a = nb::none(), "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none());
  def(
      tensor, "to",
      [](const Tensor& self, const Tensor& other) {
        return self.to(other.device()).to(other.dtype());
      },
      "To the device and the dtype of `other`.", "other"_a);
  def(tensor, "contiguous", &Tensor::contiguous, "In row-major order, copied only if need be.");
  def(tensor, "clone", &Tensor::clone, "A copy with elements of its own.");
  def(tensor, "copy_", &Tensor::copy_,
      "Overwrites the elements with `source`, which is broadcast, cast and moved as needed.",
      "source"_a, nb::rv_policy::none);
  def(tensor, "set_data", &Tensor::set_data,
      "Makes this tensor, wherever it is held, view what `other` views.", "other"_a);
  def(tensor, "item", &item, "Waits, and returns the only element.",
      nb::sig("def item(self) -> typing.Any"));
  def(tensor, "__bool__", &truth);
  def(tensor, "__repr__", &repr);
  tensor.def("__float__", [](nb::handle self) { return nb::float_(self.attr("item")()); })
      .def("__int__", [](nb::handle self) { return nb::int_(self.attr("item")()); })
      .def("__format__", [](nb::handle_t<Tensor> self, const nb::str& format) {
        if (PyUnicode_GetLength(format.ptr()) == 0) return nb::repr(self);
        return nb::str(self.attr("item")().attr("__format__")(format));
      });
}

template <Tensor (*operation)(Operand, Operand)>
void bind_operator(nb::class_<Tensor>& tensor, const std::string& name) {
  def(
      tensor, ("__" + name + "__").c_str(),
      [](const Tensor& self, Operand other) { return operation(self, other); }, nb::is_operator());
}

template <Tensor (*operation)(Operand, Operand), const Tensor& (*update)(const Tensor&, Operand)>
void bind_arithmetic(nb::class_<Tensor>& tensor, const std::string& name) {
  bind_operator<operation>(tensor, name);
  def(
      tensor, ("__r" + name + "__").c_str(),
      [](const Tensor& self, Operand other) { return operation(other, self); }, nb::is_operator());
  // Without this, Python would bind the name to a new tensor, and leave the old one's views behind.
  def(tensor, ("__i" + name + "__").c_str(), update, nb::is_operator(), nb::rv_policy::none);
}

void bind_operators(nb::class_<Tensor>& tensor) {
  bind_arithmetic<(operator+), (operator+=)>(tensor, "add");
  bind_arithmetic<(operator-), (operator-=)>(tensor, "sub");
  bind_arithmetic<(operator*), (operator*=)>(tensor, "mul");
  bind_arithmetic<(operator/), (operator/=)>(tensor, "truediv");
  bind_arithmetic<(operator%), (operator%=)>(tensor, "mod");
  bind_arithmetic<(operator&), (operator&=)>(tensor, "and");
  bind_arithmetic<(operator|), (operator|=)>(tensor, "or");
  bind_arithmetic<(operator^), (operator^=)>(tensor, "xor");
  bind_arithmetic<(operator<<), (operator<<=)>(tensor, "lshift");
  bind_arithmetic<(operator>>), (operator>>=)>(tensor, "rshift");
  bind_arithmetic<floor_divide, floor_divide_>(tensor, "floordiv");
  bind_arithmetic<pow, pow_>(tensor, "pow");
  bind_operator<(operator==)>(tensor, "eq");
  bind_operator<(operator!=)>(tensor, "ne");
  // Python would go on to compare identities, and answer False.
  for (const char* name : {"__eq__", "__ne__"}) {
    tensor.def(
        name,
        [](const Tensor&, nb::handle other) -> Tensor {
          if (!nb::hasattr(other, "__array_interface__") ||
              nb::cast<int>(other.attr("ndim")) == 0) {
            throw nb::next_overload();
          }
          throw nb::type_error("cannot compare a tensor with an array: make it one with ts.tensor");
        },
        nb::is_operator());
  }
  bind_operator<(operator<)>(tensor, "lt");
  bind_operator<(operator<=)>(tensor, "le");
  bind_operator<(operator>)>(tensor, "gt");
  bind_operator<(operator>=)>(tensor, "ge");

  using Value = const Tensor&;
  def(
      tensor, "__matmul__", [](Value a, Value b) { return matmul(a, b); }, nb::is_operator());
  def(tensor, "__invert__", &bitwise_not);
  def(tensor, "__neg__", [](Value x) { return -x; });
  def(tensor, "__abs__", [](Value x) { return abs(x); });
  tensor.def("__hash__", [](nb::handle self) { return reinterpret_cast<Py_hash_t>(self.ptr()); });
}

}  // namespace

void bind_tensor(nb::class_<Tensor>& tensor) {
  tensor.def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("strides", &Tensor::strides, "Counted in elements.")
      .def_prop_ro("ndim", &Tensor::rank)
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("device", &Tensor::device)
      .def("size", &Tensor::size, "The length of one axis.", "axis"_a)
      .def("numel", &Tensor::numel, "How many elements there are.")
      .def("is_contiguous", &Tensor::is_contiguous, "Whether they lie in row-major order.");
  bind_views(tensor);
  bind_copies(tensor);
  bind_operators(tensor);
}

}  // namespace tenslet::python
