// The functions of numerics.hpp.
#include "operations.hpp"

namespace tenslet::python {

void bind_numerics(nb::module_& module, nb::class_<Tensor>& tensor) {
  const Operations into{module, tensor};
  into.both("frac", &frac, "x - trunc(x).");
  into.both("signbit", &signbit, "Where the elements are negative, or -0.");
  into.both("isposinf", &isposinf, "Where the elements are plus infinity.");
  into.both("isneginf", &isneginf, "Where the elements are minus infinity.");
  into.both("deg2rad", &deg2rad, "Degrees as radians.");
  into.both("rad2deg", &rad2deg, "Radians as degrees.");
  into.binary<copysign>("copysign", "The magnitude of a, with the sign bit of b.");
  into.both("sinc", &sinc, "sin(pi * x) / (pi * x), and 1 at zero.");
  into.both("logit", &logit, "log(x / (1 - x)), with x limited to [eps, 1 - eps] if that is given.",
            "eps"_a = nb::none());

  const auto axis = "axis"_a = nb::none();
  const auto keepdims = "keepdims"_a = false;
  into.both("count_nonzero", &count_nonzero, "How many elements are not zero, as int64.", axis);
  into.both("nansum", &nansum, "The sum of the elements that are not NaN.", axis, keepdims);
  into.both("nanmean", &nanmean, "The mean of the elements that are not NaN.", axis, keepdims);
  def(module, "isin", &isin, "Where an element is among `test_elements`, or with `invert` is not.",
      "elements"_a, "test_elements"_a, nb::kw_only(), "invert"_a = false);
  into.both("equal", &equal, "Waits, and tells whether the shapes and all elements are equal.",
            "other"_a);

  into.both(
      "diff",
      [](const Tensor& x, std::int64_t n, int along, const std::optional<Tensor>& prepend,
         const std::optional<Tensor>& append) {
        return diff(x, {n, along, prepend, append});
      },
      "x[i + 1] - x[i] along an axis, n times over, once `prepend` and `append` are joined to x.",
      "n"_a = 1, "axis"_a = -1, "prepend"_a = nb::none(), "append"_a = nb::none());
  into.both("cross", &cross, "Cross products along an axis, by default the first of size three.",
            "other"_a, axis);
  into.both("kron", &kron, "The Kronecker product.", "other"_a);
}

}  // namespace tenslet::python
