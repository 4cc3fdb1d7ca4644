// The operations of creation.hpp, and the methods that make a tensor like their own.
#include <fmt/core.h>

#include "default_dtype.hpp"
#include "in_place.hpp"

namespace tenslet::python {
namespace {

using MaybeDType = std::optional<DType>;
using MaybeDevice = const Form<Device>::Type&;

/// Here None is the tensor's device, and not the default one.
LikeOptions like(const Tensor& x, MaybeDType dtype, MaybeDevice device) {
  return {dtype.value_or(x.dtype()), device ? Form<Device>::take(device) : x.device()};
}

template <Tensor (*make)(const Tensor&, const LikeOptions&)>
Tensor make_like(const Tensor& x, MaybeDType dtype, MaybeDevice device, bool requires_grad) {
  return make(x, like(x, dtype, device)).set_requires_grad(requires_grad);
}

Tensor draw(std::int64_t low, std::int64_t high, const Shape& shape, DTypeOr<int32> dtype,
            Device device, bool requires_grad) {
  return randint(low, high, shape, dtype, device).set_requires_grad(requires_grad);
}

Tensor draw_from_zero(std::int64_t high, const Shape& shape, DTypeOr<int32> dtype, Device device,
                      bool requires_grad) {
  return draw(0, high, shape, dtype, device, requires_grad);
}

Tensor draw_like(const Tensor& x, std::int64_t low, std::optional<std::int64_t> high,
                 MaybeDType dtype, MaybeDevice device, bool requires_grad) {
  return randint_like(x, high ? low : 0, high.value_or(low), like(x, dtype, device))
      .set_requires_grad(requires_grad);
}

void def_new(nb::class_<Tensor>& tensor, const char* name,
             Tensor (*make)(const Shape&, DType, Device)) {
  const std::string signature = fmt::format(
      "def {}(self, *shape: int | collections.abc.Sequence[int], dtype: DType | None = None, "
      "device: Device | str | None = None, requires_grad: bool = False) -> Tensor",
      name);
  const auto method = [=](const Tensor& x, const nb::args& given, MaybeDType dtype,
                          MaybeDevice device, bool requires_grad) {
    const Shape shape = take_dims(given, name);
    const Unlocked unlocked;
    const Device place = device ? Form<Device>::take(device) : x.device();
    return make(shape, dtype.value_or(x.dtype()), place).set_requires_grad(requires_grad);
  };
  tensor.def(name, method, "shape"_a, "dtype"_a = nb::none(), "device"_a = nb::none(),
             "requires_grad"_a = false, nb::sig(signature.c_str()),
             "A new tensor, by default of this one's dtype and on its device.");
}

/// The overload that takes `zeros(2, 3)` for `zeros((2, 3))`.
void def_with_sizes(nb::module_& module, const char* name,
                    Tensor (*make)(const Shape&, DType, Device)) {
  const std::string signature = fmt::format(
      "def {}(first: int, second: int, /, *others: int, dtype: DType | None = None, "
      "device: Device | str | None = None, requires_grad: bool = False) -> Tensor",
      name);
  const auto function = [=](std::int64_t first, std::int64_t second, const nb::args& others,
                            MaybeDType dtype, MaybeDevice device, bool requires_grad) {
    const Shape shape =
        take_dims(nb::borrow<nb::args>(nb::make_tuple(first, second) + others), name);
    const Unlocked unlocked;
    return make(shape, take<DTypeOr<float32>>(dtype), take<Device>(device))
        .set_requires_grad(requires_grad);
  };
  module.def(name, function, "first"_a, "second"_a, "others"_a, "dtype"_a = nb::none(),
             "device"_a = nb::none(), "requires_grad"_a = false, nb::sig(signature.c_str()),
             "With each size of the shape as an argument.");
}

Tensor new_full(const Tensor& x, const Shape& shape, const Number& value, MaybeDType dtype,
                MaybeDevice device, bool requires_grad) {
  const Device place = device ? Form<Device>::take(device) : x.device();
  return full(shape, value, dtype.value_or(x.dtype()), place).set_requires_grad(requires_grad);
}

}  // namespace

void bind_creation(nb::module_& module, nb::class_<Tensor>& tensor) {
  const nb::kw_only keywords;
  const auto dtype = "dtype"_a = nb::none();
  const auto device = "device"_a = nb::none();
  const auto grad = "requires_grad"_a = false;
  def(
      module, "eye",
      [](std::int64_t rows, std::optional<std::int64_t> columns, DTypeOr<float32> type,
         Device place, bool requires_grad) {
        return eye(rows, columns, type, place).set_requires_grad(requires_grad);
      },
      "A matrix with ones on its diagonal.", "rows"_a, "columns"_a = nb::none(), keywords, dtype,
      device, grad);
  def(
      module, "linspace",
      [](double start, double end, std::int64_t steps, DTypeOr<float32> type, Device place,
         bool requires_grad) {
        return linspace(start, end, steps, type, place).set_requires_grad(requires_grad);
      },
      "Evenly spaced values from `start` to `end`, both included.", "start"_a, "end"_a, "steps"_a,
      keywords, dtype, device, grad);
  def(module, "randint", &draw, "Integers drawn uniformly from [low, high).", "low"_a, "high"_a,
      "shape"_a, keywords, dtype, device, grad);
  def(module, "randint", &draw_from_zero, "high"_a, "shape"_a, keywords, dtype, device, grad);

  const auto def_like = [&](const char* name, auto function, const auto&... extras) {
    def(module, name, function, "A tensor of x's shape, and by default of its dtype and device.",
        "x"_a, extras..., keywords, dtype, device, grad);
  };
  def_like("empty_like", &make_like<empty_like>);
  def_like("zeros_like", &make_like<zeros_like>);
  def_like("ones_like", &make_like<ones_like>);
  def_like("rand_like", &make_like<rand_like>);
  def_like("randn_like", &make_like<randn_like>);
  def_like("randint_like", &draw_like, "low"_a, "high"_a = nb::none());
  def_like(
      "full_like",
      [](const Tensor& x, const TensorOrNumber& value, MaybeDType type, MaybeDevice place,
         bool requires_grad) {
        return full_like(x, value, like(x, type, place)).set_requires_grad(requires_grad);
      },
      "value"_a);

  def_with_sizes(module, "empty", &empty);
  def_with_sizes(module, "zeros", &zeros);
  def_with_sizes(module, "ones", &ones);
  def_with_sizes(module, "rand", &rand);
  def_with_sizes(module, "randn", &randn);

  def_new(tensor, "new_empty", &empty);
  def_new(tensor, "new_zeros", &zeros);
  def_new(tensor, "new_ones", &ones);
  def(tensor, "new_full", &new_full,
      "A new tensor of one value, by default of this one's dtype and on its device.", "shape"_a,
      "value"_a, keywords, dtype, device, grad);
  def(
      tensor, "type_as",
      [](const Tensor& x, const Tensor& other) { return x.to(other.device()).to(other.dtype()); },
      "In the dtype of `other`, and on its device.", "other"_a);
  def_in_place<fill_>(tensor, "fill_", "Overwrites every element. It gives x.", "value"_a);
  def_in_place<zero_>(tensor, "zero_", "Overwrites every element with zero. It gives x.");
}

}  // namespace tenslet::python
